//! What podhold knows of a container's log files, and what it is asked to do with them.

use super::{
    pod::{PodRef, Uid},
    time::Time,
};

/// A line of a log file, which the runtime may have split into fragments.
#[derive(Clone, Debug, PartialEq)]
pub struct LogLine {
    pub first: Time,
    pub last: Time,
    pub fragments: u32,
    pub first_length: u32,
    pub length: u32,
    /// Earlier lines with the time `first`: CRI-O stamps all that it reads at once alike.
    pub same_time_lines: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LogTail {
    /// The last line, and the other stream's if it is as late. None for an empty log.
    Lines(Vec<LogLine>),
    Unreadable,
}

/// What the disk holds of one run of one container.
#[derive(Clone, Debug, PartialEq)]
pub struct RunLog {
    pub container: Box<str>,
    pub restart: u32,
    /// The kubelet has removed it, and podhold has kept it.
    pub only_kept: bool,
    /// Read only once the pod has stopped.
    pub tail: Option<LogTail>,
}

#[derive(Debug, PartialEq)]
pub enum LogJob {
    /// Its result must go back to the engine, exactly once.
    Scan(Box<LogScan>),
    Forget {
        uid: Uid,
        unlink: bool,
    },
    KeepOnly(Vec<Uid>),
}

#[derive(Debug, PartialEq)]
pub struct LogScan {
    pub pod: PodRef,
    /// Each with its restart count.
    pub containers: Vec<(Box<str>, u32)>,
    pub read_tails: bool,
    /// Keep the files open, so that their tails can be read after the kubelet has removed them.
    pub hold_open: bool,
    /// Link the files, within this cap for the whole node.
    pub keep_bytes: Option<u64>,
    pub runs: Vec<RunRetention>,
}

#[derive(Debug, PartialEq)]
pub struct RunRetention {
    pub container: Box<str>,
    pub restart: u32,
    /// Every shipper has shown a sign of reading it.
    pub is_read: bool,
    /// Offer the kept file again, under the name that has this container ID.
    pub offer_as: Option<Box<str>>,
}
