//! Moves a file's cursor by what the kernel shows: that some process opened the file, read it or
//! has it open, but not who, or how far.
//!
//! The rule is this. A read takes the cursor to the size that the file had then, once it is known
//! that the reader is a shipper, and that the shipper was not paused afterwards.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::job::{Activity, FileFacts, Holders};
use super::shipper_status::{LogSigns, ShipperPhase, ShipperStatus, Start};
use super::timing::{POLL_EVERY, POLL_IN_BURST, SETTLE, SLOWEST_SCAN, TAILER_AFTER};
use crate::pod::Time;

/// A tailer gets at least this much with one read.
const ONE_READ: u64 = 8 << 10;
/// About a thousand lines.
pub const BURST: u64 = 128 << 10;

/// Whose reads they are. `kubectl logs` reads too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reader {
    #[default]
    Anyone,
    /// The shipper has scanned since the file appeared, so it either has the file or leaves it out.
    AfterScan,
    Shipper,
}

/// How far a file has been read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cursor {
    pub read_to: u64,
    /// The time of the read that took it there.
    pub moved_at: Time,
    pub reader: Reader,
    /// When the shipper first read it.
    pub first_read_at: Option<Time>,
}

/// Where a file stands, as far as the meaning of the kernel's signs depends on it.
#[derive(Clone, Copy)]
pub struct FileStatus {
    /// Nothing more will be written.
    pub ended_at: Option<Time>,
    /// It has a name that a scan would find.
    pub is_findable: bool,
    /// It has the name under which the runtime wrote to it.
    pub is_current: bool,
    /// Only podhold's folder has it.
    pub is_removed: bool,
    /// Its container has ended, and has not just gone on to another file.
    pub is_finished: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ReadKind {
    /// Nobody watched, and a shipper that has the file open will have read it.
    Assumed,
    /// One read took all that was new.
    Small,
    /// It may have stopped short, or have been by `kubectl logs`.
    Large,
    /// It was read again though nothing was new, so the reader is behind.
    Behind,
    /// A checkpoint that was read since does not show it. Either the reader is still at work, or
    /// a full disk kept it from saving its offset.
    Unsaved,
}

/// A read that has not yet moved the cursor.
#[derive(Clone, Copy)]
struct Read {
    size: u64,
    at: Time,
    kind: ReadKind,
}

impl Read {
    /// The shipper must be seen awake at this time, with no further read.
    fn quiet_until(&self, shipper: &ShipperStatus) -> Time {
        match self.kind {
            ReadKind::Assumed | ReadKind::Small => self.at,
            // It answers a ping between two parts of a long read too.
            ReadKind::Large | ReadKind::Behind => self.at + POLL_IN_BURST,
            ReadKind::Unsaved => self.at.max(shipper.running_since) + TAILER_AFTER,
        }
    }
}

#[derive(Clone, Copy)]
struct Sample {
    size: u64,
    at: Time,
}

pub struct Tailing {
    /// The kernel shows too little to go by.
    pub is_blind: bool,
    /// Somebody has opened it, or may have.
    pub is_touched: bool,
    /// Somebody has kept it open, which `kubectl logs` does not.
    pub was_kept_open: bool,
    /// From this sample on, no event has been missed.
    watched: Sample,
    /// Since when, and until when, a scan would have found it.
    findable: Range<Time>,
    /// The latest open that outlasted its poll.
    opened: Option<Sample>,
    /// The latest open of any kind. The kernel merges a shipper's with another reader's that follows it.
    last_open: Option<Sample>,
    /// Opens less closes.
    open_count: u32,
    unopened_since: Time,
    holders: Option<Holders>,
    holders_since: Time,
    /// The oldest and the latest of the reads that wait.
    reads: Vec<Read>,
    size_at_last_read: u64,
    first_read_at: Option<Time>,
    was_read_in_last_poll: bool,
}

impl Tailing {
    /// Begins to watch a file. `findable` is the time in which a scan would have found it.
    pub fn new(facts: &FileFacts, findable: Range<Time>, now: Time) -> Self {
        Self {
            is_blind: false,
            is_touched: false,
            was_kept_open: false,
            watched: Sample {
                size: facts.size,
                at: now,
            },
            findable,
            opened: None,
            last_open: None,
            open_count: 0,
            unopened_since: now,
            holders: facts.holders,
            holders_since: now,
            reads: vec![],
            size_at_last_read: 0,
            first_read_at: None,
            was_read_in_last_poll: false,
        }
    }

    /// Call for a file whose events were missed until now.
    pub fn assume_read(&mut self, cursor: &Cursor, size: u64, now: Time) {
        self.watched = Sample { size, at: now };
        self.unopened_since = now;
        // One that nobody has open can't be counted on to be read.
        if size > cursor.read_to && !self.is_closed() {
            self.reads = vec![Read {
                size,
                at: now,
                kind: ReadKind::Assumed,
            }];
            self.first_read_at.get_or_insert(now);
        }
    }

    /// Forgets who has read the file. Call when nobody has it, and nobody can find it.
    pub fn forget_reader(&mut self, cursor: &mut Cursor) {
        self.reads.clear();
        self.size_at_last_read = cursor.read_to;
        self.first_read_at = None;
        cursor.reader = Reader::Anyone;
        if cursor.read_to == 0 {
            cursor.first_read_at = None;
        }
    }

    /// Call when a checkpoint has an entry for the file.
    pub fn on_checkpoint(&mut self) {
        for read in &mut self.reads {
            read.kind = ReadKind::Unsaved;
        }
    }

    /// Call when the file gets a name at which a scan finds it.
    pub fn on_findable(&mut self, now: Time) {
        self.findable = now..now;
        self.unopened_since = now;
        self.opened = None;
        self.is_touched = false;
    }

    pub fn is_closed(&self) -> bool {
        self.holders == Some(Holders::Nobody)
    }

    /// Returns true if a reader has had the file open only for as long as it needs to get through a usual log.
    pub fn was_just_opened(&self, now: Time) -> bool {
        self.holders == Some(Holders::Readers) && now < self.holders_since + SETTLE
    }

    pub fn findable_since(&self) -> Time {
        self.findable.start
    }

    /// Returns the latest time at which something happened that a quick poll could follow up.
    pub fn changed_at(&self) -> Time {
        self.reads
            .last()
            .map_or(self.holders_since, |read| read.at.max(self.holders_since))
    }

    pub fn observe(
        &mut self,
        cursor: &mut Cursor,
        facts: &FileFacts,
        file: FileStatus,
        shipper: &ShipperStatus,
        now: Time,
    ) -> LogSigns {
        let activity = facts.activity.unwrap_or_default();
        self.is_blind = facts.activity.is_none() || facts.holders.is_none();
        self.is_touched |=
            activity != Activity::default() || facts.holders == Some(Holders::Readers);
        self.is_touched |= facts.activity.is_none() && facts.holders.is_none();
        if self.holders != facts.holders {
            self.holders = facts.holders;
            self.holders_since = now;
        }
        if file.is_findable {
            self.findable.end = now;
        }
        let has_same_holder = self.open_count > 0 && activity.closes == 0;
        self.open_count = self
            .open_count
            .saturating_add(activity.opens)
            .saturating_sub(activity.closes);
        if self.is_closed() {
            self.open_count = 0;
        }

        let is_opened = activity.opens > activity.closes || activity.ends_with_open;
        // `kubectl logs` opens, reads and closes. So does a shipper that reopens files.
        let is_read_by_holder = activity.reads > 0 && (activity.opens == 0 || is_opened);
        if activity.opens > 0 {
            self.last_open = Some(Sample {
                size: facts.size,
                at: now,
            });
        }
        if is_opened {
            self.opened = Some(Sample {
                size: facts.size,
                at: now,
            });
            // This may be the shipper, and then all earlier reads were someone else's. But a reader
            // that has not let go may only be opening the file again, as rsyslog does.
            if cursor.reader != Reader::Shipper && !has_same_holder {
                self.reads.clear();
                self.size_at_last_read = cursor.read_to;
                self.first_read_at = None;
            }
        }
        let is_read_again = activity.reads > 0 && self.was_read_in_last_poll;
        self.was_read_in_last_poll = activity.reads > 0;
        if activity.reads > 0 {
            self.first_read_at.get_or_insert(now);
            self.add_read(cursor, facts.size, activity, is_read_by_holder, now);
        }
        let is_in_use =
            is_read_by_holder || self.open_count > 0 || shipper.reopens && is_read_again;
        if is_in_use || self.holders == Some(Holders::Readers) {
            self.unopened_since = now;
            self.was_kept_open = true;
        }

        let has_tailer = self.has_tailer(activity, file, now);
        self.identify_reader(cursor, is_in_use, has_tailer, file, shipper);
        let has_just_stopped = shipper.phase == ShipperPhase::Down && shipper.stopped_at == now;
        if has_just_stopped && activity.closes > activity.opens {
            // Whoever lets go of it together with the probes is the shipper.
            cursor.reader = Reader::Shipper;
        }
        if self.is_closed() {
            self.forget_unfinished_reads(cursor, shipper);
        }
        let is_shippers = cursor.reader == Reader::Shipper;
        if is_shippers {
            cursor.first_read_at = cursor.first_read_at.or(self.first_read_at);
        }
        LogSigns {
            has_tailer: has_tailer && file.is_finished,
            checkpoint_moved: false,
            opened: is_opened,
            reopened: activity.opens > 0 && activity.closes > 0 && self.open_count > 0,
            read: is_read_by_holder,
            found_at: match self.opened {
                Some(opened) if is_shippers => opened.at,
                _ => Time::default(),
            },
        }
    }

    fn has_let_go_while_idle(&self, shipper: &ShipperStatus) -> bool {
        let is_idle = matches!(shipper.phase, ShipperPhase::Paused | ShipperPhase::Down);
        is_idle || self.holders_since <= shipper.stopped_at
    }

    /// The shipper has let go of the file, so nothing more will bear out the reads that wait.
    fn forget_unfinished_reads(&mut self, cursor: &Cursor, shipper: &ShipperStatus) {
        let has_let_go_while_idle = self.has_let_go_while_idle(shipper);
        self.reads.retain(|read| match read.kind {
            ReadKind::Unsaved => false,
            _ if has_let_go_while_idle => {
                cursor.reader == Reader::Shipper
                    && Some(read.quiet_until(shipper)) <= shipper.awake_at
            }
            // More may have been written between that read and the pause.
            ReadKind::Assumed | ReadKind::Small => read.at > shipper.stopped_at,
            ReadKind::Large | ReadKind::Behind => true,
        });
    }

    fn add_read(
        &mut self,
        cursor: &Cursor,
        size: u64,
        activity: Activity,
        is_by_holder: bool,
        now: Time,
    ) {
        self.reads.retain(|read| read.kind != ReadKind::Assumed);
        if size <= cursor.read_to {
            return;
        }
        let new_bytes = size.saturating_sub(self.size_at_last_read.max(cursor.read_to));
        let kind = match self.reads.last() {
            // A shipper that reopens files reads their first bytes each time, to know them again.
            Some(last)
                if last.size == size && activity.opens > 0 && activity.reads <= activity.opens =>
            {
                return;
            }
            Some(last) if last.size == size => {
                let kind = if last.kind == ReadKind::Small {
                    ReadKind::Small
                } else {
                    ReadKind::Behind
                };
                self.reads.clear();
                kind
            }
            _ if is_by_holder && new_bytes <= ONE_READ => ReadKind::Small,
            _ => ReadKind::Large,
        };
        self.size_at_last_read = size;
        self.reads.truncate(1);
        self.reads.push(Read {
            size,
            at: now,
            kind,
        });
    }

    /// A tailer has a file open once nothing writes to it: for a while longer, or until after its removal.
    fn has_tailer(&self, activity: Activity, file: FileStatus, now: Time) -> bool {
        if file.ended_at.is_none() {
            return false;
        }
        if self.holders != Some(Holders::Readers) {
            return activity.closed_after_unlink && !file.is_current;
        }
        // The kubelet can take seconds to compress a rotated file, but it reads all that time.
        let is_quiet = activity.reads == 0 || activity.opens > 0 || file.is_finished;
        file.is_removed || self.holders_since + TAILER_AFTER <= now && is_quiet
    }

    fn identify_reader(
        &mut self,
        cursor: &mut Cursor,
        is_in_use: bool,
        has_tailer: bool,
        file: FileStatus,
        shipper: &ShipperStatus,
    ) {
        let opened_at = self.opened.map(|opened| opened.at);
        if cursor.reader == Reader::Anyone
            && let Some(scan) = shipper.scan
        {
            // The kubelet links a log in containers/ a moment after it has appeared.
            let was_there = file.is_findable && self.findable.start + POLL_EVERY < scan.after;
            let came_with_scan = opened_at.is_some_and(|at| scan.after < at && at <= scan.seen_at);
            if was_there || came_with_scan {
                cursor.reader = Reader::AfterScan;
                // The scan may take a while to reach this file, so the shipper must be seen awake after it.
                for read in &mut self.reads {
                    read.at = read.at.max(scan.seen_at);
                }
            }
        }
        let is_shippers = match cursor.reader {
            Reader::Anyone => {
                let opened_at = opened_at.unwrap_or(self.findable.start);
                has_tailer
                    && shipper
                        .unscanned_since
                        .is_none_or(|since| opened_at < since)
            }
            Reader::AfterScan => has_tailer || is_in_use,
            Reader::Shipper => true,
        };
        if is_shippers {
            cursor.reader = Reader::Shipper;
        }
    }

    /// Moves the cursor by the reads that are now sure. Returns true if it has moved.
    pub fn advance(&mut self, cursor: &mut Cursor, shipper: &ShipperStatus, now: Time) -> bool {
        self.reads.retain(|read| read.size > cursor.read_to);
        if cursor.reader != Reader::Shipper || shipper.may_be_skipping {
            return false;
        }
        let Some(index) = self
            .reads
            .iter()
            .rposition(|read| self.is_sure(read, shipper, now))
        else {
            return false;
        };
        cursor.read_to = self.reads[index].size;
        cursor.moved_at = self.reads[index].at;
        self.reads.drain(..=index);
        true
    }

    fn is_sure(&self, read: &Read, shipper: &ShipperStatus, now: Time) -> bool {
        let quiet_until = read.quiet_until(shipper);
        if now < quiet_until || self.was_cut_off(shipper) {
            return false;
        }
        if let Some(awake_at) = shipper.awake_at {
            return quiet_until <= awake_at;
        }
        let is_small = read.kind == ReadKind::Small;
        // With no probe to ping, it takes another sign that the shipper went on.
        let has_let_go = self.is_closed() && self.holders_since + TAILER_AFTER <= now;
        shipper.phase == ShipperPhase::Running
            && (is_small || has_let_go || shipper.read_a_log_at > quiet_until)
    }

    /// Returns true if the shipper let go of the file in mid-reading, as Fluent Bit does 5 s after a rotation.
    fn was_cut_off(&self, shipper: &ShipperStatus) -> bool {
        let may_drop_files = shipper.awake_at.is_some() && !shipper.reopens;
        let was_reading = |read: &Read| {
            let is_near_pause = read.at <= shipper.stopped_at + POLL_EVERY;
            let was_behind =
                read.kind == ReadKind::Behind || read.kind == ReadKind::Large && is_near_pause;
            was_behind && self.holders_since < read.at.max(shipper.running_since) + POLL_EVERY
        };
        let has_let_go_at_work = self.is_closed() && !self.has_let_go_while_idle(shipper);
        may_drop_files && has_let_go_at_work && self.reads.last().is_some_and(was_reading)
    }

    /// Returns true if a shipper's read may yet move the cursor.
    pub fn has_waiting_read(&self, cursor: &Cursor) -> bool {
        cursor.reader == Reader::Shipper && !self.reads.is_empty()
    }

    /// Returns true if so much would be repeated, should the shipper stop now, that it is worth a quick poll.
    pub fn has_waiting_burst(&self, cursor: &Cursor, now: Time) -> bool {
        self.reads
            .last()
            .is_some_and(|read| read.size >= cursor.read_to + BURST && now < read.at + POLL_EVERY)
    }

    /// Returns true if a shipper is about to find the file, and then has a burst to read.
    pub fn expects_burst(&self, cursor: &Cursor, size: u64, now: Time) -> bool {
        size >= cursor.read_to + BURST && now < self.findable.start + SLOWEST_SCAN
    }

    /// Returns true if a shipper has read the file, and nothing will show whether that was all of it.
    pub fn is_undecidable(&self, cursor: &Cursor, shipper: &ShipperStatus, now: Time) -> bool {
        if cursor.reader != Reader::Shipper {
            return false;
        }
        let Some(read) = self.reads.last() else {
            return false;
        };
        let is_silent = shipper.awake_at.is_none() && read.at + SLOWEST_SCAN <= now;
        is_silent || self.was_cut_off(shipper)
    }

    /// Returns true if the file lay unopened for longer than the slowest scan, while the shipper read other logs.
    pub fn seems_excluded(&self, gone_at: Option<Time>, shipper: &ShipperStatus) -> bool {
        let since = self.unopened_since.max(shipper.running_since);
        let until = since + SLOWEST_SCAN;
        let has_looked = match shipper.scan {
            Some(scan) => scan.after > since,
            // A shipper that goes by the list of pods does not look for one that has gone.
            None if gone_at.is_some_and(|gone| gone < until) => false,
            None => shipper.found_a_log_at > since || shipper.read_a_log_at >= until,
        };
        shipper.is_present && has_looked && until <= self.findable.end
    }

    /// Returns the file's size when the shipper opened it at this start, if it did.
    pub fn size_at(&self, start: &Start) -> Option<u64> {
        if start.before <= self.findable.start || self.findable.end < start.after {
            return None;
        }
        match self.opened {
            Some(opened) if opened.at > start.after => Some(opened.size),
            _ if self.watched.at > start.after => Some(self.watched.size),
            _ => self
                .last_open
                .filter(|open| open.at > start.after)
                .map(|open| open.size),
        }
    }

    pub fn has_seen_read(&self) -> bool {
        self.size_at_last_read > 0
    }
}

#[cfg(test)]
mod tests;
