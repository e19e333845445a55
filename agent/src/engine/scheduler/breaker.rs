//! A circuit breaker: notices trouble with the API server, and then lets through one probe at a time.

use super::pod_backoff::RETRY;
use crate::pod::Time;

/// So many pods in a row that meet trouble mean that the fault is not one pod's.
const MIN_PODS: u32 = 3;
/// Until so many have, the fault may lie with those namespaces, and the others go on.
const MIN_NAMESPACES: usize = 8;

#[derive(Default)]
pub struct Breaker {
    pods: u32,
    namespaces: Vec<u64>,
    is_open_for_all: bool,
    /// First tries and retries have probes of their own, so that retries never lengthen a first try's wait.
    probes: [Probe; 2],
}

#[derive(Default)]
struct Probe {
    failures: u32,
    next: Option<Time>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.is_open_for_all || self.pods >= MIN_PODS
    }

    pub fn covers_all(&self) -> bool {
        self.is_open_for_all || self.is_open() && self.namespaces.len() >= MIN_NAMESPACES
    }

    pub fn covers(&self, namespace: u64) -> bool {
        self.covers_all() || self.is_open() && self.namespaces.contains(&namespace)
    }

    /// Returns when the next probe may go, if that is after `now`.
    pub fn paused_until(&self, is_retry: bool, now: Time) -> Option<Time> {
        self.probes[usize::from(is_retry)]
            .next
            .filter(|next| now < *next)
    }

    /// The API server has said itself that it is overloaded, so no more pods need to fail to show it.
    pub fn open_for_all(&mut self) {
        self.is_open_for_all = true;
    }

    pub fn on_trouble(
        &mut self,
        namespace: u64,
        is_new_pod: bool,
        is_retry: bool,
        jitter: f64,
        now: Time,
    ) {
        self.pods = self.pods.saturating_add(is_new_pod.into());
        if self.namespaces.len() < MIN_NAMESPACES && !self.namespaces.contains(&namespace) {
            self.namespaces.push(namespace);
        }
        // Requests that were under way together fail together, and count as one.
        if self.is_open() && self.paused_until(is_retry, now).is_none() {
            let probe = &mut self.probes[usize::from(is_retry)];
            probe.next = Some(now + RETRY.delay(probe.failures).mul_f64(jitter));
            probe.failures = probe.failures.saturating_add(1);
        }
    }
}
