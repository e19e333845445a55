use super::*;
use crate::fixtures::{at, running, seconds};
use crate::pod::UndrainedReason::*;
use crate::shipping::checkpoint::CheckpointEntry;

const LINK: &str = "/var/log/containers/job-1_team-a_main-abc.log";

/// The files' inodes count from 1.
fn log(sizes: &[u64]) -> RunLog {
    let files = sizes.iter().zip(1..).map(|(size, inode)| LogFile { inode, size: *size }).collect();
    RunLog { container: "main".into(), files, ..RunLog::default() }
}

fn add(progress: &mut ReadProgress, log: &RunLog, entries: &[(&str, u64, u64)], is_busy: bool, second: i64) {
    let mut checkpoint = Checkpoint::default();
    for (name, inode, offset) in entries {
        checkpoint.entries.entry(*inode).or_default().push(CheckpointEntry { name: (*name).into(), offset: *offset });
    }
    let names = RunNames { pod: &running().id, log, id: Some("abc"), offered_as: None };
    progress.add(&names, &checkpoint, is_busy, at(second));
}

/// After one read for each list of inodes and offsets.
fn reason(log: &RunLog, reads: &[&[(u64, u64)]]) -> Option<UndrainedReason> {
    let mut progress = ReadProgress::default();
    for read in reads {
        let entries: Vec<_> = read.iter().map(|(inode, offset)| (LINK, *inode, *offset)).collect();
        add(&mut progress, log, &entries, false, 0);
    }
    progress.undrained_reason(log)
}

#[test]
fn only_an_offset_that_equals_the_size_drains_a_log() {
    let offsets = [9, 10, 11].map(|offset| reason(&log(&[10]), &[&[(1, offset)]]));
    assert_eq!(offsets, [Some(NotReadToEnd), None, Some(NotReadToEnd)]);
    assert_eq!(reason(&log(&[10]), &[&[(2, 10)]]), Some(NotInCheckpoint));
    assert_eq!(reason(&log(&[0]), &[&[]]), None);
    assert_eq!(reason(&log(&[]), &[&[]]), Some(UndrainedReason::LogUnreadable));
}

#[test]
fn what_was_read_stays_read_when_the_entry_goes_or_starts_over() {
    assert_eq!(reason(&log(&[10]), &[&[(1, 10)], &[], &[(1, 0)]]), None);
    assert_eq!(reason(&log(&[10]), &[&[(1, 4)], &[]]), Some(NotReadToEnd));
}

#[test]
fn an_entry_counts_only_under_one_of_the_runs_own_names() {
    let cases = [
        (LINK, true),
        ("/var/log/pods/team-a_job-1_u1/main/0.log", true),
        ("/var/log/pods/team-a_job-1_u1/main/0.log (deleted)", true),
        ("/var/log/pods/team-a_job-1_u1/main/0.log.20260101-000000", true),
        ("/var/log/containers/job-1_team-a_main-def.log", false),
        ("/var/log/containers/other-job-1_team-a_main-abc.log", false),
        ("/var/log/pods/team-a_job-1_u1/main/1.log", false),
        ("/var/log/pods/team-a_job-1_u2/main/0.log", false),
    ];
    for (name, counts) in cases {
        let mut progress = ReadProgress::default();
        add(&mut progress, &log(&[10]), &[(name, 1, 10)], false, 0);
        assert_eq!(progress.undrained_reason(&log(&[10])).is_none(), counts, "{name}");
    }
}

#[test]
fn a_rotated_file_is_judged_by_what_was_seen_of_it() {
    let (rotated, kept) = (log(&[10, 5]), RunLog { is_kept: true, ..log(&[10, 5]) });
    assert_eq!(reason(&rotated, &[&[(1, 4), (2, 5)]]), Some(NotReadToEnd));
    assert_eq!(reason(&rotated, &[&[(1, 4)], &[(2, 5)]]), Some(NotReadToEnd));
    assert_eq!(reason(&rotated, &[&[(2, 5)]]), None);
    assert_eq!(reason(&kept, &[&[(2, 5)]]), Some(NotReadToEnd));
    assert_eq!(reason(&log(&[10, 0]), &[&[]]), Some(NotInCheckpoint));
    let offered = RunLog { offer: Some(LogFile { inode: 9, size: 10 }), ..kept };
    assert_eq!(reason(&offered, &[&[(2, 5), (9, 10)]]), None);
}

#[test]
fn an_entry_keeps_a_file_open_unless_it_stands_still_while_the_shipper_reads_others() {
    for (is_busy, closed_for) in [(false, 0), (true, 85)] {
        let mut progress = ReadProgress::default();
        (0..=100).for_each(|second| add(&mut progress, &log(&[10]), &[(LINK, 1, 4)], is_busy, second));
        assert_eq!(progress.closed_for(), seconds(closed_for));
    }
}
