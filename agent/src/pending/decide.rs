//! Whether a pod has been Pending too long, and what follows.

use std::time::Duration;

use strum::VariantArray;

use super::cause::{Cause, Diagnosis};
use super::flag::{FlagChange, flag_change};
use super::request::{PendingRequest, PendingWrite, Removal, RemovalMethod};
use super::settings::{PendingAction, PendingPolicy};
use super::state::{EventsRead, LookupResult, PendingState};
use super::status::{PendingStatus, Startup, StartupProblem};
use super::withheld::{self, Withheld};
use super::{evidence::Lookup, job_policy::JobVerdict};
use crate::pod::{Decision, Pod, Responsibility, Time, earliest};

/// How long a failing init container's new try must run before it counts as healthy.
const MIN_HEALTHY_RUN: Duration = Duration::from_secs(60);
/// No pod is failed or deleted on older evidence.
const MAX_EVIDENCE_AGE: Duration = Duration::from_secs(5);
/// A kubelet that waits for a mount takes about two minutes to see the deadline.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(180);
/// A pod that no kubelet has taken up waits only this long.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_NODE_READS: Duration = Duration::from_secs(30);

type Step = Decision<PendingRequest>;

pub struct PendingInputs<'a> {
    pub pod: &'a Pod,
    pub status: &'a PendingStatus,
    pub policy: Option<&'a PendingPolicy<'a>>,
    pub state: &'a PendingState,
    pub responsibility: Responsibility,
}

impl PendingInputs<'_> {
    pub fn decide(&self, now: Time) -> Step {
        if let Some(decision) = self.keep_failing(now) {
            return decision;
        }
        let Some(startup) = &self.status.startup else {
            return self.unflag(None);
        };
        // A pod that ended or is going without having started keeps its flag, which says why.
        if !self.pod.is_pending() {
            return Step::IDLE;
        }
        let Some(policy) = self
            .policy
            .filter(|policy| !self.is_agents_flag() || !policy.only_flags())
        else {
            return self.unflag(None);
        };
        let reported = match &startup.problem {
            StartupProblem::Retrying(since) if now < *since + MIN_HEALTHY_RUN => {
                return Step::wait(*since + MIN_HEALTHY_RUN);
            }
            StartupProblem::None | StartupProblem::Retrying(_) => return self.unflag(None),
            StartupProblem::Reported(diagnosis) => Some(diagnosis),
            StartupProblem::Unexplained => None,
        };
        let due = |cause| {
            policy
                .timeout(cause)
                .map(|timeout| startup.since + timeout + self.responsibility.lag())
        };
        let shown_cause = reported.map_or(Cause::Slow, |diagnosis| diagnosis.cause);
        let hidden_causes = hidden_causes(startup, shown_cause);
        let first_due = hidden_causes
            .iter()
            .copied()
            .chain([shown_cause])
            .filter_map(due)
            .min();
        if first_due.is_none_or(|due| now < due) {
            return self.unflag(first_due);
        }

        let found = self
            .state
            .lookup
            .as_deref()
            .filter(|found| now < found.expiry());
        let job = hidden_causes
            .iter()
            .chain([&shown_cause])
            .any(|cause| policy.depends_on_job(*cause));
        // A kubelet's error may be out of date, so the Events are read before it goes into the flag.
        let flagged_as = self
            .state
            .previewed_flag
            .or(self.status.shown().map(|shown| shown.cause));
        let is_confirmed = !(startup.is_bound() || job) || flagged_as == Some(shown_cause);
        let diagnosis = match (found, reported) {
            (Some(found), _) => &found.diagnosis,
            (None, Some(reported)) if hidden_causes.is_empty() && is_confirmed => reported,
            (None, _) => {
                let events = startup.is_bound() || shown_cause == Cause::Slow;
                let lookup = Lookup {
                    events,
                    claims: startup.has_claims,
                    job,
                    before_removal: false,
                };
                return Step::request(PendingRequest::ReadEvidence(lookup));
            }
        };
        let decision = match due(diagnosis.cause) {
            Some(due) if due <= now => {
                self.flag_then_remove(policy, startup, diagnosis, found, due, now)
            }
            later => self.unflag(later),
        };
        Step {
            wake: earliest(decision.wake, found.map(LookupResult::expiry)),
            ..decision
        }
    }

    /// Returns the change that podhold is after, where `next` may be only a step toward it.
    pub fn goal(&self, next: Option<&PendingRequest>) -> Option<PendingAction> {
        match next {
            Some(PendingRequest::Write(PendingWrite::Flag(..))) => Some(PendingAction::Flag),
            Some(PendingRequest::ReadEvidence(_)) if self.status.flag.is_none() => {
                Some(PendingAction::Flag)
            }
            _ => {
                let policy = self
                    .policy
                    .filter(|policy| self.pod.is_pending() && !policy.is_dry_run())?;
                policy
                    .action(self.status.shown()?.cause)
                    .map(|(action, _)| action)
            }
        }
    }

    /// A pod that podhold has failed keeps its flag as it is, even if its containers run before the kubelet ends them.
    fn keep_failing(&self, now: Time) -> Option<Step> {
        if !self.status.has_fail_deadline {
            return None;
        }
        let node = self.pod.node.as_ref()?;
        let shown = self.status.shown()?;
        if !self.pod.is_pending() {
            return Some(Step::IDLE);
        }
        let action = self.policy.and_then(|policy| policy.action(shown.cause));
        let (Some((action, rule)), Some(startup)) = (action, &self.status.startup) else {
            return Some(Step::IDLE);
        };
        if action != PendingAction::Fail {
            return None;
        }
        // The pod's phase is set only if no kubelet is there to undo that.
        let wait = if startup.is_admitted() {
            KUBELET_TIMEOUT
        } else {
            ADMISSION_TIMEOUT
        };
        let due = self.state.deadline_set_at.unwrap_or(now) + wait;
        if now < due {
            return Some(Step::wait(due));
        }
        let recent = self
            .state
            .kubelet
            .filter(|check| now < check.at + BETWEEN_NODE_READS);
        Some(match recent {
            None => Step::request(PendingRequest::ReadNode(node.clone())),
            Some(check) if check.is_live => Step::wait(check.at + BETWEEN_NODE_READS),
            Some(_) => self.remove(RemovalMethod::PhaseAfterDeadline, rule, shown),
        })
    }

    fn flag_then_remove(
        &self,
        policy: &PendingPolicy,
        startup: &Startup,
        diagnosis: &Diagnosis,
        found: Option<&LookupResult>,
        due: Time,
        now: Time,
    ) -> Step {
        let reason = self.why_withheld(policy, diagnosis.cause, found);
        // Without a look-up, the words for a slow pod may be poorer than those that it has.
        let may_reword =
            !self.is_agents_flag() && (found.is_some() || diagnosis.cause != Cause::Slow);
        let wanted = reason.map_or_else(|| diagnosis.clone(), |reason| reason.add_to(diagnosis));
        let change = match self.state.previewed_flag {
            Some(previewed) => (previewed != wanted.cause).then_some(FlagChange::NewCause),
            None => flag_change(self.status.flag.as_deref(), &wanted, may_reword),
        };
        if let Some(change) = change {
            return Step::request(PendingRequest::Write(PendingWrite::Flag(wanted, change)));
        }
        let is_spared = found.is_some()
            && matches!(
                reason,
                Some(Withheld::JobIgnoresFailure | Withheld::JobUnreadable)
            );
        if is_spared {
            return Step::IDLE;
        }
        let Some((action, rule)) = policy.action(diagnosis.cause) else {
            return Step::IDLE;
        };
        let job = policy.depends_on_job(diagnosis.cause);
        let is_enough = |found: &LookupResult| {
            let is_complete =
                found.events == EventsRead::Yes && (!job || found.job == Some(JobVerdict::Counts));
            is_complete && due <= found.at && now < found.at + MAX_EVIDENCE_AGE
        };
        match self.state.lookup.as_deref() {
            Some(found) if is_enough(found) => {
                self.remove(RemovalMethod::of(action, startup), rule, diagnosis)
            }
            Some(found) if now < found.next_recheck() => Step::wait(found.next_recheck()),
            _ => {
                let lookup = Lookup {
                    events: true,
                    claims: startup.has_claims,
                    job,
                    before_removal: true,
                };
                Step::request(PendingRequest::ReadEvidence(lookup))
            }
        }
    }

    fn why_withheld(
        &self,
        policy: &PendingPolicy,
        cause: Cause,
        found: Option<&LookupResult>,
    ) -> Option<Withheld<'_>> {
        match (policy.action(cause), found) {
            (None, _) => Some(Withheld::OwnerReplacesIt(
                policy.withheld(cause)?,
                self.pod.owner.as_ref()?,
            )),
            (Some(_), Some(found)) if found.events == EventsRead::Failed => {
                Some(Withheld::EventsUnreadable)
            }
            (Some(_), Some(_)) if !policy.depends_on_job(cause) => None,
            (Some(_), Some(found)) => match found.job? {
                JobVerdict::Ignores => Some(Withheld::JobIgnoresFailure),
                JobVerdict::Unreadable => Some(Withheld::JobUnreadable),
                JobVerdict::Counts => None,
            },
            // Until the next look-up, the flag knows best.
            (Some(_), None) => {
                let shown = withheld::words_in(self.status.shown()?)?;
                Withheld::FROM_LOOKUPS
                    .into_iter()
                    .find(|reason| shown == reason.words())
            }
        }
    }

    fn remove(&self, method: RemovalMethod, rule: &str, diagnosis: &Diagnosis) -> Step {
        let dry_run = self.policy.is_some_and(PendingPolicy::is_dry_run);
        let removal = Removal {
            method,
            diagnosis: diagnosis.clone(),
            rule: rule.into(),
            dry_run,
        };
        Step::request(PendingRequest::Write(PendingWrite::Remove(removal)))
    }

    /// The sweeper's later clock must not undo an agent's flag.
    fn is_agents_flag(&self) -> bool {
        self.responsibility != Responsibility::Primary
            && self.status.startup.is_some()
            && self
                .status
                .flag
                .as_ref()
                .is_some_and(|flag| !flag.by_sweeper)
    }

    fn unflag(&self, wake: Option<Time>) -> Step {
        let is_due = self.status.flag.is_some() && !self.is_agents_flag()
            || self.state.previewed_flag.is_some();
        Step {
            request: is_due.then_some(PendingRequest::Write(PendingWrite::Unflag)),
            wake,
        }
    }
}

/// Returns the causes that only the pod's Events or claims can show.
fn hidden_causes(startup: &Startup, shown: Cause) -> Vec<Cause> {
    match shown {
        Cause::Slow if startup.is_bound() => Cause::VARIANTS
            .iter()
            .copied()
            .filter(|cause| !cause.row().events.is_empty())
            .collect(),
        Cause::Slow if startup.needs_devices => vec![Cause::Volume, Cause::Device],
        Cause::Slow | Cause::Unschedulable | Cause::Volume if startup.has_claims => {
            vec![Cause::Volume]
        }
        _ => vec![],
    }
}

#[cfg(test)]
mod tests;
