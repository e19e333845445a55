//! Spaces out repeats of one pod's latest request. A different request, such as its release, goes at once.

use std::time::Duration;

use crate::pod::{Backoff, Time, fingerprint};
use crate::{engine::request::Request, kube::Failure};

pub const RETRY: Backoff = Backoff {
    first: Duration::from_millis(50),
    max: Duration::from_secs(10),
};
const BETWEEN_READS: Duration = Duration::from_millis(500);
/// A request that succeeded and is needed again after this long is a new matter.
const STREAK_MEMORY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct PodBackoff {
    request: u64,
    until: Time,
    streak: u16,
    /// A conflict is not a failure.
    pub has_failed: bool,
    pub was_unavailable: bool,
}

impl PodBackoff {
    pub fn blocks(&self, request: &Request, now: Time) -> Option<Time> {
        (now < self.until && self.request == fingerprint(request)).then_some(self.until)
    }

    pub fn failures_of(&self, request: &Request) -> u32 {
        if self.has_failed && self.request == fingerprint(request) {
            u32::from(self.streak) + 1
        } else {
            0
        }
    }

    /// `request` is a hash of the request, and `jitter` scales the wait.
    pub fn finished(
        &mut self,
        request: u64,
        is_write: bool,
        failure: Option<Failure>,
        jitter: f64,
        now: Time,
    ) {
        let repeated =
            self.request == request && (self.has_failed || now < self.until + STREAK_MEMORY);
        let streak = if repeated {
            self.streak.saturating_add(1)
        } else {
            0
        };
        // Even a write that succeeds backs off when it is needed again and again: some other writer undoes it.
        let wait = match (failure, is_write) {
            (Some(_), _) => RETRY.delay(streak.into()).mul_f64(jitter),
            (None, true) if repeated => RETRY.delay(u32::from(streak) - 1).mul_f64(jitter),
            (None, true) => Duration::ZERO,
            (None, false) => BETWEEN_READS,
        };
        let was_unavailable = matches!(failure, Some(Failure::Unavailable { .. }));
        let has_failed =
            was_unavailable || matches!(failure, Some(Failure::Refused | Failure::TooLarge));
        *self = Self {
            request,
            until: now + wait,
            streak,
            has_failed,
            was_unavailable,
        };
    }
}
