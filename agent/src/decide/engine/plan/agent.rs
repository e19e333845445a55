//! The agent's plan. Its watch shows each pod whole, so its copy is never stale.

use super::{
    holds, notes,
    rules::{Plan, PlanContext, PodRules},
};
use crate::{
    decide::{
        engine::tracked_pod::TrackedPod,
        hold::{self, HoldDecision, HoldStatus},
    },
    model::{
        request::Request,
        role::Responsibility,
        state::TermsChange,
        time::{Time, earliest},
    },
};

pub fn plan(tracked: &TrackedPod, context: PlanContext, now: Time) -> Plan {
    let rules = PodRules::new(tracked, context, Responsibility::Primary, now);
    let mut hold = hold::decide(&rules.hold_inputs(), now);
    if rules.may_only_end_hold() {
        holds::keep_stored_terms(&mut hold.change);
    } else {
        notes::add(tracked, context.health, context.config, &mut hold, now);
    }
    store_late_acks(tracked, &mut hold);
    holds::fit_release(tracked, context.options, &mut hold.change);
    let backs_off_from_conflict = back_off_from_conflict(tracked, &mut hold, now);

    let mut plan = rules.join(hold);
    // A consumer's read goes first, since it is answered in one try and a write may be refused for long.
    if tracked.callers.has_readers() {
        plan.next.request = Some(Request::ReadAnnotations);
    }
    Plan { next: rules.with_interruptions(plan.next, plan.attempt), backs_off_from_conflict, ..plan }
}

/// It is too late to hold the pod, but a write whose reply was lost may have done so. An acknowledgement must then be on
/// the pod before its 200.
fn store_late_acks(tracked: &TrackedPod, hold: &mut HoldDecision) {
    let stored = &tracked.pod.hold;
    let is_too_late = matches!(hold.status, HoldStatus::Ended { .. } | HoldStatus::Missed);
    if tracked.requests.may_be_held && is_too_late && stored.release.is_none() && hold.change.is_empty() {
        hold.change.acks = tracked.acks.received.iter().filter(|name| !stored.acks.contains(name)).cloned().collect();
    }
}

/// Returns true if the finalizer must wait, because another writer keeps removing it. Acknowledgements are still stored.
fn back_off_from_conflict(tracked: &TrackedPod, hold: &mut HoldDecision, now: Time) -> bool {
    let until = tracked.finalizer_conflict.blocks_until(now);
    if until.is_none() || hold.change.finalizer != Some(true) {
        return false;
    }
    hold.change.finalizer = None;
    hold.change.terms = TermsChange::Keep;
    hold.wake = earliest(hold.wake, until);
    true
}
