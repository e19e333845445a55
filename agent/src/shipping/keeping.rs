//! Keeps one file's bytes on the disk, whatever is believed of the shipper, and has it open only while needed.

use super::account::{Doubt, LogEvent, LogResult, LossReason};
use super::file::{FileContext, FileState, Location, LogFile, Storage};
use super::job::{ActionResult, DiskAction};
use super::names::RunName;
use super::poll::{Effects, Finding};
use super::tailing::Reader;
use super::timing::{CHANCE, RETRY_AFTER};
use crate::pod::Time;

impl LogFile {
    /// Takes in the result of opening, linking or copying the file.
    pub fn on_kept(&mut self, context: FileContext, out: &mut Effects) {
        let poll = context.poll;
        if poll.seen.results.is_empty() {
            return;
        }
        let Some(&result) = poll.seen.results.get(&self.kept_path(context.run)) else {
            return;
        };
        let Some(open) = &mut self.open else {
            self.storage = Storage::NotKept;
            if let ActionResult::Made(id) = result
                && let Some(facts) = poll.seen.files.get(&id)
            {
                self.storage = Storage::Kept;
                self.on_opened(id, facts, poll);
            }
            return;
        };
        match result {
            ActionResult::Made(id) if id == self.id => self.storage = Storage::Kept,
            ActionResult::Made(copy) => {
                self.storage = Storage::Copied;
                out.actions.push(DiskAction::Close(copy));
            }
            ActionResult::OtherDevice => self.storage = Storage::OtherDevice,
            // A full disk may have room later, and the file stays open until then.
            ActionResult::DiskFull | ActionResult::Taken | ActionResult::Failed => {
                if open.is_copying_whole && result != ActionResult::DiskFull {
                    self.storage = Storage::Unwritable;
                }
                // If the kubelet was faster than the link, the copy need not wait.
                if open.is_copying_whole || !matches!(self.location, Location::Removed(_)) {
                    open.retry_at = poll.now + RETRY_AFTER;
                }
                out.events.push(LogEvent::KeepingFailed);
            }
        }
    }

    /// Takes in the result of copying the gap. Returns the copy, which is a file of its own.
    pub fn on_gap_copied(&mut self, context: FileContext, out: &mut Effects) -> Option<LogFile> {
        let poll = context.poll;
        let open = self.open.as_mut()?;
        let number = open.copying.take()?;
        let id = match poll.seen.results.get(&context.run.kept_path(number, true)) {
            Some(ActionResult::Made(id)) => *id,
            Some(ActionResult::DiskFull) => {
                open.retry_at = poll.now + RETRY_AFTER;
                out.events.push(LogEvent::KeepingFailed);
                return None;
            }
            _ => {
                self.lose_gap(LossReason::CannotKeep, out);
                return None;
            }
        };
        let facts = poll.seen.files.get(&id)?;
        let is_head = self.gap_written_by.take().is_some();
        let is_rest = self.ended_at.is_some() && self.gap.take()?.end == self.size && !is_head;
        self.gap = None;
        let mut copy = LogFile {
            number,
            copy_of: self.copy_of.or(Some(self.number)),
            size: facts.size,
            location: Location::Removed(self.removed_at().unwrap_or(poll.now)),
            is_rotated: self.is_rotated || !is_rest,
            state: FileState::Ended,
            ended_at: self.ended_at.or(Some(poll.now)),
            storage: Storage::Kept,
            ..LogFile::default()
        };
        copy.on_opened(id, facts, poll);
        if is_rest {
            // The copy has the result for all that was unread.
            self.finish(self.result_if_read(context.terms.gone_at), out);
        }
        Some(copy)
    }

    fn lose_gap(&mut self, reason: LossReason, out: &mut Effects) {
        if self.ended_at.is_some() && self.cursor.read_to == self.size {
            self.lose(reason, out);
        } else if let Some(gap) = self.gap.take() {
            out.findings.push(Finding::Lost {
                bytes: gap.end - gap.start,
                reason,
            });
        }
    }

    /// Asks for the link or the copy that the file needs. A copy of its gap takes `next_number`.
    pub fn plan_keeping(&mut self, next_number: &mut u32, context: FileContext, out: &mut Effects) {
        if self.gap.is_some() && !context.terms.keep_logs {
            self.lose_gap(LossReason::KeepLogsOff, out);
        }
        let id = self.id;
        let is_removed = self.removed_at().is_some();
        let is_worth_a_copy = is_removed && self.ended_at.is_some() && self.is_worth_keeping();
        let Some(open) = &mut self.open else { return };
        if !context.terms.keep_logs || context.poll.now < open.retry_at {
            return;
        }
        if let Some(range) = self.gap.clone() {
            let path = context.run.kept_path(*next_number, true);
            out.actions.push(DiskAction::CopyPart {
                id,
                range,
                written_by: self.gap_written_by,
                path,
            });
            open.copying = Some(*next_number);
            *next_number += 1;
        }
        let path = || context.run.kept_path(self.number, false);
        match self.storage {
            Storage::NotKept if !is_removed => {
                out.actions.push(DiskAction::Link { id, path: path() })
            }
            Storage::NotKept | Storage::OtherDevice if is_worth_a_copy => {
                open.is_copying_whole = true;
                out.actions.push(DiskAction::CopyWhole { id, path: path() });
            }
            _ => {}
        }
    }

    /// What stays is each unread file, and the last file of each run: what `kubectl logs` would have shown.
    fn is_worth_keeping(&self) -> bool {
        let is_last = !self.is_rotated && self.copy_of.is_none();
        is_last || !self.result().is_some_and(LogResult::is_read)
    }

    /// Returns true if nothing more can be done for the file, or need be.
    pub fn is_spent(&self, keep_logs: bool) -> bool {
        let can_be_kept = keep_logs && self.storage != Storage::Unwritable || self.is_kept();
        let is_useless = self.result().is_some() && !(can_be_kept && self.is_worth_keeping());
        let has_vanished = self.open.is_none() && !self.is_kept();
        self.removed_at().is_some() && (is_useless || has_vanished)
    }

    /// Opens or closes the file. One to which nothing can happen costs no descriptor, watch or poll.
    pub fn plan_opening(&mut self, context: FileContext, out: &mut Effects) {
        if !self.is_kept() {
            return;
        }
        match (self.needs_watching(context), &self.open) {
            (false, _) => self.close(out),
            (true, Some(_)) => {}
            (true, None) => {
                self.reopen(context.run, &mut out.actions);
                out.needs.checkpoints = true;
            }
        }
    }

    fn needs_watching(&self, context: FileContext) -> bool {
        match self.state {
            FileState::Live | FileState::Offered(_) => return true,
            FileState::Done(_) => return false,
            FileState::Ended => {}
        }
        let may_be_open = self.cursor.reader == Reader::Shipper || self.may_be_open_elsewhere();
        let awaits_start = self.open.is_some() && context.poll.shipper.may_be_skipping;
        if self.was_unwatched || awaits_start || self.gap.is_some() || self.size == 0 {
            return true;
        }
        if self.removed_at().is_some() && !may_be_open {
            return self.places_to_offer(context).next().is_some();
        }
        context.terms.has_shipper
            || self
                .ended_at
                .is_some_and(|time| context.poll.now < time + CHANCE)
    }

    pub fn reopen(&self, run: RunName, actions: &mut Vec<DiskAction>) {
        actions.push(DiskAction::Open(self.kept_path(run)));
        actions.extend(
            self.offers()
                .iter()
                .map(|offer| DiskAction::Open(offer.path.clone())),
        );
    }

    /// Returns the paths of all that the next job may open or make for the file.
    pub fn planned_paths(&self, run: RunName) -> Vec<String> {
        let mut paths = vec![self.kept_path(run)];
        paths.extend(self.offers().iter().map(|offer| offer.path.clone()));
        if let Some(number) = self.open.as_ref().and_then(|open| open.copying) {
            paths.push(run.kept_path(number, true));
        }
        paths
    }

    /// Takes the file off the disk. If it is unread, that is a loss for this reason.
    pub fn discard(
        mut self,
        reason: LossReason,
        run: RunName,
        gone_at: Option<Time>,
        out: &mut Effects,
    ) {
        let has_reader = self.may_be_open_elsewhere();
        if self.result().is_none() {
            if self.is_read() || self.size == 0 && self.ended_at.is_some() {
                self.finish(self.result_if_read(gone_at), out);
            } else if self.gap.is_none()
                && (has_reader || self.was_unwatched || self.unread_bytes() == 0)
            {
                // A tailer may yet finish a file that it has open.
                self.finish_in_doubt(Doubt::Dropped, out);
            } else {
                self.lose(reason, out);
            }
        }
        self.remove(run, out);
    }

    /// Takes the file off the disk, and tells nobody.
    pub fn remove(mut self, run: RunName, out: &mut Effects) {
        self.withdraw_offers(out);
        if self.is_kept() {
            out.actions.push(DiskAction::Remove(self.kept_path(run)));
        }
        self.close(out);
    }
}
