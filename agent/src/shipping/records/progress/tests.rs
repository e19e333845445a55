use super::*;

fn line(time: i64) -> LogLine {
    LogLine {
        first: Time(time),
        last: Time(time),
        fragments: 1,
        first_length: 5,
        length: 5,
        has_newline: true,
        same_time_lines: 0,
        mixed_record: None,
    }
}

fn seen(time: i64) -> SeenRecord {
    SeenRecord {
        run: RunId::Unknown,
        is_stderr: false,
        at: Time(time),
        count: 1,
        length: Some(5),
    }
}

fn shows(lines: &[LogLine], restart: u32, id: Option<&str>, records: &[SeenRecord]) -> bool {
    let mut progress = ShipperProgress::default();
    for record in records {
        progress.add(*record);
    }
    progress.shows_end_of(&LogTail::Lines(lines.into()), restart, id)
}

fn is_drained(last: LogLine, records: &[SeenRecord]) -> bool {
    shows(&[last], 0, None, records)
}

#[test]
fn only_the_last_lines_exact_time_drains_a_log() {
    assert!(is_drained(line(100), &[seen(100), seen(99)]));
    assert!(!is_drained(
        line(100),
        &[seen(99), seen(101), seen(i64::MAX)]
    ));
}

#[test]
fn each_run_needs_its_own_last_line() {
    let old_id = Some("bbbbbbbbbbbb00");
    let new_id = Some("aaaaaaaaaaaa00");
    let earlier = SeenRecord {
        run: RunId::from_id("containerd://bbbbbbbbbbbb00"),
        ..seen(50)
    };
    let later: Vec<_> = (50..=100)
        .map(|time| SeenRecord {
            run: RunId::Restart(1),
            ..seen(time)
        })
        .collect();
    assert!(shows(&[line(100)], 1, new_id, &later) && !shows(&[line(100)], 0, old_id, &later));
    assert!(shows(
        &[line(50)],
        0,
        old_id,
        &[&[earlier], &later[..]].concat()
    ));
    assert!(!shows(&[line(50)], 1, new_id, &[earlier]));
}

#[test]
fn a_busy_stream_does_not_push_out_the_others_last_line() {
    let mut records = vec![SeenRecord {
        is_stderr: true,
        ..seen(20)
    }];
    records.extend((21..999).map(seen));
    assert!(shows(&[line(20), line(998)], 0, None, &records));
}

#[test]
fn a_split_line_counts_when_joined_or_by_its_last_fragment_but_not_by_its_first() {
    let split = || LogLine {
        last: Time(105),
        fragments: 2,
        first_length: 16384,
        length: 20000,
        ..line(100)
    };
    assert!(is_drained(
        split(),
        &[SeenRecord {
            length: Some(20000),
            ..seen(100)
        }]
    ));
    assert!(is_drained(split(), &[seen(105)]));
    assert!(!is_drained(
        split(),
        &[SeenRecord {
            length: Some(16386),
            ..seen(100)
        }]
    ));
}

#[test]
fn a_line_that_was_joined_to_the_other_stream_counts_only_by_the_whole_length() {
    let mixed = || LogLine {
        mixed_record: Some((Time(90), 8)),
        ..line(100)
    };
    assert!(is_drained(
        mixed(),
        &[SeenRecord {
            length: Some(8),
            ..seen(90)
        }]
    ));
    assert!(is_drained(mixed(), &[seen(100)]));
    for length in [Some(3), None] {
        assert!(!is_drained(mixed(), &[SeenRecord { length, ..seen(90) }]));
    }
}

#[test]
fn lines_that_share_a_time_must_all_be_sent() {
    let third = || LogLine {
        same_time_lines: 2,
        ..line(100)
    };
    assert!(!is_drained(third(), &[seen(100); 2]));
    assert!(is_drained(third(), &[seen(100); 3]));
}

#[test]
fn progress_is_bounded() {
    let mut progress = ShipperProgress::default();
    for number in 0..999 {
        progress.add(SeenRecord {
            run: RunId::Id(number),
            ..seen(number as i64)
        })
    }
    assert_eq!(progress.0.len(), MAX_RECORDS);
}
