//! Finds what a shipper has skipped of one file: it may begin at the end of each file that it finds at its start.

use super::account::Doubt;
use super::file::{FileContext, LogFile};
use super::job::{FileFacts, Holders};
use super::poll::{Effects, Finding};
use super::reading::Access;
use super::shipper_status::{Start, StartPosition};
use super::tailing::BURST;
use super::timing::{FIRST_SCAN_WITHIN, POLL_IN_BURST};
use crate::pod::Time;

enum Skip {
    Nothing,
    Bytes(std::ops::Range<u64>),
    /// Probably all that was written before the first scan.
    Head,
    InDoubt(Doubt),
}

/// A start, and the file as it was then.
struct AtStart {
    start: Start,
    size: u64,
    written_at: Time,
    access: Access,
    /// The shipper before this one made a scan that no agent saw, and may have read the file then.
    follows_unseen_scan: bool,
    /// It began while the shipper's pod waited to start, and the shipper seems to have found it at once.
    is_head_unread: bool,
}

impl LogFile {
    /// Deals with the shipper's latest start, once.
    pub fn check_start(&mut self, facts: &FileFacts, context: FileContext, out: &mut Effects) {
        let poll = context.poll;
        let (Some(start), Some(open)) = (poll.shipper.start, &mut self.open) else {
            return;
        };
        if std::mem::replace(&mut open.known_start, start.before) == start.before {
            return;
        }
        let Some(size) = open.tailing.size_at(&start).filter(|size| *size > 0) else {
            return;
        };
        let access = self.access(facts, context);
        let has_checkpoint = context.has_checkpoint();
        let began_at = facts.created.map(|created| poll.time_of(created));
        let is_head_unread = context.terms.keep_logs
            && began_at.is_some_and(|time| is_head_unread(time, facts, &start));
        // An offset may have been saved by this very start, before the pod's status showed it.
        let has_resumed = has_checkpoint && self.proofs.has_offset() && !is_head_unread;
        if has_resumed || self.was_not_found(facts, access, context) {
            return;
        }
        let unseen_scan_at = poll.shipper.unseen_scan_at.filter(|_| !start.was_watched);
        let at_start = AtStart {
            start,
            size,
            written_at: poll.time_of(facts.modified),
            access,
            follows_unseen_scan: unseen_scan_at.is_some_and(|time| time < start.after),
            is_head_unread,
        };
        match self.skip(&at_start, has_checkpoint) {
            Skip::Nothing => {}
            Skip::Bytes(gap) => self.add_gap(gap, poll.now),
            // The cursor stays, since nothing shows yet that the rest is read.
            Skip::Head => {
                self.gap = Some(0..size);
                let scanned_by = start.before.max(start.after + FIRST_SCAN_WITHIN);
                self.gap_written_by = Some(poll.node_time_of(scanned_by));
            }
            Skip::InDoubt(doubt) => out.findings.push(Finding::Doubt(doubt)),
        }
    }

    /// Returns true if there is evidence that the shipper's first scan did not open the file.
    fn was_not_found(&self, facts: &FileFacts, access: Access, context: FileContext) -> bool {
        let poll = context.poll;
        let is_listed = self.proofs.is_listed()
            || poll
                .checkpoints
                .iter()
                .any(|(_, checkpoint)| self.offset_in(checkpoint, context).is_some());

        let would_be_listed =
            poll.shipper.has_checkpoint && !poll.checkpoints.is_empty() && self.is_findable();
        // Even a shipper that skips a file reads at its end, and that sets the access time.
        let is_untouched =
            access == Access::Never && !(self.may_be_open_elsewhere() && facts.was_accessed());
        !is_listed && (would_be_listed || is_untouched)
    }

    fn skip(&self, at_start: &AtStart, has_checkpoint: bool) -> Skip {
        let AtStart { start, size, .. } = *at_start;
        let cursor = &self.cursor;
        let is_whole_log = self.is_whole_log_unread(at_start);
        let has_seen_read = self
            .open
            .as_ref()
            .is_some_and(|open| open.tailing.has_seen_read());
        // The cursor may have gone past skipped bytes before podhold knew of the start.
        let may_have_passed = match start.was_watched {
            true => cursor.moved_at >= start.left_at,
            false => cursor.moved_at > start.before && !has_checkpoint,
        };
        match start.position {
            StartPosition::Beginning => Skip::Nothing,
            StartPosition::End if size >= cursor.read_to + BURST && at_start.may_be_read() => {
                Skip::InDoubt(Doubt::Unwatched)
            }
            StartPosition::End if may_have_passed && !start.was_watched => {
                Skip::InDoubt(Doubt::ShipperRestarted)
            }
            StartPosition::End => Skip::Bytes(cursor.read_to..size),
            StartPosition::UnknownUnlessRead if is_whole_log && has_seen_read => Skip::Nothing,
            // The two cases in which podhold offers bytes without evidence that they are unread.
            StartPosition::Unknown | StartPosition::UnknownUnlessRead if is_whole_log => {
                Skip::Bytes(0..self.size)
            }
            _ if at_start.is_head_unread && self.gap.is_none() => Skip::Head,
            _ if cursor.read_to < size || may_have_passed => Skip::InDoubt(Doubt::ShipperRestarted),
            _ => Skip::Nothing,
        }
    }

    /// Returns true if the file had ended before the start, and nobody had read it until then.
    fn is_whole_log_unread(&self, at_start: &AtStart) -> bool {
        let start = at_start.start;
        let was_seen_read = self
            .cursor
            .first_read_at
            .is_some_and(|time| time <= start.after);
        // With no agent to watch, the access time is the witness.
        let was_read_unseen = match at_start.access {
            _ if start.was_watched => false,
            Access::At(time) => time < start.after,
            Access::Never => false,
            Access::Unknown => true,
        };
        self.ended_at.is_some()
            && at_start.written_at <= start.before
            && !was_seen_read
            && !was_read_unseen
    }
}

fn is_head_unread(began_at: Time, facts: &FileFacts, start: &Start) -> bool {
    let was_found = match facts.holders {
        Some(Holders::Nobody) => false,
        Some(Holders::Readers) => true,
        // The runtime's hold on a running log hides that of a reader.
        Some(Holders::Writer) | None => began_at < start.after || facts.was_accessed(),
    };
    was_found && start.awaited_since.is_some_and(|since| since <= began_at)
}

impl AtStart {
    /// Returns true if a shipper may have been at the last bytes, and not only to skip them.
    fn may_be_read(&self) -> bool {
        let time = match self.access {
            Access::At(time) => time,
            Access::Never => return false,
            Access::Unknown => return self.follows_unseen_scan,
        };
        let is_by_earlier_shipper = !self.start.was_watched && time < self.start.after;
        let is_as_they_came = time < self.written_at + POLL_IN_BURST;
        is_by_earlier_shipper
            || is_as_they_came && (self.start.after..=self.start.before).contains(&self.written_at)
    }
}
