//! What the engine knows of one pod, beyond what the pod itself says.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{
    callers::Callers,
    finalizer_conflict::FinalizerConflict,
    freshness::{Freshness, SeenVia},
    logs::LogTracker,
    messages::{AckResult, Action, Report},
    refusals::Refusals,
    scheduler::{PodBackoff, QueueId},
};
use crate::{
    config::{annotations::IgnoredAnnotation, schema::Config},
    decide::{
        hold::{HoldStatus, may_await},
        pending::{since::pending_since, state::PendingState},
        stop::{StopObservation, StopTime, date_stop, stale_status},
    },
    model::{
        hash::fingerprint,
        pod::Pod,
        request::{Request, Write},
        role::Role,
        state::Consumer,
        time::Time,
    },
};

const MAX_REPORTED_ANNOTATIONS: usize = 16;

pub struct TrackedPod {
    pub pod: Pod,
    pub freshness: Freshness,
    pub first_seen_stopped: Option<Time>,
    /// podhold's own time for the stop, where the status has none to trust.
    own_stop_time: Option<Time>,
    /// The configuration whose selectors decided which labels to keep, if there were too many to keep all.
    pub labels_kept_for: Option<Arc<Config>>,
    pub finalizer_conflict: FinalizerConflict,
    pub acks: AckState,
    pub callers: Callers,
    /// Present while the hold waits for a shipper or keeps logs.
    pub logs: Option<Box<LogTracker>>,
    pub pending: PendingState,
    /// Its key in the engine's `owners`.
    pub owner: Option<u64>,
    pub requests: RequestState,
    pub refusals: Refusals,
    pub reported: ReportState,
    dry_run: DryRunWrites,
    /// Its key in the engine's `timers`.
    pub wake: Option<Time>,
}

#[derive(Default)]
pub struct AckState {
    /// Stored on the pod or not.
    pub received: Vec<Consumer>,
    /// Its key in the engine's `waiting`.
    pub position: Option<u64>,
}

impl AckState {
    pub fn receive(&mut self, consumer: &Consumer) {
        if !self.received.contains(consumer) {
            self.received.push(consumer.clone());
        }
    }
}

#[derive(Default)]
pub struct RequestState {
    pub queued: Option<QueueId>,
    pub in_flight: Option<Box<(QueueId, Request)>>,
    /// A write that got no clear reply, to be reported if it turns out to have been stored.
    pub unconfirmed: Option<Box<Write>>,
    /// A write that adds the finalizer got no clear reply, so the pod may be held whatever the copy shows.
    pub may_be_held: bool,
    pub backoff: PodBackoff,
    pub refused_releases: u8,
    pub detach_has_failed: bool,
    /// It has no room for another annotation.
    pub is_full: bool,
    /// It has been deleted, or a dry run would have removed it.
    pub removed: bool,
    /// A rule with `dryRun` would have removed it.
    pub previewed: bool,
}

/// Keeps each report from being made twice.
#[derive(Default)]
pub struct ReportState {
    /// It should carry the finalizer and does not yet, so it is missed if it goes now.
    pub lacks_finalizer: bool,
    pub problem_notes: u8,
    missed_or_ended: bool,
    finalizer_conflict: bool,
    ignored_annotations: Vec<u64>,
}

impl ReportState {
    pub fn is_first_report(&mut self, ignored: &IgnoredAnnotation) -> bool {
        let (reported, hash) = (&mut self.ignored_annotations, fingerprint(ignored));
        let is_first = reported.len() < MAX_REPORTED_ANNOTATIONS && !reported.contains(&hash);
        if is_first {
            reported.push(hash);
        }
        is_first
    }
}

/// A dry run keeps its writes in memory, where they outlast what the watch shows.
#[derive(Default)]
struct DryRunWrites {
    hold: bool,
    flag: bool,
}

impl TrackedPod {
    pub fn new(mut pod: Pod, via: SeenVia, node_clock_is_wrong: bool, now: Time) -> Self {
        if let Some(startup) = &mut pod.startup {
            startup.since = pending_since(startup, None, node_clock_is_wrong, now);
        }
        pod.lingering.iter_mut().for_each(|lingering| lingering.since = now);
        let seen = StopObservation { saw_it_stop: false, is_held: pod.hold.finalizer, node_clock_is_wrong };
        Self {
            freshness: Freshness::new(&pod, via, now),
            first_seen_stopped: pod.phase.is_terminal().then_some(now),
            own_stop_time: if pod.phase.is_terminal() { date_stop(&pod, seen, now) } else { None },
            labels_kept_for: None,
            finalizer_conflict: FinalizerConflict::default(),
            pending: PendingState::at_first_sight(&pod, now),
            owner: None,
            pod,
            acks: AckState::default(),
            callers: Callers::default(),
            logs: None,
            requests: RequestState::default(),
            refusals: Refusals::default(),
            reported: ReportState::default(),
            dry_run: DryRunWrites::default(),
            wake: None,
        }
    }

    /// Returns whether `pod` replaced the copy.
    pub fn update(&mut self, mut pod: Pod, via: SeenVia, role: Role, node_clock_is_wrong: bool, now: Time) -> bool {
        let since = self.pod.lingering.as_ref().map_or(now, |lingering| lingering.since);
        pod.lingering.iter_mut().for_each(|lingering| lingering.since = since);
        // The metadata is enough to detach a pod, so the newest version counts for that even if it is not whole.
        if pod.id.resource_version >= self.freshness.newest_resource_version {
            self.pod.lingering = pod.lingering.take();
        }
        if !self.freshness.observe(self.pod.id.resource_version, pod.id.resource_version, via, now) {
            return false;
        }
        if self.dry_run.hold {
            pod.hold = self.pod.hold.clone();
        }
        if self.dry_run.flag {
            pod.flag.clone_from(&self.pod.flag);
        }
        if let Some(startup) = &mut pod.startup {
            startup.since = pending_since(startup, self.pod.startup.as_deref(), node_clock_is_wrong, now);
        }
        self.pending.update(&self.pod, &pod, now);
        // The sweeper reads a pod only now and then, so when it finds a stop says nothing.
        let is_held = pod.hold.finalizer || self.reported.lacks_finalizer;
        self.update_stop(&pod, StopObservation { saw_it_stop: role == Role::Agent, is_held, node_clock_is_wrong }, now);
        if self.pod.hold.finalizer != pod.hold.finalizer {
            self.finalizer_conflict.note_change(pod.hold.finalizer, now);
        }
        (pod.id.uid, pod.lingering) = (self.pod.id.uid.clone(), self.pod.lingering.take());
        self.pod = pod;
        true
    }

    fn update_stop(&mut self, pod: &Pod, seen: StopObservation, now: Time) {
        (self.first_seen_stopped, self.own_stop_time) = match self.first_seen_stopped {
            _ if !pod.phase.is_terminal() => (None, None),
            None => (Some(now), date_stop(pod, seen, now)),
            first_seen => (first_seen, self.own_stop_time.or_else(|| stale_status(&self.pod, pod, now))),
        };
    }

    pub fn stop_time(&self, max_hold: Duration, now: Time) -> StopTime {
        StopTime::of(&self.pod, self.own_stop_time, max_hold, now)
    }

    /// Answers the acknowledgements that the pod shows, and those that it never will.
    pub fn answer_acks(&mut self, hold_is_stored: bool, outbox: &mut VecDeque<Action>) {
        let pod = &self.pod;
        // A write in flight may be about to put on the hold that an acknowledgement belongs to.
        let is_final = hold_is_stored && self.requests.in_flight.is_none() || pod.hold.release.is_some();
        let result = |consumer: &Consumer| {
            if pod.hold.acks.contains(consumer) {
                Some(AckResult::Stored)
            } else if is_final || pod.hold.finalizer && !may_await(pod, consumer) {
                Some(AckResult::NothingToStore)
            } else {
                None
            }
        };
        self.callers.answer_acks(result, outbox);
    }

    /// Reports a missed pod, once.
    pub fn note_hold_status(&mut self, status: &HoldStatus) -> Option<Action> {
        let newly_missed = *status == HoldStatus::Missed && !self.reported.missed_or_ended;
        self.reported.missed_or_ended |= matches!(status, HoldStatus::Missed | HoldStatus::Ended { .. });
        self.reported.lacks_finalizer = matches!(status, HoldStatus::Held(_)) && !self.pod.hold.finalizer;
        newly_missed.then(|| Action::Report(self.pod.id.clone(), Report::Missed))
    }

    /// Reports a contested finalizer, once.
    pub fn note_finalizer_conflict(&mut self, is_backing_off: bool) -> Option<Action> {
        let is_first = is_backing_off && !self.reported.finalizer_conflict;
        self.reported.finalizer_conflict |= is_backing_off;
        is_first.then(|| Action::Report(self.pod.id.clone(), Report::FinalizerStripped))
    }

    pub fn report_write(&self, write: Write, config: &Config, now: Time) -> Action {
        let stop = self.stop_time(config.limits.max_hold, now);
        let since_stop = stop.time().filter(|_| stop.has_come(now)).map(|stopped| now.since(stopped));
        let dry_run = match write {
            Write::Hold(_) => self.dry_run.hold,
            Write::Flag { .. } | Write::Unflag => self.dry_run.flag,
            Write::Remove(ref removal) => self.requests.removed || removal.dry_run,
            Write::Detach(_) | Write::Refusal(_) => false,
        };
        Action::Report(self.pod.id.clone(), Report::Wrote { write, since_stop, dry_run })
    }

    pub fn has_real_hold(&self) -> bool {
        self.pod.hold.finalizer && !self.dry_run.hold
    }

    pub fn ends_a_real_hold(&self, write: &Write) -> bool {
        matches!(write, Write::Hold(_)) && self.has_real_hold()
    }

    pub fn apply_dry_run(&mut self, write: &Write) {
        match write {
            Write::Remove(removal) if removal.dry_run => return self.requests.previewed = true,
            Write::Remove(_) => return self.requests.removed = true,
            Write::Hold(_) => self.dry_run.hold = true,
            Write::Flag { .. } | Write::Unflag => self.dry_run.flag = true,
            Write::Detach(_) | Write::Refusal(_) => {}
        }
        write.apply(&mut self.pod);
    }
}
