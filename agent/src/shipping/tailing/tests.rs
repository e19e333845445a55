use super::*;
use crate::fixtures::at;
use crate::shipping::job::FileEvent::{Close, Open, Read};
use crate::shipping::job::{ActivityLog, FileEvent};
use crate::shipping::shipper_status::Scan;

const SIZE: u64 = 500;
const FINISHED: FileStatus = FileStatus {
    ended_at: Some(Time::MAX),
    is_findable: true,
    is_current: true,
    is_removed: false,
    is_finished: true,
};

fn facts(events: &[FileEvent], holders: Holders) -> FileFacts {
    let mut log = ActivityLog::default();
    for event in events {
        log.add(*event);
    }
    FileFacts {
        size: SIZE,
        links: 2,
        created: None,
        modified: at(0),
        accessed: at(0),
        activity: Some(log.activity),
        holders: Some(holders),
        tail: None,
    }
}

/// One poll shows `early`. The next shows `late`, and the scan of a shipper that then stays awake.
fn cursor_after(early: &[FileEvent], late: &[FileEvent]) -> u64 {
    let mut tailing = Tailing::new(&facts(&[], Holders::Nobody), at(0)..at(0), at(0));
    let mut cursor = Cursor::default();
    for (second, events) in [(10, early), (11, late), (12, &[]), (13, &[])] {
        let has_scanned = second > 10;
        let scan = Scan {
            after: at(10),
            seen_at: at(11),
        };
        let shipper = ShipperStatus {
            scan: has_scanned.then_some(scan),
            unscanned_since: (!has_scanned).then_some(at(0)),
            awake_at: Some(at(second - 1)),
            ..ShipperStatus::default()
        };
        let facts = facts(events, Holders::Readers);
        tailing.observe(&mut cursor, &facts, FINISHED, &shipper, at(second));
        tailing.advance(&mut cursor, &shipper, at(second));
    }
    cursor.read_to
}

#[test]
fn a_shippers_read_counts_wherever_a_poll_falls_between_its_opens() {
    // rsyslog opens a log, takes its fingerprint, reads it, and then opens it through its link.
    let events = [Open, Read, Close, Open, Read, Open];
    for split in 0..=events.len() {
        let (early, late) = events.split_at(split);
        assert_eq!(cursor_after(early, late), SIZE, "{early:?}, then {late:?}");
    }
}

#[test]
fn the_read_of_someone_who_lets_go_is_not_the_shippers() {
    // `kubectl logs` reads it, and then a shipper opens it.
    assert_eq!(cursor_after(&[Open, Read], &[Close, Open]), 0);
    assert_eq!(cursor_after(&[Open, Read, Close], &[Open]), 0);
}
