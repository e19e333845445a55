//! A TTL waits for the owner, and reads it sparingly.

use super::*;
use crate::pod::{AwaitedOwner, Phase};

fn worker(number: usize, stopped: i64) -> Snapshot {
    let owner = AwaitedOwner::new("kubeflow.org/v1", "PyTorchJob", "train", "o1");
    numbered(
        number,
        edited(finished(stopped), |pod| {
            pod.awaited_owner = owner.map(Box::new)
        }),
    )
}

/// The pod that the one request among `actions`, a read of its owner, is for.
fn reader(actions: &[Action]) -> Uid {
    let [Action::Send(pod, Request::ReadOwner(_))] = actions else {
        panic!("{actions:?}")
    };
    pod.uid.clone()
}

fn answer(test: &mut TestEngine, uid: Uid, has_finished: bool) -> Vec<Action> {
    let Request::ReadOwner(owner) = test.sent[&uid].clone() else {
        panic!()
    };
    test.input(Input::Reply(uid, Reply::Owner(owner, Ok(has_finished))))
}

#[test]
fn an_owner_is_read_once_for_all_its_pods_only_when_they_are_due_and_ever_more_rarely() {
    let mut test = TestEngine::new("ttl: [{afterSuccess: 5}]");
    assert_eq!(
        (0..3)
            .flat_map(|number| test.see(&worker(number, 0)))
            .count(),
        0
    );
    for second in [5, 6, 8, 12, 20, 36, 68, 128, 188] {
        let uid = reader(&test.sleep());
        assert_eq!(
            (test.now, answer(&mut test, uid, false)),
            (at(second), vec![])
        );
    }
    assert_eq!(test.gauges().waiting_for_owners.get(), 3);
    let uid = reader(&test.sleep());
    assert_eq!(
        writes(&answer(&mut test, uid, true))
            .iter()
            .filter(|write| write.is_delete())
            .count(),
        3
    );
    assert_eq!(test.gauges().waiting_for_owners.get(), 0);
}

#[test]
fn an_answer_covers_the_pods_that_had_finished_when_it_was_asked_for() {
    let mut test = TestEngine::new("ttl: [{afterSuccess: 0, afterFailure: 60}]");
    test.see(&edited(worker(1, 0), |pod| pod.phase = Phase::Failed));
    let uid = reader(&test.see(&worker(2, 0)));
    assert_eq!(test.see(&worker(3, 0)), []);
    assert_eq!(writes(&answer(&mut test, uid, true)).len(), 1);
    test.watch(WatchEvent::Gone("u2".into()));
    assert_eq!(&*reader(&test.sleep()), "u3");
    test.now = at(60);
    assert!(
        matches!(&test.actions()[..], [Action::Send(pod, Request::Write(_))] if &*pod.uid == "u1")
    );
}

#[test]
fn an_owner_that_cannot_be_read_keeps_its_pods_even_if_the_one_that_asked_goes() {
    let mut test = TestEngine::new("ttl: [{afterSuccess: 0}]");
    let uid = reader(&test.see(&worker(1, 0)));
    test.see(&worker(2, 0));
    test.watch(WatchEvent::Gone(uid.clone()));
    assert_eq!(test.fail(&uid, Failure::Refused), []);
    assert_eq!((&*reader(&test.sleep()), test.now), ("u2", at(1)));
}
