use super::*;
use crate::decide::{
    fixtures::{at, config, running, seconds, waiting, wishing},
    policy::Policy,
    request::Means,
};

fn step(yaml: &str, pod: &Pod, clue: Option<&Clue>, now: i64) -> Step {
    decide_with(yaml, Facts { pod, policy: None, clue, doomed_since: None, slack: None }, now)
}

fn decide_with(yaml: &str, facts: Facts, now: i64) -> Step {
    let config = config(yaml);
    let policy = Policy::of(facts.pod, &config);
    decide(&Facts { policy: policy.pending.as_ref(), ..facts }, at(now))
}

fn means(step: Step) -> Option<Means> {
    if let Some(Request::Write(Write::Remove(removal))) = step.request { Some(removal.means) } else { None }
}

fn shown(cause: Cause) -> Pod {
    waiting(Problem::Shown(Diagnosis::new(cause, "why")))
}

fn flagged(mut pod: Pod, cause: Cause) -> Pod {
    pod.flag = Flag::read(Some(cause.word()), Some((cause.word(), "earlier words"))).map(Box::new);
    pod
}

fn flag_write(cause: Cause, first: bool) -> Option<Request> {
    Some(Request::Write(Write::Flag { diagnosis: Diagnosis::new(cause, "why"), first }))
}

const UNFLAG: Option<Request> = Some(Request::Write(Write::Unflag));

#[test]
fn a_pod_is_flagged_at_its_timeout_and_again_only_for_a_new_cause() {
    let pod = shown(Cause::ImagePull);
    assert_eq!(step("", &pod, None, 299), Step { request: None, wake: Some(at(300)) });
    assert_eq!(step("", &pod, None, 300).request, flag_write(Cause::ImagePull, true));
    assert_eq!(step("", &flagged(pod.clone(), Cause::ImagePull), None, 999), Step::default());
    assert_eq!(step("", &flagged(pod, Cause::Slow), None, 999).request, flag_write(Cause::ImagePull, false));
}

#[test]
fn events_are_read_only_once_the_pod_is_due_and_then_ever_more_rarely() {
    let pod = waiting(Problem::Unexplained);
    assert_eq!(step("", &pod, None, 299).request, None);
    assert_eq!(step("", &pod, None, 300).request, Some(Request::ReadEvents));
    for (cause, looks, again) in
        [(Cause::Slow, 0, 302), (Cause::Slow, 3, 316), (Cause::Slow, 99, 600), (Cause::Volume, 0, 600)]
    {
        let clue = Clue { diagnosis: Diagnosis::new(cause, "why"), at: at(300), looks, is_guess: false };
        assert_eq!(step("", &pod, Some(&clue), 300), Step { request: flag_write(cause, true), wake: Some(at(again)) });
    }
}

#[test]
fn a_healthy_init_container_is_never_stuck() {
    assert_eq!(step("", &waiting(Problem::None), None, 99_999), Step::default());
}

#[test]
fn a_failing_init_containers_next_try_does_not_clear_the_flag_at_once() {
    let pod = flagged(waiting(Problem::Retrying(at(400))), Cause::InitFailing);
    assert_eq!(step("", &pod, None, 401), Step { request: None, wake: Some(at(460)) });
    assert_eq!(step("", &pod, None, 460).request, UNFLAG);
}

#[test]
fn the_flag_clears_when_the_pod_starts_but_not_when_it_fails_unstarted() {
    assert_eq!(step("", &flagged(running(), Cause::Slow), None, 0).request, UNFLAG);
    assert_eq!(step("pending: []", &flagged(shown(Cause::Slow), Cause::Slow), None, 999).request, UNFLAG);
    let failed = Pod { phase: Phase::Failed, ..flagged(shown(Cause::Slow), Cause::Slow) };
    assert_eq!(step("", &failed, None, 999), Step::default());
}

const FAIL: &str = "pending: [{action: fail}]\nannotations: {allow: [pending]}";

#[test]
fn a_pod_is_flagged_first_and_then_failed_in_the_way_that_lasts() {
    let mut pod = shown(Cause::ImagePull);
    assert_eq!(step(FAIL, &pod, None, 300).request, flag_write(Cause::ImagePull, true));
    pod = flagged(pod, Cause::ImagePull);
    assert_eq!(means(step(FAIL, &pod, None, 300)), Some(Means::Deadline));
    let doomed = |now| {
        decide_with(FAIL, Facts { pod: &pod, policy: None, clue: None, doomed_since: Some(at(300)), slack: None }, now)
    };
    assert_eq!(
        (doomed(479).wake, means(doomed(479)), means(doomed(480))),
        (Some(at(480)), None, Some(Means::PhaseAfterDeadline))
    );
    pod.startup.as_mut().unwrap().binding = Binding::Unscheduled;
    assert_eq!(means(step(FAIL, &pod, None, 300)), Some(Means::Phase));
}

#[test]
fn slow_exempt_and_garbled_pods_are_only_flagged() {
    let stuck = |cause| flagged(shown(cause), cause);
    for pod in [
        stuck(Cause::Slow),
        Pod { exempt: true, ..stuck(Cause::Volume) },
        wishing(stuck(Cause::Volume), &[("pending-timeout", "1 h")]),
    ] {
        assert_eq!(step(FAIL, &pod, None, 9999), Step::default());
    }
    assert_eq!(
        means(step("pending: [{causes: {Slow: {action: delete}}}]", &stuck(Cause::Slow), None, 300)),
        Some(Means::Delete)
    );
}

#[test]
fn an_old_look_at_the_events_fails_no_pod() {
    let pod = flagged(waiting(Problem::Unexplained), Cause::Volume);
    for (looked, now, expected) in [(299, 300, None), (300, 360, None), (300, 359, Some(Means::Deadline))] {
        let clue = Clue { diagnosis: Diagnosis::new(Cause::Volume, "why"), at: at(looked), looks: 0, is_guess: false };
        assert_eq!(means(step(FAIL, &pod, Some(&clue), now)), expected);
    }
}

#[test]
fn the_sweeper_comes_later_and_leaves_an_agents_flag_alone() {
    let sweep = |yaml, pod: &Pod, now| {
        decide_with(yaml, Facts { pod, policy: None, clue: None, doomed_since: None, slack: Some(seconds(30)) }, now)
    };
    let pod = shown(Cause::ImagePull);
    assert_eq!(
        (sweep("", &pod, 329).request, sweep("", &pod, 330).request),
        (None, flag_write(Cause::ImagePull, true))
    );
    assert_eq!(sweep(FAIL, &flagged(pod, Cause::ImagePull), 310).request, None);
    assert_eq!(sweep("", &flagged(waiting(Problem::Unexplained), Cause::Volume), 999), Step::default());
}

#[test]
fn events_that_could_not_be_read_remove_no_pod() {
    let pod = flagged(waiting(Problem::Unexplained), Cause::Slow);
    for (is_guess, expected) in [(false, Some(Means::Delete)), (true, None)] {
        let clue = Clue { diagnosis: Diagnosis::new(Cause::Slow, "why"), at: at(300), looks: 0, is_guess };
        assert_eq!(means(step("pending: [{causes: {Slow: {action: delete}}}]", &pod, Some(&clue), 300)), expected);
    }
}
