//! The logs and probes that podhold holds open. An open file can be measured and copied after its name has gone.

use std::collections::HashMap;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::{fs::File, io, path::PathBuf};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use super::dir::Dir;
use super::kernel::{self, Watcher};
use crate::pod::Time;
use crate::shipping::job::{Activity, FileFacts, FileQuery, Holders, Inode};
use crate::shipping::{retention::MAX_KEPT_FILES, tail::LogTail};
use crate::telemetry::LogThrottle;

/// For connections, checkpoints and folders.
const SPARE_DESCRIPTORS: u64 = 512;

struct OpenFile {
    file: File,
    watch: Option<i32>,
    /// Where it was found.
    folder: Box<str>,
}

pub struct OpenFiles {
    log_root: PathBuf,
    files: HashMap<Inode, OpenFile>,
    limit: usize,
    watcher: io::Result<Watcher>,
    /// By watch: what has happened since the file was last observed.
    activity: HashMap<i32, Activity>,
    throttle: LogThrottle<()>,
}

impl OpenFiles {
    pub fn new(log_root: PathBuf) -> Self {
        // As many again for the files that the kubelet still has.
        let (old, wanted) = (
            getrlimit(Resource::Nofile),
            2 * MAX_KEPT_FILES + SPARE_DESCRIPTORS,
        );
        let current = old
            .maximum
            .unwrap_or(u64::MAX)
            .min(wanted)
            .max(old.current.unwrap_or(wanted));
        let has_risen = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(current),
                ..old
            },
        )
        .is_ok();
        let limit = if has_risen {
            current
        } else {
            old.current.unwrap_or(wanted)
        }
        .min(wanted)
        .saturating_sub(SPARE_DESCRIPTORS);
        let (files, activity) = Default::default();
        Self {
            log_root,
            files,
            limit: limit as usize,
            watcher: Watcher::new(),
            activity,
            throttle: LogThrottle::once(),
        }
    }

    pub fn get(&self, inode: Inode) -> io::Result<&File> {
        self.files
            .get(&inode)
            .map(|open| &open.file)
            .ok_or_else(|| io::Error::other("the file is not open"))
    }

    pub fn folder_of(&self, inode: Inode) -> Option<&str> {
        self.files.get(&inode).map(|open| &*open.folder)
    }

    /// Opens the file at `path`, whose folder is `dir`, unless it is open: podhold's own opening would look like a shipper's.
    pub fn add(&mut self, dir: &Dir, path: &str) -> io::Result<Inode> {
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let inode = dir.inode_of(name).ok_or(io::ErrorKind::NotFound)?;
        if self.files.contains_key(&inode) {
            return Ok(inode);
        }
        if self.files.len() >= self.limit {
            return Err(io::Error::other(format!(
                "{} logs are open, which is the limit",
                self.limit
            )));
        }
        let file = dir.read(name)?;
        let watcher = self.watcher.as_ref().map_err(ToString::to_string);
        let watch = watcher.and_then(|watcher| {
            watcher
                .watch(&self.log_root.join(path))
                .map_err(|error| error.to_string())
        });
        // The kubelet has just renamed or removed it. The next look finds it by its new name.
        if file.metadata()?.ino() != inode || dir.inode_of(name) != Some(inode) {
            return Err(io::ErrorKind::NotFound.into());
        }
        if let Some(error) = watch.as_ref().err().filter(|_| self.throttle.allows(())) {
            warn!(
                "cannot see shippers read logs, so holds will be longer; raise the node's fs.inotify limits: {error}"
            );
        }
        self.activity
            .extend(watch.iter().map(|watch| (*watch, Activity::default())));
        self.files.insert(
            inode,
            OpenFile {
                file,
                watch: watch.ok(),
                folder: folder.into(),
            },
        );
        Ok(inode)
    }

    pub fn contains(&self, inode: Inode) -> bool {
        self.files.contains_key(&inode)
    }

    pub fn close(&mut self, inode: Inode) {
        if let Some(watch) = self.files.remove(&inode).and_then(|open| open.watch) {
            self.watcher
                .iter()
                .for_each(|watcher| watcher.unwatch(watch));
            self.activity.remove(&watch);
        }
    }

    /// Takes in the kernel's events.
    pub fn drain(&mut self) {
        let Ok(watcher) = &self.watcher else { return };
        let is_complete = watcher.drain(|watch, new| {
            if let Some(sum) = self.activity.get_mut(&watch) {
                sum.opens = sum.opens.saturating_add(new.opens);
                sum.reads = sum.reads.saturating_add(new.reads);
                sum.closes = sum.closes.saturating_add(new.closes);
            }
        });
        if !is_complete {
            self.activity
                .values_mut()
                .for_each(|sum| sum.is_incomplete = true);
        }
    }

    /// Runs podhold's own reading of a file, and keeps it out of the file's activity.
    pub fn read_unseen<T>(
        &mut self,
        inode: Inode,
        read: impl FnOnce(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        self.drain();
        let watch = self.files.get(&inode).and_then(|open| open.watch);
        let before = watch
            .and_then(|watch| self.activity.get(&watch))
            .copied()
            .unwrap_or_default();
        let result = read(self.get(inode)?);
        self.drain();
        if let Some(sum) = watch.and_then(|watch| self.activity.get_mut(&watch)) {
            // A process that opened it meanwhile has read it too, most likely.
            sum.reads = before.reads + (sum.reads - before.reads).min(sum.opens - before.opens);
        }
        result
    }

    /// Runs podhold's own opening of a file, and keeps it out of the file's activity.
    pub fn open_unseen(
        &mut self,
        inode: Inode,
        open: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.drain();
        open()?;
        self.drain();
        if let Some(sum) = self
            .files
            .get(&inode)
            .and_then(|open| self.activity.get_mut(&open.watch?))
        {
            sum.opens = sum.opens.saturating_sub(1);
        }
        Ok(())
    }

    /// Measures the file. Its activity is left out, so that it can be taken after all files are measured.
    pub fn measure(&mut self, query: FileQuery) -> Option<FileFacts> {
        let file = self.get(query.inode).ok()?;
        // With no writer left, the size that follows is final.
        let holders = kernel::holders(file);
        let metadata = file.metadata().ok()?;
        let created = metadata
            .created()
            .ok()
            .and_then(|time| jiff::Timestamp::try_from(time).ok())
            .map(Time::from);
        let (size, links) = (metadata.len(), metadata.nlink());
        let read_tail = |file: &File| {
            let read_from = |start| {
                let mut bytes = vec![0; (size - start) as usize];
                file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
            };
            Ok(LogTail::read(size, read_from))
        };
        let needs_tail = query.needs_tail && holders != Some(Holders::Writer);
        let tail = needs_tail
            .then(|| self.read_unseen(query.inode, read_tail).ok())
            .flatten();
        Some(FileFacts {
            size,
            links,
            created,
            activity: None,
            holders,
            tail,
        })
    }

    pub fn take_activity(&mut self, inode: Inode) -> Option<Activity> {
        self.activity
            .get_mut(&self.files.get(&inode)?.watch?)
            .map(std::mem::take)
    }
}
