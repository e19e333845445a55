//! When a finished pod is deleted.

use super::{
    hold::Standing,
    pod::{Phase, Pod},
    policy::TtlPolicy,
    request::{Means, Reason, Removal, Request, Step, Write},
    state::HoldChange,
    stop::Stop,
    time::Time,
};

/// Argo Workflows has not read the pod's outcome while this label is `false`.
const ARGO_COMPLETED: &str = "workflows.argoproj.io/completed";

/// `standing` must be stored on the pod already.
pub fn decide(pod: &Pod, policy: Option<&TtlPolicy>, standing: &Standing, stop: Stop, now: Time) -> Step {
    let due = || {
        let missed_acks = match standing {
            Standing::Free => false,
            Standing::Ended { missed_acks } => *missed_acks,
            Standing::Held(_) | Standing::Missed => return None,
        };
        if !pod.phase.is_terminal() || pod.deletion.is_some() || pod.labels.get(ARGO_COMPLETED) == Some("false") {
            return None;
        }
        let (ttl, rule) = policy?.after(pod.phase == Phase::Succeeded, missed_acks)?;
        Some((stop.time()? + ttl, rule))
    };
    match (due(), stop) {
        (None, _) => Step::default(),
        (Some((due, rule)), _) if due <= now => Step::write(Write::Remove(Removal {
            means: Means::Delete,
            reason: Reason::Ttl(pod.phase),
            rule: rule.into(),
        })),
        (Some((due, _)), Stop::FirstSeen(at)) => {
            let store_stop = Write::Hold(HoldChange { stopped: Some(at), ..HoldChange::default() });
            Step { request: Some(Request::Write(store_stop)), wake: Some(due) }
        }
        (Some((due, _)), _) => Step { request: None, wake: Some(due) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::{
        fixtures::{at, config, finished, running, wishing},
        policy::Policy,
    };

    const RULE: &str = "ttl: [{afterCompletion: 60, afterSuccess: 5}]\nannotations: {allow: [hold, ttl]}";

    /// The second at which a pod that stopped at 0 is deleted.
    fn deleted_at(yaml: &str, pod: &Pod, standing: Standing) -> Option<i64> {
        let config = config(yaml);
        let step =
            |now| decide(pod, Policy::of(pod, &config).ttl.as_ref(), &standing, Stop::of(pod, at(0), at(0)), now);
        let due = step(Time(-1)).wake?;
        assert!(matches!(step(due).request, Some(Request::Write(Write::Remove(_)))));
        assert_eq!(step(Time(due.0 - 1)).request, None);
        Some(due.0 / at(1).0)
    }

    fn failed() -> Pod {
        Pod { phase: Phase::Failed, ..finished(0) }
    }

    #[test]
    fn the_specific_outcome_overrides_the_general_one() {
        assert_eq!(deleted_at(RULE, &finished(0), Standing::Free), Some(5));
        assert_eq!(deleted_at(RULE, &failed(), Standing::Free), Some(60));
        assert_eq!(deleted_at(RULE, &wishing(failed(), &[("ttl-after-failure", "never")]), Standing::Free), None);
        assert_eq!(
            deleted_at(
                "annotations: {allow: [ttl]}",
                &wishing(failed(), &[("ttl-after-completion", "7")]),
                Standing::Free
            ),
            Some(7)
        );
    }

    #[test]
    fn a_missed_acknowledgement_sets_the_least_ttl() {
        assert_eq!(deleted_at(RULE, &finished(0), Standing::Ended { missed_acks: false }), Some(5));
        assert_eq!(deleted_at(RULE, &finished(0), Standing::Ended { missed_acks: true }), Some(600));
        assert_eq!(
            deleted_at("ttl: [{afterSuccess: 1h}]", &finished(0), Standing::Ended { missed_acks: true }),
            Some(3600)
        );
    }

    #[test]
    fn nothing_is_deleted_without_leave() {
        let unread = Pod { labels: [(ARGO_COMPLETED, "false")].into_iter().collect(), ..finished(0) };
        let cases = [
            (RULE, running()),
            (RULE, unread),
            (RULE, Pod { exempt: true, ..finished(0) }),
            (RULE, wishing(finished(0), &[("skip", "ttl")])),
            (RULE, wishing(finished(0), &[("skip", "tll")])),
            (RULE, wishing(finished(0), &[("ttl-after-success", "nevr")])),
            (RULE, wishing(finished(0), &[("ttl-after-sucess", "never")])),
            (RULE, wishing(finished(0), &[("wait-for", "nobody")])),
            ("", wishing(finished(0), &[("ttl-after-success", "0s")])),
            ("ttl: [{afterFailure: 0}]", finished(0)),
        ];
        for (yaml, pod) in cases {
            assert_eq!(deleted_at(yaml, &pod, Standing::Free), None, "{yaml} {:?}", pod.wishes);
        }
    }

    #[test]
    fn an_annotation_that_is_not_allowed_cannot_stop_the_operators_rule() {
        let pod = wishing(finished(0), &[("ttl-after-success", "never"), ("skip", "ttl")]);
        assert_eq!(deleted_at("ttl: [{afterSuccess: 5}]", &pod, Standing::Free), Some(5));
    }
}
