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

use crate::{
    decide::{labels::is_dns_label, pod::PodRef},
    folder::{Folder, optional},
    input::log_files::{RunFiles, Runs},
};

const OWN_FOLDER: &str = "podhold";
const MAX_ENTRIES: usize = 1 << 20;

struct Link {
    name: String,
    file: File,
    inode: u64,
    size: u64,
}

/// One container's links, by restart and generation.
pub struct Kept {
    folder: Folder,
    links: BTreeMap<(u32, u32), Link>,
}

fn parse_link_name(name: &str) -> Option<(u32, u32)> {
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

impl Kept {
    /// `None` if there is nothing kept and `create` is false.
    pub fn open(root: &Folder, uid: &str, container: &str, create: bool) -> io::Result<Option<Self>> {
        let step = if create { Folder::enter_or_make } else { Folder::enter };
        let found = step(root, OWN_FOLDER).and_then(|own| step(&step(&own, uid)?, container));
        let Some(folder) = optional(found)? else { return Ok(None) };
        let mut kept = Self { folder, links: BTreeMap::new() };
        for name in kept.folder.names(MAX_ENTRIES)? {
            if let Some(key) = parse_link_name(&name) {
                kept.load(key, name)?;
            }
        }
        Ok(Some(kept))
    }

    fn load(&mut self, key: (u32, u32), name: String) -> io::Result<()> {
        let file = self.folder.read(&name)?;
        let metadata = file.metadata()?;
        self.links.insert(key, Link { name, file, inode: metadata.ino(), size: metadata.len() });
        Ok(())
    }

    fn generations(&self, restart: u32) -> impl DoubleEndedIterator<Item = (&(u32, u32), &Link)> {
        self.links.range((restart, 0)..=(restart, u32::MAX))
    }

    pub fn restarts(&self) -> Vec<u32> {
        let mut restarts: Vec<_> = self.links.keys().map(|(restart, _)| *restart).collect();
        restarts.dedup();
        restarts
    }

    /// Links whichever of the run's files came after those that are linked. A file keeps its inode when it is rotated.
    pub fn link(&mut self, restart: u32, live: &Folder, run: &RunFiles) -> io::Result<()> {
        let is_linked = |(_, file): &(String, File)| {
            file.metadata()
                .is_ok_and(|metadata| self.generations(restart).any(|(_, link)| link.inode == metadata.ino()))
        };
        let first_new = run.files.iter().rposition(is_linked).map_or(0, |last| last + 1);
        for (original, _) in &run.files[first_new..] {
            let generation = self.generations(restart).next_back().map_or(0, |((_, last), _)| last.saturating_add(1));
            let name = format!("{restart}.{generation}.kept");
            if optional(self.folder.hard_link(&name, live, original))?.is_some() {
                self.load((restart, generation), name.clone()).inspect_err(|_| drop(self.folder.remove_file(&name)))?;
            }
        }
        Ok(())
    }

    /// Lets go of all but the run's newest `keep` files.
    pub fn trim(&mut self, restart: u32, keep: usize) -> io::Result<()> {
        let old: Vec<_> = self.generations(restart).rev().skip(keep).map(|(key, _)| *key).collect();
        if keep == 0 {
            optional(self.folder.remove_file(&format!("{restart}.offer")))?;
        }
        old.into_iter().try_for_each(|key| self.unlink(key))
    }

    fn unlink(&mut self, key: (u32, u32)) -> io::Result<()> {
        self.links.remove(&key).map_or(Ok(()), |link| self.folder.remove_file(&link.name))
    }

    /// Lets go of the oldest files that only podhold keeps, until the rest fit in `room`.
    /// Returns the bytes that are left and the number of files dropped.
    pub fn fit(&mut self, live: &Runs, room: u64) -> io::Result<(u64, u64)> {
        let live: Vec<_> = live
            .values()
            .flat_map(|run| &run.files)
            .filter_map(|(_, file)| Some(file.metadata().ok()?.ino()))
            .collect();
        let mut dropped = 0;
        loop {
            let orphans = || self.links.iter().filter(|(_, link)| !live.contains(&link.inode));
            let offers = self
                .restarts()
                .into_iter()
                .filter_map(|restart| self.folder.read(&format!("{restart}.offer")).ok()?.metadata().ok());
            let copies = offers.filter(|offer| self.links.values().all(|link| link.inode != offer.ino()));
            let bytes = orphans().map(|(_, link)| link.size).chain(copies.map(|copy| copy.len())).sum();
            let Some((&key, _)) = orphans().next().filter(|_| bytes > room) else { return Ok((bytes, dropped)) };
            self.unlink(key)?;
            if self.generations(key.0).next().is_none() {
                self.trim(key.0, 0)?;
            }
            dropped += 1;
        }
    }

    pub fn files(&self, restart: u32) -> io::Result<RunFiles> {
        let files = self.generations(restart).map(|(_, link)| Ok((link.name.clone(), link.file.try_clone()?)));
        Ok(RunFiles { files: files.collect::<io::Result<_>>()?, has_compressed: false })
    }

    /// Returns whether the offer is new. Under `pods/` it would fight the kubelet's clean-up; in `containers/` it is left alone.
    pub fn offer(
        &self,
        root: &Folder,
        pod: &PodRef,
        (container, restart, id): (&str, u32, &str),
        room: u64,
    ) -> io::Result<bool> {
        let name = format!("{restart}.offer");
        if optional(self.folder.read(&name))?.is_none() {
            let parts: Vec<_> = self.generations(restart).map(|(_, link)| link).filter(|link| link.size > 0).collect();
            let Some(newest) = parts.last() else { return Ok(false) };
            // There is one name for all of a run's files. With no room to join them, the last words matter most.
            let fits = parts.len() > 1 && parts.iter().map(|link| link.size).sum::<u64>() <= room;
            if !fits || self.join(restart, &parts, &name).is_err() {
                self.folder.hard_link(&name, &self.folder, &newest.name)?;
            }
        }
        // The kubelet cuts a long name so that it fits in 255 bytes.
        let stem = format!("{}_{}_{container}-{id}", pod.name, pod.namespace);
        let old_name = format!("{}.log", &stem[..stem.floor_char_boundary(251)]);
        match root.enter("containers")?.symlink(&old_name, &format!("../{OWN_FOLDER}/{}/{container}/{name}", pod.uid)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// The offer appears only when it is whole.
    fn join(&self, restart: u32, parts: &[&Link], name: &str) -> io::Result<()> {
        let draft = format!("{restart}.joining");
        optional(self.folder.remove_file(&draft))?;
        let mut joined = self.folder.create_new(&draft)?;
        let copied = parts.iter().try_for_each(|link| io::copy(&mut &link.file, &mut joined).map(drop));
        let published = copied.and_then(|()| self.folder.hard_link(name, &self.folder, &draft));
        self.folder.remove_file(&draft).and(published)
    }
}

/// The pods that have a folder here.
pub fn uids(root: &Folder) -> io::Result<Vec<String>> {
    let names = optional(root.enter(OWN_FOLDER))?.map(|own| own.names(MAX_ENTRIES)).transpose()?;
    Ok(names.into_iter().flatten().filter(|name| is_uid(name)).collect())
}

/// Removes the pod's offers and links. Anything else in its folder stays, and the folder with it.
pub fn remove(root: &Folder, uid: &str) -> io::Result<()> {
    let Some(own) = optional(root.enter(OWN_FOLDER))? else { return Ok(()) };
    let Some(pod) = optional(own.enter(uid))? else { return Ok(()) };
    if let Some(containers) = optional(root.enter("containers"))? {
        let own_target = format!("../{OWN_FOLDER}/{uid}/");
        for name in containers.names(MAX_ENTRIES)? {
            if containers.symlink_target(&name).is_some_and(|target| target.starts_with(&own_target)) {
                optional(containers.remove_file(&name))?;
            }
        }
    }
    for container in pod.names(MAX_ENTRIES)?.iter().filter(|name| is_dns_label(name)) {
        let folder = pod.enter(container)?;
        folder
            .names(MAX_ENTRIES)?
            .iter()
            .filter(|name| is_own_name(name))
            .try_for_each(|name| folder.remove_file(name))?;
        pod.remove_empty_folder(container)?;
    }
    own.remove_empty_folder(uid)
}
