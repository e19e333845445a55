//! Whether a pod has been Pending too long, and why.

mod removal;
pub mod since;

use std::time::Duration;

use super::decision::Decision;
use crate::{
    config::policy::PendingPolicy,
    model::{
        backoff::Backoff,
        pending::{Cause, Diagnosis, StartupProblem},
        phase::Phase,
        pod::Pod,
        request::{Request, Write},
        role::Responsibility,
        time::{Time, earliest},
    },
};

/// The causes that only a pod's Events can show.
const EVENT_CAUSES: &[Cause] = &[Cause::Volume, Cause::Network, Cause::Slow];
/// Listing Events is expensive, so a pod that stays unexplained is looked at ever more rarely.
const LOOKUP_INTERVAL: Backoff = Backoff { first: Duration::from_secs(2), max: Duration::from_secs(300) };
/// No pod is failed or deleted on an older diagnosis.
const MAX_DIAGNOSIS_AGE: Duration = Duration::from_secs(60);
/// How long a failing init container's new try must run before it counts as healthy.
const MIN_HEALTHY_RUN: Duration = Duration::from_secs(60);

/// The cause that the pod's Events showed.
#[derive(Clone, Debug)]
pub struct EventDiagnosis {
    pub diagnosis: Diagnosis,
    pub at: Time,
    /// How many look-ups came before this one.
    pub lookups: u32,
    /// The Events could not be read, so the cause may be any.
    pub events_unreadable: bool,
}

impl EventDiagnosis {
    fn expiry(&self) -> Time {
        match self.diagnosis.cause {
            Cause::Slow => self.at + LOOKUP_INTERVAL.delay(self.lookups),
            _ => self.at + LOOKUP_INTERVAL.max,
        }
    }
}

pub struct PendingInputs<'a> {
    pub pod: &'a Pod,
    pub policy: Option<&'a PendingPolicy<'a>>,
    pub event_diagnosis: Option<&'a EventDiagnosis>,
    /// When this process first saw the pod with the deadline that fails it.
    pub deadline_set_at: Option<Time>,
    pub responsibility: Responsibility,
}

pub fn decide(inputs: &PendingInputs, now: Time) -> Decision {
    let PendingInputs { pod, event_diagnosis, deadline_set_at, .. } = *inputs;
    // The sweeper's later clock must not undo an agent's flag.
    let is_agents_flag = inputs.responsibility != Responsibility::Primary
        && pod.startup.is_some()
        && pod.flag.as_ref().is_some_and(|flag| !flag.by_sweeper);
    let unflag = |wake| Decision {
        request: (pod.flag.is_some() && !is_agents_flag).then_some(Request::Write(Write::Unflag)),
        wake,
    };
    let Some(startup) = &pod.startup else { return unflag(None) };
    // A pod that ended or is going without having started keeps its flag: it says why.
    if pod.phase != Phase::Pending || pod.deletion.is_some() {
        return Decision::default();
    }
    let Some(policy) = inputs.policy.filter(|policy| !is_agents_flag || !policy.only_flags()) else {
        return unflag(None);
    };
    let due = |cause| policy.timeout(cause).map(|timeout| startup.since + timeout + inputs.responsibility.lag());
    let read_events = Decision { request: Some(Request::ReadEvents), wake: None };

    let (diagnosis, event_diagnosis) = match &startup.problem {
        StartupProblem::Retrying(since) if now < *since + MIN_HEALTHY_RUN => {
            return Decision { request: None, wake: Some(*since + MIN_HEALTHY_RUN) };
        }
        StartupProblem::None | StartupProblem::Retrying(_) => return unflag(None),
        StartupProblem::Reported(diagnosis) => (diagnosis, None),
        StartupProblem::Unexplained => {
            let first_due = EVENT_CAUSES.iter().copied().filter_map(due).min();
            if first_due.is_none_or(|due| now < due) {
                return unflag(first_due);
            }
            let Some(event_diagnosis) = event_diagnosis.filter(|found| now < found.expiry()) else {
                return read_events;
            };
            (&event_diagnosis.diagnosis, Some(event_diagnosis))
        }
    };
    let next_lookup = event_diagnosis.map(EventDiagnosis::expiry);
    let due = match due(diagnosis.cause) {
        Some(due) if due <= now => due,
        later => return unflag(earliest(later, next_lookup)),
    };
    let action =
        policy.action(diagnosis.cause).filter(|_| event_diagnosis.is_none_or(|found| !found.events_unreadable));
    let is_outdated = event_diagnosis.is_some_and(|found| found.at < due || found.at + MAX_DIAGNOSIS_AGE <= now);
    let decision = match (flag(pod, diagnosis), action) {
        (None, Some(_)) if is_outdated && deadline_set_at.is_none() => read_events,
        (None, Some((action, rule))) => removal::decide(action, rule, startup, diagnosis, deadline_set_at, now),
        (request, _) => Decision { request, wake: None },
    };
    Decision { wake: earliest(decision.wake, next_lookup), ..decision }
}

/// Only a new cause is worth a write: the kubelet's message changes with every retry.
fn flag(pod: &Pod, diagnosis: &Diagnosis) -> Option<Request> {
    let label = pod.flag.as_ref().and_then(|flag| flag.label);
    let condition = pod.flag.as_ref().and_then(|flag| flag.condition.as_ref()).map(|shown| shown.cause);
    let is_current = label == Some(diagnosis.cause) && condition == label;
    (!is_current).then(|| Request::Write(Write::Flag { diagnosis: diagnosis.clone(), first: condition.is_none() }))
}

#[cfg(test)]
mod tests;
