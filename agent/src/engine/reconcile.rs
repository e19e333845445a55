//! The steps that a pod goes through after anything has happened to it.

use std::{collections::VecDeque, time::Duration};

use super::messages::{Action, Report};
use super::tracked_pod::{RequestState, TrackedPod};
use super::{dry_run, request::Request, scheduler::QueueId, state::Engine};
use crate::pod::{Decision, Role, Time, Uid, earliest, fingerprint};
use crate::{config::IgnoredAnnotation, hold::HoldStatus};

/// A pod that stopped longer ago gets no Event about its annotations: a restart would repeat them all.
const MAX_REPORTED_AGE: Duration = Duration::from_secs(600);
const MAX_REPORTED_ANNOTATIONS: usize = 16;

impl Engine {
    pub(super) fn reconcile_all(&mut self, wanted: impl Fn(&TrackedPod) -> bool, now: Time) {
        for uid in &self.uids(wanted) {
            self.reconcile_and_enqueue(uid, now);
        }
    }

    pub(super) fn reconcile_and_enqueue(&mut self, uid: &Uid, now: Time) {
        let request = self.reconcile(uid, now);
        let Some(tracked) = self
            .pods
            .get_mut(uid)
            .filter(|tracked| !tracked.freshness.gone)
        else {
            return;
        };
        let requests = &mut tracked.requests;
        // With removals turned off nothing would ever empty their queue.
        let is_served = |queue: &QueueId| {
            !queue.priority.is_removal() || self.config.limits.removals_per_minute > 0
        };
        let queue = request
            .as_ref()
            .map(|request| QueueId::of(request, &tracked.pod, &requests.backoff))
            .filter(is_served);
        if let Some(request) = request
            && queue.is_some_and(|queue| requests.queued != Some(queue))
        {
            self.scheduler
                .push(&request, &tracked.pod, &requests.backoff, now);
        }
        requests.queued = queue;
    }

    /// Decides once more at the head of the queue, so that what is sent is never out of date.
    pub(super) fn dispatch(&mut self, uid: &Uid, queue: QueueId, now: Time) {
        match self.pods.get_mut(uid) {
            Some(tracked) if tracked.requests.queued == Some(queue) => {
                tracked.requests.queued = None
            }
            // The pod left this queue after it had joined it.
            _ => return,
        }
        let Some(request) = self.reconcile(uid, now) else {
            return;
        };
        let Some(tracked) = self.pods.get_mut(uid) else {
            return;
        };
        // The request changed while it was queued, so it goes through its new queue's limit.
        if QueueId::of(&request, &tracked.pod, &tracked.requests.backoff) != queue {
            self.reconcile_and_enqueue(uid, now);
            return;
        }
        match request {
            Request::Write(write) if dry_run::holds_back(tracked, &write, self.options) => {
                let since_stop = tracked.since_stop(&self.config, now);
                let rule = tracked.rule_for(&write, &self.config);
                self.outbox.push_back(tracked.report(Report::Wrote {
                    write,
                    since_stop,
                    rule,
                    lost_with_node: Box::default(),
                    dry_run: true,
                }));
                self.reconcile_and_enqueue(uid, now);
            }
            request => {
                if let Request::ReadOwner(owner) = &request {
                    self.owners.read_started(&tracked.pod.id, owner);
                }
                self.scheduler
                    .started(queue, &request, &tracked.pod.id, now);
                tracked.requests.is_in_flight = true;
                self.outbox
                    .push_back(Action::Send(tracked.pod.id.clone(), request));
            }
        }
    }

    /// Decides anew for one pod, and returns the request that it needs now.
    fn reconcile(&mut self, uid: &Uid, now: Time) -> Option<Request> {
        if let Some(wake) = self.pods.get_mut(uid)?.wake.take() {
            self.timers.remove(&(wake, uid.clone()));
        }
        let plan = self
            .pods
            .get(uid)
            .filter(|tracked| !tracked.freshness.gone)
            .map(|tracked| self.plan(tracked, now));
        let tracked = self.pods.get_mut(uid)?;
        // A pod that no watch shows counts as gone once it needs nothing more.
        let is_in_sight = tracked.freshness.is_watched() || tracked.freshness.stale_since.is_some();
        let Some(plan) = plan.filter(|plan| is_in_sight || plan.next.request.is_some()) else {
            tracked.freshness.gone = true;
            self.forget(uid, now);
            return None;
        };
        tracked.answer_acks(plan.hold_is_stored, &mut self.outbox);
        tracked.requests.refusals.keep_for(plan.attempt);
        if let Some(reasons) = plan.reasons {
            tracked.hold.on_reported(&reasons);
            let number = tracked.hold.reports();
            self.outbox
                .push_back(tracked.report(Report::Waiting { reasons, number }));
        }
        report_ignored_annotations(tracked, plan.ignored, &mut self.outbox, now);
        tracked.missing_acks = match &plan.status {
            HoldStatus::Held(hold) => Some(hold.missing.clone()),
            _ => None,
        };
        let is_waiting = tracked.is_held() && plan.awaits_consumer;
        if is_waiting && tracked.position.is_none() {
            self.last_position += 1;
            self.waiting.insert(self.last_position, uid.clone());
            tracked.position = Some(self.last_position);
        } else if !is_waiting && let Some(position) = tracked.position.take() {
            self.waiting.remove(&position);
        }
        let next = one_at_a_time(&tracked.requests, plan.next, now);
        if self.options.role == Role::Agent {
            tracked.report_hold_trouble(&plan.status, &mut self.outbox, now);
            self.follow_logs(uid, plan.status, plan.log_terms, now);
        }
        if let Some(due) = next.wake {
            self.timers.insert((due, uid.clone()));
        }
        self.pods.get_mut(uid)?.wake = next.wake;
        next.request
    }
}

impl TrackedPod {
    fn report_hold_trouble(
        &mut self,
        status: &HoldStatus,
        outbox: &mut VecDeque<Action>,
        now: Time,
    ) {
        if self.hold.on_status(status, self.is_held()) {
            outbox.push_back(self.report(Report::Missed));
        }
        if self.hold.is_new_conflict(now) {
            outbox.push_back(self.report(Report::FinalizerStripped));
        }
    }
}

fn report_ignored_annotations(
    tracked: &mut TrackedPod,
    ignored: Vec<IgnoredAnnotation>,
    outbox: &mut VecDeque<Action>,
    now: Time,
) {
    if tracked
        .pod
        .reported_stop
        .is_some_and(|stop| stop + MAX_REPORTED_AGE <= now)
    {
        return;
    }
    for ignored in ignored {
        let reported = &mut tracked.reported_annotations;
        let hash = fingerprint(&ignored);
        if reported.len() < MAX_REPORTED_ANNOTATIONS && !reported.contains(&hash) {
            reported.push(hash);
            outbox.push_back(tracked.report(Report::AnnotationIgnored(ignored)));
        }
    }
}

/// Each pod has one request at a time, and a repeated one waits.
fn one_at_a_time(
    requests: &RequestState,
    mut next: Decision<Request>,
    now: Time,
) -> Decision<Request> {
    if requests.is_in_flight {
        next.request = None;
    } else if let Some(request) = &next.request
        && let Some(until) = requests.backoff.blocks(request, now)
    {
        next.request = None;
        next.wake = earliest(next.wake, Some(until));
    }
    next
}
