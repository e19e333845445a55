//! Of several sweepers, only one tells of the logs that went with a node.

use super::*;
use crate::fixtures::{container, terms};
use crate::hold::{HoldChange, StoredTerms};
use crate::shipping::lost_logs;

/// Returns a sweeper that has just learnt of a lost log, the log's pod, and what the sweeper does next.
fn sweeper_with_lost_log() -> (TestEngine, Snapshot, Vec<Action>) {
    let mut pod = abandoned();
    pod.containers = [container()].into();
    pod.hold.terms = StoredTerms::Known(terms(&["log-shippers"], 0, 120));
    let mut test = sweeper();
    test.see(&pod);
    test.sleep();
    test.succeed(&pod);
    let actions = test.sleep();
    let [Action::Send(_, Request::ReadLostLogs(_))] = actions[..] else {
        panic!("{actions:?}")
    };
    let lost = Reply::LostLogs(Ok(lost_logs(&pod, "n1", seconds(120))));
    let actions = test.input(Input::Reply(pod.id.uid.clone(), lost));
    (test, pod, actions)
}

fn reported_losses(actions: &[Action]) -> usize {
    let count = |action: &Action| match action {
        Action::Report(_, Report::Wrote { lost_with_node, .. }) => lost_with_node.len(),
        _ => 0,
    };
    actions.iter().map(count).sum()
}

fn remove_finalizer() -> Write {
    Write::Hold(HoldChange::RemoveFinalizer.into())
}

#[test]
fn the_sweeper_whose_mark_is_stored_tells_of_the_loss_and_then_removes_the_finalizer() {
    let (mut test, mut pod, actions) = sweeper_with_lost_log();
    assert!(writes(&actions)[0].is_conditional());
    let actions = test.store(&mut pod, &actions);
    assert!(pod.hold.finalizer && pod.hold.release.is_some());
    assert_eq!(reported_losses(&actions), 1);
    assert_eq!(writes(&actions), [&remove_finalizer()]);
    assert_eq!(reported_losses(&test.store(&mut pod, &actions)), 0);
}

#[test]
fn a_sweeper_that_finds_anothers_mark_only_removes_the_finalizer() {
    let (mut test, mut pod, actions) = sweeper_with_lost_log();
    writes(&actions)[0].apply(&mut pod);
    pod.id.resource_version += 1;
    test.fail("u1", Failure::Conflict);
    let actions = test.see(&pod);
    assert!(matches!(actions[..], [Action::Send(_, Request::ReadPod)]));
    let actions = test.succeed(&pod);
    assert_eq!(writes(&actions), [&remove_finalizer()]);
    assert_eq!(reported_losses(&test.store(&mut pod, &actions)), 0);
}

#[test]
fn a_pod_that_never_takes_the_mark_is_released_all_the_same() {
    for failure in [Failure::Conflict, Failure::Refused] {
        let (mut test, mut pod, mut actions) = sweeper_with_lost_log();
        let start = test.now;
        while !writes(&actions).iter().any(|write| write.can_remove()) {
            assert!(test.now < start + seconds(60), "{failure:?}");
            actions = match actions.is_empty() {
                true => test.sleep(),
                false => test.fail("u1", failure),
            };
        }
        assert_eq!(reported_losses(&test.store(&mut pod, &actions)), 1);
    }
}

#[test]
fn no_mark_names_a_version_from_before_a_restore_of_etcd() {
    let (mut test, _, _) = sweeper_with_lost_log();
    let relist = WatchEvent::ListStarted { rewound: true };
    test.input(Input::Watch(WatchKind::Held, relist));
    assert_eq!(test.fail("u1", Failure::Conflict), []);
    test.now = test.now + seconds(30);
    assert_eq!(test.actions(), []);
}
