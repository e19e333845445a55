//! When a pod's hold need no longer wait for a shipper, and if it must, why.

use super::PodLogs;
use crate::pod::{
    Consumer, MAX_POD_CONTAINERS, MAX_UNDRAINED, Time, Undrained, UndrainedReason, earliest,
};
use crate::shipping::file::{BLIND_WAIT, FileState, Location, LogFile};
use crate::shipping::{context::Look, inputs::ShipperKind, shippers::SLOWEST_SCAN};

impl PodLogs {
    /// A shipper that goes by the list of pods opens no probe. But it finds all of a pod's logs at about the same time.
    pub(super) fn skip_by_siblings(&mut self, look: &Look) {
        if look.signs.scanned_at.is_some() || self.stored.gone_at.is_some() {
            return;
        }
        let found_at = self
            .files()
            .filter_map(LogFile::read_at)
            .filter(|time| *time > look.signs.started)
            .min();
        for file in self
            .stored
            .runs
            .iter_mut()
            .filter(|run| !run.is_wanted)
            .flat_map(|run| &mut run.files)
        {
            let is_untouched =
                !file.tailing.is_touched && !file.tailing.is_blind && file.progress.is_empty();
            let shown_since = file
                .tailing
                .visible_since()
                .filter(|_| file.location == Location::Current);
            let is_passed_over = found_at
                .zip(shown_since)
                .is_some_and(|(found, shown)| shown <= found && found + SLOWEST_SCAN <= look.now);
            if is_untouched
                && is_passed_over
                && file.sealed_at.is_some()
                && file.state == FileState::Waiting
            {
                file.state = FileState::Skipped;
            }
        }
    }

    pub(super) fn finished_shippers(&mut self, look: &Look) -> Vec<Consumer> {
        let Some(stopped_at) = self.live.stopped_at.filter(|_| self.live.is_final_look) else {
            return vec![];
        };
        let (mut finished, mut undrained, mut wake) = (vec![], vec![], None);
        for shipper in &self.live.awaited {
            let (kind, mut done_at, before) = (
                look.settings.kind_of(shipper),
                Time::default(),
                undrained.len(),
            );
            for container in &self.live.containers {
                // There may be more containers, of which podhold knows nothing.
                let is_unreadable = self.live.unreadable.contains(&container.name)
                    || self.live.containers.len() >= MAX_POD_CONTAINERS;
                let mut runs = self
                    .stored
                    .runs
                    .iter()
                    .filter(|run| run.container == container.name);
                let result = match is_unreadable {
                    true if *kind == ShipperKind::BuiltIn
                        && stopped_at + BLIND_WAIT <= look.now =>
                    {
                        Ok(done_at)
                    }
                    true => Err(UndrainedReason::LogUnreadable),
                    false => {
                        runs.try_fold(done_at, |latest, run| match run.done_at(shipper, look) {
                            _ if !run.has_ended => Err(UndrainedReason::StillRunning),
                            _ if !run.opening.is_empty() => Err(UndrainedReason::NotReadToEnd),
                            Ok(time) => Ok(latest.max(time)),
                            Err(file) => Err(reason_for(file, shipper, kind)),
                        })
                    }
                };
                match result {
                    Ok(time) => done_at = time,
                    Err(why) => undrained.push(Undrained {
                        consumer: shipper.clone(),
                        container: container.name.clone(),
                        why,
                    }),
                }
            }
            if undrained.len() == before && done_at <= look.now {
                finished.push(shipper.clone());
            } else if undrained.len() == before {
                wake = earliest(wake, Some(done_at));
            }
        }
        undrained.truncate(MAX_UNDRAINED);
        self.live
            .awaited
            .retain(|shipper| !finished.contains(shipper));
        (self.live.undrained, self.live.wake) = (undrained, wake);
        finished
    }
}

fn reason_for(file: &LogFile, shipper: &Consumer, kind: &ShipperKind) -> UndrainedReason {
    let has_entry = file.progress.contains_key(shipper);
    match kind {
        ShipperKind::Records if file.tail.as_ref().is_some_and(|tail| tail.is_unreadable()) => {
            UndrainedReason::LogUnreadable
        }
        ShipperKind::Records => UndrainedReason::LastLineNotSent,
        ShipperKind::Checkpoint(_) if !has_entry => UndrainedReason::NotInCheckpoint,
        ShipperKind::BuiltIn if !has_entry && !file.is_open() => UndrainedReason::NotOpened,
        _ => UndrainedReason::NotReadToEnd,
    }
}
