//! What the agent's and the sweeper's plans share: the pod's rules, and the order of the requests that they lead to.

use std::time::Duration;

use crate::config::{IgnoredAnnotation, Policy};
use crate::engine::dry_run;
use crate::engine::refusal::Attempt;
use crate::engine::request::{Request, Write};
use crate::engine::scheduler::Priority;
use crate::engine::snapshot::Snapshot;
use crate::engine::state::Engine;
use crate::engine::tracked_pod::{RemovalState, TrackedPod};
use crate::hold::{
    HoldDecision, HoldInputs, HoldStatus, HoldWrite, StopTime, StoredTerms, Terms, WaitReasons,
    migration,
};
use crate::pending::{PendingInputs, PendingRequest};
use crate::pod::{Decision, Responsibility, Role, Time};
use crate::ttl::TtlInputs;

/// Argo looks at a pod ten seconds after it changes, so the sweeper cannot give an agent its usual slack to detach it.
const MAX_DETACH_LAG: Duration = Duration::from_secs(1);

pub struct ReconcilePlan {
    pub next: Decision<Request>,
    pub status: HoldStatus,
    pub hold_is_stored: bool,
    /// Why the hold waits, if it is time to say so.
    pub reasons: Option<WaitReasons>,
    /// The terms of the rule that selects the pod, unless it is held.
    pub log_terms: Option<Terms>,
    /// The pod has stopped, and some consumer has not acknowledged it.
    pub awaits_consumer: bool,
    pub ignored: Vec<IgnoredAnnotation>,
    /// What podhold is trying to do to the pod, whatever step comes next.
    pub attempt: Option<Attempt>,
}

impl ReconcilePlan {
    /// Plans nothing for a pod that has never been read whole: its metadata is enough only to detach it.
    pub fn for_metadata(pod: &Snapshot) -> Self {
        let attempt = pod.to_detach().map(|_| Attempt::Detach);
        let status = HoldStatus::Free;
        Self {
            next: Decision::IDLE,
            status,
            hold_is_stored: true,
            reasons: None,
            log_terms: None,
            awaits_consumer: false,
            ignored: vec![],
            attempt,
        }
    }
}

/// One pod under its rules, at one moment.
pub struct Planner<'a> {
    engine: &'a Engine,
    tracked: &'a TrackedPod,
    now: Time,
    responsibility: Responsibility,
    policy: Policy<'a>,
    /// The labels that were kept answer only an earlier configuration's selectors, so that one still applies.
    needs_labels: bool,
    max_hold: Duration,
    stop: StopTime,
}

impl<'a> Planner<'a> {
    pub fn new(
        engine: &'a Engine,
        tracked: &'a TrackedPod,
        responsibility: Responsibility,
        now: Time,
    ) -> Self {
        let pod = &tracked.pod;
        let config = &*engine.config;
        let earlier_config = tracked
            .labels_kept_for
            .as_deref()
            .filter(|old| !std::ptr::eq(*old, config));
        let mut policy = Policy::of(pod, earlier_config.unwrap_or(config));
        if tracked.requests.removal == Some(RemovalState::PreviewedByRule) {
            policy.end_dry_runs();
        }
        // With no valid configuration the ceiling is not known, and the default one must not cut stored terms short.
        let mut max_hold = config.limits.max_hold;
        if config.is_fallback
            && let Some(terms) = pod.hold.terms.known()
        {
            max_hold = max_hold.max(terms.longest_wait(pod.phase));
        }
        let stop = tracked.hold.stop_time(pod, &pod.hold, max_hold, now);
        Self {
            engine,
            tracked,
            now,
            responsibility,
            policy,
            needs_labels: earlier_config.is_some(),
            max_hold,
            stop,
        }
    }

    pub fn hold_inputs(&self) -> HoldInputs<'_> {
        let Snapshot {
            pod, hold: stored, ..
        } = &self.tracked.pod;
        let wanted = self.policy.hold.as_ref();
        let wanted = match stored.terms.known() {
            Some(terms) if self.may_only_end_hold() => wanted.and(Some(terms)),
            // A pod that was never bound has no logs to wait for.
            _ if pod.node.is_none() => None,
            _ => wanted,
        };
        let is_held = self.tracked.is_held();
        let received = &self.tracked.hold.received;
        HoldInputs {
            pod,
            stored,
            is_held,
            wanted,
            received,
            stop: self.stop,
            max_hold: self.max_hold,
        }
    }

    /// A dry run ends the holds that it finds, and otherwise leaves them as they are.
    pub fn may_only_end_hold(&self) -> bool {
        self.engine.options.dry_run && self.tracked.pod.hold.finalizer
    }

    /// The hold's write goes first, then the pending decision's request, then the TTL's.
    pub fn join(&mut self, mut hold: HoldDecision) -> ReconcilePlan {
        let Self {
            engine,
            tracked,
            responsibility,
            now,
            ..
        } = *self;
        tracked.hold.adjust(&self.hold_inputs(), &mut hold, now);
        let status = hold.status;
        let for_hold = self.allowed(Decision {
            request: self.hold_request(hold.write),
            wake: hold.wake,
        });

        let inputs = PendingInputs {
            pod: &tracked.pod,
            status: &tracked.pod.pending,
            policy: self.policy.pending.as_ref(),
            state: &tracked.pending,
            responsibility,
        };
        let mut for_pending = Decision::IDLE;
        let mut for_ttl = Decision::IDLE;
        if tracked.requests.removal != Some(RemovalState::Done) && !engine.config.is_fallback {
            for_pending = self.pending(&inputs);
            for_ttl = self.ttl(&status);
        }
        let attempt = match &for_ttl.request {
            _ if tracked.pod.to_detach().is_some() => Some(Attempt::Detach),
            Some(Request::Write(write)) => write.attempt(),
            _ => inputs.goal(for_pending.request.as_ref()).map(Attempt::from),
        };

        let hold_is_stored = for_hold.request.is_none();
        let next = for_hold
            .or(self.allowed(for_pending.map(Request::from)))
            .or(self.allowed(for_ttl));
        let lacks_ack = matches!(&status, HoldStatus::Held(hold) if !hold.missing.is_empty());
        // One process reports a pod's annotations: the one that is first in line for it.
        let mut ignored = vec![];
        if responsibility == Responsibility::Primary && !engine.config.is_fallback {
            ignored = std::mem::take(&mut self.policy.ignored);
        }
        ReconcilePlan {
            next: self.once_ready(next),
            hold_is_stored,
            reasons: None,
            log_terms: self.log_terms(&status),
            awaits_consumer: lacks_ack && self.stop.has_come(now),
            status,
            ignored,
            attempt,
        }
    }

    fn hold_request(&self, mut write: HoldWrite) -> Option<Request> {
        let pod = &self.tracked.pod;
        if write.is_empty() {
            return None;
        }
        migration::add_facts(&pod.hold, &mut write);
        if write.ends()
            && let Some(lingering) = &pod.lingering
        {
            // A dry run undoes only a detaching that a real run has made.
            write.wakes_argo = match self.engine.options.dry_run {
                true => lingering.is_hidden_from_argo(),
                false => lingering.needs_wake,
            };
        }
        Some(Request::Write(Write::Hold(write)))
    }

    /// A pod's logs are kept and counted whether or not it is held, and also after its hold.
    fn log_terms(&self, status: &HoldStatus) -> Option<Terms> {
        // A dry run keeps nothing, so it would only report each such log as lost.
        let logs_only = if self.engine.options.dry_run {
            None
        } else {
            self.policy.logs_only.as_ref()
        };
        match status {
            HoldStatus::Held(_) => None,
            HoldStatus::Free => logs_only.cloned(),
            HoldStatus::Missed | HoldStatus::Ended { .. } => {
                let stored = self.tracked.pod.hold.terms.known();
                stored.or(self.policy.hold.as_ref()).or(logs_only).cloned()
            }
        }
    }

    fn pending(&self, inputs: &PendingInputs) -> Decision<PendingRequest> {
        let (Responsibility::Backup { slack }, Some(node)) =
            (self.responsibility, &inputs.pod.node)
        else {
            return inputs.decide(self.now);
        };
        match self.engine.agents.absent_from(node, slack) {
            None => Decision::IDLE,
            Some(time) if self.now < time => Decision::wait(time),
            Some(_) => inputs.decide(self.now),
        }
    }

    fn ttl(&self, hold: &HoldStatus) -> Decision<Request> {
        let pod = &self.tracked.pod;
        let policy = match &self.policy.ttl {
            Some(policy) if self.responsibility == Responsibility::Primary => policy,
            _ => return Decision::IDLE,
        };
        let missed_anything = match hold {
            HoldStatus::Free => false,
            HoldStatus::Ended { missed_anything } => *missed_anything,
            HoldStatus::Held(_) | HoldStatus::Missed => return Decision::IDLE,
        };
        let inputs = TtlInputs {
            pod,
            policy,
            stopped: self.stop.time(),
            missed_anything,
        };
        let mut decision = inputs
            .decide(self.engine.owners.status(pod), self.now)
            .map(Request::from);
        // The TTL must count from the same time after a restart.
        if self.stop.unstored().is_some() && inputs.due().is_ok_and(|(due, _)| self.now < due) {
            let store_stop = HoldWrite {
                stopped: self.stop.unstored(),
                ..HoldWrite::default()
            };
            decision.request = Some(Request::Write(Write::Hold(store_stop)));
        }
        decision
    }

    fn allowed(&self, decision: Decision<Request>) -> Decision<Request> {
        match &decision.request {
            Some(Request::Write(write))
                if self.engine.options.dry_run && !dry_run::concerns(self.tracked, write) =>
            {
                Decision {
                    request: None,
                    ..decision
                }
            }
            _ => decision,
        }
    }

    /// Holds back a request for which the copy of the pod lacks something.
    fn once_ready(&self, mut next: Decision<Request>) -> Decision<Request> {
        // After a restore of etcd there is no resourceVersion to name until the list has shown the pod again.
        if self.tracked.pod.id.resource_version == 0 {
            next.request.take_if(
                |request| matches!(request, Request::Write(write) if write.is_conditional()),
            );
        }
        if self.needs_labels && !self.is_for_release(&next) {
            next.request = Some(Request::ReadPod);
        }
        next
    }

    fn is_for_release(&self, next: &Decision<Request>) -> bool {
        next.request
            .as_ref()
            .is_some_and(|request| Priority::of(request, &self.tracked.pod) == Priority::Release)
    }

    /// Detaching, and the condition that shows a refusal, may each go ahead of what else the pod needs.
    pub fn with_interruptions(&self, plan: ReconcilePlan) -> ReconcilePlan {
        if self.engine.options.dry_run {
            return plan;
        }
        let mut next = self.detach(plan.next.request.as_ref()).or(plan.next);
        let condition = self.tracked.requests.refusals.write(
            &self.tracked.pod,
            plan.attempt,
            self.responsibility,
        );
        next.request = match condition {
            _ if self.engine.config.is_fallback => next.request,
            Some(set @ Write::Refusal(Some(_))) if !self.is_for_release(&next) => {
                Some(Request::Write(set))
            }
            // Clearing the condition has no limit on its tries, so it waits for all else.
            other => next.request.or(other.map(Request::Write)),
        };
        ReconcilePlan { next, ..plan }
    }

    /// `other` is the request that the pod needs besides.
    fn detach(&self, other: Option<&Request>) -> Decision<Request> {
        let TrackedPod {
            pod,
            freshness,
            hold,
            requests,
            ..
        } = self.tracked;
        let Some(lingering) = pod.to_detach() else {
            return Decision::IDLE;
        };
        let due = match self.engine.options.role {
            Role::Agent => lingering.since,
            Role::Sweeper { slack } => lingering.since + slack.min(MAX_DETACH_LAG),
        };
        match other {
            _ if self.now < due => Decision::wait(due),
            // A rule may select the pod by the label that is about to change, so its terms are stored first.
            _ if pod.hold.terms == StoredTerms::Absent && !lingering.detach.relabels.is_empty() => {
                match freshness.stale_since {
                    Some(_) => Decision::request(Request::ReadPod),
                    None => Decision::IDLE,
                }
            }
            // A release ends the lingering at less cost.
            Some(Request::Write(write))
                if write.can_remove() && !hold.has_had_release_refused() =>
            {
                Decision::IDLE
            }
            Some(_) if requests.detach_has_failed => Decision::IDLE,
            _ => Decision::request(Request::Write(Write::Detach(lingering.detach.clone()))),
        }
    }
}
