use super::*;
use crate::{
    config::policy::Policy,
    fixtures::{annotated, at, config, running, seconds, waiting},
    model::{
        pending::{Flag, Scheduling},
        request::RemovalMethod,
    },
};

fn decision(yaml: &str, pod: &Pod, event_diagnosis: Option<&EventDiagnosis>, now: i64) -> Decision {
    decide_with(
        yaml,
        PendingInputs {
            pod,
            policy: None,
            event_diagnosis,
            deadline_set_at: None,
            responsibility: Responsibility::Primary,
        },
        now,
    )
}

fn decide_with(yaml: &str, inputs: PendingInputs, now: i64) -> Decision {
    let config = config(yaml);
    let policy = Policy::of(inputs.pod, &config);
    decide(&PendingInputs { policy: policy.pending.as_ref(), ..inputs }, at(now))
}

fn method(decision: Decision) -> Option<RemovalMethod> {
    if let Some(Request::Write(Write::Remove(removal))) = decision.request { Some(removal.method) } else { None }
}

fn shown(cause: Cause) -> Pod {
    waiting(StartupProblem::Reported(Diagnosis::new(cause, "why")))
}

fn flagged(mut pod: Pod, cause: Cause) -> Pod {
    pod.flag = Flag::read(Some(cause.into_str()), Some((cause.into_str(), "earlier words"))).map(Box::new);
    pod
}

fn flag_write(cause: Cause, first: bool) -> Option<Request> {
    Some(Request::Write(Write::Flag { diagnosis: Diagnosis::new(cause, "why"), first }))
}

const UNFLAG: Option<Request> = Some(Request::Write(Write::Unflag));

#[test]
fn a_pod_is_flagged_at_its_timeout_and_again_only_for_a_new_cause() {
    let pod = shown(Cause::ImagePull);
    assert_eq!(decision("", &pod, None, 299), Decision { request: None, wake: Some(at(300)) });
    assert_eq!(decision("", &pod, None, 300).request, flag_write(Cause::ImagePull, true));
    assert_eq!(decision("", &flagged(pod.clone(), Cause::ImagePull), None, 999), Decision::default());
    assert_eq!(decision("", &flagged(pod, Cause::Slow), None, 999).request, flag_write(Cause::ImagePull, false));
}

#[test]
fn events_are_read_only_once_the_pod_is_due_and_then_ever_more_rarely() {
    let pod = waiting(StartupProblem::Unexplained);
    assert_eq!(decision("", &pod, None, 299).request, None);
    assert_eq!(decision("", &pod, None, 300).request, Some(Request::ReadEvents));
    for (cause, lookups, again) in
        [(Cause::Slow, 0, 302), (Cause::Slow, 3, 316), (Cause::Slow, 99, 600), (Cause::Volume, 0, 600)]
    {
        let event_diagnosis =
            EventDiagnosis { diagnosis: Diagnosis::new(cause, "why"), at: at(300), lookups, events_unreadable: false };
        assert_eq!(
            decision("", &pod, Some(&event_diagnosis), 300),
            Decision { request: flag_write(cause, true), wake: Some(at(again)) }
        );
    }
}

#[test]
fn a_healthy_init_container_is_never_stuck() {
    assert_eq!(decision("", &waiting(StartupProblem::None), None, 99_999), Decision::default());
}

#[test]
fn a_failing_init_containers_next_try_does_not_clear_the_flag_at_once() {
    let pod = flagged(waiting(StartupProblem::Retrying(at(400))), Cause::InitFailing);
    assert_eq!(decision("", &pod, None, 401), Decision { request: None, wake: Some(at(460)) });
    assert_eq!(decision("", &pod, None, 460).request, UNFLAG);
}

#[test]
fn the_flag_clears_when_the_pod_starts_but_not_when_it_fails_unstarted() {
    assert_eq!(decision("", &flagged(running(), Cause::Slow), None, 0).request, UNFLAG);
    assert_eq!(decision("pending: []", &flagged(shown(Cause::Slow), Cause::Slow), None, 999).request, UNFLAG);
    let failed = Pod { phase: Phase::Failed, ..flagged(shown(Cause::Slow), Cause::Slow) };
    assert_eq!(decision("", &failed, None, 999), Decision::default());
}

const FAIL: &str = "pending: [{action: fail}]\nannotations: {allow: [pending]}";

#[test]
fn a_pod_is_flagged_first_and_then_failed_in_the_way_that_lasts() {
    let mut pod = shown(Cause::ImagePull);
    assert_eq!(decision(FAIL, &pod, None, 300).request, flag_write(Cause::ImagePull, true));
    pod = flagged(pod, Cause::ImagePull);
    assert_eq!(method(decision(FAIL, &pod, None, 300)), Some(RemovalMethod::Deadline));
    let deadline_set = |now| {
        decide_with(
            FAIL,
            PendingInputs {
                pod: &pod,
                policy: None,
                event_diagnosis: None,
                deadline_set_at: Some(at(300)),
                responsibility: Responsibility::Primary,
            },
            now,
        )
    };
    assert_eq!(
        (deadline_set(479).wake, method(deadline_set(479)), method(deadline_set(480))),
        (Some(at(480)), None, Some(RemovalMethod::PhaseAfterDeadline))
    );
    pod.startup.as_mut().unwrap().scheduling = Scheduling::Unscheduled;
    assert_eq!(method(decision(FAIL, &pod, None, 300)), Some(RemovalMethod::Phase));
}

#[test]
fn slow_pods_exempt_pods_and_those_with_invalid_annotations_are_only_flagged() {
    let stuck = |cause| flagged(shown(cause), cause);
    for pod in [
        stuck(Cause::Slow),
        Pod { exempt: true, ..stuck(Cause::Volume) },
        annotated(stuck(Cause::Volume), &[("pending-timeout", "1 h")]),
    ] {
        assert_eq!(decision(FAIL, &pod, None, 9999), Decision::default());
    }
    assert_eq!(
        method(decision("pending: [{causes: {Slow: {action: delete}}}]", &stuck(Cause::Slow), None, 300)),
        Some(RemovalMethod::Delete)
    );
}

#[test]
fn an_old_event_diagnosis_fails_no_pod() {
    let pod = flagged(waiting(StartupProblem::Unexplained), Cause::Volume);
    for (looked, now, expected) in [(299, 300, None), (300, 360, None), (300, 359, Some(RemovalMethod::Deadline))] {
        let event_diagnosis = EventDiagnosis {
            diagnosis: Diagnosis::new(Cause::Volume, "why"),
            at: at(looked),
            lookups: 0,
            events_unreadable: false,
        };
        assert_eq!(method(decision(FAIL, &pod, Some(&event_diagnosis), now)), expected);
    }
}

#[test]
fn the_sweeper_comes_later_and_leaves_an_agents_flag_alone() {
    let sweep = |yaml, pod: &Pod, now| {
        decide_with(
            yaml,
            PendingInputs {
                pod,
                policy: None,
                event_diagnosis: None,
                deadline_set_at: None,
                responsibility: Responsibility::Backup { slack: seconds(30) },
            },
            now,
        )
    };
    let pod = shown(Cause::ImagePull);
    assert_eq!(
        (sweep("", &pod, 329).request, sweep("", &pod, 330).request),
        (None, flag_write(Cause::ImagePull, true))
    );
    assert_eq!(sweep(FAIL, &flagged(pod, Cause::ImagePull), 310).request, None);
    assert_eq!(sweep("", &flagged(waiting(StartupProblem::Unexplained), Cause::Volume), 999), Decision::default());
}

#[test]
fn events_that_could_not_be_read_remove_no_pod() {
    let pod = flagged(waiting(StartupProblem::Unexplained), Cause::Slow);
    for (events_unreadable, expected) in [(false, Some(RemovalMethod::Delete)), (true, None)] {
        let event_diagnosis = EventDiagnosis {
            diagnosis: Diagnosis::new(Cause::Slow, "why"),
            at: at(300),
            lookups: 0,
            events_unreadable,
        };
        assert_eq!(
            method(decision("pending: [{causes: {Slow: {action: delete}}}]", &pod, Some(&event_diagnosis), 300)),
            expected
        );
    }
}
