//! Whether a pod has been Pending too long, and why.

mod remedy;

use std::time::Duration;

use super::{
    duration::doubled,
    pod::{Phase, Pod},
    policy::PendingPolicy,
    request::{Request, Step, Write},
    text::{Word, words},
    time::{Time, earliest},
};

pub const LABEL: &str = "podhold.io/stuck";
pub const CONDITION: &str = "podhold.io/Stuck";
/// Leaves room for podhold's own words in an Event of 1,024 bytes.
pub const MAX_MESSAGE: usize = 800;

/// Listing Events is dear, so a pod that stays unexplained is looked at ever more rarely.
const FIRST_LOOK_AGAIN: Duration = Duration::from_secs(2);
const LAST_LOOK_AGAIN: Duration = Duration::from_secs(300);
/// No pod is failed or deleted on an older look.
const CLUE_FRESHNESS: Duration = Duration::from_secs(60);
/// How long a failing init container's new try must run before it counts as healthy.
const RETRY_PROBATION: Duration = Duration::from_secs(60);

words!(Cause {
    InvalidImage = "InvalidImage",
    ImagePull = "ImagePull",
    ContainerConfig = "ContainerConfig",
    Volume = "Volume",
    Network = "Network",
    InitFailing = "InitFailing",
    Slow = "Slow",
    Unschedulable = "Unschedulable",
    Gated = "Gated",
});

words!(Remedy { Flag = "flag", Fail = "fail", Delete = "delete" });

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Diagnosis {
    pub cause: Cause,
    /// The kubelet's or scheduler's own words.
    pub message: String,
}

/// How far a pod that has not started has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Startup {
    /// When it was bound, or an init container last succeeded; with no node, when it was created or ungated.
    pub since: Time,
    pub problem: Problem,
    pub binding: Binding,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    Gated,
    /// Its gates are gone, and the scheduler has not looked at it since.
    JustUngated,
    Unscheduled,
    Bound {
        /// A kubelet has taken it up.
        admitted: bool,
        /// It has the deadline by which podhold fails a pod.
        doomed: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// An init container runs and has never failed.
    None,
    /// An init container runs, since this time, after a failure.
    Retrying(Time),
    Shown(Diagnosis),
    /// The status shows no error and no sandbox: only Events can tell why.
    Unexplained,
}

/// The label and the condition, each of which another writer may have removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub label: Option<Cause>,
    pub condition: Option<Diagnosis>,
    /// The sweeper has written to the pod later than any agent, so the flag is the sweeper's to count and clear.
    pub by_sweeper: bool,
}

/// What a look at the pod's Events gave.
#[derive(Clone, Debug)]
pub struct Clue {
    pub diagnosis: Diagnosis,
    pub at: Time,
    /// How many looks came before this one.
    pub looks: u32,
    /// The Events could not be read, so the cause may be any.
    pub is_guess: bool,
}

impl Clue {
    fn expiry(&self) -> Time {
        match self.diagnosis.cause {
            Cause::Slow => self.at + doubled(FIRST_LOOK_AGAIN, self.looks, LAST_LOOK_AGAIN),
            _ => self.at + LAST_LOOK_AGAIN,
        }
    }
}

pub struct Facts<'a> {
    pub pod: &'a Pod,
    pub policy: Option<&'a PendingPolicy<'a>>,
    pub clue: Option<&'a Clue>,
    /// When this process first saw the pod with the deadline that fails it.
    pub doomed_since: Option<Time>,
    /// For the sweeper, on a pod that is an agent's business: how long to leave it to that agent.
    pub slack: Option<Duration>,
}

pub fn decide(facts: &Facts, now: Time) -> Step {
    let Facts { pod, clue, doomed_since, .. } = *facts;
    // The sweeper's later clock must not undo an agent's flag.
    let is_agents_flag =
        facts.slack.is_some() && pod.startup.is_some() && pod.flag.as_ref().is_some_and(|flag| !flag.by_sweeper);
    let unflag =
        |wake| Step { request: (pod.flag.is_some() && !is_agents_flag).then_some(Request::Write(Write::Unflag)), wake };
    let Some(startup) = &pod.startup else { return unflag(None) };
    // A pod that ended or is going without having started keeps its flag: it says why.
    if pod.phase != Phase::Pending || pod.deletion.is_some() {
        return Step::default();
    }
    let Some(policy) = facts.policy.filter(|policy| !is_agents_flag || !policy.only_flags()) else {
        return unflag(None);
    };
    let due = |cause| policy.timeout(cause).map(|timeout| startup.since + timeout + facts.slack.unwrap_or_default());
    let read_events = Step { request: Some(Request::ReadEvents), wake: None };

    let (diagnosis, clue) = match &startup.problem {
        Problem::Retrying(since) if now < *since + RETRY_PROBATION => {
            return Step { request: None, wake: Some(*since + RETRY_PROBATION) };
        }
        Problem::None | Problem::Retrying(_) => return unflag(None),
        Problem::Shown(diagnosis) => (diagnosis, None),
        Problem::Unexplained => {
            let first_due = [Cause::Volume, Cause::Network, Cause::Slow].into_iter().filter_map(due).min();
            if first_due.is_none_or(|due| now < due) {
                return unflag(first_due);
            }
            let Some(clue) = clue.filter(|clue| now < clue.expiry()) else { return read_events };
            (&clue.diagnosis, Some(clue))
        }
    };
    let look_again = clue.map(Clue::expiry);
    let due = match due(diagnosis.cause) {
        Some(due) if due <= now => due,
        later => return unflag(earliest(later, look_again)),
    };
    let step =
        match (flag(pod, diagnosis), policy.remedy(diagnosis.cause).filter(|_| clue.is_none_or(|clue| !clue.is_guess)))
        {
            (None, Some(_))
                if doomed_since.is_none()
                    && clue.is_some_and(|clue| clue.at < due || clue.at + CLUE_FRESHNESS <= now) =>
            {
                read_events
            }
            (None, Some((remedy, rule))) => remedy::apply(remedy, rule, startup, diagnosis, doomed_since, now),
            (request, _) => Step { request, wake: None },
        };
    Step { wake: earliest(step.wake, look_again), ..step }
}

/// Only a new cause is worth a write: the kubelet's message changes with every retry.
fn flag(pod: &Pod, diagnosis: &Diagnosis) -> Option<Request> {
    let label = pod.flag.as_ref().and_then(|flag| flag.label);
    let condition = pod.flag.as_ref().and_then(|flag| flag.condition.as_ref()).map(|shown| shown.cause);
    let is_current = label == Some(diagnosis.cause) && condition == label;
    (!is_current).then(|| Request::Write(Write::Flag { diagnosis: diagnosis.clone(), first: condition.is_none() }))
}

impl Diagnosis {
    pub fn new(cause: Cause, message: &str) -> Self {
        Self { cause, message: super::text::plain(message.trim(), MAX_MESSAGE) }
    }
}

impl Flag {
    pub fn cause(&self) -> Option<Cause> {
        self.condition.as_ref().map(|shown| shown.cause).or(self.label)
    }

    pub fn read(label: Option<&str>, condition: Option<(&str, &str)>) -> Option<Self> {
        let condition =
            condition.and_then(|(reason, message)| Some(Diagnosis::new(Cause::from_word(reason).ok()?, message)));
        let label = label.and_then(|word| Cause::from_word(word).ok());
        (label.is_some() || condition.is_some()).then_some(Self { label, condition, by_sweeper: false })
    }
}

#[cfg(test)]
mod tests;
