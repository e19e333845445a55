//! When a finished pod is deleted.

use super::{decision::Decision, hold::HoldStatus, stop::StopTime};
use crate::{
    config::policy::TtlPolicy,
    model::{
        owner::ARGO_COMPLETED,
        phase::Phase,
        pod::Pod,
        request::{Removal, RemovalMethod, RemovalReason, Request, Write},
        state::HoldChange,
        time::Time,
    },
};

/// What is known of the owner that a pod waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerStatus {
    /// Or gone, or the pod waits for none.
    Finished,
    /// It has not been seen finished, and may be read from this time on.
    Unfinished {
        next_read: Time,
    },
    BeingRead,
}

pub struct TtlInputs<'a> {
    pub pod: &'a Pod,
    pub policy: Option<&'a TtlPolicy<'a>>,
    /// It must be stored on the pod already.
    pub hold: &'a HoldStatus,
    pub stop: StopTime,
    pub owner: OwnerStatus,
}

/// Why a pod has no time for its deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotDue {
    Deleting,
    Unfinished,
    Never,
    UnreadByArgo,
}

/// When the TTL passes once the hold has ended, and the rule that says so.
pub fn due<'a>(
    pod: &Pod,
    policy: &TtlPolicy<'a>,
    missed_acks: bool,
    stop: StopTime,
) -> Result<(Time, &'a str), NotDue> {
    if pod.deletion.is_some() {
        return Err(NotDue::Deleting);
    }
    let stopped = stop.time().filter(|_| pod.phase.is_terminal()).ok_or(NotDue::Unfinished)?;
    let (ttl, rule) = policy.after(pod.phase == Phase::Succeeded, missed_acks).ok_or(NotDue::Never)?;
    if pod.labels.get(ARGO_COMPLETED) == Some("false") { Err(NotDue::UnreadByArgo) } else { Ok((stopped + ttl, rule)) }
}

pub fn decide(inputs: &TtlInputs, now: Time) -> Decision {
    let TtlInputs { pod, policy, hold, stop, owner } = *inputs;
    let (policy, missed_acks) = match (policy, hold) {
        (Some(policy), HoldStatus::Free) => (policy, false),
        (Some(policy), HoldStatus::Ended { missed_acks }) => (policy, *missed_acks),
        _ => return Decision::default(),
    };
    match (due(pod, policy, missed_acks, stop).ok(), stop) {
        (None, _) => Decision::default(),
        (Some((due, rule)), _) if due <= now => match (owner, &pod.awaited_owner) {
            (OwnerStatus::Finished, _) | (_, None) => Decision::write(Write::Remove(Removal {
                method: RemovalMethod::Delete,
                reason: RemovalReason::Ttl(pod.phase),
                rule: rule.into(),
                dry_run: policy.is_dry_run(),
            })),
            (OwnerStatus::BeingRead, _) => Decision::default(),
            (OwnerStatus::Unfinished { next_read }, _) if now < next_read => Decision::wait(next_read),
            (_, Some(awaited)) => Decision::request(Request::ReadOwner((**awaited).clone())),
        },
        (Some((due, _)), StopTime::Unstored(at)) => {
            let store_stop = Write::Hold(HoldChange { stopped: Some(at), ..HoldChange::default() });
            Decision { request: Some(Request::Write(store_stop)), wake: Some(due) }
        }
        (Some((due, _)), _) => Decision::wait(due),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::policy::Policy,
        fixtures::{annotated, at, config, finished, running, seconds},
    };

    const RULE: &str = "ttl: [{afterCompletion: 60, afterSuccess: 5}]\nannotations: {allow: [hold, ttl]}";

    /// The second at which a pod that stopped at 0 is deleted.
    fn deleted_at(yaml: &str, pod: &Pod, status: HoldStatus) -> Option<i64> {
        let config = config(yaml);
        let (policy, stop) = (Policy::of(pod, &config).ttl, StopTime::at_first_sight(pod, seconds(600), at(0)));
        let inputs = TtlInputs { pod, policy: policy.as_ref(), hold: &status, stop, owner: OwnerStatus::Finished };
        let decision = |now| decide(&inputs, now);
        let due = decision(Time(-1)).wake?;
        assert!(matches!(decision(due).request, Some(Request::Write(Write::Remove(_)))));
        assert_eq!(decision(Time(due.0 - 1)).request, None);
        Some(due.0 / at(1).0)
    }

    fn failed() -> Pod {
        Pod { phase: Phase::Failed, ..finished(0) }
    }

    #[test]
    fn the_specific_outcome_overrides_the_general_one() {
        assert_eq!(deleted_at(RULE, &finished(0), HoldStatus::Free), Some(5));
        assert_eq!(deleted_at(RULE, &failed(), HoldStatus::Free), Some(60));
        assert_eq!(deleted_at(RULE, &annotated(failed(), &[("ttl-after-failure", "never")]), HoldStatus::Free), None);
        assert_eq!(
            deleted_at(
                "annotations: {allow: [ttl]}",
                &annotated(failed(), &[("ttl-after-completion", "7")]),
                HoldStatus::Free
            ),
            Some(7)
        );
    }

    #[test]
    fn a_missed_acknowledgement_sets_the_least_ttl() {
        assert_eq!(deleted_at(RULE, &finished(0), HoldStatus::Ended { missed_acks: false }), Some(5));
        assert_eq!(deleted_at(RULE, &finished(0), HoldStatus::Ended { missed_acks: true }), Some(600));
        assert_eq!(
            deleted_at("ttl: [{afterSuccess: 1h}]", &finished(0), HoldStatus::Ended { missed_acks: true }),
            Some(3600)
        );
    }

    #[test]
    fn nothing_is_deleted_without_permission() {
        let unread = Pod { labels: [(ARGO_COMPLETED, "false")].into_iter().collect(), ..finished(0) };
        let cases = [
            (RULE, running()),
            (RULE, unread),
            (RULE, Pod { exempt: true, ..finished(0) }),
            (RULE, annotated(finished(0), &[("skip", "ttl")])),
            (RULE, annotated(finished(0), &[("skip", "tll")])),
            (RULE, annotated(finished(0), &[("ttl-after-success", "nevr")])),
            (RULE, annotated(finished(0), &[("ttl-after-sucess", "never")])),
            (RULE, annotated(finished(0), &[("wait-for", "nobody")])),
            ("", annotated(finished(0), &[("ttl-after-success", "0s")])),
            ("ttl: [{afterFailure: 0}]", finished(0)),
        ];
        for (yaml, pod) in cases {
            assert_eq!(deleted_at(yaml, &pod, HoldStatus::Free), None, "{yaml} {:?}", pod.overrides);
        }
    }

    #[test]
    fn an_annotation_that_is_not_allowed_cannot_stop_the_operators_rule() {
        let pod = annotated(finished(0), &[("ttl-after-success", "never"), ("skip", "ttl")]);
        assert_eq!(deleted_at("ttl: [{afterSuccess: 5}]", &pod, HoldStatus::Free), Some(5));
    }
}
