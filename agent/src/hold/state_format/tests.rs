use std::time::Duration;

use super::*;
use crate::hold::state::{HoldChange, Outcome};
use crate::pod::{Undrained, UndrainedReason};

/// Each format as released: every later version must keep reading these very bytes.
const FORMAT_1: &[(&str, &str)] = &[
    (
        "podhold.io/state.terms",
        r#"{"v":1,"uid":"u1","waitFor":["a","b"],"successOnly":["a"],"delay":"1.5s","ackTimeout":"2m","keepLogs":true}"#,
    ),
    ("podhold.io/state.ack.a", r#"{"v":1,"uid":"u1"}"#),
    (
        "podhold.io/state.stopped",
        r#"{"v":1,"uid":"u1","at":"2026-01-02T03:04:05.5Z"}"#,
    ),
    (
        "podhold.io/state.released",
        r#"{"v":1,"uid":"u1","outcome":"expired","missing":["b"]}"#,
    ),
    ("podhold.io/state.lost-logs", r#"{"v":1,"uid":"u1"}"#),
    (
        "podhold.io/state.undrained",
        r#"{"v":1,"uid":"u1","logs":[{"consumer":"b","container":"main","why":"logMissing"}]}"#,
    ),
];
const FORMAT_2: &[(&str, &str)] = &[
    ("podhold.io/Acked.a", r#"{"v":2,"uid":"u1"}"#),
    (
        "podhold.io/Hold",
        r#"{"v":2,"uid":"u1","waitFor":["a","b"],"successOnly":["a"],"delay":"1.5s","ackTimeout":"2m","keepLogs":true}"#,
    ),
    (
        "podhold.io/Stopped",
        r#"{"v":2,"uid":"u1","at":"2026-01-02T03:04:05.5Z"}"#,
    ),
    ("podhold.io/LogsLost", r#"{"v":2,"uid":"u1"}"#),
    (
        "podhold.io/Undrained",
        r#"{"v":2,"uid":"u1","logs":[{"consumer":"b","container":"main","why":"logMissing"}]}"#,
    ),
    (
        "podhold.io/Released",
        r#"{"v":2,"uid":"u1","outcome":"expired","missing":["b"]}"#,
    ),
];

fn read(
    uid: &str,
    is_held: bool,
    annotations: &[(&str, &str)],
    conditions: &[(&str, &str)],
) -> HoldState {
    let annotations: Value = annotations.iter().copied().collect();
    let conditions: Value = conditions
        .iter()
        .map(|(kind, message)| json!({"type": kind, "message": message}))
        .collect();
    let metadata = json!({"uid": uid, "finalizers": Vec::from_iter(is_held.then_some(FINALIZER)), "annotations": annotations});
    let pod = json!({"metadata": metadata, "status": {"conditions": conditions}});
    HoldState::read(&serde_json::from_str(&pod.to_string()).unwrap())
}

#[test]
fn format_2_is_written_and_either_format_or_a_mix_is_read() {
    let change = HoldWrite {
        change: HoldChange::SetTerms(Terms {
            wait_for: vec!["a".into(), "b".into()],
            delay: Duration::from_millis(1500),
            ack_timeout: Duration::from_secs(120),
            keep_logs: true,
            success_only: vec!["a".into()],
        }),
        acks: vec!["a".into()],
        stopped: Time::parse("2026-01-02T03:04:05.5Z"),
        lost_logs: true,
        ..HoldWrite::default()
    };
    let release = Release {
        outcome: Some(Outcome::Expired),
        missing: vec!["b".into()],
    };
    let release = HoldWrite::from(HoldChange::Release(release));
    let sealed_terms = FORMAT_2[1].1.replace('}', r#","sealed":true}"#);
    let mut written = FORMAT_2.to_vec();
    written[1] = (TERMS, &sealed_terms);
    written.retain(|(kind, _)| *kind != UNDRAINED);
    let entry = |(kind, message): &(&str, &str)| json!({"type": kind, "status": "True", "message": message});
    assert_eq!(
        [change.conditions("u1"), release.conditions("u1")].concat(),
        Vec::from_iter(written.iter().map(entry))
    );

    let mut expected = HoldState::default();
    change.apply(&mut expected);
    release.apply(&mut expected);
    assert_eq!(read("u1", false, FORMAT_1, &written), expected);

    expected.is_unsealed = true;
    expected.reasons.undrained = vec![Undrained {
        consumer: "b".into(),
        container: "main".into(),
        why: UndrainedReason::LogMissing,
    }];
    for (annotations, conditions) in [
        (FORMAT_1, &[][..]),
        (&[], FORMAT_2),
        (FORMAT_1, FORMAT_2),
        (&FORMAT_1[..2], &FORMAT_2[2..]),
    ] {
        assert_eq!(read("u1", false, annotations, conditions), expected);
    }
}

#[test]
fn terms_that_were_given_after_a_rollback_count() {
    let earlier = [(
        TERMS,
        r#"{"v":2,"uid":"u1","waitFor":[],"delay":"0s","ackTimeout":"0s"}"#,
    )];
    assert_eq!(
        read("u1", true, FORMAT_1, &earlier),
        read("u1", true, FORMAT_1, &[])
    );
}

#[test]
fn annotations_count_for_nothing_beside_the_terms_of_a_later_release() {
    let later = [(TERMS, r#"{"v":3,"uid":"u1"}"#)];
    assert_eq!(
        read("u1", true, FORMAT_1, &later),
        read("u1", true, &[], &later)
    );
}

#[test]
fn a_copy_on_another_pod_means_nothing() {
    assert_eq!(read("u2", false, FORMAT_1, FORMAT_2), HoldState::default());
}

#[test]
fn other_versions_and_damage_are_unreadable_not_absent() {
    let hostile_name = r#"{"v":2,"uid":"u1","waitFor":["a\nb"],"delay":"0s","ackTimeout":"0s"}"#;
    for value in [
        r#"{"v":3,"uid":"u1"}"#,
        r#"{"v":2,"uid":"u1","delay":"soon"}"#,
        "{",
        hostile_name,
    ] {
        assert_eq!(
            read("u1", true, &[], &[(TERMS, value)]).terms,
            StoredTerms::Unreadable,
            "{value}"
        );
    }
    assert!(
        read("u1", false, &[], &[(RELEASED, r#"{"v":3,"uid":"u1"}"#)])
            .release
            .is_some()
    );
}
