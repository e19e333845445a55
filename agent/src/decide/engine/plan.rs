//! Joins the separate decisions about one pod into its next request and its next deadline.

use std::time::Duration;

use super::{
    consumer_health::ConsumerHealth,
    detaching, notes,
    owners::Owners,
    scheduler::Priority,
    state::{Engine, EngineOptions},
    tracked_pod::TrackedPod,
};
use crate::{
    config::{annotations::IgnoredAnnotation, policy::Policy, schema::Config},
    decide::{
        hold::{self, HoldDecision, HoldInputs, HoldStatus},
        pending::{self, PendingInputs},
        ttl::{self, TtlInputs},
    },
    model::{
        pod::Pod,
        refusal::Attempt,
        request::{Request, Write},
        role::{Responsibility, Role},
        state::{HoldChange, StoredTerms, TermsChange},
        time::{Time, earliest},
    },
};

/// How long the sweeper may act on a pod that it has just read, though it has changed again.
/// A pod that is edited without pause would otherwise never be released.
const MAX_READ_AGE: Duration = Duration::from_secs(1);

const MAX_REFUSED_RELEASES: u8 = 5;

/// What a plan needs besides its pod.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub options: EngineOptions,
    pub config: &'a Config,
    pub health: &'a ConsumerHealth,
    pub owners: &'a Owners,
}

impl Engine {
    pub(super) fn plan(&self, tracked: &TrackedPod, now: Time) -> Plan {
        Plan::of(
            tracked,
            PlanContext { options: self.options, config: &self.config, health: &self.health, owners: &self.owners },
            now,
        )
    }
}

pub struct Plan {
    pub request: Option<Request>,
    pub wake: Option<Time>,
    pub status: HoldStatus,
    pub hold_is_stored: bool,
    pub stopped: bool,
    pub backs_off_from_stripping: bool,
    pub ignored: Vec<IgnoredAnnotation>,
    /// What podhold is trying to do to the pod, whatever step comes next.
    pub attempt: Option<Attempt>,
}

impl Plan {
    pub fn of(tracked: &TrackedPod, context: PlanContext, now: Time) -> Self {
        let (pod, PlanContext { options, config, .. }) = (&tracked.pod, context);
        // Until the pod is read again, the labels that were kept answer only the old configuration's selectors.
        let outdated_config = tracked.labels_kept_for.as_deref().filter(|old| !std::ptr::eq(*old, config));
        let mut policy = Policy::of(pod, outdated_config.unwrap_or(config));
        if tracked.requests.previewed {
            policy.end_dry_runs();
        }
        let max_hold = max_hold(pod, config);
        let stop = tracked.stop_time(max_hold, now);
        let inputs = HoldInputs { pod, wanted: policy.hold.as_ref(), received: &tracked.acks.received, stop, max_hold };
        let mut hold = plan_hold(tracked, &context, inputs, now);
        let backs_off_from_stripping = back_off_from_stripping(tracked, &mut hold, now);
        let hold_is_stored = hold.change.is_empty();
        // The sweeper is first in line only for pods that have no node.
        let responsibility =
            Responsibility::of(options.role, pod.node.is_some() || tracked.freshness.read_at.is_none());
        let pending = PendingInputs { pod, policy: policy.pending.as_ref(), state: &tracked.pending, responsibility };
        let ttl = TtlInputs {
            pod,
            policy: policy.ttl.as_ref().filter(|_| responsibility == Responsibility::Primary),
            hold: &hold.status,
            stop,
            owner: context.owners.status(tracked),
        };
        let mut others = [pending::decide(&pending, now), ttl::decide(&ttl, now)];
        if tracked.requests.removed || config.is_fallback {
            others = Default::default();
        }
        let attempt = match (&pod.lingering, &others[1].request) {
            (Some(lingering), _) if !lingering.detach.is_empty() => Some(Attempt::Detach),
            (_, Some(Request::Write(write))) => write.attempt(),
            _ => pending::attempt(&pending),
        };

        let hold_request = (!hold_is_stored).then_some(Request::Write(Write::Hold(hold.change)));
        // First, since it is answered in one try and a write may be refused for long.
        let read_request = tracked.callers.has_readers().then_some(Request::ReadAnnotations);
        let mut plan = Self {
            wake: others.iter().map(|decision| decision.wake).fold(hold.wake, earliest),
            request: read_request.or(hold_request).or(others.into_iter().find_map(|decision| decision.request)),
            status: hold.status,
            hold_is_stored,
            stopped: stop.has_come(now),
            backs_off_from_stripping,
            ignored: if responsibility == Responsibility::Primary && !config.is_fallback {
                policy.ignored
            } else {
                vec![]
            },
            attempt,
        };
        // After a restore of etcd there is no resourceVersion to name until the list has shown the pod again.
        if pod.id.resource_version == 0
            && matches!(&plan.request, Some(Request::Write(write)) if write.is_conditional())
        {
            plan.request = None;
        }
        if outdated_config.is_some()
            && plan.request.as_ref().is_none_or(|request| Priority::of(request, pod) != Priority::Release)
        {
            plan.request = Some(Request::ReadPod);
        }
        if let Some(since) = tracked.freshness.stale_since {
            plan.read_first(tracked, since + Responsibility::of(options.role, true).lag(), now);
        }
        let detach = detaching::decide(tracked, options, plan.request.as_ref(), now);
        plan.wake = earliest(plan.wake, detach.wake);
        plan.request = detach.request.or(plan.request);
        let note =
            tracked.refusals.write(pod, attempt, responsibility).filter(|_| !options.dry_run && !config.is_fallback);
        // One that is cleared has no limit on its tries, so it waits for all else.
        if plan.request.as_ref().is_none_or(|request| {
            matches!(note, Some(Write::Refusal(Some(_)))) && Priority::of(request, pod) != Priority::Release
        }) {
            plan.request = note.map(Request::Write);
        }
        plan
    }

    pub fn awaits_consumer(&self) -> bool {
        self.stopped && matches!(&self.status, HoldStatus::Held(hold) if !hold.missing.is_empty())
    }

    /// The metadata shows a change and not what it was. Most such pods are gone before `read_by`, at no cost.
    fn read_first(&mut self, tracked: &TrackedPod, read_by: Time, now: Time) {
        let read_at = match tracked.freshness.read_at {
            None => {
                (self.request, self.wake) = (None, None);
                read_by
            }
            Some(read) if self.request.is_none() => read_by.max(read + MAX_READ_AGE),
            Some(read) => read + MAX_READ_AGE,
        };
        if read_at <= now {
            self.request = Some(Request::ReadPod);
        } else {
            self.wake = earliest(self.wake, Some(read_at));
        }
    }
}

/// With no valid configuration the ceiling is not known, and the default one must not cut stored terms short.
fn max_hold(pod: &Pod, config: &Config) -> Duration {
    match &pod.hold.terms {
        StoredTerms::Known(terms) if config.is_fallback => config.limits.max_hold.max(terms.longest_wait(pod.phase)),
        _ => config.limits.max_hold,
    }
}

fn plan_hold(tracked: &TrackedPod, context: &PlanContext, inputs: HoldInputs, now: Time) -> HoldDecision {
    let (pod, options) = (&tracked.pod, context.options);
    let may_only_end = options.dry_run && tracked.has_real_hold();
    let wanted = match &pod.hold.terms {
        StoredTerms::Known(stored) if may_only_end => inputs.wanted.and(Some(stored)),
        // A pod that was never bound has no logs to wait for.
        _ => inputs.wanted.filter(|_| pod.node.is_some()),
    };
    let inputs = HoldInputs { wanted, ..inputs };
    let mut decision = match options.role {
        Role::Agent => hold::decide(&inputs, now),
        Role::Sweeper { slack } => hold::sweep(&inputs, slack, now),
    };
    if (may_only_end || context.config.is_fallback) && matches!(decision.change.terms, TermsChange::Set(_)) {
        decision.change.terms = TermsChange::Keep;
    }
    if !may_only_end && options.role == Role::Agent {
        notes::add(tracked, context.health, context.config, &mut decision, now);
    }
    // Too late to hold it, unless an earlier try did. Then an acknowledgement must be on the pod before its 200.
    let is_too_late = matches!(decision.status, HoldStatus::Ended { .. } | HoldStatus::Missed);
    if tracked.requests.may_be_held && is_too_late && pod.hold.release.is_none() && decision.change.is_empty() {
        decision.change.acks = inputs.received.iter().filter(|name| !pod.hold.acks.contains(name)).cloned().collect();
    }
    // A pod with no room for the release's mark would refuse it for ever. One that is going needs none.
    let refuses_mark =
        tracked.requests.is_full || pod.deletion.is_some() && tracked.requests.refused_releases >= MAX_REFUSED_RELEASES;
    if refuses_mark && decision.change.release.is_some() {
        decision.change.finalizer_only = true;
        if !pod.hold.finalizer {
            decision.change = HoldChange::default();
        }
    }
    decision.change.wakes_argo = decision.change.finalizer == Some(false)
        && pod.lingering.as_ref().is_some_and(|lingering| match options.dry_run {
            true => lingering.is_hidden_from_argo(),
            false => lingering.needs_wake,
        });
    decision
}

/// Returns whether it does. Acknowledgements are still stored meanwhile.
fn back_off_from_stripping(tracked: &TrackedPod, decision: &mut HoldDecision, now: Time) -> bool {
    let until = tracked.stripping.blocks_until(now).filter(|_| decision.change.finalizer == Some(true));
    if until.is_some() {
        (decision.change.finalizer, decision.change.terms) = (None, TermsChange::Keep);
        decision.wake = earliest(decision.wake, until);
    }
    until.is_some()
}
