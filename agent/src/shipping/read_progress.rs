//! What a shipper's checkpoint proves about one run of one container.

use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::log::{LogFile, RunLog, link_name, offer_name};
use crate::pod::{PodRef, Time, UndrainedReason};

/// An entry that stands still this long, through this many reads that show the shipper busy with other files, is left
/// over from before its restart.
const STALE_AFTER: Duration = Duration::from_secs(15);
const STALE_AFTER_READS: u32 = 10;

/// The names under which a checkpoint may list a run. An inode alone could be a removed file's.
pub struct RunNames<'a> {
    pub pod: &'a PodRef,
    pub log: &'a RunLog,
    /// `None` if the pod's status no longer had it when the run was first seen.
    pub id: Option<&'a str>,
    pub offered_as: Option<&'a str>,
}

impl RunNames<'_> {
    fn includes(&self, path: &str) -> bool {
        let RunLog { container, restart, .. } = self.log;
        let name = path.rsplit('/').next().unwrap_or_default();
        let is_link = |id: &str| name == link_name(self.pod, container, id);
        let id_in_name = || name.strip_suffix(".log").and_then(|stem| stem.rsplit('-').next());
        self.id.or_else(id_in_name).is_some_and(is_link)
            || self.offered_as.is_some_and(|id| name == offer_name(self.pod, container, id))
            // Under pods/. Fluent Bit also renames an entry to this once the link has gone.
            || path.contains(&format!("{}/{container}/{restart}.", self.pod.uid))
    }
}

/// How far one shipper has read one run. It outlasts the entries, which go soon after their files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadProgress {
    /// By inode.
    offsets: Vec<(u64, u64)>,
    /// The inodes that the latest read listed.
    listed: Vec<u64>,
    last_moved: Time,
    /// How many reads since `last_moved` showed the shipper busy.
    busy_reads: u32,
    /// Since when the shipper has had no unread file open, and the latest read that showed so.
    closed: Option<(Time, Time)>,
}

impl ReadProgress {
    pub fn restored(offsets: Vec<(u64, u64)>) -> Self {
        Self { listed: offsets.iter().map(|(inode, _)| *inode).collect(), offsets, ..Self::default() }
    }

    pub fn offsets(&self) -> &[(u64, u64)] {
        &self.offsets
    }

    fn offset(&self, file: &LogFile) -> Option<u64> {
        self.offsets.iter().find(|(inode, _)| *inode == file.inode).map(|(_, offset)| *offset)
    }

    /// `is_busy`: the shipper has read something since the last time. Returns whether this run's entries have changed.
    pub fn add(&mut self, names: &RunNames, checkpoint: &Checkpoint, is_busy: bool, now: Time) -> bool {
        let (mut offsets, mut listed) = (Vec::new(), Vec::new());
        let offer = names.log.offer.filter(|offer| names.log.files.iter().all(|file| file.inode != offer.inode));
        for file in names.log.files.iter().chain(&offer) {
            let entries = checkpoint.entries.get(&file.inode).into_iter().flatten();
            let saved = entries.filter(|entry| names.includes(&entry.name)).map(|entry| entry.offset).min();
            listed.extend(saved.map(|_| file.inode));
            let known = self.offset(file);
            // Reading a file again takes nothing away.
            let offset = if known == Some(file.size) && saved < known { known } else { saved.or(known) };
            offsets.extend(offset.map(|offset| (file.inode, offset)));
        }
        let has_changed = (&offsets, &listed) != (&self.offsets, &self.listed);
        if has_changed {
            (self.offsets, self.listed, self.last_moved, self.busy_reads) = (offsets, listed, now, 0);
        } else {
            self.busy_reads = self.busy_reads.saturating_add(is_busy.into());
        }
        let is_stale = self.last_moved + STALE_AFTER <= now && self.busy_reads >= STALE_AFTER_READS;
        let is_open = names.log.files.iter().any(|file| self.is_reading(file)) && !is_stale;
        self.closed = (!is_open).then(|| (self.closed.map_or(now, |(since, _)| since), now));
        has_changed
    }

    pub fn has_finished(&self, file: &LogFile) -> bool {
        self.offset(file) == Some(file.size)
    }

    pub fn is_reading(&self, file: &LogFile) -> bool {
        self.listed.contains(&file.inode) && !self.has_finished(file)
    }

    /// For how long the checkpoint has shown no unread file as open.
    pub fn closed_for(&self) -> Duration {
        self.closed.map_or(Duration::ZERO, |(since, latest)| latest.since(since))
    }

    /// A file has grown since it was measured.
    pub fn is_past_the_end(&self, log: &RunLog) -> bool {
        log.files.iter().any(|file| self.offset(file) > Some(file.size))
    }

    /// The files with lines left, each with the offset at which those begin.
    pub fn unread<'a>(&'a self, log: &'a RunLog) -> impl Iterator<Item = (&'a LogFile, u64)> {
        let is_read = move |index: usize, file: &LogFile| {
            let has_moved_on = log.files[index + 1..].iter().any(|later| self.offset(later).is_some());
            match self.offset(file) {
                Some(offset) => offset == file.size,
                // It was rotated before podhold looked. Unless it is kept, no shipper can open it any more.
                None => file.size == 0 || has_moved_on && !log.is_kept,
            }
        };
        let files = log.files.iter().enumerate().filter(move |(index, file)| !is_read(*index, file));
        files.map(|(_, file)| (file, self.offset(file).filter(|offset| *offset < file.size).unwrap_or(0)))
    }

    pub fn undrained_reason(&self, log: &RunLog) -> Option<UndrainedReason> {
        if log.files.is_empty() {
            return Some(UndrainedReason::LogUnreadable);
        }
        // An offer has all that was unread.
        if log.offer.is_some_and(|offer| self.has_finished(&offer)) {
            return None;
        }
        self.unread(log).next()?;
        Some(if self.offsets.is_empty() { UndrainedReason::NotInCheckpoint } else { UndrainedReason::NotReadToEnd })
    }
}

#[cfg(test)]
mod tests;
