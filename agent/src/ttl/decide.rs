//! When a finished pod is deleted.

use std::hash::Hash;

use super::{owners::OwnerStatus, settings::TtlPolicy};
use crate::pod::{ARGO_COMPLETED, AwaitedOwner, Decision, Phase, Pod, Time};

pub struct TtlInputs<'a, 'rule> {
    pub pod: &'a Pod,
    pub policy: &'a TtlPolicy<'rule>,
    pub stopped: Option<Time>,
    /// The pod's hold ended without some consumer's acknowledgement, or a log was lost.
    pub missed_anything: bool,
}

#[derive(Debug, PartialEq)]
pub enum TtlRequest {
    Delete(TtlDeletion),
    ReadOwner(AwaitedOwner),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct TtlDeletion {
    pub phase: Phase,
    pub rule: Box<str>,
    /// The rule has `dryRun`, so the deletion is only logged and counted.
    pub dry_run: bool,
}

/// Why a pod has no time for its deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotDue {
    Deleting,
    Unfinished,
    Never,
    UnreadByArgo,
}

impl<'rule> TtlInputs<'_, 'rule> {
    /// Returns when the TTL passes once the hold has ended, and the rule that says so.
    pub fn due(&self) -> Result<(Time, &'rule str), NotDue> {
        let Self {
            pod,
            policy,
            stopped,
            missed_anything,
        } = *self;
        if pod.deletion.is_some() {
            return Err(NotDue::Deleting);
        }
        if !pod.phase.is_terminal() {
            return Err(NotDue::Unfinished);
        }
        let stopped = stopped.ok_or(NotDue::Unfinished)?;
        let (ttl, rule) = policy
            .after(pod.phase, missed_anything)
            .ok_or(NotDue::Never)?;
        if pod.labels.get(ARGO_COMPLETED) == Some("false") {
            Err(NotDue::UnreadByArgo)
        } else {
            Ok((stopped + ttl, rule))
        }
    }

    /// Call only for a pod that is not held.
    pub fn decide(&self, owner: OwnerStatus, now: Time) -> Decision<TtlRequest> {
        let Ok((due, rule)) = self.due() else {
            return Decision::IDLE;
        };
        match (owner, self.pod.awaited_owner.as_deref()) {
            _ if now < due => Decision::wait(due),
            (OwnerStatus::Finished, _) | (_, None) => {
                let phase = self.pod.phase;
                let dry_run = self.policy.is_dry_run();
                Decision::request(TtlRequest::Delete(TtlDeletion {
                    phase,
                    rule: rule.into(),
                    dry_run,
                }))
            }
            (OwnerStatus::BeingRead, _) => Decision::IDLE,
            (OwnerStatus::Unfinished { next_read }, _) if now < next_read => {
                Decision::wait(next_read)
            }
            (OwnerStatus::Unfinished { .. }, Some(awaited)) => {
                Decision::request(TtlRequest::ReadOwner(awaited.clone()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Policy;
    use crate::fixtures::{annotated, at, config, finished, running};

    const RULE: &str =
        "ttl: [{afterCompletion: 60, afterSuccess: 5}]\nannotations: {allow: [hold, ttl]}";

    /// The second at which a pod that stopped at 0 is deleted.
    fn deleted_at(yaml: &str, pod: &Pod, missed_anything: bool) -> Option<i64> {
        let config = config(yaml);
        let inputs = TtlInputs {
            pod,
            policy: &Policy::of(pod, &config).ttl?,
            stopped: Some(at(0)),
            missed_anything,
        };
        let decision = |now| inputs.decide(OwnerStatus::Finished, now);
        let due = decision(Time(-1)).wake?;
        assert!(matches!(decision(due).request, Some(TtlRequest::Delete(_))));
        assert_eq!(decision(Time(due.0 - 1)).request, None);
        Some(due.0 / at(1).0)
    }

    fn failed() -> Pod {
        Pod {
            phase: Phase::Failed,
            ..finished(0)
        }
    }

    #[test]
    fn the_specific_outcome_overrides_the_general_one() {
        assert_eq!(deleted_at(RULE, &finished(0), false), Some(5));
        assert_eq!(deleted_at(RULE, &failed(), false), Some(60));
        assert_eq!(
            deleted_at(
                RULE,
                &annotated(failed(), &[("ttl-after-failure", "never")]),
                false
            ),
            None
        );
        assert_eq!(
            deleted_at(
                "annotations: {allow: [ttl]}",
                &annotated(failed(), &[("ttl-after-completion", "7")]),
                false
            ),
            Some(7)
        );
    }

    #[test]
    fn a_missed_acknowledgement_sets_the_least_ttl() {
        assert_eq!(deleted_at(RULE, &finished(0), false), Some(5));
        assert_eq!(deleted_at(RULE, &finished(0), true), Some(600));
        assert_eq!(
            deleted_at("ttl: [{afterSuccess: 1h}]", &finished(0), true),
            Some(3600)
        );
    }

    #[test]
    fn nothing_is_deleted_without_permission() {
        let unread = Pod {
            labels: [(ARGO_COMPLETED, "false")].into_iter().collect(),
            ..finished(0)
        };
        let cases = [
            (RULE, running()),
            (RULE, unread),
            (
                RULE,
                Pod {
                    exempt: true,
                    ..finished(0)
                },
            ),
            (RULE, annotated(finished(0), &[("skip", "ttl")]).pod),
            (RULE, annotated(finished(0), &[("skip", "tll")]).pod),
            (
                RULE,
                annotated(finished(0), &[("ttl-after-success", "nevr")]).pod,
            ),
            (
                RULE,
                annotated(finished(0), &[("ttl-after-sucess", "never")]).pod,
            ),
            (RULE, annotated(finished(0), &[("wait-for", "nobody")]).pod),
            (
                "",
                annotated(finished(0), &[("ttl-after-success", "0s")]).pod,
            ),
            ("ttl: [{afterFailure: 0}]", finished(0)),
        ];
        for (yaml, pod) in cases {
            assert_eq!(
                deleted_at(yaml, &pod, false),
                None,
                "{yaml} {:?}",
                pod.overrides
            );
        }
    }

    #[test]
    fn an_annotation_that_is_not_allowed_cannot_stop_the_operators_rule() {
        let pod = annotated(
            finished(0),
            &[("ttl-after-success", "never"), ("skip", "ttl")],
        );
        assert_eq!(deleted_at("ttl: [{afterSuccess: 5}]", &pod, false), Some(5));
    }
}
