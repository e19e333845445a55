//! No pod, owner or namespace takes another's turn.

use std::collections::VecDeque;

use super::*;
use crate::hold::{Detach, Lingering};
use crate::{pending::PendingWrite, pod::PodRef};

fn in_namespace(namespace: &str, pod: Snapshot) -> Snapshot {
    edited(pod, |pod| pod.id.namespace = namespace.into())
}

fn invalid_image() -> Snapshot {
    waiting(StartupProblem::Reported(Diagnosis::new(
        Cause::InvalidImage,
        "why",
    )))
}

/// Answers each request with what `fails` gives, or else with success, until `end`. Returns those that succeeded.
fn serve(
    test: &mut TestEngine,
    actions: Vec<Action>,
    end: Time,
    fails: impl Fn(&PodRef) -> Option<Failure>,
) -> Vec<(Time, PodRef)> {
    let mut actions = VecDeque::from(actions);
    let mut done = vec![];
    loop {
        let Some(action) = actions.pop_front() else {
            if test.engine.poll_timeout().is_none_or(|wake| wake > end) {
                return done;
            }
            actions.extend(test.sleep());
            continue;
        };
        if let Action::Send(target, Request::ReadEvidence(_)) = &action {
            actions.extend(test.find_no_evidence(&target.uid));
        }
        let Action::Send(target, Request::Write(write)) = &action else {
            continue;
        };
        if let Some(failure) = fails(target) {
            actions.extend(test.fail(&target.uid, failure));
        } else {
            done.extend(
                (!matches!(write, Write::Pending(PendingWrite::Flag(..))))
                    .then(|| (test.now, target.clone())),
            );
            let mut pod = test.engine.pods[&target.uid].pod.clone();
            actions.extend(test.store(&mut pod, &[action]));
        }
    }
}

#[test]
fn a_first_try_never_waits_behind_a_namespace_that_fails() {
    for failure in [Failure::Refused, UNAVAILABLE] {
        let mut test = TestEngine::new(WAIT_FOR_A);
        let actions = (0..50)
            .flat_map(|n| test.see(&numbered(n, in_namespace("bad", running()))))
            .collect();
        let fails = |pod: &PodRef| (&*pod.namespace == "bad").then_some(failure);
        assert_eq!(serve(&mut test, actions, at(30), fails), []);

        let start = test.now;
        let actions = (50..60)
            .flat_map(|n| test.see(&numbered(n, running())))
            .collect();
        let times: Vec<_> = serve(&mut test, actions, at(40), fails)
            .into_iter()
            .map(|(time, _)| time)
            .collect();
        assert_eq!(times, [start; 10], "{failure:?}");
        assert!(
            matches!(test.ack("u50")[..], [Action::Send(..)]),
            "{failure:?}"
        );
    }
}

#[test]
fn a_pending_action_goes_before_a_backlog_of_ttl_deletes() {
    let mut test = TestEngine::new(
        "ttl: [{afterSuccess: 0}]\npending: [{match: {ownerKinds: [Job]}, timeout: 10, action: delete}]",
    );
    let mut actions: Vec<_> = (0..12_000)
        .flat_map(|n| test.see(&numbered(n, finished(0))))
        .collect();
    actions.extend(test.see(&numbered(12_000, invalid_image())));
    let done = serve(&mut test, actions, at(61), |_| None);
    let turn = done.iter().find(|(_, pod)| &*pod.uid == "u12000");
    assert_eq!(turn.map(|(time, _)| *time), Some(at(10)));
}

#[test]
fn no_backlog_makes_another_namespace_wait_for_the_next_minute() {
    let rules = "ttl: [{afterSuccess: 0}]\npending: [{match: {ownerKinds: [Job]}, timeout: 0, action: delete}]";
    for (backlog, arrival) in [finished(0), invalid_image()]
        .iter()
        .flat_map(|pod| [1, 30, 59, 100].map(|at| (pod, at)))
    {
        let mut test = TestEngine::new(rules);
        let actions = (0..500)
            .flat_map(|n| test.see(&numbered(n, in_namespace("busy", backlog.clone()))))
            .collect();
        let mut done = serve(&mut test, actions, at(arrival), |_| None);
        test.now = at(arrival);
        let actions = (500..530)
            .flat_map(|n| test.see(&numbered(n, finished(0))))
            .collect();
        done.extend(serve(&mut test, actions, at(200), |_| None));

        let own: Vec<_> = done
            .iter()
            .filter(|(_, pod)| &*pod.namespace != "busy")
            .map(|(time, _)| *time)
            .collect();
        assert!(
            own[9] == at(arrival) && own[29] <= at(arrival + 20),
            "from {arrival}: {own:?}"
        );
        assert!(
            done.windows(121)
                .all(|run| run[0].0 + seconds(60) <= run[120].0)
                && done.len() > 350
        );
    }
}

#[test]
fn a_backlog_of_pending_actions_uses_the_whole_limit_and_reads_each_pods_events_twice_at_most() {
    let mut test = TestEngine::new(
        "pending: [{match: {ownerKinds: [Job]}, timeout: 10, action: delete}]\nlimits: {removalsPerMinute: 10}",
    );
    let mut actions: VecDeque<_> = (0..100)
        .flat_map(|n| test.see(&numbered(n, invalid_image())))
        .collect();
    let mut lookups = 0;
    let mut deletes = 0;
    while deletes < 100 {
        let Some(action) = actions.pop_front() else {
            actions.extend(test.sleep());
            continue;
        };
        let Action::Send(target, request) = &action else {
            continue;
        };
        if let Request::Write(write) = request {
            deletes += usize::from(write.is_delete());
            let mut pod = test.engine.pods[&target.uid].pod.clone();
            actions.extend(test.store(&mut pod, &[action]));
        } else {
            lookups += 1;
            actions.extend(test.find_no_evidence(&target.uid));
        }
    }
    assert!(
        lookups <= 200 && test.now == at(550),
        "{lookups} look-ups by {}",
        test.now
    );
}

#[test]
fn namespaces_and_their_owners_take_turns_at_removals() {
    let mut test = TestEngine::new("ttl: [{afterSuccess: 1}]\nlimits: {removalsPerMinute: 4}");
    for number in 0..100 {
        test.see(&numbered(number, finished(0)));
    }
    test.see(&numbered(100, edited(finished(0), |pod| pod.owner_id = 7)));
    test.see(&numbered(101, in_namespace("quiet", finished(0))));
    let done: Vec<_> = serve(&mut test, vec![], at(59), |_| None)
        .into_iter()
        .map(|(_, pod)| pod.uid)
        .collect();
    assert!(
        done.len() == 4 && done.contains(&"u100".into()) && done.contains(&"u101".into()),
        "{done:?}"
    );
}

#[test]
fn a_refused_removal_does_not_count_toward_the_limit() {
    let mut test = TestEngine::new("ttl: [{afterSuccess: 1}]\nlimits: {removalsPerMinute: 3}");
    for number in 0..55 {
        test.see(&numbered(
            number,
            in_namespace(if number < 50 { "bad" } else { "good" }, finished(0)),
        ));
    }
    let done = serve(&mut test, vec![], at(59), |pod| {
        (&*pod.namespace == "bad").then_some(Failure::Refused)
    });
    assert_eq!(done.len(), 3);
}

#[test]
fn flags_wait_for_their_events_and_holds_do_not() {
    let mut test =
        TestEngine::new("pending: [{timeout: 0}]\nhold: [{match: {namespaces: [held]}}]");
    test.input(Input::EventBacklog(1000));
    test.see(&invalid_image());
    assert_eq!(test.find_no_evidence("u1"), []);
    assert_eq!(
        writes(&test.see(&numbered(2, in_namespace("held", running())))).len(),
        1
    );
    assert!(matches!(
        writes(&test.input(Input::EventBacklog(0)))[..],
        [Write::Pending(PendingWrite::Flag(..))]
    ));
}

#[test]
fn pods_whose_writes_hang_hold_up_no_other_pod_in_any_namespace() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let mut hanging = VecDeque::new();
    let mut hang = |actions: Vec<Action>, now: Time| {
        let sent = actions.into_iter().filter_map(|action| match action {
            Action::Send(target, _) => Some((now + seconds(10), target.uid)),
            _ => None,
        });
        hanging.extend(sent);
        hanging
            .pop_front_if(|(timeout, _)| *timeout <= now)
            .map(|(_, uid)| uid)
    };
    for number in 0..40 {
        let actions = test.see(&numbered(
            number,
            in_namespace(&format!("team-{}", number % 10), running()),
        ));
        hang(actions, test.now);
    }
    for tenth in 1..600 {
        test.now = at(0) + Duration::from_millis(100 * tenth);
        let mut actions = test.actions();
        while let Some(uid) = hang(actions, test.now) {
            actions = test.fail(&uid, UNAVAILABLE);
        }
        if tenth % 30 == 0 {
            test.hold(numbered(
                1000 + tenth as usize,
                in_namespace("team-3", running()),
            ));
        }
    }
    assert_eq!(test.gauges().held_pods.get(), 19);
}

#[test]
fn a_pod_that_failed_once_does_not_wait_for_all_that_always_fail() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let is_bad = |pod: &PodRef| (&*pod.uid != "u999").then_some(Failure::Refused);
    let actions = (0..50)
        .flat_map(|n| test.see(&numbered(n, running())))
        .collect();
    serve(&mut test, actions, at(60), is_bad);
    test.see(&numbered(999, running()));
    let failed_at = test.now;
    let actions = test.fail("u999", Failure::Refused);
    let done = serve(&mut test, actions, at(120), is_bad);
    assert!(
        done[0].0 <= failed_at + seconds(1),
        "{done:?} after {failed_at}"
    );
}

#[test]
fn under_a_low_limit_pending_actions_leave_turns_for_another_namespaces_ttl() {
    let mut test = TestEngine::new(
        "ttl: [{afterSuccess: 1}]\npending: [{match: {ownerKinds: [Job]}, timeout: 0, action: delete}]\n\
         limits: {removalsPerMinute: 4}",
    );
    let mut actions: Vec<_> = (0..100)
        .flat_map(|n| test.see(&numbered(n, in_namespace("busy", invalid_image()))))
        .collect();
    actions.extend(test.see(&numbered(100, finished(0))));
    let done = serve(&mut test, actions, at(60), |_| None);
    assert!(done.iter().any(|(_, pod)| &*pod.uid == "u100"), "{done:?}");
}

#[test]
fn a_flood_of_releases_does_not_delay_a_detaching() {
    let mut test = TestEngine::new("hold: [{delay: 5}]");
    for number in 0..100 {
        test.hold(numbered(number, finished(0)));
    }
    let mut pod = test.hold(numbered(100, running()));
    test.sleep();
    let detach = Detach {
        relabels: vec![],
        blocked_owners: vec!["job".into()],
    };
    pod.lingering = Some(Box::new(Lingering {
        detach,
        needs_wake: false,
        since: test.now,
    }));
    pod.deletion = Some(test.now);
    pod.id.resource_version = 9;
    assert!(matches!(writes(&test.see(&pod))[..], [Write::Detach(_)]));
}

#[test]
fn a_flood_of_look_ups_does_not_delay_a_deletion() {
    let mut test = TestEngine::new("ttl: [{afterSuccess: 0}]\npending: [{timeout: 0}]");
    for number in 0..100 {
        test.see(&numbered(number, invalid_image()));
    }
    assert!(writes(&test.see(&numbered(100, finished(0))))[0].is_delete());
}

#[test]
fn a_first_try_never_waits_for_the_retries_of_its_own_namespace() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let actions = (0..3)
        .flat_map(|n| test.see(&numbered(n, running())))
        .collect();
    assert_eq!(serve(&mut test, actions, at(60), |_| Some(UNAVAILABLE)), []);
    assert_eq!(writes(&test.see(&numbered(9, running()))).len(), 1);
}

#[test]
fn a_retry_never_waits_behind_the_first_tries_of_a_namespace_that_fails() {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let fails = |pod: &PodRef| (&*pod.namespace == "bad").then_some(UNAVAILABLE);
    let actions = (0..50)
        .flat_map(|n| test.see(&numbered(n, in_namespace("bad", running()))))
        .collect();
    serve(&mut test, actions, at(30), fails);
    test.see(&numbered(99, running()));
    let failed_at = test.now;
    let actions = test.fail("u99", UNAVAILABLE);
    let done = serve(&mut test, actions, failed_at + seconds(10), fails);
    assert_eq!(done.len(), 1);
}
