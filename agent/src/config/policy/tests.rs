use super::*;
use crate::fixtures::{annotated, config, owned, running, seconds, terms};
use crate::pending::Cause;

fn hold(yaml: &str, pod: &Pod) -> Option<Terms> {
    Policy::of(pod, &config(&format!("consumers: {{a: , b: }}\n{yaml}"))).hold
}

#[test]
fn the_first_matching_rule_decides() {
    let rules = "hold: [{match: {namespaces: [other]}, delay: 1}, {match: {ownerKinds: [Job]}, waitFor: [a]}, {}]";
    assert_eq!(hold(rules, &running()), Some(terms(&["a"], 0, 120)));
    assert_eq!(
        hold(
            rules,
            &Pod {
                owner: None,
                ..running()
            }
        ),
        Some(terms(&[], 90, 120))
    );
    assert_eq!(
        hold(
            "hold: [{match: {excludeNamespaces: ['team-*']}}]",
            &running()
        ),
        None
    );
}

#[test]
fn annotations_override_field_by_field_and_opt_in() {
    let pod = annotated(running(), &[("wait-for", "b, a,b")]);
    assert_eq!(
        hold("hold: [{waitFor: [a], ackTimeout: 7}]", &pod),
        Some(terms(&["a", "b"], 0, 7))
    );
    assert_eq!(hold("", &pod), Some(terms(&["a", "b"], 0, 120)));
    assert_eq!(hold("hold: [{skip: true}]", &pod), None);
    assert_eq!(
        hold("hold: [{}]", &annotated(running(), &[("skip", "hold")])),
        None
    );
}

#[test]
fn an_annotation_that_is_invalid_or_not_allowed_changes_nothing_and_says_why() {
    let cases = [
        ("", ("delay", "soon"), "not a duration"),
        ("", ("wait-for", "nobody"), "unknown consumer"),
        ("", ("dealy", "5s"), "unknown; expected"),
        ("", ("pending-timeout", "5s"), "does not list pending"),
        (
            "annotations: {allow: []}",
            ("delay", "5s"),
            "does not list hold",
        ),
        (
            "annotations: {match: {excludeNamespaces: [team-a]}}",
            ("delay", "5s"),
            "leaves this pod out",
        ),
    ];
    for (yaml, annotation, why) in cases {
        let config = config(yaml);
        let policy = Policy::of(&annotated(running(), &[annotation]), &config);
        assert_eq!(policy.hold, None);
        assert_eq!(
            policy.pending.unwrap().timeout(Cause::Slow),
            Some(seconds(300))
        );
        assert!(
            policy.ignored.len() == 1 && policy.ignored[0].why.contains(why),
            "{:?}",
            policy.ignored
        );
    }
}

#[test]
fn a_stateful_sets_pod_is_held_only_on_purpose() {
    let pod = owned("apps/v1", "StatefulSet", running());
    assert_eq!(hold("hold: [{}]", &pod), None);
    assert_eq!(
        hold(
            "hold: [{}, {match: {ownerKinds: [StatefulSet]}, delay: 3}]",
            &pod
        ),
        Some(terms(&[], 3, 120))
    );
    assert_eq!(
        hold("hold: [{}]", &annotated(pod, &[("delay", "4")])),
        Some(terms(&[], 4, 120))
    );
}

#[test]
fn exempt_pods_are_never_held() {
    assert_eq!(
        hold(
            "hold: [{}]",
            &annotated(
                Pod {
                    exempt: true,
                    ..running()
                },
                &[("delay", "4")]
            )
        ),
        None
    );
}

#[test]
fn a_cause_overrides_the_timeout_and_gated_counts_only_by_name() {
    let named = config(
        "pending: [{timeout: 60, causes: {InvalidImage: {timeout: 0}, Slow: {timeout: never}, Gated: }}]",
    );
    let policy = Policy::of(&running(), &named).pending.unwrap();
    let timeouts = [
        Cause::InvalidImage,
        Cause::Slow,
        Cause::Gated,
        Cause::Volume,
    ]
    .map(|cause| policy.timeout(cause));
    assert_eq!(
        timeouts,
        [Some(seconds(0)), None, Some(seconds(60)), Some(seconds(60))]
    );
    assert_eq!(
        Policy::of(&running(), &config(""))
            .pending
            .unwrap()
            .timeout(Cause::Gated),
        None
    );
}

#[test]
fn a_ttl_takes_an_unknown_owners_pod_only_by_a_rule_that_names_its_kind() {
    let widget = owned("example.com/v1", "Widget", running());
    let excluded = |yaml: &str, pod: &Pod| {
        Policy::of(pod, &config(yaml))
            .matched(Feature::Ttl)
            .excluded
    };
    assert_eq!(
        excluded("ttl: [{afterSuccess: 0}]", &widget),
        Some(Exclusion::UnknownOwner)
    );
    assert_eq!(
        excluded(
            "ttl: [{afterSuccess: 0}]",
            &Pod {
                owner: None,
                ..running()
            }
        ),
        None
    );
    assert_eq!(
        excluded("ttl: [{afterSuccess: never}]", &widget),
        None,
        "naming the kind would change nothing"
    );
    assert_eq!(
        excluded(
            "ttl: [{match: {ownerKinds: [Widget]}, afterSuccess: 0}]",
            &widget
        ),
        None
    );

    let asks_for_it = annotated(widget, &[("ttl-after-success", "0s")]);
    assert_eq!(
        excluded("annotations: {allow: [ttl]}", &asks_for_it),
        Some(Exclusion::UnknownOwner)
    );
    assert_eq!(
        excluded(
            "annotations: {allow: [ttl]}\nttl: [{match: {ownerKinds: [Widget]}}]",
            &asks_for_it
        ),
        None
    );
}

#[test]
fn a_rule_that_waits_for_nothing_keeps_logs_and_holds_no_pod() {
    let keeping = config("hold: [{delay: 0s}]");
    let not_keeping = config("hold: [{delay: 0s, keepLogs: false}]");
    for kind in ["Job", "StatefulSet"] {
        let pod = owned("apps/v1", kind, running());
        let policy = Policy::of(&pod, &keeping);
        assert_eq!(policy.hold, None);
        assert!(policy.logs_only.is_some_and(|terms| terms.keep_logs));

        let policy = Policy::of(&pod, &not_keeping);
        assert_eq!((policy.hold, policy.logs_only), (None, None));

        let skipped = annotated(pod, &[("skip", "hold")]);
        let policy = Policy::of(&skipped, &keeping);
        assert_eq!((policy.hold, policy.logs_only), (None, None));
    }
}
