//! Decides which pod's request goes next, and when to hold back.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use crate::decide::{
    duration::doubled,
    pod::Uid,
    request::{Failure, Means, Request, Write},
    time::Time,
};

const MINUTE: Duration = Duration::from_secs(60);
/// For requests in flight: so many for new finalizers, and as many for all the rest.
const PLACES: usize = 8;
/// Stop times are whole seconds, so releases come due in bursts. Sent all at once, they slow the API server
/// enough for new pods to be missed. So while those come less than `RUSH` apart, the rest have fewer places.
const PLACES_IN_A_RUSH: usize = 2;
const RUSH: Duration = Duration::from_millis(50);
const LONGEST_YIELD: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(10);
const BETWEEN_REFUSALS: Duration = Duration::from_millis(250);
const BETWEEN_READS: Duration = Duration::from_millis(500);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// The same request after this long is a new matter, not a retry.
const STREAK_MEMORY: Duration = Duration::from_secs(30);
/// This many failures in a row mean that the fault lies with the API server, not with one pod.
const OUTAGE: u32 = 3;

/// In order of priority.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Hold,
    Release,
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

/// Each lane fails apart, so that refused deletes or hanging releases do not keep new pods from being held.
#[derive(Default)]
struct LaneState {
    /// With the time when each joined it.
    queue: VecDeque<(Uid, Time)>,
    in_flight: usize,
    failures: u32,
    paused_until: Option<Time>,
}

pub struct Scheduler {
    lanes: [LaneState; 4],
    /// When each removal of the last minute began.
    removals: VecDeque<Time>,
    /// What the API server asked for, which no good news cuts short.
    told_to_wait: Option<Time>,
    last_hold: Time,
    rush_until: Option<Time>,
    jitter: fastrand::Rng,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self {
            lanes: Default::default(),
            removals: VecDeque::new(),
            told_to_wait: None,
            last_hold: Time::default(),
            rush_until: None,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    fn lane(&self, lane: Lane) -> &LaneState {
        &self.lanes[lane as usize]
    }

    pub fn in_flight(&self) -> usize {
        self.lanes.iter().map(|lane| lane.in_flight).sum()
    }

    pub fn push(&mut self, lane: Lane, uid: Uid, now: Time) {
        self.lanes[lane as usize].queue.push_back((uid, now));
    }

    pub fn is_paused(&self, lane: Lane, now: Time) -> bool {
        self.lane(lane).paused_until.max(self.told_to_wait).is_some_and(|until| now < until)
    }

    pub fn pop(&mut self, removals_per_minute: usize, now: Time) -> Option<(Lane, Uid)> {
        while self.removals.pop_front_if(|began| *began + MINUTE <= now).is_some() {}
        for pause in self.lanes.iter_mut().map(|lane| &mut lane.paused_until).chain([&mut self.told_to_wait]) {
            pause.take_if(|until| *until <= now);
        }
        self.rush_until.take_if(|until| *until <= now);
        let others_in_flight = self.in_flight() - self.lane(Lane::Hold).in_flight;
        let is_ready = |lane: &Lane| {
            let state = self.lane(*lane);
            let Some((_, queued)) = state.queue.front() else { return false };
            // A late release is made up for, and a missed pod is not.
            let has_room = match lane {
                Lane::Hold => state.in_flight < PLACES,
                _ if self.rush_until.is_some() && now < *queued + LONGEST_YIELD => others_in_flight < PLACES_IN_A_RUSH,
                _ => others_in_flight < PLACES,
            };
            let is_probing = state.failures >= OUTAGE && state.in_flight > 0;
            let is_limited = *lane == Lane::Removal && self.removals.len() >= removals_per_minute;
            has_room && !(is_probing || is_limited || self.is_paused(*lane, now))
        };
        let lane = [Lane::Hold, Lane::Release, Lane::Removal, Lane::Other].into_iter().find(is_ready)?;
        let LaneState { queue, failures, .. } = &mut self.lanes[lane as usize];
        // The fault may lie with a run of pods at the front, so every other probe tries the newest.
        let (uid, _) = if *failures >= OUTAGE && *failures % 2 == 1 { queue.pop_back() } else { queue.pop_front() }?;
        Some((lane, uid))
    }

    pub fn next_wake(&self, removals_per_minute: usize) -> Option<Time> {
        let is_limited = !self.lane(Lane::Removal).queue.is_empty() && self.removals.len() >= removals_per_minute;
        let next_removal = self.removals.front().filter(|_| is_limited).map(|began| *began + MINUTE);
        let end_of_rush = self.rush_until.filter(|_| self.lanes.iter().any(|lane| !lane.queue.is_empty()));
        let pauses = self.lanes.iter().map(|lane| lane.paused_until);
        pauses.chain([self.told_to_wait, next_removal, end_of_rush]).flatten().min()
    }

    pub fn started(&mut self, request: &Request, now: Time) {
        let lane = Lane::of(request);
        match lane {
            Lane::Hold => {
                self.rush_until = (now < self.last_hold + RUSH).then_some(now + RUSH);
                self.last_hold = now;
            }
            Lane::Removal => self.removals.push_back(now),
            Lane::Release | Lane::Other => {}
        }
        self.lanes[lane as usize].in_flight += 1;
    }

    /// The API server answers again.
    pub fn resume(&mut self) {
        self.lanes.iter_mut().for_each(|lane| (lane.failures, lane.paused_until) = (0, None));
    }

    pub fn finished(&mut self, request: &Request, failure: Option<Failure>, backoff: &mut Backoff, now: Time) {
        // A removal that certainly did not happen does not use up the limit.
        if Lane::of(request) == Lane::Removal && matches!(failure, Some(Failure::Conflict | Failure::Gone)) {
            self.removals.pop_back();
        }
        let jitter = self.jitter.f64();
        let delay = |streak: u32| doubled(FIRST_RETRY, streak, LAST_RETRY).mul_f64(0.5 + jitter / 2.0);
        let this = fingerprint(request);
        let repeated = backoff.request == this && now < backoff.until + STREAK_MEMORY;
        let streak = if repeated { backoff.streak.saturating_add(1) } else { 0 };
        // Even a write that succeeds backs off when it is needed again and again: some other writer undoes it.
        let wait = match (failure, request) {
            (Some(_), _) => delay(streak),
            (None, Request::Write(_)) if repeated => delay(streak - 1),
            (None, Request::Write(_)) => Duration::ZERO,
            (None, _) => BETWEEN_READS,
        };
        *backoff = Backoff { request: this, streak, until: now + wait };

        let lane = &mut self.lanes[Lane::of(request) as usize];
        lane.in_flight -= 1;
        match failure {
            // It says nothing new of the API server, but a thousand pods' own retries must not add up to a flood.
            Some(Failure::Refused) if repeated => {
                lane.paused_until = lane.paused_until.max((lane.failures >= OUTAGE).then_some(now + BETWEEN_REFUSALS));
            }
            Some(Failure::Refused | Failure::Unavailable { .. }) => {
                lane.failures = lane.failures.saturating_add(1);
                lane.paused_until = lane.failures.checked_sub(OUTAGE).map(|streak| now + delay(streak));
            }
            _ => (lane.failures, lane.paused_until) = (0, None),
        }
        if let Some(Failure::Unavailable { retry_after: Some(wait) }) = failure {
            let wait = wait.min(LONGEST_RETRY_AFTER).mul_f64(1.0 + jitter / 4.0);
            self.told_to_wait = self.told_to_wait.max(Some(now + wait));
        }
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
