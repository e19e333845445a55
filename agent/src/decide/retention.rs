//! Which kept log files stay on the disk, and when one is offered to the shipper again.

use std::time::Duration;

use crate::model::time::Time;

/// Of a run that nobody has begun to read: as many files as the kubelet keeps.
const UNREAD_GENERATIONS: usize = 5;
/// Enough to find the last line.
pub const READ_GENERATIONS: usize = 2;
/// A shipper that opened a file just before its removal needs this long to show it, or it would read it twice.
const OFFER_AFTER: Duration = Duration::from_secs(3);

/// A run's restart count, and the file's place among that run's rotated files.
pub type KeptKey = (u32, u32);

#[derive(Clone, Copy)]
pub struct FileUsage {
    pub inode: u64,
    pub size: u64,
}

/// One container's kept files.
pub struct KeptUsage {
    /// Oldest first.
    pub files: Vec<(KeptKey, FileUsage)>,
    /// By restart count. An offer is a second name for a kept file, or a joined copy of several.
    pub offers: Vec<(u32, FileUsage)>,
    /// The files that the kubelet still has, which cost nothing to keep.
    pub live_inodes: Vec<u64>,
}

impl KeptUsage {
    fn only_kept(&self) -> impl Iterator<Item = &(KeptKey, FileUsage)> {
        self.files.iter().filter(|(_, file)| !self.live_inodes.contains(&file.inode))
    }

    /// What only podhold keeps on the disk.
    pub fn bytes(&self) -> u64 {
        let is_copy = |(restart, offer): &&(u32, FileUsage)| {
            self.files.iter().any(|((run, _), _)| run == restart)
                && self.files.iter().all(|(_, file)| file.inode != offer.inode)
        };
        let copies = self.offers.iter().filter(is_copy).map(|(_, offer)| offer.size);
        self.only_kept().map(|(_, file)| file.size).chain(copies).sum()
    }

    /// Takes out and returns the oldest files that only podhold keeps, until the rest fit in `room`.
    pub fn evict(&mut self, room: u64) -> Vec<KeptKey> {
        let mut evicted = Vec::new();
        while self.bytes() > room {
            let Some(&(oldest, _)) = self.only_kept().next() else { break };
            self.files.retain(|(key, _)| *key != oldest);
            evicted.push(oldest);
        }
        evicted
    }
}

/// How many of a run's newest files to keep. `restarts` is the container's restart count now.
pub fn generations_to_keep(restart: u32, restarts: u32, is_live: bool, is_read: bool) -> usize {
    // The status names only the last two runs, so an older one has no name to be offered under.
    if restart.saturating_add(1) < restarts && !is_live {
        0
    } else if is_read {
        READ_GENERATIONS
    } else {
        UNREAD_GENERATIONS
    }
}

pub fn is_offer_due(is_read: bool, only_kept_since: Option<Time>, now: Time) -> bool {
    !is_read && only_kept_since.is_some_and(|since| since + OFFER_AFTER <= now)
}

/// There is one name for all of a run's files. With no room to join them, the newest alone is offered.
pub fn should_join(sizes: &[u64], room: u64) -> bool {
    sizes.len() > 1 && sizes.iter().sum::<u64>() <= room
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_files_go_first_and_a_live_one_never() {
        let file = |inode| FileUsage { inode, size: 10 };
        let usage = || KeptUsage {
            files: vec![((0, 0), file(1)), ((0, 1), file(2)), ((1, 0), file(3)), ((1, 1), file(4))],
            offers: vec![(0, FileUsage { inode: 9, size: 20 })],
            live_inodes: vec![4],
        };
        for (room, evicted, left) in [(50, 0, 50), (49, 1, 40), (39, 2, 10), (0, 3, 0)] {
            let mut usage = usage();
            assert_eq!(usage.evict(room), [(0, 0), (0, 1), (1, 0)][..evicted]);
            assert_eq!(usage.bytes(), left);
        }
    }

    #[test]
    fn a_run_keeps_fewer_files_once_it_is_read_and_none_once_it_has_no_name() {
        let kept = [(1, true, false), (1, false, true), (0, true, false), (0, false, false)]
            .map(|(restart, is_live, is_read)| generations_to_keep(restart, 2, is_live, is_read));
        assert_eq!(kept, [5, 2, 5, 0]);
    }
}
