//! What goes into shipping: its part of the configuration, a pod's terms, and news of logs.

use std::{collections::BTreeMap, time::Duration};

use super::checkpoint::CheckpointSpec;
use super::job::Observation;
use super::records::ShipperProgress;
use super::timing::SETTLE;
use crate::pod::{Consumer, LOG_SHIPPERS, Time, Uid};

#[derive(Clone, Debug, PartialEq)]
pub enum ShipperKind {
    BuiltIn,
    Checkpoint(CheckpointSpec),
    Records,
}

#[derive(Default)]
pub struct ShippingSettings {
    /// Each consumer that is a log shipper.
    pub shippers: BTreeMap<Consumer, ShipperKind>,
    pub max_kept_bytes: u64,
    pub keep_logs_for: Duration,
}

impl ShippingSettings {
    /// Takes each declared consumer with its checkpoint, and whether it sends records.
    /// A declared consumer with the built-in one's name takes its place.
    pub fn new<'a>(
        consumers: impl Iterator<Item = (&'a Consumer, Option<&'a CheckpointSpec>, bool)>,
        max_kept_bytes: u64,
        keep_logs_for: Duration,
    ) -> Self {
        let mut shippers = BTreeMap::from([(LOG_SHIPPERS.into(), ShipperKind::BuiltIn)]);
        for (name, checkpoint, sends_records) in consumers {
            match checkpoint {
                Some(spec) => shippers.insert(name.clone(), ShipperKind::Checkpoint(spec.clone())),
                None if sends_records => shippers.insert(name.clone(), ShipperKind::Records),
                None => shippers.remove(name),
            };
        }
        Self {
            shippers,
            max_kept_bytes,
            keep_logs_for,
        }
    }

    pub fn kind_of(&self, shipper: &str) -> &ShipperKind {
        self.shippers.get(shipper).unwrap_or(&ShipperKind::BuiltIn)
    }

    pub fn is_built_in(&self, shipper: &str) -> bool {
        *self.kind_of(shipper) == ShipperKind::BuiltIn
    }

    pub fn checkpoint_of(&self, shipper: &str) -> Option<&CheckpointSpec> {
        if let ShipperKind::Checkpoint(spec) = self.kind_of(shipper) {
            Some(spec)
        } else {
            None
        }
    }

    pub fn settle_of(&self, shipper: &str) -> Duration {
        match self.kind_of(shipper) {
            ShipperKind::BuiltIn => SETTLE,
            ShipperKind::Checkpoint(spec) => spec.settle,
            // A record has passed the filters.
            ShipperKind::Records => Duration::ZERO,
        }
    }
}

/// What the rule that selects a pod says about its logs, and how its hold stands.
#[derive(Default)]
pub struct LogTerms {
    /// The consumers that the rule names, and those of them that the hold still waits for.
    pub wait_for: Vec<Consumer>,
    pub missing: Vec<Consumer>,
    pub keep_logs: bool,
    pub ack_timeout: Duration,
    /// When the hold expires, once the pod has stopped.
    pub deadline: Option<Time>,
    pub has_finalizer: bool,
}

/// What shipping hears from the disk and from the hook.
#[derive(Debug)]
pub enum LogInput {
    /// What a shipper's batch showed of each container of each pod.
    Records(Consumer, Vec<(Uid, Box<str>, ShipperProgress)>),
    Observed(Box<Observation>),
}
