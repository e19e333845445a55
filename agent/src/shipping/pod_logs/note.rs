//! A pod's note: what is stored beside its kept files, so that the next agent can go on.
//!
//! The files' paths say whose they are. So with a damaged note nothing is lost, and each file is taken as unread.

use serde::{Deserialize, Serialize};

use crate::pod::{Consumer, LOG_SHIPPERS, Pod, Time};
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
    /// Present if the pod has several.
    pub containers: Option<Box<Containers>>,
    /// Its rule has the pod wait for a shipper.
    pub is_awaited: bool,
    pub is_deleted: bool,
    pub gone_at: Option<Time>,
    pub has_lost: bool,
    pub runs: Vec<Run>,
}

impl PodNote {
    pub fn has_declared_shipper(&self) -> bool {
        self.shippers.iter().any(|name| **name != *LOG_SHIPPERS)
    }
}

impl Default for PodNote {
    fn default() -> Self {
        Self {
            owner: None,
            shippers: vec![LOG_SHIPPERS.into()],
            keep_logs: true,
            containers: None,
            is_awaited: false,
            is_deleted: false,
            gone_at: None,
            has_lost: false,
            runs: vec![],
        }
    }
}

/// What `kubectl logs` reads from a pod's spec, for when the pod has gone.
#[derive(Hash, Serialize, Deserialize)]
pub struct Containers {
    pub names: Vec<Box<str>>,
    /// An index into `names`.
    pub default: usize,
}

impl Containers {
    pub fn of(pod: &Pod) -> Option<Box<Self>> {
        if pod.containers.len() < 2 {
            return None;
        }
        let names = pod.containers.iter().map(|found| found.name.clone());
        Some(Box::new(Self {
            names: names.collect(),
            default: pod.default_container,
        }))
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
