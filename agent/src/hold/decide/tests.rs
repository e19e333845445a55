use super::*;
use crate::fixtures::{at, finished, running, seconds, terms};
use crate::{engine::Snapshot, pod::Phase};

fn decision(pod: &Snapshot, wanted: Option<&Terms>, received: &[&str], now: i64) -> HoldDecision {
    capped(pod, wanted, received, 600, now)
}

fn capped(
    pod: &Snapshot,
    wanted: Option<&Terms>,
    received: &[&str],
    max_hold: u64,
    now: i64,
) -> HoldDecision {
    let received: Vec<Consumer> = received.iter().map(|name| (*name).into()).collect();
    let inputs = HoldInputs::at_first_sight(pod, &pod.hold, seconds(max_hold), at(now));
    decide(
        &HoldInputs {
            wanted,
            received: &received,
            ..inputs
        },
        at(now),
    )
}

fn held(pod: Pod, terms: Terms) -> Snapshot {
    let hold = HoldState {
        finalizer: true,
        terms: StoredTerms::Known(terms),
        ..HoldState::default()
    };
    Snapshot { hold, ..pod.into() }
}

fn outcome(decision: &HoldDecision) -> Option<Outcome> {
    decision.write.change.release()?.outcome
}

#[test]
fn the_terms_go_in_with_the_finalizer() {
    let wanted = terms(&["a"], 0, 120);
    let change = decision(&running().into(), Some(&wanted), &[], 0).write;
    assert_eq!(change, HoldChange::Begin(Some(wanted)).into());
}

#[test]
fn the_last_acknowledgement_goes_in_with_the_release() {
    let pod = held(finished(10), terms(&["a", "b"], 0, 120));
    let first = decision(&pod, None, &["a"], 11);
    assert_eq!(
        (
            first.write.change.finalizer(),
            first.write.acks.len(),
            first.wake
        ),
        (None, 1, Some(at(130)))
    );
    let last = decision(&pod, None, &["a", "b"], 11);
    assert_eq!(
        (last.write.change.finalizer(), last.write.acks.len()),
        (Some(false), 2)
    );
    assert_eq!(outcome(&last), Some(Outcome::Acked));
}

#[test]
fn the_hold_ends_exactly_when_its_terms_say() {
    let cases = [
        (terms(&[], 30, 120), &[][..], 40, Outcome::Delay),
        (terms(&["a"], 30, 120), &["a"], 40, Outcome::Acked),
        (terms(&["a"], 30, 120), &[], 130, Outcome::Expired),
        (terms(&["a"], 200, 120), &[], 210, Outcome::Expired),
        (terms(&["a"], 5000, 9000), &[], 610, Outcome::Expired),
    ];
    for (terms, received, end, expected) in cases {
        let pod = held(finished(10), terms);
        let before = decision(&pod, None, received, end - 1);
        assert_eq!((outcome(&before), before.wake), (None, Some(at(end))));
        assert_eq!(
            outcome(&decision(&pod, None, received, end)),
            Some(expected)
        );
    }
}

#[test]
fn acknowledging_a_running_pod_does_not_release_it() {
    let wanted = terms(&["a"], 0, 120);
    let change = decision(
        &held(running(), wanted.clone()),
        Some(&wanted),
        &["a"],
        9999,
    )
    .write;
    assert_eq!(
        change,
        HoldWrite {
            acks: vec!["a".into()],
            ..HoldWrite::default()
        }
    );
}

#[test]
fn a_pod_first_seen_after_its_deadline_gets_no_write() {
    let decision = decision(&finished(0).into(), Some(&terms(&["a"], 0, 120)), &[], 120);
    assert!(decision.write.is_empty());
    assert_eq!(
        decision.status,
        HoldStatus::Ended {
            missed_anything: true
        }
    );
}

#[test]
fn terms_follow_the_configuration_until_they_freeze() {
    let old = terms(&[], 30, 120);
    let new = terms(&[], 5, 120);
    let change = decision(&held(running(), old.clone()), Some(&new), &[], 0).write;
    assert_eq!(
        (change.change, change.conditional),
        (HoldChange::SetTerms(new.clone()), true)
    );
    let deleting = Pod {
        deletion: Some(at(0)),
        ..running()
    };
    for pod in [finished(0), deleting] {
        for wanted in [Some(&new), None] {
            assert!(
                decision(&held(pod.clone(), old.clone()), wanted, &[], 10)
                    .write
                    .is_empty()
            );
        }
    }
}

#[test]
fn a_deleted_pod_that_never_stops_counts_as_stopped_one_grace_period_later() {
    let pod = held(
        Pod {
            deletion: Some(at(100)),
            grace: seconds(30),
            ..running()
        },
        terms(&[], 5, 120),
    );
    assert_eq!(decision(&pod, None, &[], 129).wake, Some(at(130)));
    assert_eq!(outcome(&decision(&pod, None, &[], 134)), None);
    assert_eq!(
        outcome(&decision(&pod, None, &[], 135)),
        Some(Outcome::Delay)
    );
}

#[test]
fn a_stop_with_no_time_to_trust_is_stored_and_then_kept() {
    for reported_stop in [None, Some(at(99_999))] {
        let mut pod = held(
            Pod {
                phase: Phase::Failed,
                reported_stop,
                ..running()
            },
            terms(&[], 60, 120),
        );
        let first = decision(&pod, None, &[], 50);
        assert_eq!(
            (first.write.stopped, first.wake),
            (Some(at(50)), Some(at(110)))
        );
        first.write.apply(&mut pod.hold);
        pod.reported_stop = Some(at(90));
        assert_eq!(decision(&pod, None, &[], 100).wake, Some(at(110)));
    }
}

#[test]
fn unreadable_terms_wait_for_the_ceiling() {
    let mut pod = Snapshot::from(finished(0));
    pod.hold.finalizer = true;
    pod.hold.terms = StoredTerms::Unreadable;
    assert_eq!(
        decision(&pod, None, &["a"], 1).write.acks.len(),
        1,
        "the version that wrote them may wait for it"
    );
    let decision = decision(&pod, Some(&terms(&[], 1, 1)), &[], 599);
    assert_eq!(
        (decision.write.is_empty(), decision.wake),
        (true, Some(at(600)))
    );
}

#[test]
fn a_zero_ceiling_releases_everything_and_holds_nothing() {
    let wanted = terms(&["a"], 30, 120);
    for pod in [
        running(),
        finished(0),
        finished(20),
        Pod {
            deletion: Some(at(50)),
            ..running()
        },
    ] {
        assert!(
            capped(&pod.clone().into(), Some(&wanted), &[], 0, 1)
                .write
                .is_empty()
        );
        let change = capped(&held(pod, wanted.clone()), Some(&wanted), &[], 0, 1).write;
        assert_eq!(
            (change.change.finalizer(), change.conditional),
            (Some(false), false)
        );
    }
}

#[test]
fn a_stripped_finalizer_is_put_back_unless_it_is_too_late() {
    let wanted = terms(&[], 30, 120);
    let mut pod = held(running(), wanted.clone());
    pod.hold.finalizer = false;
    assert_eq!(
        decision(&pod, Some(&wanted), &[], 0)
            .write
            .change
            .finalizer(),
        Some(true)
    );
    pod.deletion = Some(at(0));
    assert_eq!(
        decision(&pod, Some(&wanted), &[], 0).status,
        HoldStatus::Missed
    );
}

#[test]
fn a_finalizer_that_nothing_explains_comes_off() {
    let mut pod = Snapshot::from(running());
    pod.hold.finalizer = true;
    let off = |conditional| HoldWrite {
        conditional,
        ..HoldChange::RemoveFinalizer.into()
    };
    assert_eq!(decision(&pod, None, &[], 0).write, off(true));
    assert_eq!(
        decision(
            &Snapshot {
                pod: Pod {
                    deletion: Some(at(0)),
                    ..running()
                },
                ..pod.clone()
            },
            None,
            &[],
            0
        )
        .write,
        off(false)
    );
    pod.hold.release = Some(Release {
        outcome: Some(Outcome::Manual),
        missing: vec![],
    });
    assert_eq!(
        decision(&pod, Some(&terms(&[], 30, 120)), &[], 0)
            .write
            .change
            .finalizer(),
        Some(false)
    );
}

#[test]
fn a_success_only_consumer_is_not_awaited_for_a_failed_pod() {
    let terms = Terms {
        success_only: vec!["a".into()],
        ..terms(&["a"], 0, 120)
    };
    assert_eq!(
        outcome(&decision(&held(finished(0), terms.clone()), None, &[], 0)),
        None
    );
    let failed = held(
        Pod {
            phase: Phase::Failed,
            ..finished(0)
        },
        terms,
    );
    assert_eq!(
        outcome(&decision(&failed, None, &[], 0)),
        Some(Outcome::Delay)
    );
}
