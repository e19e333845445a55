//! Which kept log files stay on the disk, and when one is offered to the shipper again.

use std::time::Duration;

use super::log::LogFile;

/// Of a run with unread files: as many as the kubelet keeps.
pub const UNREAD_GENERATIONS: usize = 5;
/// Enough to find the last line.
pub const READ_GENERATIONS: usize = 2;
/// Of a container that keeps restarting, besides its latest.
const MAX_EARLIER_RUNS: u32 = 16;
/// A shipper that opened a file just before its removal needs this long to show it, or it would read it twice.
pub const OFFER_AFTER: Duration = Duration::from_secs(3);
/// A shipper that has sent some of a removed log's records, and then none for this long, may have lost the file.
pub const OFFER_AFTER_SILENCE: Duration = Duration::from_secs(10);

/// A run's restart count, and the file's place among that run's rotated files.
pub type KeptKey = (u32, u32);

/// One container's kept files.
pub struct KeptUsage {
    /// Oldest first.
    pub files: Vec<(KeptKey, LogFile)>,
    /// By restart count. An offer is a second name for a kept file, or a joined copy of several.
    pub offers: Vec<(u32, LogFile)>,
    /// The files that the kubelet still has, which cost nothing to keep.
    pub live_inodes: Vec<u64>,
}

impl KeptUsage {
    fn only_kept(&self) -> impl Iterator<Item = &(KeptKey, LogFile)> {
        self.files.iter().filter(|(_, file)| !self.live_inodes.contains(&file.inode))
    }

    /// What only podhold keeps on the disk.
    pub fn bytes(&self) -> u64 {
        let is_copy = |(restart, offer): &&(u32, LogFile)| {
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

/// How far the slowest shipper is with a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadState {
    Unread,
    /// It has reached the newest file.
    Reading,
    Done,
}

/// How many of a run's newest files to keep. `later_runs` is how often the container has restarted since.
pub fn generations_to_keep(later_runs: u32, only_kept: bool, state: ReadState) -> usize {
    match state {
        _ if only_kept && later_runs > MAX_EARLIER_RUNS => 0,
        ReadState::Done if only_kept && later_runs > 0 => 0,
        ReadState::Done | ReadState::Reading => READ_GENERATIONS,
        ReadState::Unread => UNREAD_GENERATIONS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_files_go_first_and_a_live_one_never() {
        let file = |inode| LogFile { inode, size: 10 };
        let usage = || KeptUsage {
            files: vec![((0, 0), file(1)), ((0, 1), file(2)), ((1, 0), file(3)), ((1, 1), file(4))],
            offers: vec![(0, LogFile { inode: 9, size: 20 })],
            live_inodes: vec![4],
        };
        for (room, evicted, left) in [(50, 0, 50), (49, 1, 40), (39, 2, 10), (0, 3, 0)] {
            let mut usage = usage();
            assert_eq!(usage.evict(room), [(0, 0), (0, 1), (1, 0)][..evicted]);
            assert_eq!(usage.bytes(), left);
        }
    }

    #[test]
    fn a_run_keeps_fewer_files_once_it_is_read_and_an_earlier_one_none() {
        use ReadState::*;
        let cases = [
            (0, true, Unread, 5),
            (16, true, Unread, 5),
            (17, true, Unread, 0),
            (17, false, Unread, 5),
            (1, true, Reading, 2),
            (1, false, Done, 2),
            (0, true, Done, 2),
            (1, true, Done, 0),
        ];
        for (later_runs, only_kept, state, kept) in cases {
            assert_eq!(generations_to_keep(later_runs, only_kept, state), kept, "{later_runs} {only_kept} {state:?}");
        }
    }
}
