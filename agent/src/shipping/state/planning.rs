//! What the next job does, and measures.

use std::collections::BTreeMap;

use super::{Shipping, Stage};
use crate::pod::Time;
use crate::shipping::inputs::ShipperKind;
use crate::shipping::job::{DiskAction, LogJob};
use crate::shipping::shipper_status::ShipperPhase;
use crate::shipping::timing::SETTLE;

/// A start, or a shipper's coming, wakes every pod. So many of those that have gone get into one
/// job, which keeps the agent's memory in step with what it must remember of them.
const MAX_WOKEN: usize = 64;

impl Shipping {
    pub(super) fn next_job(&mut self, now: Time) -> LogJob {
        let mut job = LogJob::default();
        let mut polled = vec![];
        if self.stage == Stage::Restoring {
            let names = self.pods.values().map(|logs| logs.name.clone());
            job.restore = (!self.is_read_only).then(|| names.collect());
            self.polled = Some(polled);
            return job;
        }
        job.actions = std::mem::take(&mut self.actions);
        if !self.is_read_only {
            self.shippers.plan(self.needs.scan, now, &mut job);
        }
        // Reading a checkpoint is the dearest part of a poll, and running logs can do with less.
        let reads_checkpoints = self.needs.checkpoints
            || self.checkpoints_read_at + SETTLE <= now
            || self.shippers.status(now).phase >= ShipperPhase::Starting;
        let mut checkpoints = BTreeMap::new();
        let mut woken = 0;
        for (uid, logs) in self.pods.iter_mut().filter(|(_, logs)| logs.poll_at <= now) {
            if logs.can_wait() {
                woken += 1;
                if woken > MAX_WOKEN {
                    self.next_poll = now;
                    continue;
                }
            }
            let is_ending = logs.note.is_deleted || logs.pod.stopped_at.is_some();
            logs.add_to(&mut job, now);
            polled.push(uid.clone());
            if !reads_checkpoints && !is_ending {
                continue;
            }
            for shipper in &logs.note.shippers {
                let spec = match self.settings.kind_of(shipper) {
                    _ if checkpoints.contains_key(shipper) => continue,
                    ShipperKind::BuiltIn => None,
                    ShipperKind::Checkpoint(spec) => Some(spec.clone()),
                    ShipperKind::Records => continue,
                };
                checkpoints.insert(shipper.clone(), spec);
            }
        }
        if !checkpoints.is_empty() {
            self.checkpoints_read_at = now;
        }
        job.checkpoints = checkpoints.into_iter().collect();
        if self.is_read_only {
            job.actions
                .retain(|action| matches!(action, DiskAction::Close(_)));
        }
        self.polled = Some(polled);
        job
    }
}
