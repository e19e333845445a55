//! Keeps the node's kept logs within their limits. The pod that has the most loses first.

use super::account::LossReason;
use super::context::Effects;
use super::file::{FileState, Location, LogFile};
use super::{job::DiskSpace, pod_logs::PodLogs};

/// Each is an open file and an inotify watch.
pub const MAX_KEPT_FILES: u64 = 10_000;
/// By default the kubelet evicts pods once less than 15% of the disk is free.
const MIN_FREE_PERCENT: u64 = 16;
/// Dropping less than this share of the disk would save no pod from eviction.
const HARMLESS_SHARE: u64 = 1000;

/// What would not be on the disk but for podhold.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: u64,
    pub files: u64,
}

impl Usage {
    pub fn of<'a>(files: impl Iterator<Item = &'a LogFile>) -> Self {
        let only_kept = files.filter(|file| file.location == Location::Removed);
        only_kept.fold(Self::default(), |sum, file| Self {
            bytes: sum.bytes + file.size,
            files: sum.files + 1,
        })
    }
}

type Measure = fn(Usage) -> u64;

pub struct Budget {
    bytes: u64,
    reason: LossReason,
}

impl Budget {
    pub fn new(max_kept_bytes: u64, used: Usage, space: Option<DiskSpace>) -> Self {
        let for_disk =
            space
                .filter(|space| space.total > 0)
                .map_or(u64::MAX, |DiskSpace { free, total }| {
                    (used.bytes + free)
                        .saturating_sub(total / 100 * MIN_FREE_PERCENT)
                        .max(total / HARMLESS_SHARE)
                });
        let reason = if for_disk < max_kept_bytes {
            LossReason::DiskPressure
        } else {
            LossReason::MaxKeptBytes
        };
        Self {
            bytes: for_disk.min(max_kept_bytes),
            reason,
        }
    }

    /// Returns the limit that is exceeded, and the measure by which to find the largest holder.
    pub fn exceeded_by(&self, used: Usage) -> Option<(LossReason, Measure)> {
        match used {
            Usage { bytes, .. } if bytes > self.bytes => Some((self.reason, |usage| usage.bytes)),
            Usage { files, .. } if files > MAX_KEPT_FILES => {
                Some((LossReason::MaxKeptFiles, |usage| usage.files))
            }
            _ => None,
        }
    }
}

/// Drops one file: one that has been read if there is one, and otherwise the oldest that no tailer has open.
pub fn evict_one(pod: &mut PodLogs, reason: LossReason, out: &mut Effects) {
    let runs = pod.stored.runs.iter().enumerate();
    let files = runs.flat_map(|(run, found)| {
        found
            .files
            .iter()
            .enumerate()
            .map(move |(index, file)| (run, index, file))
    });
    let worth = |file: &LogFile| {
        let is_needed =
            file.state == FileState::Waiting && file.read_at().is_none() || !file.gaps.is_empty();
        (is_needed, file.is_open(), file.created)
    };
    let least = files
        .filter(|(.., file)| file.location == Location::Removed)
        .min_by_key(|(.., file)| worth(file));
    if let Some((run, index, _)) = least {
        pod.stored.runs[run].evict(index, reason, out);
    }
}
