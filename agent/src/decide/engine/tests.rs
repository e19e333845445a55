use super::*;
use crate::decide::{
    fixtures::{at, config, finished, running, seconds, waiting, wishing},
    pending::{Binding, Cause, Diagnosis, Problem},
    pod::{Pod, PodRef},
    request::{Failure, Write},
    state::{Outcome, Release},
};

const WAIT_FOR_A: &str = "consumers: {a: }\nhold: [{waitFor: [a]}]";

/// An engine whose first list is in, with a hand on its clock.
struct Bench {
    engine: Engine,
    now: Time,
}

impl Bench {
    fn new(yaml: &str) -> Self {
        Self::with_mode(Mode { dry_run: false, slack: None }, yaml)
    }

    fn with_mode(mode: Mode, yaml: &str) -> Self {
        let mut bench = Self { engine: Engine::new(mode, Arc::new(config(yaml)), 1, at(0)), now: at(0) };
        for source in mode.sources() {
            for event in [WatchEvent::ListStarted { rewound: false }, WatchEvent::ListDone, WatchEvent::Healthy(true)] {
                bench.input(Input::Watch(*source, event));
            }
        }
        bench
    }

    fn actions(&mut self) -> Vec<Action> {
        std::iter::from_fn(|| self.engine.next_action(self.now)).collect()
    }

    fn input(&mut self, input: Input) -> Vec<Action> {
        self.engine.handle(input, self.now);
        self.actions()
    }

    fn watch(&mut self, event: WatchEvent) -> Vec<Action> {
        self.input(Input::Watch(self.engine.mode.sources()[0], event))
    }

    fn see(&mut self, pod: &Pod) -> Vec<Action> {
        self.watch(WatchEvent::Seen(Box::new(pod.clone())))
    }

    fn ack(&mut self, uid: &str) -> Vec<Action> {
        self.input(Input::Ack { ticket: 7, consumer: "a".into(), uid: uid.into() })
    }

    /// Plays the API server's success for the one write among `actions`.
    fn store(&mut self, pod: &mut Pod, actions: &[Action]) -> Vec<Action> {
        let [write] = writes(actions)[..] else { panic!("expected one write: {actions:?}") };
        write.apply(pod);
        pod.id.version += 1;
        self.input(Input::Reply { uid: pod.id.uid.clone(), reply: Reply::Done(Some(Box::new(pod.clone()))) })
    }

    fn hold(&mut self, mut pod: Pod) -> Pod {
        let actions = self.see(&pod);
        self.store(&mut pod, &actions);
        pod
    }

    fn fail(&mut self, uid: &str, failure: Failure) -> Vec<Action> {
        self.input(Input::Reply { uid: uid.into(), reply: Reply::Failed(failure) })
    }

    fn sleep(&mut self) -> Vec<Action> {
        self.now = self.engine.next_wake().expect("a timer");
        self.actions()
    }
}

fn writes(actions: &[Action]) -> Vec<&Write> {
    actions
        .iter()
        .filter_map(|action| if let Action::Send(_, Request::Write(write)) = action { Some(write) } else { None })
        .collect()
}

fn reports(actions: &[Action]) -> Vec<&Report> {
    actions
        .iter()
        .filter_map(|action| if let Action::Report(_, report) = action { Some(report) } else { None })
        .collect()
}

fn numbered(number: usize, pod: Pod) -> Pod {
    Pod { id: PodRef { uid: format!("u{number}").into(), ..pod.id.clone() }, ..pod }
}

const AWAY: Failure = Failure::Unavailable { retry_after: None };

#[test]
fn an_acknowledgement_is_answered_only_once_it_is_stored() {
    let mut bench = Bench::new(WAIT_FOR_A);
    let mut pod = bench.hold(finished(0));
    let actions = bench.ack("u1");
    assert_eq!(actions.len(), 1);
    assert!(bench.store(&mut pod, &actions).contains(&Action::Answer(7, AckResult::Stored)));
}

#[test]
fn an_acknowledgement_that_could_not_be_stored_is_refused_and_tried_again() {
    let mut bench = Bench::new(WAIT_FOR_A);
    bench.hold(finished(0));
    let first = bench.ack("u1");
    assert_eq!(bench.fail("u1", AWAY), [Action::Answer(7, AckResult::CannotStoreNow)]);
    assert_eq!(bench.sleep(), first);
}

#[test]
fn only_a_current_view_says_that_there_is_no_such_pod() {
    let mut bench = Bench::new(WAIT_FOR_A);
    assert_eq!(bench.ack("u9"), [Action::Answer(7, AckResult::NoSuchPod)]);
    bench.watch(WatchEvent::Healthy(false));
    assert_eq!(bench.ack("u9"), [Action::Answer(7, AckResult::CannotStoreNow)]);
}

#[test]
fn an_old_watch_event_does_not_repeat_a_write() {
    let mut bench = Bench::new(WAIT_FOR_A);
    bench.hold(running());
    assert_eq!(bench.see(&running()), []);
    bench.watch(WatchEvent::ListStarted { rewound: true });
    assert_eq!(writes(&bench.see(&running())).len(), 1);
}

#[test]
fn a_release_that_is_answered_with_the_pod_as_it_was_is_not_repeated() {
    let mut bench = Bench::new(WAIT_FOR_A);
    let pod = bench.hold(finished(0));
    let pod = Pod { deletion: Some(at(0)), id: PodRef { version: 9, ..pod.id.clone() }, ..pod };
    bench.see(&pod);
    bench.ack("u1");
    let actions = bench.input(Input::Reply { uid: "u1".into(), reply: Reply::Done(Some(Box::new(pod.clone()))) });
    assert!(actions.contains(&Action::Answer(7, AckResult::Stored)) && writes(&actions).is_empty());
    assert_eq!(bench.see(&pod), []);
}

#[test]
fn a_release_whose_reply_is_lost_is_still_reported_once() {
    let mut bench = Bench::new(WAIT_FOR_A);
    bench.hold(finished(0));
    assert_eq!(writes(&bench.sleep()).len(), 1);
    assert_eq!(bench.fail("u1", AWAY), []);
    assert_eq!(reports(&bench.watch(WatchEvent::Gone("u1".into()))).len(), 1);
    assert_eq!((bench.engine.pods.len(), bench.engine.next_wake()), (0, None));
}

#[test]
fn a_pod_that_goes_before_its_finalizer_is_on_is_missed_once() {
    for failure in [Failure::Gone, Failure::TooLate] {
        let mut bench = Bench::new(WAIT_FOR_A);
        bench.see(&running());
        assert_eq!(reports(&bench.fail("u1", failure)), [&Report::Missed]);
        assert_eq!(bench.watch(WatchEvent::Gone("u1".into())), []);
    }
}

#[test]
fn a_relist_forgets_the_pods_that_it_does_not_show() {
    let mut bench = Bench::new(WAIT_FOR_A);
    bench.hold(finished(0));
    bench.watch(WatchEvent::ListStarted { rewound: false });
    bench.watch(WatchEvent::ListDone);
    assert_eq!((bench.engine.census(at(0)).pods, bench.engine.holds("a", 0, 9, at(0)).items.len()), (0, 0));
}

/// Fails every request until the clock shows `end`, and returns the pods that they were for.
fn fail_until(bench: &mut Bench, actions: &mut Vec<Action>, failure: Failure, end: Time) -> Vec<Uid> {
    let mut sent = vec![];
    while bench.now < end {
        match actions.pop() {
            Some(Action::Send(pod, _)) => {
                actions.extend(bench.fail(&pod.uid, failure));
                sent.push(pod.uid);
            }
            _ => actions.extend(bench.sleep()),
        }
    }
    sent
}

#[test]
fn an_outage_slows_all_pods_to_one_probe_at_a_time() {
    let mut bench = Bench::new(WAIT_FOR_A);
    let mut actions = (0..1000).flat_map(|n| bench.see(&numbered(n, running()))).collect();
    let sent = fail_until(&mut bench, &mut actions, AWAY, at(60)).len();
    assert!((10..30).contains(&sent), "{sent} requests in a minute");
}

#[test]
fn pods_that_are_refused_again_and_again_do_not_add_up_to_a_flood() {
    let mut bench = Bench::new(WAIT_FOR_A);
    let mut actions = (0..8).flat_map(|n| bench.see(&numbered(n, running()))).collect();
    let sent = fail_until(&mut bench, &mut actions, Failure::Refused, at(4)).len();
    assert!((9..=8 + 4 * 4).contains(&sent), "{sent} requests in 4 s");
}

#[test]
fn a_new_pod_does_not_wait_behind_all_that_are_refused() {
    let mut bench = Bench::new(WAIT_FOR_A);
    let mut actions = (0..100).flat_map(|n| bench.see(&numbered(n, running()))).collect();
    fail_until(&mut bench, &mut actions, Failure::Refused, at(30));
    let new = numbered(100, running());
    actions.extend(bench.see(&new));
    assert!(fail_until(&mut bench, &mut actions, Failure::Refused, at(70)).contains(&new.id.uid));
}

#[test]
fn retry_after_pauses_every_request() {
    let mut bench = Bench::new(WAIT_FOR_A);
    bench.see(&running());
    bench.fail("u1", Failure::Unavailable { retry_after: Some(seconds(4)) });
    assert_eq!(bench.see(&numbered(2, running())), []);
    while bench.sleep().is_empty() {}
    assert!((at(4)..=at(5)).contains(&bench.now), "{}", bench.now);
}

#[test]
fn a_flood_of_releases_takes_no_room_from_new_pods() {
    let mut bench = Bench::new("hold: [{delay: 5}]");
    for number in 0..100 {
        bench.hold(numbered(number, finished(0)));
    }
    assert_eq!(writes(&bench.sleep()).len(), 8);
    let holds: Vec<_> = (100..200).flat_map(|number| bench.see(&numbered(number, running()))).collect();
    assert_eq!(writes(&holds).iter().map(|write| write.can_remove()).collect::<Vec<_>>(), [false; 8]);
}

#[test]
fn releases_yield_to_a_rush_of_new_pods_until_it_ends_or_for_a_second() {
    for (last_new_pod, all_places_at) in [(4_960, 5_000), (5_200, 5_250), (9_000, 6_000)] {
        let mut bench = Bench::new("hold: [{delay: 5}]");
        for number in 0..100 {
            bench.hold(numbered(number, finished(0)));
        }
        let mut sent_at = vec![];
        for millisecond in (4_960..7_000).step_by(10) {
            bench.now = at(0) + Duration::from_millis(millisecond);
            sent_at.extend(writes(&bench.actions()).iter().map(|_| millisecond));
            if millisecond <= last_new_pod {
                bench.hold(numbered(millisecond as usize, running()));
            }
        }
        assert_eq!(sent_at, [&[5_000; 2][..], &[all_places_at; 6]].concat());
    }
}

#[test]
fn a_writer_that_undoes_every_write_gets_ever_fewer() {
    let mut bench = Bench::new(WAIT_FOR_A);
    let mut actions = bench.see(&running());
    let mut sent = 0;
    while bench.now < at(60) {
        actions = if writes(&actions).is_empty() {
            bench.sleep()
        } else {
            sent += 1;
            bench.input(Input::Reply { uid: "u1".into(), reply: Reply::Done(Some(Box::new(running()))) })
        };
    }
    assert!((10..25).contains(&sent), "{sent} writes in a minute");
}

#[test]
fn a_bad_annotation_is_reported_once() {
    let mut bench = Bench::new("");
    let pod = wishing(running(), &[("delay", "soon")]);
    assert_eq!(reports(&bench.see(&pod)).len(), 1);
    assert_eq!(bench.see(&pod), []);
}

#[test]
fn a_dry_run_writes_only_to_end_real_holds() {
    let mut bench = Bench::with_mode(Mode { dry_run: true, slack: None }, "hold: [{delay: 5}]");
    let actions =
        [bench.see(&finished(0)), bench.see(&finished(0)), bench.sleep()].into_iter().flatten().collect::<Vec<_>>();
    assert!(matches!(
        reports(&actions)[..],
        [Report::Wrote { pretended: true, .. }, Report::Wrote { pretended: true, .. }]
    ));
    assert!(writes(&actions).is_empty());

    let held = Bench::new("hold: [{delay: 9}]").hold(numbered(2, finished(0)));
    assert_eq!(bench.see(&held), []);
    assert!(writes(&bench.sleep())[0].can_remove());
    assert_eq!(bench.now, at(9));
}

#[test]
fn annotations_past_the_budget_are_dropped() {
    let mut bench = Bench::new(WAIT_FOR_A);
    for number in 0..3 {
        bench.hold(numbered(number, Pod { annotations: Some("x".repeat(1 << 20).into()), ..finished(0) }));
    }
    let kept: Vec<_> =
        bench.engine.holds("a", 0, 9, at(0)).items.iter().map(|item| item.pod.annotations.is_some()).collect();
    assert_eq!(kept, [true, true, false]);
}

fn sweeper() -> Bench {
    Bench::with_mode(Mode { dry_run: false, slack: Some(seconds(30)) }, "")
}

/// Held for 2m from its stop at 0, and deleted then.
fn abandoned() -> Pod {
    Pod { deletion: Some(at(0)), ..Bench::new(WAIT_FOR_A).hold(finished(0)) }
}

fn found(pod: &Pod) -> Input {
    Input::Reply { uid: pod.id.uid.clone(), reply: Reply::Done(Some(Box::new(pod.clone()))) }
}

#[test]
fn the_sweeper_reads_a_pod_after_its_slack_and_releases_it_that_long_after_the_deadline() {
    let (mut bench, pod) = (sweeper(), abandoned());
    assert_eq!(bench.see(&pod), []);
    assert_eq!((bench.sleep(), bench.now), (vec![Action::Send(pod.id.clone(), Request::ReadPod)], at(30)));
    assert_eq!(bench.input(found(&pod)), []);
    let actions = bench.sleep();
    let [Write::Hold(change)] = writes(&actions)[..] else { panic!("{actions:?}") };
    let release = Release { outcome: Some(Outcome::Swept), missing: vec!["a".into()] };
    assert_eq!((bench.now, change.release.as_ref()), (at(150), Some(&release)));
}

#[test]
fn the_sweeper_releases_a_pod_that_changes_faster_than_it_can_be_read() {
    let (mut bench, pod) = (sweeper(), abandoned());
    bench.now = at(999);
    assert_eq!(bench.see(&pod).len(), 1);
    bench.see(&Pod { id: PodRef { version: 99, ..pod.id.clone() }, ..pod.clone() });
    assert_eq!(writes(&bench.input(found(&pod))).len(), 1);
}

#[test]
fn removals_keep_to_their_limit_in_every_minute() {
    let mut bench = Bench::new("ttl: [{afterSuccess: 0}]\nlimits: {removalsPerMinute: 3}");
    let mut actions: Vec<_> = (0..7).flat_map(|number| bench.see(&numbered(number, finished(0)))).collect();
    let mut times = vec![];
    while times.len() < 7 {
        match actions.pop() {
            Some(Action::Send(pod, _)) => {
                times.push(bench.now);
                actions.extend(bench.input(Input::Reply { uid: pod.uid, reply: Reply::Done(None) }));
            }
            Some(_) => {}
            None => actions = bench.sleep(),
        }
    }
    assert_eq!(times, [0, 0, 0, 60, 60, 60, 120].map(at));
}

#[test]
fn a_label_counts_even_if_only_an_outdated_event_shows_it() {
    let mut bench = Bench::new("consumers: {a: {label: done}}\nhold: [{waitFor: [a]}]");
    bench.hold(Pod { labels: [("done", "")].into_iter().collect(), ..finished(0) });
    let actions = bench.see(&Pod { labels: [("done", "1")].into_iter().collect(), ..finished(0) });
    assert!(writes(&actions)[0].can_remove());
}

#[test]
fn the_clock_of_a_pod_with_no_node_starts_when_it_is_ungated() {
    let mut bench = sweeper();
    for (second, binding, cause) in [
        (0, Binding::Gated, Cause::Gated),
        (1000, Binding::JustUngated, Cause::Slow),
        (1001, Binding::Unscheduled, Cause::Unschedulable),
    ] {
        let mut pod = Pod { node: None, ..waiting(Problem::Shown(Diagnosis::new(cause, "why"))) };
        (pod.id.version, pod.startup.as_mut().unwrap().binding, bench.now) = (second as u64 + 1, binding, at(second));
        assert_eq!(bench.input(Input::Watch(Source::Pending, WatchEvent::Seen(Box::new(pod)))), []);
    }
    assert_eq!((writes(&bench.sleep()).len(), bench.now), (1, at(1300)));
}

#[test]
fn failing_releases_do_not_keep_a_new_pod_from_being_held() {
    let mut bench = Bench::new("hold: [{delay: 5}]");
    for number in 0..20 {
        bench.hold(numbered(number, finished(0)));
    }
    let mut actions = bench.sleep();
    while let Some(Action::Send(pod, _)) = actions.pop() {
        actions.extend(bench.fail(&pod.uid, AWAY));
    }
    assert_eq!(writes(&bench.see(&numbered(999, running()))).len(), 1);
}

#[test]
fn nothing_is_removed_on_a_version_from_before_a_rewind() {
    let mut bench = Bench::new("ttl: [{afterSuccess: 5}]");
    bench.see(&finished(0));
    bench.watch(WatchEvent::ListStarted { rewound: true });
    assert_eq!(bench.sleep(), []);
    assert!(writes(&bench.see(&finished(0)))[0].is_delete());
}
