use super::*;
use crate::fixtures::{container, finished};

fn line(time: i64) -> LogLine {
    LogLine {
        first: Time(time),
        last: Time(time),
        fragments: 1,
        first_length: 5,
        length: 5,
        same_time_lines: 0,
        mixed_record: None,
    }
}

fn seen(time: i64) -> SeenRecord {
    SeenRecord { run: RunId::Unknown, is_stderr: false, at: Time(time), count: 1, length: Some(5) }
}

fn log(restart: u32, lines: &[LogLine]) -> RunLog {
    RunLog { container: "main".into(), restart, tail: Some(LogTail::Lines(lines.into())), ..RunLog::default() }
}

fn undrained_reason(container: Container, logs: &[RunLog], records: &[SeenRecord]) -> Option<UndrainedReason> {
    let mut progress = ShipperProgress::default();
    records.iter().for_each(|record| progress.add(*record));
    let pod = Pod { containers: Box::new([container]), ..finished(0) };
    let runs: Vec<_> = logs.iter().cloned().map(Box::new).collect();
    let judge = |container: &Container, log: &RunLog| unsent_reason(container, log, Some(&progress), Time(10));
    undrained_containers(&pod, &runs, |container, log| judge(container, log)).pop().map(|(_, reason)| reason)
}

fn is_drained(last: LogLine, records: &[SeenRecord]) -> bool {
    undrained_reason(container(), &[log(0, &[last])], records).is_none()
}

#[test]
fn only_the_last_lines_exact_time_drains_a_log() {
    assert!(is_drained(line(100), &[seen(100), seen(99)]));
    assert!(!is_drained(line(100), &[seen(99), seen(101), seen(i64::MAX)]));
}

#[test]
fn an_empty_log_is_drained_and_a_missing_or_unreadable_one_is_not() {
    assert_eq!(undrained_reason(container(), &[log(0, &[])], &[]), None);
    assert_eq!(undrained_reason(container(), &[], &[seen(100)]), Some(UndrainedReason::LogMissing));
    assert_eq!(
        undrained_reason(container(), &[RunLog { tail: Some(LogTail::Unreadable), ..log(0, &[]) }], &[]),
        Some(UndrainedReason::LogUnreadable)
    );
    assert_eq!(
        undrained_reason(Container { is_running: true, ..container() }, &[log(0, &[])], &[]),
        Some(UndrainedReason::StillRunning)
    );
    assert_eq!(undrained_reason(Container { id: None, ..container() }, &[], &[]), None, "it never ran");
}

#[test]
fn each_run_needs_its_own_last_line() {
    let restarted = Container { restarts: 1, previous_id: Some("bbbbbbbbbbbb00".into()), ..container() };
    let logs = [log(0, &[line(50)]), log(1, &[line(100)])];
    let earlier = SeenRecord { run: RunId::from_id("containerd://bbbbbbbbbbbb00"), ..seen(50) };
    let later: Vec<_> = (60..=100).map(|time| SeenRecord { run: RunId::Restart(1), ..seen(time) }).collect();
    assert_eq!(undrained_reason(restarted.clone(), &logs, &later), Some(UndrainedReason::LastLineNotSent));
    assert_eq!(undrained_reason(restarted.clone(), &logs, &[&[earlier], &later[..]].concat()), None);
    assert!(undrained_reason(restarted.clone(), &logs, &[earlier, SeenRecord { at: Time(100), ..earlier }]).is_some());
    assert_eq!(undrained_reason(restarted, &logs[..1], &[earlier]), Some(UndrainedReason::LogMissing));
}

#[test]
fn a_busy_stream_does_not_push_out_the_others_last_line() {
    let mut records = vec![SeenRecord { is_stderr: true, ..seen(20) }];
    records.extend((21..999).map(seen));
    assert_eq!(undrained_reason(container(), &[log(0, &[line(20), line(998)])], &records), None);
}

#[test]
fn a_split_line_counts_when_joined_or_by_its_last_fragment_but_not_by_its_first() {
    let split = || LogLine { last: Time(105), fragments: 2, first_length: 16384, length: 20000, ..line(100) };
    assert!(is_drained(split(), &[SeenRecord { length: Some(20000), ..seen(100) }]));
    assert!(is_drained(split(), &[seen(105)]));
    assert!(!is_drained(split(), &[SeenRecord { length: Some(16386), ..seen(100) }]));
}

#[test]
fn a_line_that_was_joined_to_the_other_stream_counts_only_by_the_whole_length() {
    let mixed = || LogLine { mixed_record: Some((Time(90), 8)), ..line(100) };
    assert!(is_drained(mixed(), &[SeenRecord { length: Some(8), ..seen(90) }]));
    assert!(is_drained(mixed(), &[seen(100)]));
    for length in [Some(3), None] {
        assert!(!is_drained(mixed(), &[SeenRecord { length, ..seen(90) }]));
    }
}

#[test]
fn lines_that_share_a_time_must_all_be_sent() {
    let third = || LogLine { same_time_lines: 2, ..line(100) };
    assert!(!is_drained(third(), &[seen(100); 2]));
    assert!(is_drained(third(), &[seen(100); 3]));
}

#[test]
fn a_line_from_long_before_this_process_counts_as_sent() {
    assert!(is_drained(line(9), &[]));
    assert!(!is_drained(line(10), &[]));
}

#[test]
fn progress_is_bounded() {
    let mut progress = ShipperProgress::default();
    (0..999).for_each(|number| progress.add(SeenRecord { run: RunId::Id(number), ..seen(number as i64) }));
    assert_eq!(progress.0.len(), MAX_RECORDS);
}
