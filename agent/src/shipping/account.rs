//! The account: each run of a selected pod's containers ends with one result.

use serde::{Deserialize, Serialize};

use crate::pod::Time;

/// These say what podhold knows, which is reading and never delivery.
///
/// A run's result is the worst of its files' results, which is the last in this order.
///
/// `decide` gives most files their result. `keeping` gives one to a file that it must give up, and `reading` to
/// one that nobody watched. Some doubts and losses are about a run as a whole: `start_gaps`, `listing` and
/// `pod_logs` find those, and `run` adds them up.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(const_into_str, serialize_all = "camelCase")]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LogResult {
    /// The shipper read it to its end.
    Read,
    /// It did so, but began only after the pod had gone.
    Late,
    /// The shipper left it unopened while it found other logs, as if its settings leave it out.
    Skipped,
    Unknown,
    Lost,
}

impl LogResult {
    pub fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::Late)
    }
}

/// Why podhold can't open a container's log.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum Unreadable {
    /// The log or its folder is a symbolic link, which podhold never follows.
    Link,
    Permission,
    /// The agent's log has the error.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str, serialize_all = "camelCase")]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LossReason {
    MaxKeptBytes,
    MaxKeptFiles,
    DiskPressure,
    KeepLogsFor,
    KeepLogsOff,
    CannotKeep,
    Missing,
    PassedOver,
    NodeGone,
}

impl LossReason {
    pub fn is_lack_of_room(self) -> bool {
        matches!(
            self,
            Self::MaxKeptBytes | Self::MaxKeptFiles | Self::DiskPressure
        )
    }

    pub fn explain(self) -> &'static str {
        match self {
            Self::MaxKeptBytes => {
                "the node's kept logs reached limits.maxKeptBytes, and this pod had the most"
            }
            Self::MaxKeptFiles => {
                "the node's kept logs reached the limit on their number, and this pod had the most"
            }
            Self::DiskPressure => {
                "the node's disk is nearly full, and this pod had the most kept logs"
            }
            Self::KeepLogsFor => "no shipper read them within limits.keepLogsFor",
            Self::KeepLogsOff => "the shipper missed them, and keepLogs is off",
            Self::CannotKeep => {
                "the shipper missed them, and podhold could not write under the log root"
            }
            Self::Missing => "the log was removed before an agent could keep it",
            Self::PassedOver => "the shipper read other parts of the log, and passed these over",
            Self::NodeGone => "the node was removed while the log waited for its shipper",
        }
    }
}

/// Why a log's result is `unknown`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    ShipperRestarted,
    Unwatched,
    UnseenRotation,
    NoSignOfEnd,
    Blind,
    Dropped,
    GoneBeforeShipper,
    NotInNote,
    Unreadable,
}

impl Doubt {
    pub fn explain(self) -> &'static str {
        match self {
            Self::ShipperRestarted => {
                "the shipper restarted, and may have skipped what was written meanwhile"
            }
            Self::Unwatched => "the shipper may have read it while podhold was not watching",
            Self::UnseenRotation => "a part of it may have been rotated away while no agent ran",
            Self::NoSignOfEnd => "the shipper read it, but nothing shows that it got to the end",
            Self::Blind => "the kernel does not show who reads it, and no checkpoint does",
            Self::Dropped => "podhold had to give it up while the shipper may have been reading it",
            Self::GoneBeforeShipper => "a part of it was removed before podhold had seen a shipper",
            Self::NotInNote => {
                "an earlier agent kept it, and left no record of how far it was read"
            }
            Self::Unreadable => "podhold could not open it",
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Loss {
    pub container: Box<str>,
    pub restart: u32,
    /// `None` for a log that podhold never saw.
    pub bytes: Option<u64>,
    pub reason: LossReason,
}

/// The last file of a run has left the node, read or not.
#[derive(Debug, PartialEq)]
pub struct Removal {
    pub container: Box<str>,
    pub restart: u32,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub bytes: u64,
    pub reason: LossReason,
}

/// Something that happened to a pod's logs, for logs, metrics and Events.
#[derive(Debug, PartialEq)]
pub enum LogEvent {
    Followed,
    Offered {
        container: Box<str>,
    },
    KeepingFailed,
    Unreadable(Unreadable),
    Lost(Loss),
    Removed(Removal),
    /// A limit cut the keeping of an unread log short, on a node with no shipper.
    Dropped(LossReason),
    InDoubt {
        container: Box<str>,
        restart: u32,
        doubt: Doubt,
    },
    Counted {
        container: Box<str>,
        restart: u32,
        result: LogResult,
    },
}

#[derive(Debug, PartialEq)]
pub struct LogReport {
    /// As `Kind/name`.
    pub owner: Option<Box<str>>,
    pub event: LogEvent,
}
