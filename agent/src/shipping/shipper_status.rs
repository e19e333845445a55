//! What is known of the node's shippers at one poll, and what the logs show of them in return.

use serde::{Deserialize, Serialize};

use super::names::Place;
use crate::pod::Time;

/// With several shippers, each field holds for the slowest.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShipperStatus {
    /// The node has a shipper, so logs are awaited and counted.
    pub is_present: bool,
    /// A pod that mounts the log folders is on the node.
    pub has_candidate: bool,
    pub phase: ShipperPhase,
    /// Where to offer a log.
    pub places: &'static [Place],
    /// It has been reading without a pause since this time.
    pub running_since: Time,
    /// The latest poll at which it had let go of its probes, or owed one an answer.
    pub stopped_at: Time,
    /// It has gone through all its open files after this time. `None` if no probe shows that.
    pub awake_at: Option<Time>,
    /// Its latest scan. `None` if no probe shows its scans.
    pub scan: Option<Scan>,
    /// A probe has lain unopened since this time, so there has been no scan.
    pub unscanned_since: Option<Time>,
    /// When it opened a probe that the agent before this one never saw open.
    pub unseen_scan_at: Option<Time>,
    /// These two stand in for probes: when a log was last read, and when a tailer last found one.
    pub read_a_log_at: Time,
    pub found_a_log_at: Time,
    /// It opens each file again at each scan, as the OpenTelemetry Collector does.
    pub reopens: bool,
    /// The checkpoint under the log root is this shipper's, and not one left by an earlier one.
    pub has_checkpoint: bool,
    pub start: Option<Start>,
    /// It may have skipped bytes at a start that podhold has yet to deal with.
    pub may_be_skipping: bool,
    /// The file system on which its reads of a probe set the access time.
    pub device_with_access_times: Option<u64>,
}

/// In the order of how little it reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShipperPhase {
    #[default]
    Running,
    /// It reads nothing now, and will go on from where it was.
    Paused,
    /// It is in its first scan, and may be skipping what it finds.
    Starting,
    Down,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scan {
    /// It began after this time.
    pub after: Time,
    /// The poll that showed it.
    pub seen_at: Time,
}

/// A shipper's latest start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    /// The shipper before it was at work until this time.
    pub left_at: Time,
    /// The first scan lies between these two.
    pub after: Time,
    pub before: Time,
    pub position: StartPosition,
    /// An agent was watching then.
    pub was_watched: bool,
    /// Set if no probe showed the start, and this shipper skips by default. Its pod has waited to start since
    /// this time, so nothing has read a log that began later.
    pub awaited_since: Option<Time>,
}

/// Where a shipper begins in the files that it finds at its start, unless it has saved an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StartPosition {
    Beginning,
    End,
    #[default]
    Unknown,
    /// As `Unknown`. But this shipper reads a file only to ship it, so a read shows that it was not skipped.
    UnknownUnlessRead,
    /// As `Unknown`. But it seems to have saved offsets, and then reads each new file from its beginning.
    LikelyBeginning,
}

/// What the logs showed in one poll.
#[derive(Clone, Copy, Default)]
pub struct LogSigns {
    /// A tailer had a finished log open.
    pub has_tailer: bool,
    pub checkpoint_moved: bool,
    /// Somebody opened a log and kept it open.
    pub opened: bool,
    /// Somebody who keeps a log open opened it again, and closed it.
    pub reopened: bool,
    /// Somebody who keeps a log open read it.
    pub read: bool,
    /// When a tailer opened the latest of the logs that it has.
    pub found_at: Time,
}

impl LogSigns {
    pub fn add(&mut self, other: Self) {
        self.has_tailer |= other.has_tailer;
        self.checkpoint_moved |= other.checkpoint_moved;
        self.opened |= other.opened;
        self.reopened |= other.reopened;
        self.read |= other.read;
        self.found_at = self.found_at.max(other.found_at);
    }
}
