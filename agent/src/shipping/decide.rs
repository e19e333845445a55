//! Decides what becomes of a file that has ended: it is done, it waits, or it must be offered.

use std::time::Duration;

use super::account::{Doubt, LogResult, LossReason};
use super::file::{FileContext, LogFile, OpenFile, Storage};
use super::inputs::ShipperKind;
use super::poll::Effects;
use super::shipper_status::{ShipperPhase, ShipperStatus};
use super::tailing::Reader;
use super::timing::{CHANCE, MIN_PAUSE, POLL_IN_BURST, POLL_WHILE_BUSY, SETTLE};
use crate::pod::{Consumer, Time};

#[derive(Debug, PartialEq)]
enum Verdict {
    Wait,
    /// It has been read, and its lines need until then to pass the shipper's filters.
    Settle(Time),
    Done(LogResult),
    InDoubt(Doubt),
    /// Bytes are unread, and no shipper can get at them.
    OutOfReach,
}

impl LogFile {
    pub fn decide(&mut self, context: FileContext, out: &mut Effects) {
        let now = context.poll.now;
        let Some(open) = &self.open else { return };
        out.needs.scan |= self.is_findable()
            && (self.cursor.reader == Reader::Anyone || open.tailing.is_closed());
        if open.tailing.has_waiting_burst(&self.cursor, now) {
            out.needs.poll_within(POLL_IN_BURST);
        } else if context.poll.shipper.is_present
            && open.tailing.expects_burst(&self.cursor, self.size, now)
        {
            out.needs.poll_within(POLL_WHILE_BUSY);
        }
        if self.ended_at.is_none() || self.result().is_some() {
            return;
        }
        if open.tail.is_none() || self.ended_at.max(self.removed_at()) == Some(now) {
            out.needs.poll_within(MIN_PAUSE);
        }
        match self.verdict(open, context) {
            Verdict::Wait if now < open.tailing.changed_at() + SETTLE => {
                out.needs.poll_within(POLL_WHILE_BUSY)
            }
            Verdict::Wait => {}
            Verdict::Settle(until) => out.needs.poll_within(until.since(now)),
            Verdict::Done(result) => self.finish(result, out),
            Verdict::InDoubt(doubt) => self.finish_in_doubt(doubt, out),
            Verdict::OutOfReach => self.rescue(context, out),
        }
    }

    fn verdict(&self, open: &OpenFile, context: FileContext) -> Verdict {
        let FileContext { terms, poll, .. } = context;
        let tailing = &open.tailing;
        if self.size == 0 {
            return Verdict::Done(LogResult::Read);
        }
        if self.may_have_gap(&poll.shipper) {
            return Verdict::Wait;
        }
        let done_at = terms
            .shippers
            .iter()
            .map(|shipper| self.done_at(shipper, context));
        match done_at
            .collect::<Option<Vec<_>>>()
            .and_then(|times| times.into_iter().max())
        {
            Some(time) if poll.now < time => return Verdict::Settle(time),
            Some(_) => return Verdict::Done(self.result_if_read(terms.gone_at)),
            // A declared shipper has yet to show its own proof.
            None if self.is_read() => return Verdict::Wait,
            None => {}
        }
        if tailing.is_blind {
            return self.blind_verdict(open, context);
        }
        if terms.is_built_in && tailing.is_undecidable(&self.cursor, &poll.shipper, poll.now) {
            return Verdict::InDoubt(Doubt::NoSignOfEnd);
        }
        if !tailing.is_closed() || terms.is_built_in && tailing.has_waiting_read(&self.cursor) {
            return Verdict::Wait;
        }
        if tailing.seems_excluded(terms.gone_at, &poll.shipper) && !self.proofs.is_listed() {
            return Verdict::Done(LogResult::Skipped);
        }
        // Only the next poll searches the checkpoint for a file that the shipper has finished and forgotten.
        let is_news = self.ended_at.max(self.removed_at()) == Some(poll.now);
        if self.is_findable() || is_news || may_yet_prove(open, context) {
            return Verdict::Wait;
        }
        // It was taken as read at the agent's start, and no tailer has borne that out.
        if self.unread_bytes() == 0 {
            return Verdict::InDoubt(Doubt::Unwatched);
        }
        Verdict::OutOfReach
    }

    fn may_have_gap(&self, shipper: &ShipperStatus) -> bool {
        // A shipper whose start was cut short may never come back.
        let awaits_start = shipper.may_be_skipping && shipper.phase != ShipperPhase::Down;
        self.gap.is_some() || awaits_start
    }

    /// The kernel does not show who has the file open, or who reads it.
    fn blind_verdict(&self, open: &OpenFile, context: FileContext) -> Verdict {
        let shown_at = self
            .ended_at
            .unwrap_or_default()
            .max(open.tailing.findable_since());
        let is_expected = self.is_findable() && context.poll.now < shown_at + CHANCE;
        let is_unread =
            !open.tailing.is_touched || self.proofs.has_offset() || !context.terms.is_built_in;
        if is_expected
            || self.proofs.is_listed()
            || self.is_findable() && !context.terms.is_built_in
        {
            Verdict::Wait
        } else if is_unread && !self.is_findable() && self.unread_bytes() > 0 {
            Verdict::OutOfReach
        } else {
            Verdict::InDoubt(Doubt::Blind)
        }
    }

    pub fn is_read(&self) -> bool {
        self.ended_at.is_some() && self.unread_bytes() == 0 && self.cursor.reader == Reader::Shipper
    }

    /// Returns from when on this shipper need not be awaited for the file, if that is known.
    pub fn done_at(&self, shipper: &Consumer, context: FileContext) -> Option<Time> {
        if self.result().is_some() {
            return Some(Time::default());
        }
        if self.ended_at.is_none() || self.may_have_gap(&context.poll.shipper) {
            return None;
        }
        let read_at = self
            .proofs
            .ended_at(shipper)
            .or(self.read_without_proof(shipper, context))?;
        Some(read_at + self.settle(shipper, context))
    }

    /// Returns when the file was read, if the shipper need not prove that itself.
    fn read_without_proof(&self, shipper: &Consumer, context: FileContext) -> Option<Time> {
        let poll = context.poll;
        let by_cursor = self.is_read().then_some(self.cursor.moved_at);
        match poll.settings.kind_of(shipper) {
            _ if !context.terms.awaited.contains(shipper) => by_cursor,
            ShipperKind::BuiltIn => by_cursor,
            ShipperKind::Checkpoint(_) => None,
            ShipperKind::Records if !context.has_last_line => by_cursor,
            ShipperKind::Records => {
                // The record of a last line from before this process went to an earlier one.
                let open = self.open.as_ref()?;
                let is_old = open
                    .tail
                    .as_ref()?
                    .all_lines(|line| poll.time_of(line.last) < poll.process_started);
                let is_tailed = self.is_read() || open.tailing.has_waiting_read(&self.cursor);
                (is_old && is_tailed).then_some(poll.process_started)
            }
        }
    }

    /// Fluent Bit keeps a last line with no newline for up to 8 s after it has read it.
    fn settle(&self, shipper: &str, context: FileContext) -> Duration {
        let settle = context.poll.settings.settle_of(shipper);
        let tail = self.open.as_ref().and_then(|open| open.tail.as_ref());
        match tail.is_some_and(|tail| tail.all_lines(|line| line.has_newline)) {
            true => settle,
            false => 2 * settle,
        }
    }

    /// Gets the unread bytes to a shipper: as the whole file, or as a copy from the cursor.
    fn rescue(&mut self, context: FileContext, out: &mut Effects) {
        if let Some(open) = &mut self.open {
            open.tailing.forget_reader(&mut self.cursor);
        }
        if !context.terms.keep_logs {
            self.lose(LossReason::KeepLogsOff, out);
        } else if self.storage == Storage::Unwritable {
            self.lose(LossReason::CannotKeep, out);
        } else if self.cursor.read_to == 0 && (self.is_kept() || self.removed_at().is_some()) {
            self.begin_offer(context, out);
        } else if self.places_to_offer(context).next().is_some() {
            self.add_gap(self.cursor.read_to..self.size, context.poll.now);
        }
    }
}

/// A declared shipper's records, or its checkpoint, can come a moment after it has let go of the file.
fn may_yet_prove(open: &OpenFile, context: FileContext) -> bool {
    !context.terms.is_built_in
        && open.tailing.is_touched
        && context.poll.now < open.tailing.changed_at() + SETTLE
}
