//! Follows how far one file is read: by checkpoints, by records and by what the kernel shows.

use super::account::Doubt;
use super::checkpoint::Checkpoint;
use super::file::{FileContext, FileState, Location, LogFile, Storage};
use super::inputs::ShipperKind;
use super::job::{FileFacts, Holders};
use super::poll::{Effects, Finding};
use super::shipper_status::ShipperPhase;
use super::tailing::{BURST, Reader};
use super::timing::SLOWEST_SCAN;
use crate::pod::{Consumer, Time};

/// A second shipper that tails only this namespace, as GKE's does, says nothing of the first.
const SYSTEM_NAMESPACE: &str = "kube-system";

/// What the access time shows of the time since a file's last write.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Somebody first read it then. It may have been only a part, or nothing but the end of the file.
    At(Time),
    /// Nobody has read it since.
    Never,
    /// The shipper's reads don't set it, or the kubelet's has hidden them.
    Unknown,
}

impl LogFile {
    pub fn observe(&mut self, context: FileContext, out: &mut Effects) {
        let poll = context.poll;
        let Some(facts) = self.facts(context) else {
            return;
        };
        if facts.links == 0 && self.storage == Storage::Kept {
            // Someone has removed podhold's name for it too, so it must be copied.
            self.storage = Storage::NotKept;
        }
        self.observe_end(&facts, context);
        let status = self.status(context.has_run_ended);
        if self.was_unwatched
            && self.cursor.reader == Reader::Anyone
            && self.may_be_found(&facts, context)
        {
            self.cursor.reader = Reader::AfterScan;
        }
        let Some(open) = &mut self.open else { return };
        let signs = open
            .tailing
            .observe(&mut self.cursor, &facts, status, &poll.shipper, poll.now);
        if poll.seen.has_lost_events {
            open.tailing.assume_read(&self.cursor, self.size, poll.now);
        }
        if *context.run.pod.namespace != *SYSTEM_NAMESPACE {
            out.signs.add(signs);
        }
        // A checkpoint has news only of a file that is being read for the first time, or has ended.
        out.needs.checkpoints |= self.ended_at.is_some() || signs.read && !self.proofs.has_offset();

        self.check_start(&facts, context, out);
        self.read_checkpoints(context, out);
        self.read_records(context, out);
        if self.goes_by_kernel(context)
            && let Some(open) = &mut self.open
            && open
                .tailing
                .advance(&mut self.cursor, &poll.shipper, poll.now)
            && open.tailing.was_kept_open
        {
            out.findings.push(Finding::Wanted);
        }
        if poll.shipper.has_checkpoint && self.proofs.is_listed() && self.proofs.has_offset() {
            // The offset covers the time in which nobody watched.
            self.was_unwatched = false;
        }
        // Whoever has it open may yet turn out to be the shipper, and to have read it.
        let may_be_confirmed =
            facts.holders == Some(Holders::Readers) && self.cursor.read_to < self.size;
        if self.was_unwatched && !may_be_confirmed && !poll.shipper.may_be_skipping {
            self.was_unwatched = false;
            self.catch_up(&facts, context, out);
        }
    }

    /// Returns the facts of the file, with those of its copied offers added.
    fn facts(&self, context: FileContext) -> Option<FileFacts> {
        let files = &context.poll.seen.files;
        let mut facts = files.get(&self.id)?.clone();
        for copy in self.copied_offers().filter_map(|id| files.get(&id)) {
            facts.holders = facts.holders.max(copy.holders);
            facts.activity = facts
                .activity
                .zip(copy.activity)
                .map(|(own, other)| own.and(other));
        }
        Some(facts)
    }

    fn observe_end(&mut self, facts: &FileFacts, context: FileContext) {
        let has_grown = facts.size != self.size;
        self.size = facts.size;
        let is_over = context.has_run_ended || self.location != Location::Current;
        // With no lease to show the runtime's hold on it, a size that stands still has to do.
        let is_written = facts
            .holders
            .map_or(has_grown, |holders| holders == Holders::Writer);
        if self.state == FileState::Live && is_over && !is_written {
            self.state = FileState::Ended;
            self.ended_at = Some(context.poll.now);
        }
        if let Some(open) = &mut self.open
            && (has_grown || facts.tail.is_some())
        {
            open.tail.clone_from(&facts.tail);
        }
        if has_grown {
            for proof in &mut self.proofs.0 {
                proof.ended_at = None;
            }
        }
    }

    /// Returns true if somebody has read the file, and no unopened probe shows that there has been no scan.
    fn may_be_found(&self, facts: &FileFacts, context: FileContext) -> bool {
        let shipper = &context.poll.shipper;
        let may_have_scanned = shipper.scan.is_some() && shipper.unscanned_since.is_none();
        may_have_scanned && self.is_findable() && facts.was_accessed()
    }

    /// Unlike the kernel's events, the access time is still there after a time with no agent.
    pub fn access(&self, facts: &FileFacts, context: FileContext) -> Access {
        let poll = context.poll;
        let accessed = poll.time_of(facts.accessed);
        // The kubelet reads a rotated file to compress it, and then removes it.
        let precedes_removal = self.removed_at().is_some_and(|time| accessed <= time);
        let may_be_compressed = self.is_rotated && precedes_removal && self.copy_of.is_none();
        match facts.shows_read() {
            _ if poll.shipper.device_with_access_times != Some(self.id.device) => Access::Unknown,
            true if may_be_compressed => Access::Unknown,
            true => Access::At(accessed),
            false => Access::Never,
        }
    }

    /// Deals with a time in which podhold saw no events: the agent was down, or the kernel's queue was full.
    fn catch_up(&mut self, facts: &FileFacts, context: FileContext, out: &mut Effects) {
        let shipper = &context.poll.shipper;
        let Some(open) = &self.open else { return };
        let may_have_run =
            shipper.phase != ShipperPhase::Down && (shipper.is_present || shipper.has_candidate);
        if self.ended_at.is_none() {
            // Nothing will show who read an old log that has fallen silent. Any shipper has found it by now.
            let is_old = open.tailing.findable_since() + SLOWEST_SCAN < context.poll.now;
            if may_have_run && is_old && self.cursor.reader != Reader::Shipper {
                self.cursor.read_to = self.size;
            }
            return;
        }
        if !open.tailing.is_closed() || self.is_findable() || !context.terms.is_built_in {
            return;
        }
        // A gap is known to be unread, whatever happened meanwhile.
        let past_cursor = self.size.saturating_sub(self.cursor.read_to);
        let may_have_had_it =
            self.cursor.reader == Reader::Shipper || shipper.unscanned_since.is_none();
        let may_be_read = match self.access(facts, context) {
            Access::Never => false,
            Access::At(_) if past_cursor >= BURST => true,
            Access::At(_) | Access::Unknown => may_have_run && may_have_had_it,
        };
        if may_be_read && past_cursor > 0 {
            self.finish_in_doubt(Doubt::Unwatched, out);
        }
    }

    /// Takes the cursor past bytes that the shipper will not read here, and has them copied.
    pub fn add_gap(&mut self, gap: std::ops::Range<u64>, now: Time) {
        if gap.is_empty() {
            return;
        }
        self.cursor.read_to = self.cursor.read_to.max(gap.end);
        self.cursor.moved_at = now;
        self.cursor.reader = Reader::Shipper;
        // While the disk takes no copy, two gaps become one.
        let start = self
            .gap
            .as_ref()
            .map_or(gap.start, |earlier| earlier.start.min(gap.start));
        self.gap = Some(start..gap.end);
        self.gap_written_by = None;
    }

    pub fn offset_in(&self, checkpoint: &Checkpoint, context: FileContext) -> Option<u64> {
        let is_own = |path: &str| {
            let is_offer = self
                .offers()
                .iter()
                .any(|offer| path.ends_with(&offer.path));
            is_offer
                || self.copy_of.is_none() && context.run.is_named_by(path, context.container_id)
        };
        let ids = self.copied_offers().chain([self.id]);
        ids.filter_map(|id| checkpoint.offset_of(id.inode, is_own))
            .max()
    }

    fn read_checkpoints(&mut self, context: FileContext, out: &mut Effects) {
        let poll = context.poll;
        for (shipper, checkpoint) in poll.checkpoints {
            if !context.terms.shippers.contains(shipper) {
                continue;
            }
            let offset = self.offset_in(checkpoint, context);
            match offset.filter(|offset| *offset <= self.size || self.ended_at.is_none()) {
                Some(offset) => self.on_offset(shipper, offset, context, out),
                None if self.proofs.get(shipper).is_some() => {
                    self.proofs.entry(shipper).is_listed = false
                }
                None => {}
            }
        }
    }

    fn on_offset(
        &mut self,
        shipper: &Consumer,
        offset: u64,
        context: FileContext,
        out: &mut Effects,
    ) {
        let poll = context.poll;
        let is_under_own_name = self.is_findable() && self.offers().is_empty();
        if let Some(open) = &mut self.open {
            open.tailing.on_checkpoint();
        }
        let proof = self.proofs.entry(shipper);
        let was_listed = std::mem::replace(&mut proof.is_listed, true);
        // A first offset that appears around a start may come from a skip.
        let may_be_starting = poll.shipper.may_be_skipping
            || poll.shipper.phase == ShipperPhase::Down && poll.shipper.scan.is_some();
        // The checkpoint is read last. So a first scan can show there one poll before it shows on a probe.
        let may_precede_probe =
            !was_listed && poll.shipper.scan.is_none() && context.terms.is_built_in;
        if proof.offset == 0 && (may_be_starting || may_precede_probe) {
            return;
        }
        let is_untouched = self
            .open
            .as_ref()
            .is_some_and(|open| !open.tailing.is_touched && !open.tailing.is_blind);
        if proof.offset == 0
            && offset > 0
            && is_untouched
            && !is_under_own_name
            && !self.was_unwatched
            && context.terms.is_built_in
        {
            let is_just_opened = self
                .copied_offers()
                .chain([self.id])
                .any(|id| poll.seen.opened_since.contains(&id));
            if !is_just_opened {
                // The entry is left from a start that no agent saw, and the shipper would go on from it.
                self.add_gap(self.cursor.read_to..self.size, poll.now);
            }
            return;
        }
        let has_moved = offset > proof.offset;
        // Reading a file again takes nothing away.
        proof.offset = proof.offset.max(offset);
        if self.ended_at.is_some() && proof.offset == self.size {
            proof.ended_at.get_or_insert(if has_moved {
                poll.now
            } else {
                self.cursor.moved_at
            });
        }
        if !has_moved {
            return;
        }
        out.findings.push(Finding::Wanted);
        // An entry that was there before podhold watched may be an earlier shipper's.
        let is_watched = self
            .open
            .as_ref()
            .is_some_and(|open| open.tailing.has_seen_read() || open.tailing.is_blind);
        out.signs.checkpoint_moved |= is_watched && *context.run.pod.namespace != *SYSTEM_NAMESPACE;
        let has_offsets = |name: &&Consumer| match poll.settings.kind_of(name) {
            ShipperKind::BuiltIn => self.proofs.get(name).is_some(),
            ShipperKind::Checkpoint(_) => true,
            ShipperKind::Records => false,
        };
        let offsets = context
            .terms
            .shippers
            .iter()
            .filter(has_offsets)
            .map(|name| self.proofs.offset_of(name));
        let gap_end = match (&self.gap, self.gap_written_by) {
            (Some(gap), None) => gap.end,
            _ => 0,
        };
        self.cursor.read_to = offsets.min().unwrap_or(offset).max(gap_end);
        self.cursor.moved_at = poll.now;
        self.cursor.reader = Reader::Shipper;
        self.cursor.first_read_at.get_or_insert(poll.now);
    }

    fn read_records(&mut self, context: FileContext, out: &mut Effects) {
        let Some(tail) = self.open.as_ref().and_then(|open| open.tail.as_ref()) else {
            return;
        };
        // An offer may have a made-up ID.
        let id = if self.offers().is_empty() {
            context.container_id
        } else {
            None
        };
        for (shipper, progress) in context.records.of(context.run.container) {
            if self.proofs.ended_at(shipper).is_none()
                && progress.shows_end_of(tail, context.run.restart, id)
            {
                self.proofs.entry(shipper).ended_at = Some(context.poll.now);
                self.cursor.first_read_at.get_or_insert(context.poll.now);
                out.findings.push(Finding::Wanted);
            }
        }
    }

    /// Returns true if what the kernel shows may move the cursor.
    fn goes_by_kernel(&self, context: FileContext) -> bool {
        let poll = context.poll;
        let is_declared = |(shipper, _): &(&Consumer, _)| {
            context.terms.awaited.contains(shipper)
                && poll.settings.checkpoint_of(shipper).is_some()
        };
        if self.ended_at.is_some() {
            // Also with a checkpoint that was found, since a full disk keeps it from moving.
            return !poll.checkpoints.iter().any(is_declared);
        }
        !(context.has_checkpoint() && self.proofs.is_listed())
    }
}
