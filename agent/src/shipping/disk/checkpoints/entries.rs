//! Collects the entries of one checkpoint file.

use std::{collections::HashMap, io};

use crate::shipping::checkpoint::{Checkpoint, CheckpointEntry, WantedFiles};

/// Linux's longest path.
pub const MAX_NAME: usize = 4096;
/// For one inode, which a file system may have reused many times. The latest count.
const MAX_NAMES: usize = 8;

pub fn other_format(expected: &str) -> io::Error {
    io::Error::other(format!(
        "it is not {expected}; check checkpoint.format and checkpoint.path"
    ))
}

/// Keeps only those of the wanted inodes, so that memory does not follow the file's size.
pub struct Entries<'a> {
    wanted: &'a WantedFiles,
    found: HashMap<u64, Vec<CheckpointEntry>>,
}

impl<'a> Entries<'a> {
    pub fn new(wanted: &'a WantedFiles) -> Self {
        Self {
            wanted,
            found: HashMap::new(),
        }
    }

    /// Replaces an earlier entry of the same name and inode. With no offset, only removes that.
    pub fn set(&mut self, name: &[u8], inode: u64, offset: Option<u64>) {
        if !self.wanted.contains_key(&inode) || name.len() > MAX_NAME {
            return;
        }
        let name = String::from_utf8_lossy(name);
        let entries = self.found.entry(inode).or_default();
        entries.retain(|entry| *entry.name != *name);
        entries.extend(offset.map(|offset| CheckpointEntry {
            name: name.into(),
            offset,
        }));
        entries.drain(..entries.len().saturating_sub(MAX_NAMES));
    }

    /// The inode and size of each log that the shipper may have finished, and has no entry for.
    pub fn vanished(&self) -> impl Iterator<Item = (u64, u64)> {
        let unlisted = self
            .wanted
            .iter()
            .filter(|(inode, _)| !self.found.contains_key(inode));
        unlisted.filter_map(|(inode, size)| Some((*inode, (*size)?)))
    }

    pub fn add_to(self, checkpoint: &mut Checkpoint) {
        for (inode, entries) in self.found {
            checkpoint.entries.entry(inode).or_default().extend(entries);
        }
    }
}
