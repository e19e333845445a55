//! The sweeper's plan. It sees most changes only in a pod's metadata, so its copy can be stale.

use std::time::Duration;

use super::{
    holds,
    rules::{Plan, PlanContext, PodRules},
};
use crate::{
    decide::{
        decision::Decision,
        engine::{freshness::Freshness, tracked_pod::TrackedPod},
        hold,
    },
    model::{
        request::Request,
        role::Responsibility,
        time::{Time, earliest},
    },
};

/// How long the sweeper may act on a pod that it has just read, though it has changed again.
/// A pod that is edited without pause would otherwise never be released.
const MAX_READ_AGE: Duration = Duration::from_secs(1);

pub fn plan(tracked: &TrackedPod, context: PlanContext, slack: Duration, now: Time) -> Plan {
    // The sweeper is first in line only for a pod that is known to have no node.
    let may_have_agent = tracked.pod.node.is_some() || tracked.freshness.read_at.is_none();
    let rules = PodRules::new(tracked, context, Responsibility::of(context.options.role, may_have_agent), now);
    let mut hold = hold::sweep(&rules.hold_inputs(), slack, now);
    if rules.may_only_end_hold() || context.config.is_fallback {
        holds::keep_stored_terms(&mut hold.change);
    }
    holds::fit_release(tracked, context.options, &mut hold.change);

    let plan = rules.join(hold);
    let next = read_if_stale(&tracked.freshness, plan.next, slack, now);
    Plan { next: rules.with_interruptions(next, plan.attempt), ..plan }
}

/// The metadata shows a change and not what it was. Most such pods are gone within the slack, and cost no read.
fn read_if_stale(freshness: &Freshness, next: Decision, slack: Duration, now: Time) -> Decision {
    let Some(stale_since) = freshness.stale_since else { return next };
    let (read_at, meanwhile) = match freshness.read_at {
        None => (stale_since + slack, Decision::default()),
        Some(last_read) if next.request.is_none() => ((stale_since + slack).max(last_read + MAX_READ_AGE), next),
        Some(last_read) => (last_read + MAX_READ_AGE, next),
    };
    if read_at <= now {
        Decision { request: Some(Request::ReadPod), ..meanwhile }
    } else {
        Decision { wake: earliest(meanwhile.wake, Some(read_at)), ..meanwhile }
    }
}
