//! What a pod's files are judged by, and where the decisions about them go.

use super::account::LogEvent;
use super::checkpoint::Checkpoint;
use super::inputs::ShippingSettings;
use super::job::{DiskAction, FileFacts, Observation};
use super::{names::Place, shippers::Signs, skip::Skip};
use crate::pod::{Consumer, Time};

/// One look at the node.
pub struct Look<'a> {
    pub seen: &'a Observation,
    pub settings: &'a ShippingSettings,
    pub signs: Signs,
    /// Where to offer a log.
    pub places: &'a [Place],
    pub checkpoints: &'a [CheckpointView<'a>],
    pub process_started: Time,
    pub now: Time,
}

impl Look<'_> {
    pub fn created(&self, facts: &FileFacts) -> Time {
        facts.created.map_or(self.now, |time| self.time_of(time))
    }

    /// Converts a time by the node's clock.
    pub fn time_of(&self, node_time: Time) -> Time {
        self.now - self.seen.node_time.since(node_time)
    }
}

pub struct CheckpointView<'a> {
    pub shipper: &'a Consumer,
    pub checkpoint: &'a Checkpoint,
    /// It lists a probe as unread, so it would show a skip.
    pub shows_skips: bool,
    /// The latest that it has shown.
    pub skip: Option<Skip>,
}

/// What a pod's hold means for its files.
#[derive(Clone, Copy)]
pub struct PodTerms<'a> {
    /// The consumers whose reading counts. Never empty.
    pub shippers: &'a [Consumer],
    pub keep_logs: bool,
    pub is_held: bool,
    pub has_stopped: bool,
    pub gone_at: Option<Time>,
    /// Files from before this time have a history that podhold does not know.
    pub known_since: Time,
}

#[derive(Default)]
pub struct Effects {
    pub actions: Vec<DiskAction>,
    pub events: Vec<LogEvent>,
}
