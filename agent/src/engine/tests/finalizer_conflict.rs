use super::*;

/// Another writer strips the finalizer `lasts` after each add. Returns the seconds from each strip to the next add.
fn waits_between_adds(lasts: Duration, watch_beats_reply: bool) -> Vec<u64> {
    let mut test = TestEngine::new(WAIT_FOR_A);
    let mut pod = running();
    let mut actions = test.see(&pod);
    let mut waits = vec![];
    for _ in 0..5 {
        let mut held = pod.clone();
        writes(&actions)[0].apply(&mut held);
        held.id.resource_version += 1;
        pod.id.resource_version += 2;
        actions = if watch_beats_reply {
            test.see(&held);
            test.now = test.now + lasts;
            test.see(&pod);
            test.succeed(&held)
        } else {
            test.succeed(&held);
            test.now = test.now + lasts;
            test.see(&pod)
        };
        let stripped = test.now;
        while writes(&actions).is_empty() {
            actions = test.sleep();
        }
        waits.push(test.now.since(stripped).as_secs());
    }
    waits
}

#[test]
fn the_wait_doubles_whether_the_strip_or_the_reply_comes_first() {
    for watch_beats_reply in [false, true] {
        assert_eq!(
            waits_between_adds(Duration::ZERO, watch_beats_reply),
            [0, 0, 10, 20, 40],
            "{watch_beats_reply}"
        );
    }
}

#[test]
fn a_finalizer_that_stayed_on_for_a_while_goes_back_at_once() {
    assert_eq!(waits_between_adds(seconds(11), false), [0; 5]);
}
