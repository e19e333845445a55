//! Whether a pod has been Pending too long, and what follows.

pub mod diagnosis;
mod flag;
mod removal;
pub mod since;
pub mod state;
pub mod withheld;

use std::time::Duration;

use super::decision::Decision;
use crate::{
    config::policy::PendingPolicy,
    model::{
        evidence::Lookup,
        job_policy::JobVerdict,
        pending::{Cause, Diagnosis, PendingAction, Startup, StartupProblem},
        phase::Phase,
        pod::Pod,
        refusal::Attempt,
        request::{Request, Write},
        role::Responsibility,
        time::{Time, earliest},
    },
};
use state::{LookupResult, PendingState};
use withheld::Withheld;

/// How long a failing init container's new try must run before it counts as healthy.
const MIN_HEALTHY_RUN: Duration = Duration::from_secs(60);

pub struct PendingInputs<'a> {
    pub pod: &'a Pod,
    pub policy: Option<&'a PendingPolicy<'a>>,
    pub state: &'a PendingState,
    pub responsibility: Responsibility,
}

pub fn decide(inputs: &PendingInputs, now: Time) -> Decision {
    let mut decision = next_step(inputs, now);
    if let Some(Request::Write(Write::Remove(removal))) = &mut decision.request {
        removal.dry_run = inputs.policy.is_some_and(PendingPolicy::is_dry_run);
    }
    decision
}

/// The change that podhold is after, where `next` may be only a step toward it.
pub fn attempt(inputs: &PendingInputs, next: Option<&Request>) -> Option<Attempt> {
    match next {
        Some(Request::Write(Write::Flag { .. })) => return Some(Attempt::Flag),
        Some(Request::ReadEvidence(_)) if inputs.pod.flag.is_none() => return Some(Attempt::Flag),
        _ => {}
    }
    let is_stuck = inputs.pod.phase == Phase::Pending && inputs.pod.deletion.is_none();
    let policy = inputs.policy.filter(|policy| is_stuck && !policy.is_dry_run())?;
    let (action, _) = policy.action(inputs.shown()?.cause)?;
    Some(if action == PendingAction::Delete { Attempt::Delete } else { Attempt::Fail })
}

fn next_step(inputs: &PendingInputs, now: Time) -> Decision {
    let PendingInputs { pod, state, .. } = *inputs;
    if let Some(decision) = keep_failing(inputs, now) {
        return decision;
    }
    let Some(startup) = &pod.startup else { return inputs.unflag(None) };
    // A pod that ended or is going without having started keeps its flag: it says why.
    if pod.phase != Phase::Pending || pod.deletion.is_some() {
        return Decision::default();
    }
    let Some(policy) = inputs.policy.filter(|policy| !inputs.is_agents_flag() || !policy.only_flags()) else {
        return inputs.unflag(None);
    };
    let reported = match &startup.problem {
        StartupProblem::Retrying(since) if now < *since + MIN_HEALTHY_RUN => {
            return Decision::wait(*since + MIN_HEALTHY_RUN);
        }
        StartupProblem::None | StartupProblem::Retrying(_) => return inputs.unflag(None),
        StartupProblem::Reported(diagnosis) => Some(diagnosis),
        StartupProblem::Unexplained => None,
    };
    let due = |cause| policy.timeout(cause).map(|timeout| startup.since + timeout + inputs.responsibility.lag());
    let shown_cause = reported.map_or(Cause::Slow, |diagnosis| diagnosis.cause);
    let hidden_causes = hidden_causes(startup, shown_cause);
    let first_due = hidden_causes.iter().copied().chain([shown_cause]).filter_map(due).min();
    if first_due.is_none_or(|due| now < due) {
        return inputs.unflag(first_due);
    }

    let found = state.lookup.as_deref().filter(|found| now < found.expiry());
    let job = hidden_causes.iter().chain([&shown_cause]).any(|cause| policy.depends_on_job(*cause));
    // A kubelet's error may be out of date, so the Events are read before it goes into the flag.
    let is_confirmed = !(startup.is_bound() || job) || inputs.shown().is_some_and(|shown| shown.cause == shown_cause);
    let diagnosis = match (found, reported) {
        (Some(found), _) => &found.diagnosis,
        (None, Some(reported)) if hidden_causes.is_empty() && is_confirmed => reported,
        (None, _) => {
            let events = startup.is_bound() || shown_cause == Cause::Slow;
            let lookup = Lookup { events, claims: startup.has_claims, job, before_removal: false };
            return Decision::request(Request::ReadEvidence(lookup));
        }
    };
    let next_lookup = found.map(LookupResult::expiry);
    let decision = match due(diagnosis.cause) {
        Some(due) if due <= now => flag_then_remove(inputs, (policy, startup), diagnosis, found, due, now),
        later => inputs.unflag(later),
    };
    Decision { wake: earliest(decision.wake, next_lookup), ..decision }
}

/// The causes that only the pod's Events or claims can show.
fn hidden_causes(startup: &Startup, shown: Cause) -> &'static [Cause] {
    match shown {
        Cause::Slow if startup.is_bound() => &[Cause::Volume, Cause::Device, Cause::Network],
        Cause::Slow if startup.needs_devices => &[Cause::Volume, Cause::Device],
        Cause::Slow | Cause::Unschedulable | Cause::Volume if startup.has_claims => &[Cause::Volume],
        _ => &[],
    }
}

/// A pod that podhold has failed keeps its flag as it is, even if its containers run before the kubelet ends them.
fn keep_failing(inputs: &PendingInputs, now: Time) -> Option<Decision> {
    let pod = inputs.pod;
    let shown = inputs.shown().filter(|_| pod.has_fail_deadline && pod.node.is_some())?;
    let is_stuck = pod.phase == Phase::Pending && pod.deletion.is_none();
    match inputs.policy.filter(|_| is_stuck).and_then(|policy| policy.action(shown.cause)) {
        Some((PendingAction::Fail, rule)) => Some(removal::after_deadline(pod, inputs.state, rule, shown, now)),
        Some(_) if pod.startup.is_some() => None,
        _ => Some(Decision::default()),
    }
}

fn flag_then_remove(
    inputs: &PendingInputs,
    (policy, startup): (&PendingPolicy, &Startup),
    diagnosis: &Diagnosis,
    found: Option<&LookupResult>,
    due: Time,
    now: Time,
) -> Decision {
    let (action, job) = (policy.action(diagnosis.cause), policy.depends_on_job(diagnosis.cause));
    let reason = match (action, found) {
        (None, _) => {
            let withheld = policy.withheld(diagnosis.cause).zip(inputs.pod.owner.as_ref());
            withheld.map(|(action, owner)| Withheld::OwnerReplacesIt(action, owner))
        }
        (Some(_), Some(found)) if found.events_unreadable => Some(Withheld::EventsUnreadable),
        (Some(_), Some(found)) => match found.job.filter(|_| job) {
            Some(JobVerdict::Ignores) => Some(Withheld::JobIgnoresFailure),
            Some(JobVerdict::Unreadable) => Some(Withheld::JobUnreadable),
            Some(JobVerdict::Counts) | None => None,
        },
        // Until the next look-up, the flag knows best.
        (Some(_), None) => {
            let shown = inputs.shown().and_then(withheld::words_in);
            Withheld::FROM_LOOKUPS.into_iter().find(|reason| shown == Some(&reason.words()))
        }
    };
    // Without a look-up, the words for a slow pod may be poorer than those that it has.
    let may_reword = !inputs.is_agents_flag() && (found.is_some() || diagnosis.cause != Cause::Slow);
    let wanted = reason.map_or_else(|| diagnosis.clone(), |reason| reason.add_to(diagnosis));
    if let Some(write) = flag::update(inputs.pod, &wanted, may_reword) {
        return Decision::write(write);
    }
    let is_spared_for_job = matches!(reason, Some(Withheld::JobIgnoresFailure | Withheld::JobUnreadable));
    let Some(action) = action.filter(|_| !(is_spared_for_job && found.is_some())) else { return Decision::default() };
    let lookup = Lookup { events: true, claims: startup.has_claims, job, before_removal: true };
    removal::recheck(lookup, inputs.state, due, now).unwrap_or_else(|| removal::remove(action, startup, diagnosis))
}

impl PendingInputs<'_> {
    fn shown(&self) -> Option<&Diagnosis> {
        self.pod.flag.as_ref()?.condition.as_ref()
    }

    /// The sweeper's later clock must not undo an agent's flag.
    fn is_agents_flag(&self) -> bool {
        self.responsibility != Responsibility::Primary
            && self.pod.startup.is_some()
            && self.pod.flag.as_ref().is_some_and(|flag| !flag.by_sweeper)
    }

    fn unflag(&self, wake: Option<Time>) -> Decision {
        let is_due = self.pod.flag.is_some() && !self.is_agents_flag();
        Decision { request: is_due.then_some(Request::Write(Write::Unflag)), wake }
    }
}

#[cfg(test)]
mod tests;
