//! One run of one container: how far each shipper is with it, and what to keep and to offer of it.

use std::collections::BTreeMap;

use super::checkpoint::Checkpoint;
use super::drain::{self, PodRecords};
use super::inputs::{LogTerms, ShippingSettings};
use super::log::{Offer, RunLog, RunNote, RunRetention, SavedOffset};
use super::read_progress::{ReadProgress, RunNames};
use super::retention::{self, OFFER_AFTER, OFFER_AFTER_SILENCE, ReadState};
use crate::pod::{Consumer, Container, Pod, Time, UndrainedReason};

/// What a run is judged by.
pub struct RunContext<'a> {
    pub pod: &'a Pod,
    pub terms: &'a LogTerms,
    pub settings: &'a ShippingSettings,
    pub records: &'a PodRecords,
    pub now: Time,
}

pub struct TrackedRun {
    pub log: RunLog,
    /// The run was scanned after the pod had stopped, so `log` stays true after its files have gone.
    pub is_final: bool,
    /// Remembered, since the status names only the last two runs.
    id: Option<Box<str>>,
    offered_as: Option<Box<str>>,
    only_kept_since: Option<Time>,
    read: BTreeMap<Consumer, ReadProgress>,
}

impl AsRef<RunLog> for TrackedRun {
    fn as_ref(&self) -> &RunLog {
        &self.log
    }
}

/// Where one shipper stands with a run.
struct ShipperNeed {
    state: ReadState,
    /// The shipper will not get the rest by itself.
    wants_offer: bool,
    /// By inode, the offset at which its unread lines begin. `None` is the whole run.
    unread: Option<BTreeMap<u64, u64>>,
}

impl TrackedRun {
    pub fn new(log: &RunLog) -> Self {
        let mut offsets = BTreeMap::<_, Vec<_>>::new();
        for saved in &log.note.offsets {
            offsets.entry(saved.consumer.clone()).or_default().push((saved.inode, saved.offset));
        }
        Self {
            log: log.clone(),
            is_final: false,
            id: None,
            offered_as: log.note.id.clone(),
            only_kept_since: None,
            read: offsets.into_iter().map(|(consumer, offsets)| (consumer, ReadProgress::restored(offsets))).collect(),
        }
    }

    pub fn update(&mut self, log: RunLog, pod: &Pod, is_final: bool, now: Time) {
        let container = pod.containers.iter().find(|container| container.name == log.container);
        self.id = container.and_then(|container| container.id_of(log.restart)).map(Into::into).or(self.id.take());
        self.only_kept_since = log.only_kept.then(|| self.only_kept_since.unwrap_or(now));
        (self.log, self.is_final) = (log, is_final);
    }

    /// Returns true if the run's entries have changed.
    pub fn on_checkpoint(
        &mut self,
        pod: &Pod,
        shipper: &Consumer,
        checkpoint: &Checkpoint,
        is_busy: bool,
        now: Time,
    ) -> bool {
        let names =
            RunNames { pod: &pod.id, log: &self.log, id: self.id.as_deref(), offered_as: self.offered_as.as_deref() };
        self.read.entry(shipper.clone()).or_default().add(&names, checkpoint, is_busy, now)
    }

    pub fn wanted_files(&self) -> impl Iterator<Item = (u64, Option<u64>)> {
        // A shipper that opens a log just before its removal can finish and forget it between two reads.
        let awaits_offer = self.log.only_kept && self.log.offer.is_none();
        let may_vanish = move |file| {
            self.read.values().any(|progress| progress.is_reading(file) || awaits_offer && !progress.has_finished(file))
        };
        let files = self.log.files.iter().chain(&self.log.offer);
        files.map(move |file| (file.inode, may_vanish(file).then_some(file.size)))
    }

    pub fn has_outgrown_its_scan(&self) -> bool {
        self.read.values().any(|progress| progress.is_past_the_end(&self.log))
    }

    pub fn undrained_reason(
        &self,
        container: &Container,
        shipper: &Consumer,
        context: &RunContext,
        assume_sent_before: Time,
    ) -> Option<UndrainedReason> {
        if context.settings.checkpoint_of(shipper).is_some() {
            return self.read.get(shipper).unwrap_or(&ReadProgress::default()).undrained_reason(&self.log);
        }
        let progress = context.records.get(shipper, &container.name).map(|records| &records.progress);
        drain::unsent_reason(container, &self.log, progress, assume_sent_before)
    }

    pub fn retention(&mut self, context: &RunContext) -> Option<RunRetention> {
        let RunContext { pod, terms, .. } = *context;
        let container = pod.containers.iter().find(|container| container.name == self.log.container)?;
        let needs: Vec<_> = if !terms.wait_for.is_empty() {
            terms.missing.iter().map(|shipper| self.need_of(container, shipper, context)).collect()
        } else {
            // Nothing shows what was read, so all is offered.
            vec![ShipperNeed { state: ReadState::Unread, wants_offer: self.is_long_removed(context.now), unread: None }]
        };
        let offer = needs.iter().any(|need| need.wants_offer).then(|| self.offer(pod, &needs));
        let state = needs.iter().map(|need| need.state).min().unwrap_or(ReadState::Done);
        let later_runs = container.restarts.saturating_sub(self.log.restart);
        Some(RunRetention {
            container: container.name.clone(),
            restart: self.log.restart,
            generations: retention::generations_to_keep(later_runs, self.log.only_kept, state),
            offer,
            note: self.note(container),
        })
    }

    fn is_long_removed(&self, now: Time) -> bool {
        self.only_kept_since.is_some_and(|since| since + OFFER_AFTER <= now)
    }

    fn need_of(&self, container: &Container, shipper: &Consumer, context: &RunContext) -> ShipperNeed {
        if self.undrained_reason(container, shipper, context, Time::default()).is_none() {
            return ShipperNeed { state: ReadState::Done, wants_offer: false, unread: Some(BTreeMap::new()) };
        }
        let is_long_removed = self.is_long_removed(context.now);
        if context.settings.checkpoint_of(shipper).is_none() {
            let records = context.records.get(shipper, &container.name);
            let records = records.filter(|records| records.progress.shows_any_of(container, self.log.restart));
            let quiet_since =
                records.map(|records| self.only_kept_since.unwrap_or_default().max(records.last_received));
            return ShipperNeed {
                state: if records.is_some() { ReadState::Reading } else { ReadState::Unread },
                wants_offer: is_long_removed && quiet_since.is_none_or(|at| at + OFFER_AFTER_SILENCE <= context.now),
                unread: None,
            };
        }
        let progress = self.read.get(shipper).cloned().unwrap_or_default();
        let unread: BTreeMap<_, _> = progress.unread(&self.log).map(|(file, offset)| (file.inode, offset)).collect();
        let is_newest_unread = self.log.files.last().is_some_and(|newest| unread.contains_key(&newest.inode));
        // No shipper's pattern matches a file that was rotated before it came.
        let is_out_of_reach = is_long_removed || self.is_final && !self.log.only_kept && !is_newest_unread;
        ShipperNeed {
            state: if unread.len() > usize::from(is_newest_unread) { ReadState::Unread } else { ReadState::Reading },
            wants_offer: is_out_of_reach && progress.closed_for() >= OFFER_AFTER,
            unread: Some(unread),
        }
    }

    fn offer(&mut self, pod: &Pod, needs: &[ShipperNeed]) -> Offer {
        // While the kubelet has the log, its link has the real name. Shippers look a pod up by name, not by this ID.
        let made_up = || format!("{}{:032x}", pod.id.uid.replace('-', ""), self.log.restart).into();
        let real = self.id.clone().filter(|_| self.log.only_kept);
        let id = self.offered_as.get_or_insert_with(|| real.unwrap_or_else(made_up)).clone();
        let already_read = self.log.files.iter().map(|file| {
            let start = |need: &ShipperNeed| {
                need.unread.as_ref().map_or(0, |unread| unread.get(&file.inode).copied().unwrap_or(file.size))
            };
            (file.inode, needs.iter().map(start).min().unwrap_or(0))
        });
        Offer { id, already_read: already_read.collect() }
    }

    fn note(&self, container: &Container) -> RunNote {
        let mut offsets = Vec::new();
        for (consumer, progress) in &self.read {
            let saved = |&(inode, offset)| SavedOffset { consumer: consumer.clone(), inode, offset };
            offsets.extend(progress.offsets().iter().map(saved));
        }
        RunNote { id: self.offered_as.clone().filter(|id| Some(&**id) != container.id_of(self.log.restart)), offsets }
    }
}
