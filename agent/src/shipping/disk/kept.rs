//! Keeps hard links to a container's logs, and offers them again once the kubelet has removed its own.
//!
//! The layout is `podhold/<uid>/<container>/<restart>.<generation>.kept`, with `<restart>.offer` and `<restart>.note`
//! beside them.
//! No name ends in `.log`, so that no shipper's pattern finds a file twice.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::{collections::BTreeMap, fs::File, os::unix::fs::MetadataExt};

use super::dir::{Dir, optional};
use super::files::{RunFiles, Runs, measure};
use crate::pod::{PodRef, labels};
use crate::shipping::log::{LogFile, Offer, RunNote, offer_name};
use crate::shipping::retention::{KeptKey, KeptUsage};

const OWN_DIR: &str = "podhold";
const MAX_ENTRIES: usize = 1 << 20;
const MAX_NOTE_BYTES: u64 = 64 << 10;
/// What a run may have besides its links.
const SIDE_FILES: [&str; 3] = [".offer", ".note", ".joining"];

struct KeptLink {
    name: String,
    file: File,
    inode: u64,
    size: u64,
}

/// One container's links, by restart and generation.
pub struct KeptLogs {
    dir: Dir,
    links: BTreeMap<KeptKey, KeptLink>,
}

fn parse_link_name(name: &str) -> Option<KeptKey> {
    let (restart, generation) = name.strip_suffix(".kept")?.split_once('.')?;
    Some((restart.parse().ok()?, generation.parse().ok()?))
}

fn is_own_name(name: &str) -> bool {
    let restart = SIDE_FILES.iter().find_map(|suffix| name.strip_suffix(suffix));
    parse_link_name(name).is_some() || restart.is_some_and(|restart| restart.parse::<u32>().is_ok())
}

fn is_uid(name: &str) -> bool {
    name.len() == 36 && name.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

impl KeptLogs {
    /// `None` if there is nothing kept and `create` is false.
    pub fn open(root: &Dir, uid: &str, container: &str, create: bool) -> io::Result<Option<Self>> {
        let step = if create { Dir::open_or_create_dir } else { Dir::open_dir };
        let found = step(root, OWN_DIR).and_then(|own| step(&step(&own, uid)?, container));
        let Some(dir) = optional(found)? else { return Ok(None) };
        let mut kept = Self { dir, links: BTreeMap::new() };
        for name in kept.dir.names(MAX_ENTRIES)? {
            if let Some(key) = parse_link_name(&name) {
                kept.load(key, name)?;
            }
        }
        Ok(Some(kept))
    }

    fn load(&mut self, key: KeptKey, name: String) -> io::Result<()> {
        let file = self.dir.read(&name)?;
        let metadata = file.metadata()?;
        self.links.insert(key, KeptLink { name, file, inode: metadata.ino(), size: metadata.len() });
        Ok(())
    }

    fn generations(&self, restart: u32) -> impl DoubleEndedIterator<Item = (&KeptKey, &KeptLink)> {
        self.links.range((restart, 0)..=(restart, u32::MAX))
    }

    pub fn restarts(&self) -> Vec<u32> {
        let mut restarts: Vec<_> = self.links.keys().map(|(restart, _)| *restart).collect();
        restarts.dedup();
        restarts
    }

    /// Links whichever of the run's files came after those that are linked. A file keeps its inode when it is rotated.
    pub fn link(&mut self, restart: u32, live: &Dir, run: &RunFiles) -> io::Result<()> {
        let is_linked = |(_, file): &(String, File)| {
            file.metadata()
                .is_ok_and(|metadata| self.generations(restart).any(|(_, link)| link.inode == metadata.ino()))
        };
        let first_new = run.files.iter().rposition(is_linked).map_or(0, |last| last + 1);
        for (original, _) in &run.files[first_new..] {
            let generation = self.generations(restart).next_back().map_or(0, |((_, last), _)| last.saturating_add(1));
            let name = format!("{restart}.{generation}.kept");
            if optional(self.dir.hard_link(&name, live, original))?.is_some() {
                self.load((restart, generation), name.clone()).inspect_err(|_| drop(self.dir.remove_file(&name)))?;
            }
        }
        Ok(())
    }

    /// Unlinks all but the run's newest `keep` files.
    pub fn trim(&mut self, restart: u32, keep: usize) -> io::Result<()> {
        let old: Vec<_> = self.generations(restart).rev().skip(keep).map(|(key, _)| *key).collect();
        for suffix in SIDE_FILES.iter().filter(|_| keep == 0) {
            optional(self.dir.remove_file(&format!("{restart}{suffix}")))?;
        }
        old.into_iter().try_for_each(|key| self.unlink(key))
    }

    fn unlink(&mut self, key: KeptKey) -> io::Result<()> {
        self.links.remove(&key).map_or(Ok(()), |link| self.dir.remove_file(&link.name))
    }

    pub fn usage(&self, live: &Runs) -> KeptUsage {
        KeptUsage {
            files: self
                .links
                .iter()
                .map(|(key, link)| (*key, LogFile { inode: link.inode, size: link.size }))
                .collect(),
            offers: self.restarts().into_iter().filter_map(|restart| Some((restart, self.offered(restart)?))).collect(),
            live_inodes: live.values().flat_map(RunFiles::measure).map(|file| file.inode).collect(),
        }
    }

    pub fn offered(&self, restart: u32) -> Option<LogFile> {
        measure(&self.dir.read(&format!("{restart}.offer")).ok()?)
    }

    /// One that is missing or torn can only make lines arrive twice.
    pub fn note(&self, restart: u32) -> RunNote {
        let mut json = Vec::new();
        let _ = self.dir.read(&format!("{restart}.note")).map(|file| file.take(MAX_NOTE_BYTES).read_to_end(&mut json));
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn set_note(&self, restart: u32, note: &RunNote) -> io::Result<()> {
        if self.note(restart) == *note {
            return Ok(());
        }
        let name = format!("{restart}.note");
        optional(self.dir.remove_file(&name))?;
        self.dir.create_new(&name)?.write_all(&serde_json::to_vec(note)?)
    }

    /// A run's offer goes with its last file.
    pub fn evict(&mut self, key: KeptKey) -> io::Result<()> {
        self.unlink(key)?;
        if self.generations(key.0).next().is_none() { self.trim(key.0, 0) } else { Ok(()) }
    }

    pub fn files(&self, restart: u32) -> io::Result<RunFiles> {
        let files = self.generations(restart).map(|(_, link)| Ok((link.name.clone(), link.file.try_clone()?)));
        Ok(RunFiles { files: files.collect::<io::Result<_>>()?, has_compressed: false })
    }

    /// Returns whether the offer is new.
    /// Under `pods/` it would fight the kubelet's clean-up; in `containers/` it is left alone.
    pub fn offer(
        &self,
        root: &Dir,
        pod: &PodRef,
        (container, restart): (&str, u32),
        offer: &Offer,
        room: u64,
    ) -> io::Result<bool> {
        let name = format!("{restart}.offer");
        if self.offered(restart).is_none() {
            let start = |link: &KeptLink| offer.already_read.iter().find(|(inode, _)| *inode == link.inode);
            let parts = self.generations(restart).map(|(_, link)| (link, start(link).map_or(0, |(_, start)| *start)));
            let parts: Vec<_> = parts.filter(|(link, start)| *start < link.size).collect();
            let Some((newest, _)) = parts.last() else { return Ok(false) };
            let needs_copy = !matches!(parts[..], [(_, 0)]);
            let fits = parts.iter().map(|(link, start)| link.size - start).sum::<u64>() <= room;
            // There is one name for all of a run's files. With no room for a copy, the newest is offered whole.
            if !(needs_copy && fits) || self.join(restart, &parts, &name).is_err() {
                self.dir.hard_link(&name, &self.dir, &newest.name)?;
            }
        }
        let target = format!("../{OWN_DIR}/{}/{container}/{name}", pod.uid);
        match root.open_dir("containers")?.symlink(&offer_name(pod, container, &offer.id), &target) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Copies each part from its offset on. The offer appears only when it is whole.
    fn join(&self, restart: u32, parts: &[(&KeptLink, u64)], name: &str) -> io::Result<()> {
        let draft = format!("{restart}.joining");
        optional(self.dir.remove_file(&draft))?;
        let mut joined = self.dir.create_new(&draft)?;
        let copied = parts.iter().try_for_each(|(link, start)| {
            let mut file = &link.file;
            file.seek(SeekFrom::Start(*start))?;
            io::copy(&mut file, &mut joined).map(drop)
        });
        let published = copied.and_then(|()| self.dir.hard_link(name, &self.dir, &draft));
        self.dir.remove_file(&draft).and(published)
    }
}

/// The pods that have a folder here.
pub fn uids(root: &Dir) -> io::Result<Vec<String>> {
    let names = optional(root.open_dir(OWN_DIR))?.map(|own| own.names(MAX_ENTRIES)).transpose()?;
    Ok(names.into_iter().flatten().filter(|name| is_uid(name)).collect())
}

/// Removes the pod's offers and links. Anything else in its folder stays, and the folder with it.
pub fn remove(root: &Dir, uid: &str) -> io::Result<()> {
    let Some(own) = optional(root.open_dir(OWN_DIR))? else { return Ok(()) };
    let Some(pod) = optional(own.open_dir(uid))? else { return Ok(()) };
    if let Some(containers) = optional(root.open_dir("containers"))? {
        let own_target = format!("../{OWN_DIR}/{uid}/");
        for name in containers.names(MAX_ENTRIES)? {
            if containers.symlink_target(&name).is_some_and(|target| target.starts_with(&own_target)) {
                optional(containers.remove_file(&name))?;
            }
        }
    }
    for container in pod.names(MAX_ENTRIES)?.iter().filter(|name| labels::is_dns_label(name)) {
        let dir = pod.open_dir(container)?;
        dir.names(MAX_ENTRIES)?.iter().filter(|name| is_own_name(name)).try_for_each(|name| dir.remove_file(name))?;
        pod.remove_dir(container)?;
    }
    own.remove_dir(uid)
}
