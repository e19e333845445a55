use super::*;
use crate::decide::fixtures::{container, finished};

fn line(time: i64) -> Line {
    Line { first: Time(time), last: Time(time), fragments: 1, first_length: 5, length: 5, twins: 0 }
}

fn seen(time: i64) -> Sighting {
    Sighting { run: Run::Unknown, is_stderr: false, at: Time(time), count: 1, length: Some(5) }
}

fn log(restart: u32, lines: &[Line]) -> RunLog {
    RunLog { container: "main".into(), restart, only_kept: false, tail: Some(Tail::Lines(lines.into())) }
}

fn doubt_of(container: Container, logs: &[RunLog], sightings: &[Sighting]) -> Option<Doubt> {
    let mut progress = Progress::default();
    sightings.iter().for_each(|sighting| progress.note(*sighting));
    let pod = Pod { containers: Box::new([container]), ..finished(0) };
    doubts(&pod, logs, |_| Some(&progress), Time(10)).pop().map(|(_, doubt)| doubt)
}

fn is_drained(last: Line, sightings: &[Sighting]) -> bool {
    doubt_of(container(), &[log(0, &[last])], sightings).is_none()
}

#[test]
fn only_the_last_lines_exact_time_drains_a_log() {
    assert!(is_drained(line(100), &[seen(100), seen(99)]));
    assert!(!is_drained(line(100), &[seen(99), seen(101), seen(i64::MAX)]));
}

#[test]
fn an_empty_log_is_drained_and_a_missing_or_unreadable_one_is_not() {
    assert_eq!(doubt_of(container(), &[log(0, &[])], &[]), None);
    assert_eq!(doubt_of(container(), &[], &[seen(100)]), Some(Doubt::LogMissing));
    assert_eq!(
        doubt_of(container(), &[RunLog { tail: Some(Tail::Unreadable), ..log(0, &[]) }], &[]),
        Some(Doubt::LogUnreadable)
    );
    assert_eq!(doubt_of(Container { is_running: true, ..container() }, &[log(0, &[])], &[]), Some(Doubt::StillRunning));
    assert_eq!(doubt_of(Container { id: None, ..container() }, &[], &[]), None, "it never ran");
}

#[test]
fn each_run_needs_its_own_last_line() {
    let restarted = Container { restarts: 1, previous_id: Some("bbbbbbbbbbbb00".into()), ..container() };
    let logs = [log(0, &[line(50)]), log(1, &[line(100)])];
    let earlier = Sighting { run: Run::from_id("containerd://bbbbbbbbbbbb00"), ..seen(50) };
    let later: Vec<_> = (60..=100).map(|time| Sighting { run: Run::Restart(1), ..seen(time) }).collect();
    assert_eq!(doubt_of(restarted.clone(), &logs, &later), Some(Doubt::LastLineNotSent));
    assert_eq!(doubt_of(restarted.clone(), &logs, &[&[earlier], &later[..]].concat()), None);
    assert!(doubt_of(restarted.clone(), &logs, &[earlier, Sighting { at: Time(100), ..earlier }]).is_some());
    assert_eq!(doubt_of(restarted, &logs[..1], &[earlier]), Some(Doubt::LogMissing));
}

#[test]
fn a_busy_stream_does_not_push_out_the_others_last_line() {
    let mut sightings = vec![Sighting { is_stderr: true, ..seen(20) }];
    sightings.extend((21..999).map(seen));
    assert_eq!(doubt_of(container(), &[log(0, &[line(20), line(998)])], &sightings), None);
}

#[test]
fn a_split_line_counts_when_joined_or_by_its_last_fragment_but_not_by_its_first() {
    let split = || Line { last: Time(105), fragments: 2, first_length: 16384, length: 20000, ..line(100) };
    assert!(is_drained(split(), &[Sighting { length: Some(20000), ..seen(100) }]));
    assert!(is_drained(split(), &[seen(105)]));
    assert!(!is_drained(split(), &[Sighting { length: Some(16386), ..seen(100) }]));
}

#[test]
fn lines_that_share_a_time_must_all_be_sent() {
    let third = || Line { twins: 2, ..line(100) };
    assert!(!is_drained(third(), &[seen(100); 2]));
    assert!(is_drained(third(), &[seen(100); 3]));
}

#[test]
fn a_line_from_long_before_this_process_is_forgiven() {
    assert!(is_drained(line(9), &[]));
    assert!(!is_drained(line(10), &[]));
}

#[test]
fn progress_is_bounded() {
    let mut progress = Progress::default();
    (0..999).for_each(|number| progress.note(Sighting { run: Run::Id(number), ..seen(number as i64) }));
    assert_eq!(progress.0.len(), MAX_SIGHTINGS);
}
