//! A model of the node's disk, and of what its kernel shows.

use std::collections::{BTreeMap, HashMap};

use crate::pod::Time;
use crate::shipping::job::*;
use crate::shipping::names::{KubeletFile, OWN_FOLDER};
use crate::shipping::tail::LogTail;

/// Each line has this many bytes.
pub const LINE: u64 = 100;

#[derive(Default)]
pub struct File {
    /// Each line is a number that no other has.
    pub lines: Vec<u64>,
    /// Bytes with no newline after them.
    pub padding: u64,
    pub created: Time,
    pub has_writer: bool,
    pub readers: u32,
    /// Grows with each copy of a log's start, as its first bytes change.
    pub variant: u32,
}

impl File {
    pub fn size(&self) -> u64 {
        self.lines.len() as u64 * LINE + self.padding
    }
}

#[derive(Default)]
pub struct Disk {
    pub files: Vec<File>,
    pub names: BTreeMap<String, Inode>,
    pub symlinks: BTreeMap<String, String>,
    pub texts: BTreeMap<String, String>,
    /// The files that the agent has open, each with what has happened to it since the last look.
    pub watched: HashMap<Inode, Activity>,
    pub is_full: bool,
}

impl Disk {
    pub fn create(&mut self, path: &str, file: File) -> Inode {
        self.files.push(file);
        self.names.insert(path.into(), self.files.len() as Inode);
        self.files.len() as Inode
    }

    pub fn file(&mut self, inode: Inode) -> &mut File {
        &mut self.files[inode as usize - 1]
    }

    pub fn resolve(&self, path: &str) -> Option<Inode> {
        self.names
            .get(self.symlinks.get(path).map_or(path, String::as_str))
            .copied()
    }

    /// Returns what a shipper's pattern matches in a folder.
    pub fn glob(&self, folder: &str) -> Vec<(String, Inode)> {
        let paths = self
            .names
            .keys()
            .chain(self.symlinks.keys())
            .filter(|path| path.starts_with(folder) && path.ends_with(".log"));
        paths
            .filter_map(|path| Some((path.clone(), self.resolve(path)?)))
            .collect()
    }

    pub fn open(&mut self, inode: Inode) {
        self.file(inode).readers += 1;
        self.watched
            .entry(inode)
            .and_modify(|activity| activity.opens += 1);
    }

    pub fn read(&mut self, inode: Inode) {
        self.watched
            .entry(inode)
            .and_modify(|activity| activity.reads += 1);
    }

    pub fn close(&mut self, inode: Inode) {
        self.file(inode).readers -= 1;
        self.watched
            .entry(inode)
            .and_modify(|activity| activity.closes += 1);
    }

    pub fn perform(&mut self, job: &LogJob, now: Time) -> Observation {
        let mut seen = Observation {
            node_time: now,
            ..Observation::default()
        };
        let mut new = vec![];
        for action in &job.actions {
            let result = self.act(action.clone(), now);
            new.extend(if let Some(ActionResult::Made(inode)) = result {
                Some(inode)
            } else {
                None
            });
            seen.results
                .extend(action.path().map(String::from).zip(result));
        }
        if job.restore {
            let is_own = |path: &&String| path.starts_with(OWN_FOLDER);
            let files: BTreeMap<_, _> = self
                .names
                .keys()
                .filter(is_own)
                .map(|path| (path.clone(), self.names[path]))
                .collect();
            let symlinks = self
                .symlinks
                .clone()
                .into_iter()
                .filter(|(_, target)| is_own(&target))
                .collect();
            new.extend(files.values());
            seen.leftovers = Some(Leftovers {
                files,
                texts: self.texts.clone(),
                symlinks,
            });
        }
        for folder in &job.folders {
            let inside = |(path, inode): (&String, &Inode)| {
                Some((
                    path.strip_prefix(folder)?.strip_prefix('/')?.to_owned(),
                    *inode,
                ))
            };
            let names: Vec<_> = self.names.iter().filter_map(inside).collect();
            let is_log =
                |name: &str| KubeletFile::parse(name).is_some_and(|file| !file.is_compressed);
            new.extend(
                names
                    .iter()
                    .filter(|(name, _)| is_log(name))
                    .map(|(_, inode)| inode),
            );
            seen.folders.insert(folder.clone(), Some(names));
        }
        new.iter()
            .for_each(|inode| _ = self.watched.entry(*inode).or_default());
        let of_new = |inode| FileQuery {
            inode,
            needs_tail: false,
        };
        for query in job.files.iter().copied().chain(new.into_iter().map(of_new)) {
            if !seen.files.contains_key(&query.inode) {
                seen.files
                    .extend(self.measure(query).map(|facts| (query.inode, facts)));
            }
        }
        seen
    }

    fn measure(&mut self, FileQuery { inode, needs_tail }: FileQuery) -> Option<FileFacts> {
        let activity = Some(std::mem::take(self.watched.get_mut(&inode)?));
        let links = self.names.values().filter(|named| **named == inode).count() as u64;
        let file = self.file(inode);
        let holders = match (file.has_writer, file.readers) {
            (true, _) => Holders::Writer,
            (false, 0) => Holders::Nobody,
            (false, _) => Holders::Readers,
        };
        let (holders, tail) = (Some(holders), needs_tail.then(|| LogTail::Lines(vec![])));
        Some(FileFacts {
            size: file.size(),
            links,
            created: Some(file.created),
            activity,
            holders,
            tail,
        })
    }

    fn act(&mut self, action: DiskAction, now: Time) -> Option<ActionResult> {
        match action {
            DiskAction::Copy { .. }
            | DiskAction::Create { size: 1.., .. }
            | DiskAction::Save { .. }
                if self.is_full =>
            {
                return Some(ActionResult::DiskFull);
            }
            DiskAction::Open(path) => {
                return Some(
                    self.resolve(&path)
                        .map_or(ActionResult::Failed, ActionResult::Made),
                );
            }
            DiskAction::Keep { inode, path } => {
                return self.link(
                    self.names.values().copied().find(|named| *named == inode),
                    path,
                );
            }
            DiskAction::HardLink { from, path } => return self.link(self.resolve(&from), path),
            DiskAction::Symlink { path, target } => match self.symlinks.get(&path) {
                Some(old) if *old == target => {}
                Some(_) => return Some(ActionResult::Taken),
                None => {
                    let inode = self
                        .resolve(&target)
                        .inspect(|_| _ = self.symlinks.insert(path, target));
                    return Some(inode.map_or(ActionResult::Failed, ActionResult::Made));
                }
            },
            DiskAction::Copy {
                inode, range, path, ..
            } => {
                let from = self.file(inode);
                let lines =
                    from.lines[(range.start / LINE) as usize..(range.end / LINE) as usize].to_vec();
                let copy = File {
                    lines,
                    created: now,
                    variant: from.variant + u32::from(range.start == 0),
                    ..File::default()
                };
                return Some(ActionResult::Made(self.create(&path, copy)));
            }
            DiskAction::Create { path, size } => {
                return Some(ActionResult::Made(self.create(
                    &path,
                    File {
                        padding: size as u64,
                        created: now,
                        ..File::default()
                    },
                )));
            }
            DiskAction::Append { inode, .. } => self.file(inode).padding += 1,
            DiskAction::Save { path, text } => _ = self.texts.insert(path, text),
            DiskAction::Withdraw { inode, path } => {
                self.symlinks
                    .retain(|link, target| *link != path || !target.starts_with(OWN_FOLDER));
                self.names
                    .retain(|name, named| *name != path || *named != inode);
            }
            DiskAction::Remove(path) => {
                assert!(path.starts_with(OWN_FOLDER), "{path} is not podhold's");
                _ = (self.names.remove(&path), self.texts.remove(&path));
            }
            DiskAction::Close(inode) => _ = self.watched.remove(&inode),
        }
        None
    }

    fn link(&mut self, inode: Option<Inode>, path: String) -> Option<ActionResult> {
        match (inode, self.names.get(&path)) {
            (None, _) => Some(ActionResult::Failed),
            (Some(inode), Some(old)) => (*old != inode).then_some(ActionResult::Taken),
            (Some(inode), None) => {
                self.names.insert(path, inode);
                Some(ActionResult::Made(inode))
            }
        }
    }
}
