mod finalizer_conflict;
mod gone_nodes;
mod isolation;
mod owners;

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::messages::{AckResult, Action, Input, Report, WatchEvent, WatchKind};
use super::request::{Reply, Request, Write};
use super::snapshot::Snapshot;
use super::state::{Engine, EngineOptions};
use crate::fixtures::{annotated, at, config, edited, failed_reply, seconds, waiting};
use crate::hold::{Outcome, Release};
use crate::pending::{Cause, Diagnosis, Evidence, Scheduling, StartupProblem};
use crate::pod::{Role, Time, Uid};
use crate::{kube::Failure, telemetry::Metrics};

const WAIT_FOR_A: &str = "consumers: {a: }\nhold: [{waitFor: [a]}]";

/// An engine whose first list is in, with a hand on its clock.
struct TestEngine {
    engine: Engine,
    now: Time,
    /// The latest request about each pod.
    sent: HashMap<Uid, Request>,
}

impl TestEngine {
    fn new(yaml: &str) -> Self {
        Self::with_options(
            EngineOptions {
                dry_run: false,
                role: Role::Agent,
            },
            yaml,
        )
    }

    fn with_options(options: EngineOptions, yaml: &str) -> Self {
        let mut test = Self {
            engine: Engine::new(options, Arc::new(config(yaml)), 1, at(0)),
            now: at(0),
            sent: HashMap::new(),
        };
        for kind in WatchKind::all_for(options.role) {
            for event in [
                WatchEvent::ListStarted { rewound: false },
                WatchEvent::ListDone,
                WatchEvent::Healthy(true),
            ] {
                test.input(Input::Watch(*kind, event));
            }
        }
        test
    }

    fn actions(&mut self) -> Vec<Action> {
        let actions: Vec<_> = std::iter::from_fn(|| self.engine.poll_action(self.now)).collect();
        for action in &actions {
            if let Action::Send(pod, request) = action {
                self.sent.insert(pod.uid.clone(), request.clone());
            }
        }
        actions
    }

    fn input(&mut self, input: Input) -> Vec<Action> {
        self.engine.handle(input, self.now);
        self.actions()
    }

    fn watch(&mut self, event: WatchEvent) -> Vec<Action> {
        self.input(Input::Watch(
            WatchKind::all_for(self.engine.options.role)[0],
            event,
        ))
    }

    fn see(&mut self, pod: &Snapshot) -> Vec<Action> {
        self.watch(WatchEvent::Seen(Box::new(pod.clone())))
    }

    fn ack(&mut self, uid: &str) -> Vec<Action> {
        self.input(Input::Ack(7, "a".into(), uid.into()))
    }

    /// Plays the API server's success for the one write among `actions`.
    fn store(&mut self, pod: &mut Snapshot, actions: &[Action]) -> Vec<Action> {
        let [write] = writes(actions)[..] else {
            panic!("expected one write: {actions:?}")
        };
        write.apply(pod);
        pod.id.resource_version += 1;
        self.succeed(pod)
    }

    /// Answers the latest write or read of the pod.
    fn succeed(&mut self, pod: &Snapshot) -> Vec<Action> {
        let reply = match self.sent[&pod.id.uid].clone() {
            Request::Write(write) => Reply::Write(write, Ok(Some(Box::new(pod.clone())))),
            Request::ReadPod => Reply::Pod(Ok(Box::new(pod.clone()))),
            other => panic!("{other:?}"),
        };
        self.input(Input::Reply(pod.id.uid.clone(), reply))
    }

    fn find_no_evidence(&mut self, uid: &str) -> Vec<Action> {
        let Request::ReadEvidence(lookup) = self.sent[uid] else {
            panic!("{:?}", self.sent[uid])
        };
        self.input(Input::Reply(
            uid.into(),
            Reply::Evidence(lookup, Ok(Evidence::default())),
        ))
    }

    fn gauges(&self) -> Metrics {
        let metrics = Metrics::new();
        self.engine.set_gauges(&metrics, self.now);
        metrics
    }

    fn hold(&mut self, mut pod: Snapshot) -> Snapshot {
        let actions = self.see(&pod);
        self.store(&mut pod, &actions);
        pod
    }

    fn fail(&mut self, uid: &str, failure: Failure) -> Vec<Action> {
        self.input(Input::Reply(
            uid.into(),
            failed_reply(self.sent[uid].clone(), failure),
        ))
    }

    fn sleep(&mut self) -> Vec<Action> {
        self.now = self.engine.poll_timeout().expect("a timer");
        self.actions()
    }
}

fn writes(actions: &[Action]) -> Vec<&Write> {
    actions
        .iter()
        .filter_map(|action| {
            if let Action::Send(_, Request::Write(write)) = action {
                Some(write)
            } else {
                None
            }
        })
        .collect()
}

fn reports(actions: &[Action]) -> Vec<&Report> {
    actions
        .iter()
        .filter_map(|action| {
            if let Action::Report(_, report) = action {
                Some(report)
            } else {
                None
            }
        })
        .collect()
}

fn running() -> Snapshot {
    crate::fixtures::running().into()
}

fn finished(second: i64) -> Snapshot {
    crate::fixtures::finished(second).into()
}

fn numbered(number: usize, pod: Snapshot) -> Snapshot {
    edited(pod, |pod| pod.id.uid = format!("u{number}").into())
}

const UNAVAILABLE: Failure = Failure::Unavailable { retry_after: None };

#[test]
fn an_acknowledgement_is_answered_only_once_it_is_stored() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let mut pod = test.hold(finished(0));
    let actions = test.ack("u1");
    assert_eq!(actions.len(), 1);
    assert!(
        test.store(&mut pod, &actions)
            .contains(&Action::Answer(7, AckResult::Stored))
    );
}

#[test]
fn an_acknowledgement_that_could_not_be_stored_is_refused_and_tried_again() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    test.hold(finished(0));
    let first = test.ack("u1");
    assert_eq!(
        test.fail("u1", UNAVAILABLE),
        [Action::Answer(7, AckResult::CannotStoreNow)]
    );
    assert_eq!(test.sleep(), first);
}

#[test]
fn only_a_pod_that_was_seen_to_go_is_known_to_be_gone() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    test.hold(running());
    test.watch(WatchEvent::Gone("u1".into()));
    assert_eq!(test.ack("u1"), [Action::Answer(7, AckResult::NoSuchPod)]);
    assert_eq!(test.ack("u9"), [Action::Answer(7, AckResult::NotSeen)]);
    test.watch(WatchEvent::Healthy(false));
    assert_eq!(
        test.ack("u9"),
        [Action::Answer(7, AckResult::CannotStoreNow)]
    );
}

#[test]
fn an_old_watch_event_does_not_repeat_a_write() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    test.hold(running());
    assert_eq!(test.see(&running()), []);
    test.watch(WatchEvent::ListStarted { rewound: true });
    assert_eq!(writes(&test.see(&running())).len(), 1);
}

#[test]
fn a_release_that_is_answered_with_the_pod_as_it_was_is_not_repeated() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let pod = test.hold(finished(0));
    let pod = edited(pod, |pod| {
        pod.deletion = Some(at(0));
        pod.id.resource_version = 9;
    });
    test.see(&pod);
    test.ack("u1");
    let actions = test.succeed(&pod);
    assert!(actions.contains(&Action::Answer(7, AckResult::Stored)) && writes(&actions).is_empty());
    assert_eq!(test.see(&pod), []);
}

#[test]
fn a_release_that_removes_the_pod_sends_no_condition_and_needs_no_pod_in_reply() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let pod = edited(test.hold(finished(0)), |pod| {
        pod.deletion = Some(at(0));
        pod.hold.is_kept_only_by_hold = true;
        pod.id.resource_version = 9;
    });
    test.see(&pod);
    let actions = test.ack("u1");
    let [Write::Hold(release)] = writes(&actions)[..] else {
        panic!("{actions:?}")
    };
    assert!(release.ends() && release.conditions("u1").is_empty());

    let reply = Reply::Write(Write::Hold(release.clone()), Ok(None));
    let actions = test.input(Input::Reply("u1".into(), reply));
    assert!(actions.contains(&Action::Answer(7, AckResult::Stored)));
    assert_eq!(reports(&actions).len(), 1);
    assert!(writes(&actions).is_empty());
    assert_eq!(test.see(&pod), []);
}

#[test]
fn a_release_whose_reply_is_lost_is_still_reported_once() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    test.hold(finished(0));
    assert_eq!(writes(&test.sleep()).len(), 1);
    assert_eq!(test.fail("u1", UNAVAILABLE), []);
    assert_eq!(reports(&test.watch(WatchEvent::Gone("u1".into()))).len(), 1);
    assert_eq!(
        (test.engine.pods.len(), test.engine.poll_timeout()),
        (0, None)
    );
}

#[test]
fn a_pod_that_goes_before_its_finalizer_is_on_is_missed_once() {
    for failure in [Failure::Gone, Failure::Terminating] {
        let mut test = TestEngine::new(WAIT_FOR_A);
        test.see(&running());
        assert_eq!(reports(&test.fail("u1", failure)), [&Report::Missed]);
        assert_eq!(test.watch(WatchEvent::Gone("u1".into())), []);
    }
}

#[test]
fn a_relist_forgets_the_pods_that_it_does_not_show() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    test.hold(finished(0));
    test.watch(WatchEvent::ListStarted { rewound: false });
    test.watch(WatchEvent::ListDone);
    assert_eq!(
        (
            test.engine.pod_count(),
            test.engine.holds("a", 0, 9, at(0)).items.len()
        ),
        (0, 0)
    );
}

/// Fails every request until the clock shows `end`, and returns the pods that they were for.
fn fail_until(
    test: &mut TestEngine,
    actions: &mut Vec<Action>,
    failure: Failure,
    end: Time,
) -> Vec<Uid> {
    let mut sent = vec![];
    while test.now < end {
        match actions.pop() {
            Some(Action::Send(pod, _)) => {
                actions.extend(test.fail(&pod.uid, failure));
                sent.push(pod.uid);
            }
            _ => actions.extend(test.sleep()),
        }
    }
    sent
}

#[test]
fn an_outage_slows_all_pods_to_one_probe_at_a_time() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let mut actions = (0..1000)
        .flat_map(|n| test.see(&numbered(n, running())))
        .collect();
    let sent = fail_until(&mut test, &mut actions, UNAVAILABLE, at(60)).len();
    assert!((10..30).contains(&sent), "{sent} requests in a minute");
}

#[test]
fn pods_that_are_refused_again_and_again_do_not_add_up_to_a_flood() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let mut actions = (0..8)
        .flat_map(|n| test.see(&numbered(n, running())))
        .collect();
    let sent = fail_until(&mut test, &mut actions, Failure::Refused, at(4)).len();
    assert!((9..=8 + 4 * 4).contains(&sent), "{sent} requests in 4 s");
}

#[test]
fn retry_after_pauses_every_request() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    test.see(&running());
    test.fail(
        "u1",
        Failure::Unavailable {
            retry_after: Some(seconds(4)),
        },
    );
    assert_eq!(test.see(&numbered(2, running())), []);
    while test.sleep().is_empty() {}
    assert!((at(4)..=at(5)).contains(&test.now), "{}", test.now);
}

#[test]
fn after_a_retry_after_each_pool_sends_one_probe_and_a_success_lets_the_rest_go() {
    let mut test = TestEngine::new("hold: [{delay: 1}]");
    for number in 0..20 {
        test.hold(numbered(number, finished(0)));
    }
    test.see(&numbered(20, running()));
    test.fail(
        "u20",
        Failure::Unavailable {
            retry_after: Some(seconds(2)),
        },
    );
    for number in 21..40 {
        assert_eq!(test.see(&numbered(number, running())), []);
    }
    test.now = at(3);
    let probes = test.actions();
    assert_eq!(
        writes(&probes)
            .iter()
            .map(|write| write.can_remove())
            .collect::<Vec<_>>(),
        [false, true]
    );
    assert!(writes(&test.store(&mut numbered(21, running()), &probes[..1])).len() >= 8);
}

#[test]
fn a_flood_of_releases_takes_no_room_from_new_pods() {
    let mut test = TestEngine::new("hold: [{delay: 5}]");
    for number in 0..100 {
        test.hold(numbered(number, finished(0)));
    }
    assert_eq!(writes(&test.sleep()).len(), 8);
    let holds: Vec<_> = (100..200)
        .flat_map(|number| test.see(&numbered(number, running())))
        .collect();
    assert_eq!(
        writes(&holds)
            .iter()
            .map(|write| write.can_remove())
            .collect::<Vec<_>>(),
        [false; 8]
    );
}

#[test]
fn releases_yield_to_a_burst_of_new_pods_until_it_ends_or_for_a_second() {
    for (last_new_pod, all_places_at) in [(4_960, 5_000), (5_200, 5_250), (9_000, 6_000)] {
        let mut test = TestEngine::new("hold: [{delay: 5}]");
        for number in 0..100 {
            test.hold(numbered(number, finished(0)));
        }
        let mut sent_at = vec![];
        for millisecond in (4_960..7_000).step_by(10) {
            test.now = at(0) + Duration::from_millis(millisecond);
            sent_at.extend(writes(&test.actions()).iter().map(|_| millisecond));
            if millisecond <= last_new_pod {
                test.hold(numbered(millisecond as usize, running()));
            }
        }
        assert_eq!(
            sent_at[..8],
            [&[5_000; 2][..], &[all_places_at; 6]].concat()
        );
        assert!(
            sent_at[8] >= 5_500,
            "no more go until those, which get no answer, count as slow"
        );
    }
}

#[test]
fn a_writer_that_undoes_every_write_gets_ever_fewer() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let mut actions = test.see(&running());
    let mut sent = 0;
    while test.now < at(60) {
        actions = if writes(&actions).is_empty() {
            test.sleep()
        } else {
            sent += 1;
            test.succeed(&running())
        };
    }
    assert!((4..10).contains(&sent), "{sent} writes in a minute");
}

#[test]
fn a_bad_annotation_is_reported_once() {
    let mut test = TestEngine::new("");
    let pod = annotated(running(), &[("delay", "soon")]);
    assert_eq!(reports(&test.see(&pod)).len(), 1);
    assert_eq!(test.see(&pod), []);
}

#[test]
fn a_dry_run_writes_only_to_end_real_holds() {
    let mut test = TestEngine::with_options(
        EngineOptions {
            dry_run: true,
            role: Role::Agent,
        },
        "hold: [{delay: 5}]",
    );
    let actions = [test.see(&finished(0)), test.see(&finished(0)), test.sleep()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
    assert!(matches!(
        reports(&actions)[..],
        [
            Report::Wrote { dry_run: true, .. },
            Report::Wrote { dry_run: true, .. }
        ]
    ));
    assert!(writes(&actions).is_empty());

    let held = TestEngine::new("hold: [{delay: 9}]").hold(numbered(2, finished(0)));
    assert_eq!(test.see(&held), []);
    assert!(writes(&test.sleep())[0].can_remove());
    assert_eq!(test.now, at(9));
}

#[test]
fn a_dry_run_logs_each_step_once_and_says_of_no_acknowledgement_that_it_is_stored() {
    let rules = "ttl: [{afterSuccess: 1}]\npending: [{match: {ownerKinds: [Job]}, timeout: 0, action: delete}]";
    let options = EngineOptions {
        dry_run: true,
        role: Role::Agent,
    };
    let mut test = TestEngine::with_options(options, &format!("{WAIT_FOR_A}\n{rules}"));
    let logged = |actions: Vec<Action>| -> Vec<_> {
        assert!(writes(&actions).is_empty());
        let name = |report| match report {
            &Report::Wrote {
                write: Write::Hold(ref write),
                ..
            } => {
                if write.begins() {
                    "held"
                } else {
                    "released"
                }
            }
            Report::Wrote {
                write,
                dry_run: true,
                ..
            } => write.attempt().unwrap().into_str(),
            other => panic!("{other:?}"),
        };
        reports(&actions).into_iter().map(name).collect()
    };
    assert_eq!(logged(test.see(&finished(0))), ["held"]);
    assert_eq!(
        (
            test.gauges().held_pods.get(),
            test.engine.holds("a", 0, 9, at(0)).items.len()
        ),
        (1, 1)
    );
    let actions = test.ack("u1");
    assert!(actions.contains(&Action::Answer(7, AckResult::NothingToStore)));
    assert_eq!(
        [logged(actions), logged(test.sleep())],
        [["released"], ["Delete"]]
    );

    let stuck = numbered(
        2,
        waiting(StartupProblem::Reported(Diagnosis::new(
            Cause::InvalidImage,
            "why",
        ))),
    );
    assert_eq!(
        [
            logged(test.see(&stuck)),
            logged(test.find_no_evidence("u2"))
        ]
        .concat(),
        ["held", "Flag", "Delete"]
    );
    assert_eq!(test.engine.poll_timeout(), None);
    assert_eq!(test.watch(WatchEvent::Gone("u2".into())), []);
}

#[test]
fn a_dry_run_takes_back_the_hold_and_the_flag_of_a_rule_that_is_removed() {
    let rules = "hold: [{}]\npending: [{timeout: 0}]";
    let mut test = TestEngine::with_options(
        EngineOptions {
            dry_run: true,
            role: Role::Agent,
        },
        rules,
    );
    test.see(&waiting(StartupProblem::Reported(Diagnosis::new(
        Cause::InvalidImage,
        "why",
    ))));
    test.find_no_evidence("u1");
    assert_eq!(
        test.sleep(),
        [],
        "a flag that the status bears out costs no more look-ups"
    );
    for (yaml, count) in [("pending: []", 0), (rules, 1)] {
        let mut actions = test.input(Input::Config(Arc::new(config(yaml))));
        if count > 0 {
            actions.extend(test.find_no_evidence("u1"));
        }
        assert_eq!(
            (reports(&actions).len(), writes(&actions).len()),
            (2, 0),
            "{actions:?}"
        );
        let gauges = test.gauges();
        let stuck = gauges.stuck_pods.with(["team-a", "InvalidImage"]).get();
        assert_eq!(
            (gauges.held_pods.get(), stuck, gauges.overdue_holds.get()),
            (count, count, 0)
        );
    }
}

#[test]
fn annotations_past_the_budget_are_dropped() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    for number in 0..3 {
        test.hold(numbered(
            number,
            edited(finished(0), |pod| {
                pod.details = Some("x".repeat(1 << 20).into())
            }),
        ));
    }
    let kept: Vec<_> = test
        .engine
        .holds("a", 0, 9, at(0))
        .items
        .iter()
        .map(|item| item.pod.details.is_some())
        .collect();
    assert_eq!(kept, [true, true, false]);
}

fn sweeper() -> TestEngine {
    TestEngine::with_options(
        EngineOptions {
            dry_run: false,
            role: Role::Sweeper { slack: seconds(30) },
        },
        "",
    )
}

/// Held for 2m from its stop at 0, and deleted then.
fn abandoned() -> Snapshot {
    edited(TestEngine::new(WAIT_FOR_A).hold(finished(0)), |pod| {
        pod.deletion = Some(at(0))
    })
}

#[test]
fn the_sweeper_reads_a_pod_after_its_slack_and_releases_it_that_long_after_the_deadline() {
    let mut test = sweeper();
    let pod = abandoned();
    assert_eq!(test.see(&pod), []);
    assert_eq!(
        (test.sleep(), test.now),
        (vec![Action::Send(pod.id.clone(), Request::ReadPod)], at(30))
    );
    assert_eq!(test.succeed(&pod), []);
    let actions = test.sleep();
    let [Write::Hold(change)] = writes(&actions)[..] else {
        panic!("{actions:?}")
    };
    let release = Release {
        outcome: Some(Outcome::Swept),
        missing: vec!["a".into()],
    };
    assert_eq!(
        (test.now, change.change.release()),
        (at(150), Some(&release))
    );
}

#[test]
fn the_sweeper_releases_a_pod_that_changes_faster_than_it_can_be_read() {
    let mut test = sweeper();
    let pod = abandoned();
    test.now = at(999);
    assert_eq!(test.see(&pod).len(), 1);
    test.see(&edited(pod.clone(), |pod| pod.id.resource_version = 99));
    assert_eq!(writes(&test.succeed(&pod)).len(), 1);
}

#[test]
fn removals_keep_to_their_limit_in_every_minute() {
    let mut test = TestEngine::new("ttl: [{afterSuccess: 0}]\nlimits: {removalsPerMinute: 3}");
    let mut actions: Vec<_> = (0..7)
        .flat_map(|number| test.see(&numbered(number, finished(0))))
        .collect();
    let mut times = vec![];
    while times.len() < 7 {
        match actions.pop() {
            Some(Action::Send(pod, Request::Write(write))) => {
                times.push(test.now);
                actions.extend(test.input(Input::Reply(pod.uid, Reply::Write(write, Ok(None)))));
            }
            Some(_) => {}
            None => actions = test.sleep(),
        }
    }
    assert_eq!(times, [0, 0, 0, 60, 60, 60, 120].map(at));
}

#[test]
fn a_label_counts_even_if_only_an_outdated_event_shows_it() {
    let mut test = TestEngine::new("consumers: {a: {label: done}}\nhold: [{waitFor: [a]}]");
    test.hold(edited(finished(0), |pod| {
        pod.labels = [("done", "")].into_iter().collect()
    }));
    let actions = test.see(&edited(finished(0), |pod| {
        pod.labels = [("done", "1")].into_iter().collect()
    }));
    assert!(writes(&actions)[0].can_remove());
}

#[test]
fn the_clock_of_a_pod_with_no_node_starts_when_it_is_ungated() {
    let mut test = sweeper();
    for (second, scheduling, cause) in [
        (0, Scheduling::Gated, Cause::Gated),
        (1000, Scheduling::JustUngated, Cause::Slow),
        (1001, Scheduling::Unscheduled, Cause::Unschedulable),
    ] {
        let mut pod = edited(
            waiting(StartupProblem::Reported(Diagnosis::new(cause, "why"))),
            |pod| pod.node = None,
        );
        pod.id.resource_version = second as u64 + 1;
        pod.pending.startup.as_mut().unwrap().scheduling = scheduling;
        test.now = at(second);
        assert_eq!(
            test.input(Input::Watch(
                WatchKind::Pending,
                WatchEvent::Seen(Box::new(pod))
            )),
            []
        );
    }
    assert_eq!((writes(&test.sleep()).len(), test.now), (1, at(1300)));
}

#[test]
fn failing_releases_do_not_keep_a_new_pod_from_being_held() {
    let mut test = TestEngine::new("hold: [{delay: 5}]");
    for number in 0..20 {
        test.hold(numbered(number, finished(0)));
    }
    let mut actions = test.sleep();
    while let Some(Action::Send(pod, _)) = actions.pop() {
        actions.extend(test.fail(&pod.uid, UNAVAILABLE));
    }
    assert_eq!(writes(&test.see(&numbered(999, running()))).len(), 1);
}

#[test]
fn nothing_is_removed_on_a_version_from_before_a_rewind() {
    let mut test = TestEngine::new("ttl: [{afterSuccess: 5}]");
    test.see(&finished(0));
    test.watch(WatchEvent::ListStarted { rewound: true });
    assert_eq!(test.sleep(), []);
    assert!(writes(&test.see(&finished(0)))[0].is_delete());
}

#[test]
fn an_acknowledgement_is_stored_if_a_hold_may_have_been_written_without_a_reply() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let mut pod = finished(0);
    assert_eq!(writes(&test.see(&pod)).len(), 1);
    test.now = at(1000);
    assert_eq!(
        test.fail("u1", UNAVAILABLE),
        [],
        "the deadline has passed, so it is not tried again"
    );
    let actions = test.ack("u1");
    assert!(matches!(actions[..], [Action::Send(..)]), "{actions:?}");
    assert!(
        test.store(&mut pod, &actions)
            .contains(&Action::Answer(7, AckResult::Stored))
    );
}
