//! A pod's note: what is stored beside its kept files, so that the next agent can go on.
//!
//! The files' paths say whose they are. So with a damaged note nothing is lost, and each file is taken as unread.

use serde::{Deserialize, Serialize};

use crate::pod::{Consumer, LOG_SHIPPERS, Time};
use crate::shipping::run::Run;

/// A new field needs a default.
#[derive(Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodNote {
    /// As `Kind/name`.
    pub owner: Option<Box<str>>,
    /// The consumers whose reading counts. Never empty.
    pub shippers: Vec<Consumer>,
    pub keep_logs: bool,
    pub gone_at: Option<Time>,
    pub has_lost: bool,
    pub runs: Vec<Run>,
}

impl Default for PodNote {
    fn default() -> Self {
        Self {
            owner: None,
            shippers: vec![LOG_SHIPPERS.into()],
            keep_logs: true,
            gone_at: None,
            has_lost: false,
            runs: vec![],
        }
    }
}

/// Hashes of what was last saved.
#[derive(Default)]
pub struct Saved {
    pub states: u64,
    pub cursors: u64,
    /// Cursors alone are not saved again before this time.
    pub cursors_after: Time,
    /// When to try again, if that failed.
    pub retry_at: Option<Time>,
}
