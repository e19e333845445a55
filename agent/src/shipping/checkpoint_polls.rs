//! Schedules one read of the checkpoints for all pods, and none while no pod needs it.

use std::{collections::BTreeSet, time::Duration};

use crate::pod::{Time, Uid};

/// A huge checkpoint gets no more than this share of the time.
const REST_PER_READ: u32 = 20;
/// So that one stall of the disk does not stop the reads for long.
const MAX_REST: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum PollRate {
    /// The log is about to be removed, and its entry may go with it.
    Stopping,
    Stopped,
    /// Often enough to see a rotated file's last offset.
    Keeping,
}

impl PollRate {
    fn interval(self) -> Duration {
        Duration::from_millis(match self {
            Self::Stopping => 50,
            Self::Stopped => 200,
            Self::Keeping => 1000,
        })
    }
}

#[derive(Default)]
pub struct CheckpointPolls {
    pods: BTreeSet<(PollRate, Uid)>,
    is_reading: bool,
    last_finished: Time,
    rest: Duration,
}

impl CheckpointPolls {
    pub fn set(&mut self, uid: &Uid, rate: Option<PollRate>) {
        for old in <PollRate as strum::VariantArray>::VARIANTS {
            self.pods.remove(&(*old, uid.clone()));
        }
        self.pods.extend(rate.map(|rate| (rate, uid.clone())));
    }

    pub fn pods(&self) -> impl Iterator<Item = &Uid> {
        self.pods.iter().map(|(_, uid)| uid)
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        let (fastest, _) = self.pods.first().filter(|_| !self.is_reading)?;
        Some(self.last_finished + fastest.interval().max(self.rest))
    }

    pub fn started(&mut self) {
        self.is_reading = true;
    }

    pub fn finished(&mut self, took: Duration, now: Time) {
        (self.is_reading, self.last_finished, self.rest) = (false, now, (took * REST_PER_READ).min(MAX_REST));
    }
}
