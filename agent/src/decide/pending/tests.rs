use super::*;
use crate::decide::{
    fixtures::{at, config, running, waiting},
    policy::Policy,
};

fn step(yaml: &str, pod: &Pod, clue: Option<&Clue>, now: i64) -> Step {
    decide(pod, Policy::of(pod, &config(yaml)).pending.as_ref(), clue, at(now))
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
        let clue = Clue { diagnosis: Diagnosis::new(cause, "why"), at: at(300), looks };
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
