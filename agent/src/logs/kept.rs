//! Keeps hard links to a container's logs, and offers them again once the kubelet has removed its own.
//!
//! The layout is `podhold/<uid>/<container>/<restart>.<generation>.kept`, with `<restart>.offer` beside them.
//! No name ends in `.log`, so that no shipper's pattern finds a file twice.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
};

use super::{
    dir::{Dir, optional},
    files::{RunFiles, Runs},
};
use crate::{
    decide::retention::{self, FileUsage, KeptKey, KeptUsage},
    model::{labels::is_dns_label, pod::PodRef},
};

const OWN_DIR: &str = "podhold";
const MAX_ENTRIES: usize = 1 << 20;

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
    let restart = name.strip_suffix(".offer").or(name.strip_suffix(".joining"));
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
        if keep == 0 {
            optional(self.dir.remove_file(&format!("{restart}.offer")))?;
        }
        old.into_iter().try_for_each(|key| self.unlink(key))
    }

    fn unlink(&mut self, key: KeptKey) -> io::Result<()> {
        self.links.remove(&key).map_or(Ok(()), |link| self.dir.remove_file(&link.name))
    }

    pub fn usage(&self, live: &Runs) -> KeptUsage {
        let usage_of = |file: &File| file.metadata().ok().map(|meta| FileUsage { inode: meta.ino(), size: meta.len() });
        let offer = |restart| Some((restart, usage_of(&self.dir.read(&format!("{restart}.offer")).ok()?)?));
        let live_files = live.values().flat_map(|run| &run.files);
        KeptUsage {
            files: self
                .links
                .iter()
                .map(|(key, link)| (*key, FileUsage { inode: link.inode, size: link.size }))
                .collect(),
            offers: self.restarts().into_iter().filter_map(offer).collect(),
            live_inodes: live_files.filter_map(|(_, file)| Some(usage_of(file)?.inode)).collect(),
        }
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

    /// Returns whether the offer is new. Under `pods/` it would fight the kubelet's clean-up; in `containers/` it is left alone.
    pub fn offer(
        &self,
        root: &Dir,
        pod: &PodRef,
        (container, restart, id): (&str, u32, &str),
        room: u64,
    ) -> io::Result<bool> {
        let name = format!("{restart}.offer");
        if optional(self.dir.read(&name))?.is_none() {
            let parts: Vec<_> = self.generations(restart).map(|(_, link)| link).filter(|link| link.size > 0).collect();
            let Some(newest) = parts.last() else { return Ok(false) };
            let sizes: Vec<_> = parts.iter().map(|link| link.size).collect();
            if !retention::should_join(&sizes, room) || self.join(restart, &parts, &name).is_err() {
                self.dir.hard_link(&name, &self.dir, &newest.name)?;
            }
        }
        // The kubelet cuts a long name so that it fits in 255 bytes.
        let stem = format!("{}_{}_{container}-{id}", pod.name, pod.namespace);
        let old_name = format!("{}.log", &stem[..stem.floor_char_boundary(251)]);
        match root.open_dir("containers")?.symlink(&old_name, &format!("../{OWN_DIR}/{}/{container}/{name}", pod.uid)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// The offer appears only when it is whole.
    fn join(&self, restart: u32, parts: &[&KeptLink], name: &str) -> io::Result<()> {
        let draft = format!("{restart}.joining");
        optional(self.dir.remove_file(&draft))?;
        let mut joined = self.dir.create_new(&draft)?;
        let copied = parts.iter().try_for_each(|link| io::copy(&mut &link.file, &mut joined).map(drop));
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
    for container in pod.names(MAX_ENTRIES)?.iter().filter(|name| is_dns_label(name)) {
        let dir = pod.open_dir(container)?;
        dir.names(MAX_ENTRIES)?.iter().filter(|name| is_own_name(name)).try_for_each(|name| dir.remove_file(name))?;
        pod.remove_dir(container)?;
    }
    own.remove_dir(uid)
}
