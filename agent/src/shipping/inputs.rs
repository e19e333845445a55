//! What goes into shipping: its part of the configuration, a hold's terms, and news of logs.

use std::{collections::BTreeMap, time::Duration};

use super::checkpoint::{CheckpointRead, CheckpointSpec};
use super::{drain::ShipperProgress, log::RunLog};
use crate::pod::{Consumer, Time, Uid};

#[derive(Default)]
pub struct ShippingSettings {
    /// Each consumer that is a log shipper, with its checkpoint. One that has none sends records.
    pub shippers: BTreeMap<Consumer, Option<CheckpointSpec>>,
    pub max_kept_bytes: u64,
}

impl ShippingSettings {
    pub fn checkpoint_of(&self, shipper: &str) -> Option<&CheckpointSpec> {
        self.shippers.get(shipper)?.as_ref()
    }
}

#[derive(Default)]
pub struct LogTerms {
    /// The consumers that the hold is for, and those of them that have not acknowledged.
    pub wait_for: Vec<Consumer>,
    pub missing: Vec<Consumer>,
    pub keep_logs: bool,
    /// A line that is older counts as sent: its record went to an earlier process.
    pub assume_sent_before: Time,
}

/// What shipping hears from the disk and from the hook.
#[derive(Debug)]
pub enum LogInput {
    /// What a shipper's batch showed of each container of each pod.
    Records(Consumer, Vec<(Uid, Box<str>, ShipperProgress)>),
    Scanned(Uid, Vec<RunLog>),
    /// A checkpoint that has failed only once or twice, as one does while it is rewritten, is left out.
    CheckpointsRead {
        reads: Vec<CheckpointRead>,
        took: Duration,
    },
}
