//! The account: each container run of a held pod ends with one result.

use serde::{Deserialize, Serialize};

/// Stands for a name that could not be stored with a pod's files.
pub const UNKNOWN: &str = "(unknown)";

/// A run's result is the worst of its files' results, which is the last in this order.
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
    Shipped,
    Late,
    Skipped,
    Unverified,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum LossReason {
    MaxKeptBytes,
    MaxKeptFiles,
    DiskPressure,
    KeepLogsFor,
    KeepLogsOff,
    CannotKeep,
    Missing,
    PassedOver,
}

impl LossReason {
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
            Self::PassedOver => "the shipper passed them over each time that they were offered",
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

/// Something that happened to a pod's logs, for logs, metrics and Events.
#[derive(Debug, PartialEq)]
pub enum LogEvent {
    Followed,
    Offered {
        container: Box<str>,
    },
    KeepingFailed,
    Lost(Loss),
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
