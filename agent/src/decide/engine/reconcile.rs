//! The steps that a pod goes through after anything has happened to it.

use std::{collections::VecDeque, time::Duration};

use super::{
    logs,
    messages::{Action, AnnotationsResult, Report},
    plan::{Plan, PlanContext},
    scheduler::QueueId,
    state::Engine,
    tracked_pod::TrackedPod,
    trimming,
};
use crate::{
    config::schema::Config,
    decide::hold::HoldStatus,
    model::{
        hash::fingerprint,
        pod::Uid,
        request::Request,
        role::Role,
        time::{Time, earliest},
    },
};

/// A pod that stopped longer ago gets no Event about its annotations: a restart would repeat them all.
const MAX_REPORTED_AGE: Duration = Duration::from_secs(600);
/// Enough to answer the acknowledgements that are repeated, or late, without asking the API server.
const MAX_RECENTLY_GONE: usize = 2048;

impl Engine {
    pub(super) fn reconcile_and_enqueue(&mut self, uid: &Uid, now: Time) {
        let request = self.reconcile(uid, now);
        let Some(tracked) = self.pods.get_mut(uid).filter(|tracked| !tracked.freshness.gone) else { return };
        let requests = &mut tracked.requests;
        // With removals turned off nothing would ever empty their queue.
        let is_served = |queue: &QueueId| !queue.priority.is_removal() || self.config.limits.removals_per_minute > 0;
        let queue =
            request.as_ref().map(|request| QueueId::of(request, &tracked.pod, &requests.backoff)).filter(is_served);
        if let Some(request) = request
            && queue.is_some_and(|queue| requests.queued != Some(queue))
        {
            self.scheduler.push(&request, &tracked.pod, &requests.backoff, now);
        }
        requests.queued = queue;
    }

    /// Decides anew for one pod, and returns the request that it needs now.
    pub(super) fn reconcile(&mut self, uid: &Uid, now: Time) -> Option<Request> {
        self.set_timer(uid, None);
        let tracked = self.pods.get_mut(uid)?;
        let context =
            PlanContext { options: self.options, config: &self.config, health: &self.health, owners: &self.owners };
        let Some(mut plan) = plan_unless_gone(tracked, context, now) else {
            self.forget(uid, now);
            return None;
        };
        tracked.answer_acks(plan.hold_is_stored, &mut self.outbox);
        tracked.refusals.keep_for(plan.attempt);
        report_ignored_annotations(tracked, &mut plan, &mut self.outbox, now);
        if self.options.role == Role::Agent {
            self.outbox.extend(tracked.note_hold_status(&plan.status));
            self.outbox.extend(tracked.note_finalizer_conflict(plan.backs_off_from_conflict));
            poll_logs(tracked, &mut plan, &self.config, self.options.dry_run, &mut self.outbox, now);
            self.checkpoint_polls.set(uid, tracked.logs.as_ref().and_then(|logs| logs.poll_rate(&tracked.pod)));
        }
        self.waiting.set(uid, &mut tracked.acks.position, tracked.pod.hold.finalizer && plan.awaits_consumer());
        apply_backoff(tracked, &mut plan, now);
        self.set_timer(uid, plan.next.wake);
        plan.next.request
    }

    fn set_timer(&mut self, uid: &Uid, wake: Option<Time>) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        if let Some(old) = std::mem::replace(&mut tracked.wake, wake) {
            self.timers.remove(&(old, uid.clone()));
        }
        self.timers.extend(wake.map(|due| (due, uid.clone())));
    }

    fn forget(&mut self, uid: &Uid, now: Time) {
        self.checkpoint_polls.set(uid, None);
        let Some(tracked) = self.pods.get_mut(uid).filter(|tracked| tracked.requests.in_flight.is_none()) else {
            return;
        };
        if let Some(write) = tracked.requests.unconfirmed.take().filter(|write| write.can_remove()) {
            self.outbox.push_back(tracked.report_write(*write, &self.config, now));
        }
        tracked.answer_acks(true, &mut self.outbox);
        tracked.callers.answer_readers(&AnnotationsResult::Gone, &mut self.outbox);
        self.outbox.extend(logs::stop(&mut tracked.logs, uid, self.options.dry_run).map(Action::Logs));
        if tracked.reported.lacks_finalizer {
            self.outbox.extend(tracked.note_hold_status(&HoldStatus::Missed));
        }
        self.waiting.set(uid, &mut tracked.acks.position, false);
        self.owners.track(tracked, true);
        self.annotation_bytes -= trimming::budgeted_bytes(&tracked.pod);
        tracked.pod.annotations = None;
        // Until the watch too has reported the end, the `TrackedPod` keeps its older events from reviving the pod.
        if !tracked.freshness.is_watched() {
            self.pods.remove(uid);
            self.recently_gone.truncate(MAX_RECENTLY_GONE - 1);
            self.recently_gone.push_front(fingerprint(uid));
        }
    }
}

/// A pod that no watch shows counts as gone once it needs nothing more.
fn plan_unless_gone(tracked: &mut TrackedPod, context: PlanContext, now: Time) -> Option<Plan> {
    if tracked.freshness.gone {
        return None;
    }
    let plan = Plan::of(tracked, context, now);
    let freshness = &mut tracked.freshness;
    freshness.gone = !freshness.is_watched() && freshness.stale_since.is_none() && plan.next.request.is_none();
    (!freshness.gone).then_some(plan)
}

fn report_ignored_annotations(tracked: &mut TrackedPod, plan: &mut Plan, outbox: &mut VecDeque<Action>, now: Time) {
    if tracked.pod.reported_stop.is_some_and(|stop| stop + MAX_REPORTED_AGE <= now) {
        return;
    }
    for ignored in plan.ignored.drain(..) {
        if tracked.reported.is_first_report(&ignored) {
            outbox.push_back(Action::Report(tracked.pod.id.clone(), Report::AnnotationIgnored(ignored)));
        }
    }
}

fn poll_logs(
    tracked: &mut TrackedPod,
    plan: &mut Plan,
    config: &Config,
    dry_run: bool,
    outbox: &mut VecDeque<Action>,
    now: Time,
) {
    let (job, wake) = match &plan.status {
        HoldStatus::Held(hold) => logs::poll(&mut tracked.logs, &tracked.pod, hold, config, dry_run, now),
        _ if plan.hold_is_stored => (logs::stop(&mut tracked.logs, &tracked.pod.id.uid, dry_run), None),
        // Until its release is stored, the hold has not ended.
        _ => return,
    };
    outbox.extend(job.map(Action::Logs));
    plan.next.wake = earliest(plan.next.wake, wake);
}

/// Each pod has one request at a time, and a repeated one waits.
fn apply_backoff(tracked: &TrackedPod, plan: &mut Plan, now: Time) {
    if tracked.requests.in_flight.is_some() {
        plan.next.request = None;
    } else if let Some(until) =
        plan.next.request.as_ref().and_then(|request| tracked.requests.backoff.blocks(request, now))
    {
        plan.next.request = None;
        plan.next.wake = earliest(plan.next.wake, Some(until));
    }
}
