//! What podhold would do to a pod if nothing about it changed. It runs the agent's own decisions.

use super::snapshot::Snapshot;
use crate::config::{Config, Policy};
use crate::hold::{self, HoldInputs, HoldStatus};
use crate::pending::{Evidence, PendingOutlook};
use crate::pod::{Phase, Time};
use crate::ttl::TtlOutlook;

pub struct Outlook<'a> {
    pub policy: Policy<'a>,
    pub hold: HoldStatus,
    /// `None` if no TTL applies.
    pub ttl: Option<TtlOutlook<'a>>,
    pub pending: PendingOutlook,
}

impl<'a> Outlook<'a> {
    pub fn of(pod: &Snapshot, config: &'a Config, evidence: &Evidence, now: Time) -> Self {
        let policy = Policy::of(pod, config);
        let inputs = HoldInputs::at_first_sight(pod, &pod.hold, config.limits.max_hold, now);
        let received: Vec<_> = config
            .consumers_that_labelled(&pod.labels)
            .cloned()
            .collect();
        let wanted = if pod.node.is_some() {
            policy.hold.as_ref()
        } else {
            None
        };
        let hold = hold::decide(
            &HoldInputs {
                wanted,
                received: &received,
                ..inputs
            },
            now,
        )
        .status;
        let (missed_acks, hold_end) = match &hold {
            HoldStatus::Held(hold) => (!hold.missing.is_empty(), hold.end),
            HoldStatus::Ended { missed_acks } => (*missed_acks, None),
            HoldStatus::Free | HoldStatus::Missed => (false, None),
        };
        let ttl = policy
            .ttl
            .as_ref()
            .map(|ttl| TtlOutlook::new(pod, ttl, inputs.stop.time(), missed_acks, hold_end));
        let pending = match &policy.pending {
            Some(pending) if pod.phase == Phase::Pending => {
                PendingOutlook::new(pod, &pod.pending, pending, evidence, now)
            }
            _ => PendingOutlook::default(),
        };
        Self {
            policy,
            hold,
            ttl,
            pending,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, config, evidence, finished, waiting};
    use crate::pending::{Cause, StartupProblem};
    use crate::ttl::TtlBound;

    #[test]
    fn a_deletion_is_due_after_the_last_thing_that_it_waits_for() {
        let due = |yaml: &str, now| {
            let config = config(&format!(
                "consumers: {{a: }}\nttl: [{{afterSuccess: 30}}]\n{yaml}"
            ));
            let due = Outlook::of(&finished(0).into(), &config, &Evidence::default(), at(now))
                .ttl
                .unwrap();
            (due.at().unwrap(), due.set_by)
        };
        assert_eq!(due("hold: [{delay: 10}]", 1), (at(30), TtlBound::Ttl));
        assert_eq!(due("hold: [{delay: 90}]", 1), (at(90), TtlBound::Hold));
        assert_eq!(due("hold: [{waitFor: [a]}]", 1), (at(600), TtlBound::Hold));
        assert_eq!(
            due("hold: [{waitFor: [a]}]", 200),
            (at(600), TtlBound::MissedAck)
        );
    }

    #[test]
    fn a_pending_pod_is_played_forward_with_the_evidence_of_now() {
        let config =
            config("pending: [{timeout: 60, causes: {Volume: {timeout: 1d, action: fail}}}]");
        let times = |events: &[&str]| {
            let evidence = evidence(events);
            let outlook = Outlook::of(
                &waiting(StartupProblem::Unexplained),
                &config,
                &evidence,
                at(5),
            )
            .pending;
            (
                outlook.flag.map(|(at, flag)| (at, flag.cause)),
                outlook.removal.map(|(at, _)| at),
            )
        };
        assert_eq!(times(&[]), (Some((at(60), Cause::Slow)), None));
        assert_eq!(
            times(&["FailedMount"]),
            (Some((at(86_400), Cause::Volume)), Some(at(86_400)))
        );
    }
}
