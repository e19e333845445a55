//! Decides which pod's request goes next, and when to hold back.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use crate::decide::{
    pod::Uid,
    request::{Failure, Means, Request, Write},
    time::Time,
};

const MINUTE: Duration = Duration::from_secs(60);
const MAX_IN_FLIGHT: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// The same request after this long is a new matter, not a retry.
const STREAK_MEMORY: Duration = Duration::from_secs(30);
/// This many failures in a row mean that the fault lies with the API server, not with one pod.
const OUTAGE: u32 = 3;

/// In order of priority.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Release,
    Hold,
    /// Deletes and fails, within their rate limit.
    Removal,
    Other,
}

impl Lane {
    pub fn of(request: &Request) -> Self {
        match request {
            Request::Write(Write::Hold(change)) if change.finalizer == Some(true) => Self::Hold,
            Request::Write(Write::Hold(change)) if change.finalizer.is_some() || !change.acks.is_empty() => {
                Self::Release
            }
            Request::Write(Write::Remove(removal)) if removal.means != Means::PhaseAfterDeadline => Self::Removal,
            _ => Self::Other,
        }
    }
}

pub struct Scheduler {
    queues: [VecDeque<Uid>; 4],
    in_flight: [usize; 4],
    /// When each removal of the last minute began.
    removals: VecDeque<Time>,
    failures: u32,
    paused_until: Option<Time>,
    /// What the API server asked for, which no good news cuts short.
    told_to_wait: Option<Time>,
    jitter: fastrand::Rng,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        let jitter = fastrand::Rng::with_seed(seed);
        Self {
            queues: Default::default(),
            in_flight: [0; 4],
            removals: VecDeque::new(),
            failures: 0,
            paused_until: None,
            told_to_wait: None,
            jitter,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.iter().sum()
    }

    pub fn push(&mut self, lane: Lane, uid: Uid) {
        self.queues[lane as usize].push_back(uid);
    }

    pub fn is_paused(&self, now: Time) -> bool {
        self.paused_until.max(self.told_to_wait).is_some_and(|until| now < until)
    }

    pub fn pop(&mut self, removals_per_minute: usize, now: Time) -> Option<(Lane, Uid)> {
        while self.removals.pop_front_if(|began| *began + MINUTE <= now).is_some() {}
        if self.is_paused(now) {
            return None;
        }
        (self.paused_until, self.told_to_wait) = (None, None);
        if self.in_flight() >= if self.failures >= OUTAGE { 1 } else { MAX_IN_FLIGHT } {
            return None;
        }
        // Releases go first, but a flood of them must not leave new pods without their finalizer.
        let holds_are_starved = self.in_flight[Lane::Hold as usize] == 0 && self.in_flight[Lane::Release as usize] > 0;
        let lanes = holds_are_starved.then_some(Lane::Hold).into_iter().chain([
            Lane::Release,
            Lane::Hold,
            Lane::Removal,
            Lane::Other,
        ]);
        let may_remove = self.removals.len() < removals_per_minute;
        lanes
            .filter(|lane| may_remove || *lane != Lane::Removal)
            .find_map(|lane| Some((lane, self.queues[lane as usize].pop_front()?)))
    }

    pub fn next_wake(&self, removals_per_minute: usize) -> Option<Time> {
        let is_limited = !self.queues[Lane::Removal as usize].is_empty() && self.removals.len() >= removals_per_minute;
        let next_removal = self.removals.front().filter(|_| is_limited).map(|began| *began + MINUTE);
        self.paused_until.max(self.told_to_wait).or(next_removal)
    }

    pub fn started(&mut self, request: &Request, now: Time) {
        self.removals.extend((Lane::of(request) == Lane::Removal).then_some(now));
        self.in_flight[Lane::of(request) as usize] += 1;
    }

    /// The API server answers again.
    pub fn resume(&mut self) {
        (self.failures, self.paused_until) = (0, None);
    }

    pub fn finished(&mut self, request: &Request, failure: Option<Failure>, backoff: &mut Backoff, now: Time) {
        self.in_flight[Lane::of(request) as usize] -= 1;
        // A removal that certainly did not happen does not use up the limit.
        if Lane::of(request) == Lane::Removal && matches!(failure, Some(Failure::Conflict | Failure::Gone)) {
            self.removals.pop_back();
        }
        let this = fingerprint(request);
        let repeated = backoff.request == this && now < backoff.until + STREAK_MEMORY;
        let streak = if repeated { backoff.streak.saturating_add(1) } else { 0 };
        // Even a write that succeeds backs off when it is needed again and again: some other writer undoes it.
        let wait = match (failure, request) {
            (Some(_), _) => self.delay(streak),
            (None, Request::Write(_)) if repeated => self.delay(streak - 1),
            (None, _) => Duration::ZERO,
        };
        *backoff = Backoff { request: this, streak, until: now + wait };

        match failure {
            Some(Failure::Refused) if repeated => {}
            Some(Failure::Refused | Failure::Unavailable { .. }) => {
                self.failures = self.failures.saturating_add(1);
                if self.failures >= OUTAGE {
                    self.paused_until = Some(now + self.delay(self.failures - OUTAGE));
                }
            }
            _ => self.resume(),
        }
        if let Some(Failure::Unavailable { retry_after: Some(wait) }) = failure {
            let wait = wait.min(LONGEST_RETRY_AFTER).mul_f64(1.0 + self.jitter.f64() / 4.0);
            self.told_to_wait = self.told_to_wait.max(Some(now + wait));
        }
    }

    fn delay(&mut self, streak: u32) -> Duration {
        (FIRST_RETRY * 2_u32.pow(streak.min(16))).min(LAST_RETRY).mul_f64(0.5 + self.jitter.f64() / 2.0)
    }
}

/// Spaces out repeats of one pod's latest request. A different request, such as its release, goes at once.
#[derive(Default)]
pub struct Backoff {
    request: u64,
    streak: u32,
    until: Time,
}

impl Backoff {
    pub fn blocks(&self, request: &Request, now: Time) -> Option<Time> {
        (now < self.until && self.request == fingerprint(request)).then_some(self.until)
    }
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
