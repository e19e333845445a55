//! When a pod stopped: the moment from which holds count.

use std::time::Duration;

use crate::model::{pod::Pod, time::Time};

/// How far ahead of this clock a stop may be dated and still be believed.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopTime {
    NotYet,
    /// Being deleted with no stop reported: counts as stopped from this time, which may lie ahead.
    Assumed(Time),
    At(Time),
    /// The status has no time to trust, so this one must be stored.
    FirstSeen(Time),
}

impl StopTime {
    /// `first_seen` is when this process first saw the pod in a terminal phase.
    pub fn of(pod: &Pod, first_seen: Time, now: Time) -> Self {
        if !pod.phase.is_terminal() {
            return pod.deletion.map_or(Self::NotYet, |deletion| Self::Assumed(deletion + pod.grace));
        }
        // A stop in the far future would hold the pod until then.
        let believable = |at: &Time| *at <= now + CLOCK_SKEW;
        match (pod.hold.stopped.filter(believable), pod.reported_stop.filter(believable)) {
            // Conditions that a later delete stamps must not restart the clock.
            (Some(stored), _) => Self::At(stored),
            (None, Some(shown)) => Self::At(shown),
            (None, None) => Self::FirstSeen(first_seen),
        }
    }

    pub fn time(self) -> Option<Time> {
        match self {
            Self::NotYet => None,
            Self::Assumed(at) | Self::At(at) | Self::FirstSeen(at) => Some(at),
        }
    }

    pub fn has_come(self, now: Time) -> bool {
        match self {
            Self::NotYet => false,
            Self::Assumed(at) => at <= now,
            Self::At(_) | Self::FirstSeen(_) => true,
        }
    }
}
