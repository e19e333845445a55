//! Keeps the node's kept logs within their limits. Read logs go first, oldest first. Then the pod
//! that has the most loses.

use super::account::{LogResult, LossReason};
use super::file::LogFile;
use super::job::DiskSpace;
use crate::pod::{Time, earliest};

/// Each that is unread can be an open file and an inotify watch.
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
    /// When the kubelet removed the oldest of them, and the oldest that has been read.
    pub oldest: Option<Time>,
    pub oldest_read: Option<Time>,
}

impl Usage {
    pub fn of<'a>(files: impl Iterator<Item = &'a LogFile>) -> Self {
        let mut usage = Self::default();
        for file in files.filter(|file| file.removed_at().is_some()) {
            let copies = 1 + file.copied_offers().count() as u64;
            usage.add(Self {
                bytes: copies * file.size,
                files: 1,
                oldest: file.removed_at(),
                oldest_read: if is_read(file) {
                    file.removed_at()
                } else {
                    None
                },
            });
        }
        usage
    }

    pub fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.files += other.files;
        self.oldest = earliest(self.oldest, other.oldest);
        self.oldest_read = earliest(self.oldest_read, other.oldest_read);
    }

    /// Returns a key by which the pod that must give up a file comes first.
    pub fn turn(&self, reason: LossReason) -> impl Ord + use<> {
        let amount = if reason == LossReason::MaxKeptFiles {
            self.files
        } else {
            self.bytes
        };
        (
            self.oldest_read.unwrap_or(Time::MAX),
            std::cmp::Reverse(amount),
            self.oldest,
        )
    }
}

fn is_read(file: &LogFile) -> bool {
    file.result().is_some_and(LogResult::is_read)
}

/// Returns a key by which the file of a pod that is least worth keeping comes first.
pub fn worth(file: &LogFile) -> impl Ord + use<> {
    // Removing a file that a reader has open frees nothing yet.
    let has_reader = file.may_be_open_elsewhere();
    (
        !is_read(file),
        file.is_waiting(),
        has_reader,
        file.removed_at(),
        file.number,
    )
}

pub struct Budget {
    bytes: u64,
    reason: LossReason,
}

impl Budget {
    pub fn new(max_kept_bytes: u64, used: Usage, space: Option<DiskSpace>) -> Self {
        if let Some(DiskSpace { free, total }) = space.filter(|space| space.total > 0) {
            let room = (used.bytes + free).saturating_sub(total / 100 * MIN_FREE_PERCENT);
            let bytes = room.max(total / HARMLESS_SHARE);
            if bytes < max_kept_bytes {
                return Self {
                    bytes,
                    reason: LossReason::DiskPressure,
                };
            }
        }
        Self {
            bytes: max_kept_bytes,
            reason: LossReason::MaxKeptBytes,
        }
    }

    /// Returns the limit that is exceeded, if one is.
    pub fn exceeded_by(&self, used: Usage) -> Option<LossReason> {
        if used.bytes > self.bytes {
            return Some(self.reason);
        }
        (used.files > MAX_KEPT_FILES).then_some(LossReason::MaxKeptFiles)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kept_logs_leave_the_kubelet_its_share_of_the_disk() {
        let exceeded = |bytes, free| {
            let used = Usage {
                bytes,
                ..Usage::default()
            };
            Budget::new(
                50_000,
                used,
                Some(DiskSpace {
                    free,
                    total: 100_000,
                }),
            )
            .exceeded_by(used)
        };
        assert_eq!(exceeded(50_000, 40_000), None);
        assert_eq!(exceeded(50_001, 40_000), Some(LossReason::MaxKeptBytes));
        assert_eq!(exceeded(20_000, 16_000), None);
        assert_eq!(exceeded(20_000, 15_999), Some(LossReason::DiskPressure));
        assert_eq!(
            exceeded(100, 0),
            None,
            "dropping so little would save no pod"
        );
        assert_eq!(exceeded(101, 0), Some(LossReason::DiskPressure));
    }
}
