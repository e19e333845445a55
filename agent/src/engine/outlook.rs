//! What podhold would do to a pod if nothing about it changed. It runs the agent's own decisions.

use super::snapshot::Snapshot;
use crate::config::{Config, Policy};
use crate::hold::{self, HoldInputs, HoldStatus};
use crate::pending::{Evidence, PendingOutlook};
use crate::pod::{Phase, Time};
use crate::ttl::{Miss, TtlOutlook};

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
        let miss = match &hold {
            HoldStatus::Held(_) if pod.hold.has_lost_logs => Miss::Certain,
            HoldStatus::Held(hold) if !hold.missing.is_empty() => Miss::Possible,
            HoldStatus::Ended { missed_anything } if *missed_anything => Miss::Certain,
            _ => Miss::None,
        };
        let hold_end = match &hold {
            HoldStatus::Held(hold) => hold.end,
            _ => None,
        };
        let ttl = policy
            .ttl
            .as_ref()
            .map(|ttl| TtlOutlook::new(pod, ttl, inputs.stop.time(), miss, hold_end));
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
    fn a_lost_log_delays_the_deletion_whatever_is_acknowledged() {
        let plan_line = |rule: &str, now| {
            let config = config(&format!(
                "consumers: {{a: }}\nttl: [{{afterSuccess: 30}}]\nhold: [{rule}]\nlimits: {{maxHold: 1h}}"
            ));
            let mut pod = Snapshot::from(finished(0));
            pod.hold.finalizer = true;
            pod.hold.has_lost_logs = true;
            let outlook = Outlook::of(&pod, &config, &Evidence::default(), at(now));
            outlook.ttl.unwrap().describe(&pod, true).unwrap()
        };
        let after_missed_ack = (Some(at(600)), "afterMissedAck".into());
        assert_eq!(plan_line("{delay: 90}", 1), after_missed_ack);
        // The hold is over, and its release is not stored yet.
        assert_eq!(plan_line("{delay: 90}", 100), after_missed_ack);
        assert_eq!(plan_line("{waitFor: [a]}", 1), after_missed_ack);
        assert_eq!(
            plan_line("{delay: 900}", 1),
            (Some(at(900)), "after its hold".into())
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
