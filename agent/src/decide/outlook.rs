//! What podhold would do to a pod if nothing about it changed. The commands ask this, and it asks the agent's decisions.

use std::time::Duration;

use strum::VariantArray;

use super::{
    hold::{self, HoldInputs, HoldStatus},
    pending::{self, PendingInputs, state::PendingState, withheld},
    stop::StopTime,
    ttl::{self, NotDue},
};
use crate::{
    config::{
        policy::{PendingPolicy, Policy, TtlPolicy},
        schema::Config,
    },
    model::{
        evidence::Evidence,
        pending::{Cause, Diagnosis},
        phase::Phase,
        pod::Pod,
        request::{FlagChange, Removal, Request, Write},
        role::Responsibility,
        time::Time,
    },
};

/// More than the look-ups and writes that one moment can bring.
const MAX_STEPS: usize = 8;

pub struct Outlook<'a> {
    pub policy: Policy<'a>,
    pub hold: HoldStatus,
    /// `None` if no TTL applies.
    pub ttl: Option<Result<TtlDue<'a>, NotDue>>,
    pub pending: PendingOutlook,
}

/// The pod's owner and the rate limit may make it later still.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TtlDue<'a> {
    pub at: Time,
    pub rule: &'a str,
    pub set_by: TtlBound,
}

/// The last of the things that a deletion waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TtlBound {
    Ttl,
    Hold,
    MissedAck,
}

#[derive(Default)]
pub struct PendingOutlook {
    /// Only one that the pod does not have yet.
    pub flag: Option<(Time, Diagnosis)>,
    pub removal: Option<(Time, Removal)>,
    /// Why no removal follows the flag, though the rule asks for one.
    pub spared: Option<String>,
    /// When the agent would first read more about the pod.
    pub lookup_at: Option<Time>,
    pub reads_job: bool,
}

impl<'a> Outlook<'a> {
    pub fn of(pod: &Pod, config: &'a Config, evidence: &Evidence, now: Time) -> Self {
        let (policy, max_hold) = (Policy::of(pod, config), config.limits.max_hold);
        let stop = StopTime::at_first_sight(pod, max_hold, now);
        let received: Vec<_> = config.consumers_that_labelled(&pod.labels).cloned().collect();
        let wanted = policy.hold.as_ref().filter(|_| pod.node.is_some());
        let hold = hold::decide(&HoldInputs { pod, wanted, received: &received, stop, max_hold }, now).status;
        let ttl = policy.ttl.as_ref().map(|ttl| ttl_due(pod, ttl, &hold, stop));
        let pending = policy.pending.as_ref().filter(|_| pod.phase == Phase::Pending);
        let pending = pending.map(|pending| pending_outlook(pod, pending, evidence, now)).unwrap_or_default();
        Self { policy, hold, ttl, pending }
    }

    /// For a pod that has not finished: its TTL if it succeeds, and if it fails.
    pub fn ttls(&self) -> [Option<Duration>; 2] {
        [true, false].map(|succeeded| Some(self.policy.ttl.as_ref()?.after(succeeded, false)?.0))
    }
}

fn ttl_due<'a>(pod: &Pod, policy: &TtlPolicy<'a>, hold: &HoldStatus, stop: StopTime) -> Result<TtlDue<'a>, NotDue> {
    let (missed_acks, hold_end) = match hold {
        HoldStatus::Held(hold) => (!hold.missing.is_empty(), hold.end),
        HoldStatus::Ended { missed_acks } => (*missed_acks, None),
        HoldStatus::Free | HoldStatus::Missed => (false, None),
    };
    let (plain, rule) = ttl::due(pod, policy, false, stop)?;
    let (at, _) = ttl::due(pod, policy, missed_acks, stop)?;
    let (at, set_by) = match hold_end {
        // While the hold lasts, the missing acknowledgement may yet come.
        Some(end) if plain < end => (at.max(end), TtlBound::Hold),
        _ if plain < at => (at, TtlBound::MissedAck),
        _ => (at, TtlBound::Ttl),
    };
    Ok(TtlDue { at, rule, set_by })
}

/// Plays the decision forward, through each time at which a cause comes due.
fn pending_outlook(pod: &Pod, policy: &PendingPolicy, evidence: &Evidence, now: Time) -> PendingOutlook {
    let (mut outlook, mut pod) = (PendingOutlook::default(), pod.clone());
    let Some(since) = pod.startup.as_ref().map(|startup| startup.since) else { return outlook };
    let mut times: Vec<_> =
        Cause::VARIANTS.iter().filter_map(|cause| Some(now.max(since + policy.timeout(*cause)?))).collect();
    times.sort();
    times.dedup();
    let mut state = PendingState::at_first_sight(&pod, now);
    for at in times.into_iter().flat_map(|at| [at; MAX_STEPS]) {
        let inputs =
            PendingInputs { pod: &pod, policy: Some(policy), state: &state, responsibility: Responsibility::Primary };
        match pending::decide(&inputs, at).request {
            Some(Request::ReadEvidence(lookup)) => {
                state.note_lookup(&pod, &lookup, Some(evidence), at);
                outlook.lookup_at.get_or_insert(at);
                outlook.reads_job |= lookup.job;
            }
            Some(Request::Write(Write::Remove(removal))) => {
                return PendingOutlook { removal: Some((at, removal)), ..outlook };
            }
            Some(Request::Write(write)) => {
                write.apply(&mut pod);
                if let Write::Flag { diagnosis, change: FlagChange::First | FlagChange::NewCause } = write {
                    outlook.flag.get_or_insert((at, diagnosis));
                }
            }
            _ => {}
        }
    }
    let flag = pod.flag.and_then(|flag| flag.condition);
    PendingOutlook { spared: flag.as_ref().and_then(withheld::words_in).map(Into::into), ..outlook }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{at, config, evidence, finished, waiting},
        model::pending::StartupProblem,
    };

    #[test]
    fn a_deletion_is_due_after_the_last_thing_that_it_waits_for() {
        let due = |yaml: &str, now| {
            let config = config(&format!("consumers: {{a: }}\nttl: [{{afterSuccess: 30}}]\n{yaml}"));
            let due = Outlook::of(&finished(0), &config, &Evidence::default(), at(now)).ttl.unwrap().unwrap();
            (due.at, due.set_by)
        };
        assert_eq!(due("hold: [{delay: 10}]", 1), (at(30), TtlBound::Ttl));
        assert_eq!(due("hold: [{delay: 90}]", 1), (at(90), TtlBound::Hold));
        assert_eq!(due("hold: [{waitFor: [a]}]", 1), (at(600), TtlBound::Hold));
        assert_eq!(due("hold: [{waitFor: [a]}]", 200), (at(600), TtlBound::MissedAck));
    }

    #[test]
    fn a_pending_pod_is_played_forward_with_the_evidence_of_now() {
        let config = config("pending: [{timeout: 60, causes: {Volume: {timeout: 1d, action: fail}}}]");
        let times = |events: &[&str]| {
            let evidence = evidence(events);
            let outlook = Outlook::of(&waiting(StartupProblem::Unexplained), &config, &evidence, at(5)).pending;
            (outlook.flag.map(|(at, flag)| (at, flag.cause)), outlook.removal.map(|(at, _)| at))
        };
        assert_eq!(times(&[]), (Some((at(60), Cause::Slow)), None));
        assert_eq!(times(&["FailedMount"]), (Some((at(86_400), Cause::Volume)), Some(at(86_400))));
    }
}
