//! The state of one log file: how far the shippers are with it, and what became of it.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use serde::{Deserialize, Serialize};

use super::account::{LogResult, LossReason};
use super::checkpoint::SETTLE;
use super::context::{Look, PodTerms};
use super::inputs::{ShipperKind, ShippingSettings};
use super::job::{FileFacts, FileQuery, Holders, Inode};
use super::probes::STARTUP;
use super::shippers::{Restart, Signs};
use super::tailing::{Standing, Tailing, Verdict};
use super::{skip::Skip, tail::LogTail};
use crate::pod::{Consumer, Time};

/// Longer than the 60 s that common shippers take to notice a new file.
pub const BLIND_WAIT: Duration = Duration::from_secs(90);
/// A checkpoint's entry that stands still this long, while its shipper is awake and quiet, is left over from before.
const STALE_ENTRY: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    /// The kubelet's current file for the run. Only this one matches a shipper's pattern.
    #[default]
    Current,
    Rotated,
    /// Only podhold has it.
    Removed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileState {
    #[default]
    Waiting,
    /// The kernel shows that a shipper has finished it. `is_confirmed`: it still held the file, and answered a probe.
    #[serde(rename_all = "camelCase")]
    Tailed {
        at: Time,
        is_confirmed: bool,
    },
    /// Nothing can be observed, and there is nothing more to do for it.
    Assumed,
    /// What was unread is in a copy, which is a file of its own.
    Copied,
    Skipped,
    Lost,
}

/// What one shipper has shown of the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// From its checkpoint. This outlasts the entry, which goes soon after the file.
    pub offset: u64,
    /// When its checkpoint or its records showed the file's end.
    pub proved_at: Option<Time>,
    #[serde(skip)]
    pub is_listed: bool,
}

/// It is stored beside the kept files, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogFile {
    pub inode: Inode,
    /// With the inode, this tells the file from a later one. It is by the node's clock.
    pub created_on_node: Option<Time>,
    pub created: Time,
    pub generation: u32,
    pub size: u64,
    pub location: Location,
    /// The time in its name, once the kubelet has rotated it.
    pub rotated_as: Option<Box<str>>,
    pub is_compressed: bool,
    /// How many copies lie between the kubelet's file and this one.
    pub copy_depth: u8,
    pub sealed_at: Option<Time>,
    pub state: FileState,
    /// The bytes before this offset are read, or are in `gaps` or in a copy.
    pub covered: u64,
    /// The parts that must be copied and offered.
    pub gaps: Vec<Range<u64>>,
    pub progress: BTreeMap<Consumer, Progress>,
    /// A shipper may have skipped a part, and podhold can't tell which.
    pub is_in_doubt: bool,
    /// Shippers' starts up to this time have been dealt with.
    pub checked_until: Time,
    pub kept_as: Option<String>,
    /// The paths at which it is offered.
    pub offers: Vec<String>,
    #[serde(skip)]
    pub tail: Option<LogTail>,
    #[serde(skip)]
    pub tailing: Tailing,
    #[serde(skip)]
    pub disk: DiskState,
}

/// How podhold's own work on the file stands.
#[derive(Default)]
pub struct DiskState {
    /// The path of the link or copy that is being made.
    pub making: Option<String>,
    pub retry_at: Time,
    /// When the checkpoints were last searched for the file.
    pub offsets_read_at: Option<Time>,
    /// What a checkpoint's new entry claims as read, and the times between which it appeared.
    pub first_claim: Option<(Range<u64>, Range<Time>)>,
    /// As when `pods/` is another file system. The file is then only held open, and copied if need be.
    pub cannot_be_linked: bool,
    pub is_offer_in_place: bool,
    /// The offer under `pods/` is to be made, or made again.
    pub needs_hard_link: bool,
    pub stranded_since: Option<Time>,
}

/// What the file's run says about it.
#[derive(Clone, Copy)]
pub struct FileRole {
    pub has_ended: bool,
    /// The kubelet has linked it in `containers/`.
    pub is_linked: bool,
    pub has_last_line: bool,
    pub follows_a_tailed_file: bool,
}

impl LogFile {
    pub fn new(inode: Inode, generation: u32, facts: &FileFacts, look: &Look) -> Self {
        let (created_on_node, created) = (facts.created, look.created(facts));
        Self {
            inode,
            generation,
            created_on_node,
            created,
            size: facts.size,
            ..Self::default()
        }
    }

    pub fn query(&self, has_ended: bool) -> FileQuery {
        let may_be_sealed = has_ended || self.location != Location::Current;
        FileQuery {
            inode: self.inode,
            needs_tail: may_be_sealed && self.tail.is_none(),
        }
    }

    pub fn is_in_reach(&self) -> bool {
        self.location == Location::Current || self.disk.is_offer_in_place
    }

    /// Where the kernel does not show it, a checkpoint's entry does.
    pub fn is_open(&self) -> bool {
        match self.tailing.is_blind {
            true => self
                .progress
                .values()
                .any(|progress| progress.is_listed && progress.offset < self.size),
            false => self.tailing.closed_since.is_none(),
        }
    }

    pub fn observe(&mut self, facts: &FileFacts, role: FileRole, look: &Look) {
        let now = look.now;
        let has_grown = std::mem::replace(&mut self.size, facts.size) != facts.size;
        let is_over = role.has_ended || self.location != Location::Current;
        // With no lease to show the runtime's hold on it, a size that stands still has to do.
        let is_closed = facts
            .holders
            .map_or(!has_grown, |holders| holders != Holders::Writer);
        if has_grown || !(is_over && is_closed) {
            self.reopen();
            (self.sealed_at, self.tail) = (None, None);
        }
        if is_over && is_closed {
            self.sealed_at.get_or_insert(now);
            self.tail = facts.tail.clone().or(self.tail.take());
        }
        if self.location == Location::Current
            && role.is_linked
            && self.tailing.visible_since().is_none()
        {
            self.tailing.show(now);
        }
        self.tailing
            .observe(facts, self.standing(role), &look.signs, self.covered, now);
    }

    /// Takes back what was concluded about the file's end.
    fn reopen(&mut self) {
        self.progress
            .values_mut()
            .for_each(|progress| progress.proved_at = None);
        if self.state != FileState::Lost {
            self.state = FileState::Waiting;
        }
    }

    fn standing(&self, role: FileRole) -> Standing {
        Standing {
            sealed_at: self.sealed_at,
            is_in_reach: self.is_in_reach(),
            is_offered: !self.offers.is_empty(),
            follows_a_tailed_file: role.follows_a_tailed_file && self.offers.is_empty(),
            created: self.created,
        }
    }

    /// `offset` is the file's entry in the shipper's checkpoint.
    pub fn on_offset(
        &mut self,
        shipper: &Consumer,
        offset: Option<u64>,
        skip: Option<Skip>,
        now: Time,
    ) {
        let Some(offset) = offset else {
            return self
                .progress
                .get_mut(shipper)
                .into_iter()
                .for_each(|progress| progress.is_listed = false);
        };
        let progress = self.progress.entry(shipper.clone()).or_default();
        let is_new_entry =
            progress.offset == 0 || !progress.is_listed && self.disk.offsets_read_at.is_some();
        if is_new_entry && offset > progress.offset {
            self.disk.first_claim = Some((
                self.covered..offset,
                self.disk.offsets_read_at.unwrap_or_default()..now,
            ));
        }
        // Reading a file again takes nothing away.
        *progress = Progress {
            offset: progress.offset.max(offset),
            is_listed: true,
            ..*progress
        };
        if self.sealed_at.is_some() && progress.offset == self.size {
            progress.proved_at.get_or_insert(now);
        }
        let is_skip = |(bytes, seen): &mut (Range<u64>, Range<Time>)| {
            // The scan opens files by name, and a later file may have taken one over.
            let had_its_name = |skip: &Skip| self.created < skip.found_at || self.generation > 0;
            bytes.end <= self.size
                && skip
                    .filter(had_its_name)
                    .is_some_and(|skip| skip.may_explain(seen))
        };
        if let Some((bytes, _)) = self.disk.first_claim.take_if(is_skip) {
            self.add_gap(bytes);
        }
    }

    pub fn add_gap(&mut self, gap: Range<u64>) {
        if gap.is_empty()
            || matches!(
                self.state,
                FileState::Lost | FileState::Copied | FileState::Skipped
            )
        {
            return;
        }
        // Only a checkpoint proves what came before the gap.
        self.is_in_doubt |=
            gap.start > 0 && self.progress.values().all(|progress| progress.offset == 0);
        self.covered = self.covered.max(gap.end);
        if self.sealed_at.is_some() && gap.end == self.size {
            self.state = FileState::Copied;
        }
        match self.gaps.last_mut() {
            // This bounds the list while the disk takes no copy. The one before may be under way.
            Some(last) if self.disk.making.is_none() => {
                *last = last.start.min(gap.start)..last.end.max(gap.end)
            }
            _ => self.gaps.push(gap),
        }
    }

    /// Draws what follows from the latest look.
    pub fn advance(&mut self, role: FileRole, terms: PodTerms, look: &Look) {
        let Look { signs, now, .. } = *look;
        let in_checkpoints = !self
            .progress
            .values()
            .all(|progress| progress.offset == 0 && !progress.is_listed);
        self.check_restart(in_checkpoints, look);
        if in_checkpoints {
            let with_checkpoint = terms
                .shippers
                .iter()
                .filter(|name| *look.settings.kind_of(name) != ShipperKind::Records);
            let offsets = with_checkpoint.map(|name| {
                self.progress
                    .get(name)
                    .map_or(0, |progress| progress.offset)
            });
            self.covered = self.covered.max(offsets.min().unwrap_or(0).min(self.size));
        }
        if self.state != FileState::Waiting {
            return;
        }
        let is_sealed = self.sealed_at.is_some();
        let lags_in_checkpoint = self.is_in_reach()
            && self.tailing.quiet_for(now) < STALE_ENTRY
            && self
                .progress
                .values()
                .any(|progress| progress.is_listed && progress.offset < self.size);
        match self
            .tailing
            .verdict(self.standing(role), &signs, self.covered, now)
        {
            Verdict::CaughtUp { is_confirmed } if is_sealed && !lags_in_checkpoint => {
                self.state = FileState::Tailed {
                    at: now,
                    is_confirmed,
                };
            }
            Verdict::CaughtUp { .. } if !is_sealed && !in_checkpoints => self.covered = self.size,
            Verdict::OpenedUnread if !in_checkpoints => self.add_gap(self.covered..self.size),
            Verdict::PassedOver if is_sealed && !in_checkpoints && self.covered == 0 => {
                self.state = FileState::Skipped
            }
            _ if !is_sealed && !in_checkpoints => {
                self.covered = self.tailing.keep_pace(self.covered, &signs, now)
            }
            _ => {}
        }
        if self.tailing.is_blind && is_sealed && !in_checkpoints {
            let shown_since = self
                .sealed_at
                .max(self.tailing.visible_since())
                .filter(|_| self.is_in_reach());
            // A shipper follows a rotation, so an offer would mostly repeat lines.
            if self.location == Location::Rotated
                || shown_since.is_some_and(|since| since + BLIND_WAIT <= now)
            {
                self.state = FileState::Assumed;
            }
        }
    }

    /// A shipper that keeps no checkpoint may begin at the end of each file that it finds at its start.
    fn check_restart(&mut self, in_checkpoints: bool, look: &Look) {
        let Signs {
            started,
            scanned_at,
            ..
        } = look.signs;
        // No probe can be made on a full disk.
        let is_unprobed =
            scanned_at.is_none() && self.tailing.is_polled && started + STARTUP <= look.now;
        let unprobed = is_unprobed.then_some(Restart {
            started,
            scanned_by: started + STARTUP,
            may_skip: true,
        });
        let Some(restart) = unprobed
            .or(look.signs.restart)
            .filter(|restart| restart.scanned_by > self.checked_until)
        else {
            return;
        };
        let may_yet_be_opened = self
            .tailing
            .visible_since()
            .is_some_and(|time| time < restart.scanned_by)
            && look.now < restart.scanned_by + STARTUP;
        if self.sealed_at.is_some() && !self.tailing.is_touched && may_yet_be_opened {
            return;
        }
        self.checked_until = restart.scanned_by;
        let was_there = self.created < restart.scanned_by
            && (self.tailing.is_touched || self.sealed_at.is_none());
        let was_done = self.read_at().is_some_and(|time| time < restart.started);
        let Some((covered, size)) = self.tailing.between(restart.started, restart.scanned_by)
        else {
            return;
        };
        let is_safe = in_checkpoints && covered > 0
            || look.checkpoints.iter().any(|view| {
                view.shows_skips
                    || view
                        .skip
                        .is_some_and(|skip| skip.found_at >= restart.started)
            });
        if restart.may_skip && was_there && !was_done && !is_safe {
            self.add_gap(covered..size);
        }
    }

    /// The first time that anything showed the file as read.
    pub fn read_at(&self) -> Option<Time> {
        let tailed = if let FileState::Tailed { at, .. } = self.state {
            Some(at)
        } else {
            None
        };
        self.progress
            .values()
            .filter_map(|progress| progress.proved_at)
            .chain(tailed)
            .min()
    }

    fn proved_at(&self, shipper: &str) -> Option<Time> {
        self.progress.get(shipper)?.proved_at
    }

    /// Returns from when on the shipper need not be awaited for this file.
    pub fn done_at(&self, shipper: &str, role: FileRole, look: &Look) -> Option<Time> {
        let sealed_at = self.sealed_at.filter(|_| self.gaps.is_empty())?;
        let kind = look.settings.kind_of(shipper);
        let read_at = match (self.state, kind) {
            _ if self.size == 0 => return Some(sealed_at),
            (FileState::Copied | FileState::Skipped | FileState::Lost, _) => {
                return Some(sealed_at);
            }
            _ if let Some(time) = self.proved_at(shipper) => time,
            (FileState::Assumed, _) if *kind == ShipperKind::BuiltIn || !role.has_last_line => {
                return Some(sealed_at);
            }
            (FileState::Tailed { at, .. }, ShipperKind::BuiltIn) => at,
            // The record of a last line from before this process went to an earlier one.
            (FileState::Tailed { at, .. }, ShipperKind::Records)
                if !role.has_last_line
                    || self
                        .tail
                        .as_ref()?
                        .all_lines(|line| look.time_of(line.last) < look.process_started) =>
            {
                at
            }
            _ => return None,
        };
        Some(read_at + self.settle(shipper, look.settings))
    }

    /// Fluent Bit keeps a last line with no newline for up to 8 s after it has read it.
    fn settle(&self, shipper: &str, settings: &ShippingSettings) -> Duration {
        let has_no_newline = self
            .tail
            .as_ref()
            .is_none_or(|tail| !tail.all_lines(|line| line.has_newline));
        settings.settle_of(shipper) * if has_no_newline { 2 } else { 1 }
    }

    /// Returns true if the shippers would gain by getting the rest of the file again.
    pub fn is_unread(&self, terms: PodTerms, look: &Look) -> bool {
        let is_unproved = |name: &&Consumer| self.proved_at(name).is_none();
        let has_own_checkpoint = |name: &Consumer| {
            look.settings.checkpoint_of(name).is_some()
                && look.checkpoints.iter().any(|view| view.shipper == name)
        };
        let mut unproved = terms.shippers.iter().filter(is_unproved);
        match self.state {
            _ if self.size == 0 => false,
            FileState::Waiting => unproved.next().is_some(),
            FileState::Tailed { .. } => terms.is_held && unproved.any(has_own_checkpoint),
            _ => false,
        }
    }

    /// Returns the file's result once nothing can change it.
    pub fn result(&self, role: FileRole, terms: PodTerms, look: &Look) -> Option<LogResult> {
        let is_settled = |name: &Consumer| match self.done_at(name, role, look) {
            Some(time) => time <= look.now,
            None => !terms.is_held && self.state != FileState::Waiting && self.gaps.is_empty(),
        };
        // A shipper's restart may yet come to light.
        let is_fresh = self.size > 0
            && self
                .read_at()
                .is_some_and(|time| look.now < time + SETTLE || look.signs.is_starting);
        if self.sealed_at.is_none() || is_fresh || !terms.shippers.iter().all(is_settled) {
            return None;
        }
        let proved_at = terms
            .shippers
            .iter()
            .try_fold(Time::default(), |latest, name| {
                Some(latest.max(self.proved_at(name)?))
            });
        let started = look.signs.started;
        let has_unchecked_start = started > self.checked_until
            && self.created < started + STARTUP
            && self.read_at().is_none_or(|time| time > started);
        let is_late = |time| terms.gone_at.is_some_and(|gone| gone < time);
        Some(match (self.state, proved_at) {
            _ if self.size == 0 => LogResult::Shipped,
            (FileState::Lost, _) => LogResult::Lost,
            (FileState::Skipped, _) => LogResult::Skipped,
            _ if self.is_in_doubt => LogResult::Unverified,
            // Its copy has the result for the rest.
            (FileState::Copied, _) => LogResult::Shipped,
            _ if has_unchecked_start => LogResult::Unverified,
            (_, Some(time))
            | (
                FileState::Tailed {
                    at: time,
                    is_confirmed: true,
                },
                _,
            ) if is_late(time) => LogResult::Late,
            (_, Some(_)) => LogResult::Shipped,
            _ => LogResult::Unverified,
        })
    }

    /// Gives up on what the shipper can't get by itself. Returns how many bytes that is.
    pub fn lose(&mut self, reason: LossReason) -> u64 {
        let in_gaps: u64 = self.gaps.drain(..).map(|gap| gap.end - gap.start).sum();
        let is_rest_lost = self.location != Location::Current || reason == LossReason::KeepLogsFor;
        if self.sealed_at.is_some() && is_rest_lost || self.state == FileState::Copied {
            self.state = FileState::Lost;
            return in_gaps + self.size.saturating_sub(self.covered);
        }
        in_gaps
    }
}
