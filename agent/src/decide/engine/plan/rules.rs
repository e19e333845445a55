//! What the agent's and the sweeper's plans share: the pod's rules, and the order of the requests that they lead to.

use std::time::Duration;

use super::detaching;
use crate::{
    config::{annotations::IgnoredAnnotation, policy::Policy, schema::Config},
    decide::{
        decision::Decision,
        engine::{
            consumer_health::ConsumerHealth, owners::Owners, scheduler::Priority, state::EngineOptions,
            tracked_pod::TrackedPod,
        },
        hold::{HoldDecision, HoldInputs, HoldStatus},
        pending::{self, PendingInputs},
        stop::StopTime,
        ttl::{self, TtlInputs},
    },
    model::{
        refusal::Attempt,
        request::{Request, Write},
        role::Responsibility,
        state::StoredTerms,
        time::{Time, earliest},
    },
};

/// What a plan needs besides its pod.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub options: EngineOptions,
    pub config: &'a Config,
    pub health: &'a ConsumerHealth,
    pub owners: &'a Owners,
}

pub struct Plan {
    pub next: Decision,
    pub status: HoldStatus,
    pub hold_is_stored: bool,
    pub stopped: bool,
    pub backs_off_from_conflict: bool,
    pub ignored: Vec<IgnoredAnnotation>,
    /// What podhold is trying to do to the pod, whatever step comes next.
    pub attempt: Option<Attempt>,
}

impl Plan {
    pub fn awaits_consumer(&self) -> bool {
        self.stopped && matches!(&self.status, HoldStatus::Held(hold) if !hold.missing.is_empty())
    }
}

/// One pod under its rules, at one moment.
pub struct PodRules<'a> {
    tracked: &'a TrackedPod,
    context: PlanContext<'a>,
    responsibility: Responsibility,
    now: Time,
    policy: Policy<'a>,
    /// The labels that were kept answer only an earlier configuration's selectors, so that one still applies.
    needs_labels: bool,
    max_hold: Duration,
    stop: StopTime,
}

impl<'a> PodRules<'a> {
    pub fn new(tracked: &'a TrackedPod, context: PlanContext<'a>, responsibility: Responsibility, now: Time) -> Self {
        let (pod, config) = (&tracked.pod, context.config);
        let earlier_config = tracked.labels_kept_for.as_deref().filter(|old| !std::ptr::eq(*old, config));
        let mut policy = Policy::of(pod, earlier_config.unwrap_or(config));
        if tracked.requests.previewed {
            policy.end_dry_runs();
        }
        // With no valid configuration the ceiling is not known, and the default one must not cut stored terms short.
        let max_hold = match &pod.hold.terms {
            StoredTerms::Known(terms) if config.is_fallback => {
                config.limits.max_hold.max(terms.longest_wait(pod.phase))
            }
            _ => config.limits.max_hold,
        };
        let stop = tracked.stop_time(max_hold, now);
        Self { tracked, context, responsibility, now, policy, needs_labels: earlier_config.is_some(), max_hold, stop }
    }

    pub fn hold_inputs(&self) -> HoldInputs<'_> {
        let (pod, wanted) = (&self.tracked.pod, self.policy.hold.as_ref());
        let wanted = match &pod.hold.terms {
            StoredTerms::Known(stored) if self.may_only_end_hold() => wanted.and(Some(stored)),
            // A pod that was never bound has no logs to wait for.
            _ => wanted.filter(|_| pod.node.is_some()),
        };
        HoldInputs { pod, wanted, received: &self.tracked.acks.received, stop: self.stop, max_hold: self.max_hold }
    }

    /// A dry run ends the holds that it finds, and otherwise leaves them as they are.
    pub fn may_only_end_hold(&self) -> bool {
        self.context.options.dry_run && self.tracked.has_real_hold()
    }

    /// The hold's write goes first, then the pending decision's, then the TTL's.
    pub fn join(&self, hold: HoldDecision) -> Plan {
        let (pod, config) = (&self.tracked.pod, self.context.config);
        let is_primary = self.responsibility == Responsibility::Primary;
        let pending_inputs = PendingInputs {
            pod,
            policy: self.policy.pending.as_ref(),
            state: &self.tracked.pending,
            responsibility: self.responsibility,
        };
        let ttl_inputs = TtlInputs {
            pod,
            policy: self.policy.ttl.as_ref().filter(|_| is_primary),
            hold: &hold.status,
            stop: self.stop,
            owner: self.context.owners.status(self.tracked),
        };
        let (pending, ttl) = match self.tracked.requests.removed || config.is_fallback {
            true => Default::default(),
            false => (pending::decide(&pending_inputs, self.now), ttl::decide(&ttl_inputs, self.now)),
        };
        let attempt = match (&pod.lingering, &ttl.request) {
            (Some(lingering), _) if !lingering.detach.is_empty() => Some(Attempt::Detach),
            (_, Some(Request::Write(write))) => write.attempt(),
            _ => pending::attempt(&pending_inputs, pending.request.as_ref()),
        };
        let hold_is_stored = hold.change.is_empty();
        let hold_request = (!hold_is_stored).then_some(Request::Write(Write::Hold(hold.change)));
        Plan {
            next: Decision {
                request: self.once_ready(hold_request.or(pending.request).or(ttl.request)),
                wake: earliest(hold.wake, earliest(pending.wake, ttl.wake)),
            },
            status: hold.status,
            hold_is_stored,
            stopped: self.stop.has_come(self.now),
            backs_off_from_conflict: false,
            ignored: if is_primary && !config.is_fallback { self.policy.ignored.clone() } else { vec![] },
            attempt,
        }
    }

    /// Holds back a request for which the copy of the pod lacks something.
    fn once_ready(&self, request: Option<Request>) -> Option<Request> {
        // After a restore of etcd there is no resourceVersion to name until the list has shown the pod again.
        let has_version = self.tracked.pod.id.resource_version != 0;
        let request = match request {
            Some(Request::Write(write)) if write.is_conditional() && !has_version => None,
            other => other,
        };
        if self.needs_labels && !self.is_for_release(request.as_ref()) { Some(Request::ReadPod) } else { request }
    }

    fn is_for_release(&self, request: Option<&Request>) -> bool {
        request.is_some_and(|request| Priority::of(request, &self.tracked.pod) == Priority::Release)
    }

    /// Detaching, and the condition that shows a refusal, may each go ahead of `next`.
    pub fn with_interruptions(&self, next: Decision, attempt: Option<Attempt>) -> Decision {
        let PlanContext { options, config, .. } = self.context;
        let detach = detaching::decide(self.tracked, options, next.request.as_ref(), self.now);
        let request = detach.request.or(next.request);
        let condition = match options.dry_run || config.is_fallback {
            true => None,
            false => self.tracked.refusals.write(&self.tracked.pod, attempt, self.responsibility),
        };
        let request = match condition {
            Some(set @ Write::Refusal(Some(_))) if !self.is_for_release(request.as_ref()) => Some(Request::Write(set)),
            // Clearing the condition has no limit on its tries, so it waits for all else.
            other => request.or(other.map(Request::Write)),
        };
        Decision { request, wake: earliest(next.wake, detach.wake) }
    }
}
