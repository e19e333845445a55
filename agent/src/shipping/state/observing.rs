//! Takes in one look at the disk.

use strum::VariantArray;

use super::{LogOutput, Shipping, take_effects};
use crate::pod::{Consumer, Time};
use crate::shipping::checkpoint::{Checkpoint, CheckpointRead};
use crate::shipping::context::{CheckpointView, Effects, Look};
use crate::shipping::names::{POD_STATE, PROBE_POD, Place};
use crate::shipping::retention::{Budget, Usage, evict_one};
use crate::shipping::{account::LogEvent, job::Observation, restore, skip::Skip};

impl Shipping {
    pub(super) fn observe(&mut self, seen: &Observation, now: Time) {
        self.shippers
            .observe(seen, self.last_look, now, &mut self.actions);
        self.check_for_shipper(now);
        let checkpoints = self.read_checkpoints(&seen.checkpoints, now);
        if self.pods.values().any(|logs| logs.live.is_in_job) {
            self.has_checkpoint = !checkpoints.is_empty();
        }
        let places: Vec<_> = Place::VARIANTS
            .iter()
            .copied()
            .filter(|place| self.shippers.looks_in(*place))
            .collect();
        let (signs, process_started) = (self.shippers.signs(now), self.started);
        let look = Look {
            seen,
            settings: &self.settings,
            signs,
            places: &places,
            checkpoints: &checkpoints,
            process_started,
            now,
        };
        let mut progress = vec![];
        for logs in self.pods.values_mut().filter(|logs| logs.live.is_in_job) {
            let (mut out, undrained) = (Effects::default(), logs.live.undrained.clone());
            logs.live.is_in_job = false;
            if !std::mem::replace(&mut logs.live.was_observed, true) {
                out.events.push(LogEvent::Followed);
                restore::drop_vanished(logs, &look, &mut out);
            }
            if seen.results.contains_key(&logs.name.own_path(POD_STATE)) {
                logs.on_save_failed();
            }
            let finished = logs.observe(&look, &mut out);
            if !finished.is_empty() || undrained != logs.live.undrained {
                progress.push(LogOutput::Progress(logs.name.uid.clone(), finished));
            }
            take_effects(logs, out, &mut self.actions, &mut self.outbox);
        }
        self.enforce_budget(seen);
        self.outbox.extend(progress);
        for (_, logs) in self.pods.extract_if(.., |_, logs| logs.is_over()) {
            let mut out = Effects::default();
            logs.discard(&mut out);
            self.actions.extend(out.actions);
        }
        self.schedule(now);
    }

    fn read_checkpoints<'a>(
        &mut self,
        reads: &'a [CheckpointRead],
        now: Time,
    ) -> Vec<CheckpointView<'a>> {
        let signs = self.shippers.signs(now);
        self.skips
            .values_mut()
            .for_each(|skip| skip.observe(&signs, self.last_look, now));
        let readable = || {
            reads
                .iter()
                .filter_map(|read| Some((&read.consumer, read.result.as_ref().ok()?)))
        };
        let offset_in = |checkpoint: &'a Checkpoint| {
            move |inode| checkpoint.offset_of(inode, |path| path.contains(PROBE_POD))
        };
        let view = |(shipper, checkpoint)| {
            let has_skipped = self
                .shippers
                .containers
                .has_been_skipped(offset_in(checkpoint));
            if has_skipped == Some(true) {
                self.skips
                    .insert(Consumer::clone(shipper), Skip::new(&signs, now));
            }
            CheckpointView {
                shipper,
                checkpoint,
                shows_skips: has_skipped.is_some(),
                skip: self.skips.get(shipper).copied(),
            }
        };
        let views = readable().map(view).collect();
        readable().for_each(|(_, checkpoint)| {
            self.shippers.containers.mark_skipped(offset_in(checkpoint))
        });
        for CheckpointRead { consumer, result } in reads
            .iter()
            .filter(|read| self.settings.checkpoint_of(&read.consumer).is_some())
        {
            let error = result.as_ref().err().cloned();
            if self
                .checkpoint_errors
                .insert(consumer.clone(), error.clone())
                != Some(error)
            {
                let waiting = self
                    .pods
                    .values()
                    .filter(|logs| logs.live.awaited.contains(consumer));
                self.outbox
                    .extend(waiting.map(|logs| LogOutput::Progress(logs.name.uid.clone(), vec![])));
            }
        }
        views
    }

    fn enforce_budget(&mut self, seen: &Observation) {
        let budget = Budget::new(self.settings.max_kept_bytes, self.usage(), seen.space);
        while let Some((reason, measure)) = budget.exceeded_by(self.usage())
            && let Some(largest) = self
                .pods
                .values_mut()
                .max_by_key(|logs| measure(Usage::of(logs.files())))
        {
            let mut out = Effects::default();
            evict_one(largest, reason, &mut out);
            take_effects(largest, out, &mut self.actions, &mut self.outbox);
        }
    }
}
