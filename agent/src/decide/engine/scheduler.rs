//! Decides which pod's request goes next, and when to hold back.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use crate::model::{
    backoff::Backoff,
    pod::Uid,
    request::{Failure, RemovalMethod, Request, Write},
    time::Time,
};

const MINUTE: Duration = Duration::from_secs(60);
/// For requests in flight: so many for new finalizers, and as many for all the rest.
const MAX_IN_FLIGHT: usize = 8;
/// Stop times are whole seconds, so releases come due in bursts. Sent all at once, they slow the API server
/// enough for new pods to be missed. So while those come less than `BURST_GAP` apart, the rest have fewer requests in flight.
const MAX_IN_FLIGHT_IN_BURST: usize = 2;
const BURST_GAP: Duration = Duration::from_millis(50);
const MAX_YIELD: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff { first: Duration::from_millis(50), max: Duration::from_secs(10) };
const BETWEEN_REFUSALS: Duration = Duration::from_millis(250);
const BETWEEN_READS: Duration = Duration::from_millis(500);
/// The same request after this long is a new matter, not a retry.
const STREAK_MEMORY: Duration = Duration::from_secs(30);
/// This many failures in a row mean that the fault lies with the API server, not with one pod.
const OUTAGE: u32 = 3;

/// In order of priority.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    Hold,
    Release,
    /// Deletes and fails, within their rate limit.
    Removal,
    Other,
}

impl Priority {
    pub fn of(request: &Request) -> Self {
        match request {
            Request::Write(Write::Hold(change)) if change.finalizer == Some(true) => Self::Hold,
            Request::Write(Write::Hold(change)) if change.finalizer.is_some() || !change.acks.is_empty() => {
                Self::Release
            }
            Request::ReadAnnotations => Self::Release,
            Request::Write(Write::Remove(removal)) if removal.method != RemovalMethod::PhaseAfterDeadline => {
                Self::Removal
            }
            _ => Self::Other,
        }
    }
}

/// Each queue backs off on its own, so that refused deletes or hanging releases do not keep new pods from being held.
#[derive(Default)]
struct Queue {
    /// With the time when each joined it.
    queue: VecDeque<(Uid, Time)>,
    in_flight: usize,
    failures: u32,
    paused_until: Option<Time>,
}

pub struct Scheduler {
    queues: [Queue; 4],
    /// When each removal of the last minute began.
    removals: VecDeque<Time>,
    /// What the API server asked for, which no success cuts short.
    retry_after_until: Option<Time>,
    last_hold: Time,
    burst_until: Option<Time>,
    jitter: fastrand::Rng,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self {
            queues: Default::default(),
            removals: VecDeque::new(),
            retry_after_until: None,
            last_hold: Time::default(),
            burst_until: None,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    fn queue(&self, priority: Priority) -> &Queue {
        &self.queues[priority as usize]
    }

    pub fn in_flight(&self) -> usize {
        self.queues.iter().map(|queue| queue.in_flight).sum()
    }

    pub fn push(&mut self, priority: Priority, uid: Uid, now: Time) {
        self.queues[priority as usize].queue.push_back((uid, now));
    }

    pub fn is_paused(&self, priority: Priority, now: Time) -> bool {
        self.queue(priority).paused_until.max(self.retry_after_until).is_some_and(|until| now < until)
    }

    pub fn pop(&mut self, removals_per_minute: usize, now: Time) -> Option<(Priority, Uid)> {
        while self.removals.pop_front_if(|began| *began + MINUTE <= now).is_some() {}
        for pause in self.queues.iter_mut().map(|queue| &mut queue.paused_until).chain([&mut self.retry_after_until]) {
            pause.take_if(|until| *until <= now);
        }
        self.burst_until.take_if(|until| *until <= now);
        let others_in_flight = self.in_flight() - self.queue(Priority::Hold).in_flight;
        let is_ready = |priority: &Priority| {
            let state = self.queue(*priority);
            let Some((_, queued)) = state.queue.front() else { return false };
            // A late release is made up for, and a missed pod is not.
            let has_room = match priority {
                Priority::Hold => state.in_flight < MAX_IN_FLIGHT,
                _ if self.burst_until.is_some() && now < *queued + MAX_YIELD => {
                    others_in_flight < MAX_IN_FLIGHT_IN_BURST
                }
                _ => others_in_flight < MAX_IN_FLIGHT,
            };
            let is_probing = state.failures >= OUTAGE && state.in_flight > 0;
            let is_limited = *priority == Priority::Removal && self.removals.len() >= removals_per_minute;
            has_room && !(is_probing || is_limited || self.is_paused(*priority, now))
        };
        let priority =
            [Priority::Hold, Priority::Release, Priority::Removal, Priority::Other].into_iter().find(is_ready)?;
        let Queue { queue, failures, .. } = &mut self.queues[priority as usize];
        // The fault may lie with a run of pods at the front, so every other probe tries the newest.
        let (uid, _) = if *failures >= OUTAGE && *failures % 2 == 1 { queue.pop_back() } else { queue.pop_front() }?;
        Some((priority, uid))
    }

    pub fn poll_timeout(&self, removals_per_minute: usize) -> Option<Time> {
        let is_limited = !self.queue(Priority::Removal).queue.is_empty() && self.removals.len() >= removals_per_minute;
        let next_removal = self.removals.front().filter(|_| is_limited).map(|began| *began + MINUTE);
        let end_of_burst = self.burst_until.filter(|_| self.queues.iter().any(|queue| !queue.queue.is_empty()));
        let pauses = self.queues.iter().map(|queue| queue.paused_until);
        pauses.chain([self.retry_after_until, next_removal, end_of_burst]).flatten().min()
    }

    pub fn started(&mut self, request: &Request, now: Time) {
        let priority = Priority::of(request);
        match priority {
            Priority::Hold => {
                self.burst_until = (now < self.last_hold + BURST_GAP).then_some(now + BURST_GAP);
                self.last_hold = now;
            }
            Priority::Removal => self.removals.push_back(now),
            Priority::Release | Priority::Other => {}
        }
        self.queues[priority as usize].in_flight += 1;
    }

    /// The API server answers again.
    pub fn resume(&mut self) {
        self.queues.iter_mut().for_each(|queue| (queue.failures, queue.paused_until) = (0, None));
    }

    pub fn finished(&mut self, request: &Request, failure: Option<Failure>, backoff: &mut PodBackoff, now: Time) {
        // A removal that certainly did not happen does not use up the limit.
        if Priority::of(request) == Priority::Removal && matches!(failure, Some(Failure::Conflict | Failure::Gone)) {
            self.removals.pop_back();
        }
        let jitter = self.jitter.f64();
        let delay = |streak: u32| RETRY.delay(streak).mul_f64(0.5 + jitter / 2.0);
        let this = fingerprint(request);
        let repeated = backoff.request == this && now < backoff.until + STREAK_MEMORY;
        let streak = if repeated { backoff.streak.saturating_add(1) } else { 0 };
        // Even a write that succeeds backs off when it is needed again and again: some other writer undoes it.
        let wait = match (failure, request) {
            (Some(_), _) => delay(streak),
            (None, Request::Write(_)) if repeated => delay(streak - 1),
            (None, Request::Write(_) | Request::ReadAnnotations) => Duration::ZERO,
            (None, _) => BETWEEN_READS,
        };
        *backoff = PodBackoff { request: this, streak, until: now + wait };

        let queue = &mut self.queues[Priority::of(request) as usize];
        queue.in_flight -= 1;
        match failure {
            // It says nothing new of the API server, but a thousand pods' own retries must not add up to a flood.
            Some(Failure::Refused) if repeated => {
                queue.paused_until =
                    queue.paused_until.max((queue.failures >= OUTAGE).then_some(now + BETWEEN_REFUSALS));
            }
            Some(Failure::Refused | Failure::Unavailable { .. }) => {
                queue.failures = queue.failures.saturating_add(1);
                queue.paused_until = queue.failures.checked_sub(OUTAGE).map(|streak| now + delay(streak));
            }
            _ => (queue.failures, queue.paused_until) = (0, None),
        }
        if let Some(Failure::Unavailable { retry_after: Some(wait) }) = failure {
            let wait = wait.mul_f64(1.0 + jitter / 4.0);
            self.retry_after_until = self.retry_after_until.max(Some(now + wait));
        }
    }
}

/// Spaces out repeats of one pod's latest request. A different request, such as its release, goes at once.
#[derive(Default)]
pub struct PodBackoff {
    request: u64,
    streak: u32,
    until: Time,
}

impl PodBackoff {
    pub fn blocks(&self, request: &Request, now: Time) -> Option<Time> {
        (now < self.until && self.request == fingerprint(request)).then_some(self.until)
    }
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
