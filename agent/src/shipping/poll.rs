//! What a pod's files are judged by in one poll, and where the decisions about them go.

use std::time::Duration;

use super::account::{Doubt, LogEvent, LogResult, LossReason};
use super::checkpoint::Checkpoint;
use super::inputs::ShippingSettings;
use super::job::{DiskAction, Observation};
use super::shipper_status::{LogSigns, ShipperStatus};
use crate::pod::{Consumer, Time};

pub struct Poll<'a> {
    pub seen: &'a Observation,
    pub settings: &'a ShippingSettings,
    pub shipper: ShipperStatus,
    /// Those that were read in this poll.
    pub checkpoints: &'a [(&'a Consumer, &'a Checkpoint)],
    pub process_started: Time,
    pub now: Time,
}

impl Poll<'_> {
    /// Converts a time by the node's clock.
    pub fn time_of(&self, node_time: Time) -> Time {
        self.now - self.seen.node_time.since(node_time)
    }

    /// The reverse. A time that is still to come counts as now.
    pub fn node_time_of(&self, time: Time) -> Time {
        self.seen.node_time - self.now.since(time)
    }
}

/// What a pod and its rule mean for its files.
#[derive(Clone, Copy)]
pub struct PodTerms<'a> {
    /// The consumers whose reading counts. Never empty.
    pub shippers: &'a [Consumer],
    /// Those of them that the hold still waits for.
    pub awaited: &'a [Consumer],
    pub keep_logs: bool,
    /// The node has a shipper, or the rule names one that is declared.
    pub has_shipper: bool,
    /// Every shipper is the built-in one, so what the kernel shows is enough.
    pub is_built_in: bool,
    /// The kubelet would count an offer in the pod's folder against an `ephemeral-storage` limit.
    pub has_storage_limit: bool,
    pub gone_at: Option<Time>,
}

/// What a file has to tell its run.
#[derive(Debug, PartialEq)]
pub enum Finding {
    /// A shipper has read some of it.
    Wanted,
    Doubt(Doubt),
    Offered,
    Lost {
        bytes: u64,
        reason: LossReason,
    },
    Done {
        result: LogResult,
        size: u64,
    },
}

/// What the next job must do, and how soon.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// It should come after this pause at the latest.
    pub pause: Option<Duration>,
    pub scan: bool,
    pub checkpoints: bool,
}

impl Needs {
    pub fn poll_within(&mut self, pause: Duration) {
        self.pause = Some(self.pause.map_or(pause, |other| other.min(pause)));
    }
}

#[derive(Default)]
pub struct Effects {
    pub actions: Vec<DiskAction>,
    pub findings: Vec<Finding>,
    pub events: Vec<LogEvent>,
    pub signs: LogSigns,
    pub needs: Needs,
}
