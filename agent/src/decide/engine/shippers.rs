//! Acknowledges for log shippers, from their records or their checkpoints and from scans of the logs.

use std::{collections::BTreeSet, time::Duration};

use super::{messages::Action, state::Engine};
use crate::{
    decide::{drain::ShipperProgress, hold::HoldStatus},
    model::{
        checkpoint::{CheckpointRead, WantedFiles},
        log::{LogJob, RunLog},
        pod::Uid,
        state::Consumer,
        time::Time,
    },
};

impl Engine {
    pub(super) fn on_records(
        &mut self,
        consumer: &Consumer,
        uid: &Uid,
        container: Box<str>,
        new: ShipperProgress,
        now: Time,
    ) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        if tracked.logs.as_mut().is_some_and(|logs| logs.note_records(&tracked.pod, consumer, container, new, now)) {
            self.reconcile_and_enqueue(uid, now);
        }
    }

    pub(super) fn on_logs_scanned(&mut self, uid: &Uid, found: Vec<RunLog>, now: Time) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        let Some(logs) = tracked.logs.as_mut() else { return };
        logs.note_scan(&tracked.pod, found, now);
        let drained = self.drained_shippers(uid, now);
        if let Some(tracked) = self.pods.get_mut(uid) {
            drained.iter().for_each(|shipper| tracked.acks.receive(shipper));
        }
        self.reconcile_and_enqueue(uid, now);
    }

    pub(super) fn read_checkpoints(&mut self) {
        let (mut names, mut wanted) = (BTreeSet::new(), WantedFiles::new());
        for logs in self.checkpoint_polls.pods().filter_map(|uid| self.pods.get(uid)?.logs.as_ref()) {
            names.extend(&logs.checkpoints);
            wanted.extend(logs.wanted_files());
        }
        let with_spec = |name: &Consumer| Some((name.clone(), self.config.checkpoint_of(name)?.clone()));
        let consumers = names.into_iter().filter_map(with_spec).collect();
        self.checkpoint_polls.started();
        self.outbox.push_back(Action::Logs(LogJob::ReadCheckpoints { consumers, wanted }));
    }

    pub(super) fn on_checkpoints_read(&mut self, reads: Vec<CheckpointRead>, took: Duration, now: Time) {
        self.checkpoint_polls.finished(took, now);
        let mut changed = BTreeSet::new();
        for read in reads {
            let (has_new_health, is_busy) = self.health.note_checkpoint(&read);
            // One that cannot be read shows no file as open, so kept logs are offered: better twice than never.
            let checkpoint = read.result.unwrap_or_default();
            for uid in self.checkpoint_polls.pods() {
                let Some(tracked) = self.pods.get_mut(uid) else { continue };
                let Some(logs) = tracked.logs.as_mut() else { continue };
                if logs.note_checkpoint(&tracked.pod, &read.consumer, &checkpoint, is_busy, now) || has_new_health {
                    changed.insert(uid.clone());
                }
            }
        }
        for uid in changed {
            // Only to start the settling: the scan at its end acknowledges.
            self.drained_shippers(&uid, now);
            self.reconcile_and_enqueue(&uid, now);
        }
    }

    fn drained_shippers(&mut self, uid: &Uid, now: Time) -> Vec<Consumer> {
        let status = self.pods.get(uid).map(|tracked| self.plan(tracked, now).status);
        let (Some(HoldStatus::Held(hold)), Some(tracked)) = (status, self.pods.get_mut(uid)) else { return vec![] };
        let Some(logs) = tracked.logs.as_mut() else { return vec![] };
        let assume_sent_before = self.node_clock.process_started - hold.terms.ack_timeout;
        logs.judge(&tracked.pod, &hold, &self.config, assume_sent_before, now).into_iter().cloned().collect()
    }
}
