//! When a pod's hold need no longer wait for a shipper, and if it must, why.

use super::PodLogs;
use crate::pod::{Consumer, MAX_POD_CONTAINERS, MAX_UNDRAINED, Time, Undrained, UndrainedReason};
use crate::shipping::file::LogFile;
use crate::shipping::inputs::ShipperKind;
use crate::shipping::poll::{Effects, Poll};
use crate::shipping::timing::{CHANCE, TAILER_AFTER};

impl PodLogs {
    /// Returns the awaited shippers that are done.
    pub(super) fn acknowledge(&mut self, poll: &Poll, out: &mut Effects) -> Vec<Consumer> {
        if self.has_changed || self.awaited().is_empty() {
            return vec![];
        }
        let Some(stopped_at) = self.pod.stopped_at else {
            return vec![];
        };
        let mut finished = vec![];
        let mut undrained = vec![];
        for shipper in self.awaited() {
            let mut done_at = Some(Time::default());
            for container in &self.pod.containers {
                match self.done_at(shipper, &container.name, stopped_at, poll) {
                    Ok(time) => done_at = done_at.map(|latest| latest.max(time)),
                    Err(why) => {
                        done_at = None;
                        undrained.push(Undrained {
                            consumer: shipper.clone(),
                            container: container.name.clone(),
                            why,
                        });
                    }
                }
            }
            match done_at.or(self.end_of_chance(shipper, poll)) {
                Some(time) if time <= poll.now => finished.push(shipper.clone()),
                Some(time) => out.needs.poll_within(time.since(poll.now)),
                None => {}
            }
        }
        if let Some(hold) = &mut self.hold {
            undrained.retain(|log| !finished.contains(&log.consumer));
            undrained.truncate(MAX_UNDRAINED);
            hold.undrained = undrained;
            hold.awaited.retain(|shipper| !finished.contains(shipper));
        }
        finished
    }

    /// A hold that waits only for a candidate ends before its deadline, since nobody has missed anything.
    fn end_of_chance(&self, shipper: &str, poll: &Poll) -> Option<Time> {
        let deadline = self.hold.as_ref()?.deadline?;
        (poll.settings.is_built_in(shipper) && !poll.shipper.is_present)
            .then_some(deadline - TAILER_AFTER)
    }

    /// Returns from when on the shipper need not be awaited for this container, or why that is not known.
    fn done_at(
        &self,
        shipper: &Consumer,
        container: &str,
        stopped_at: Time,
        poll: &Poll,
    ) -> Result<Time, UndrainedReason> {
        let kind = poll.settings.kind_of(shipper);
        // There may be more containers, of which podhold knows nothing.
        if self.is_unreadable(container) || self.pod.containers.len() >= MAX_POD_CONTAINERS {
            let has_waited = *kind == ShipperKind::BuiltIn && stopped_at + CHANCE <= poll.now;
            return if has_waited {
                Ok(poll.now)
            } else {
                Err(UndrainedReason::LogUnreadable)
            };
        }
        let mut latest = Time::default();
        for run in self.runs_of(container) {
            if !run.has_ended {
                return Err(UndrainedReason::StillRunning);
            }
            for (index, file) in run.files.iter().enumerate() {
                let context = run.context(&run.files, index, self.context(poll));
                let done_at = file.done_at(shipper, context);
                latest = latest.max(done_at.ok_or_else(|| reason_for(file, shipper, kind))?);
            }
        }
        Ok(latest)
    }
}

fn reason_for(file: &LogFile, shipper: &Consumer, kind: &ShipperKind) -> UndrainedReason {
    let has_entry = file
        .proofs
        .get(shipper)
        .is_some_and(|proof| proof.is_listed || proof.offset > 0);
    let open = file.open.as_deref();
    let is_unreadable = open
        .and_then(|open| open.tail.as_ref())
        .is_some_and(|tail| tail.is_unreadable());
    match kind {
        ShipperKind::Records if is_unreadable => UndrainedReason::LogUnreadable,
        ShipperKind::Records => UndrainedReason::LastLineNotSent,
        ShipperKind::Checkpoint(_) if !has_entry => UndrainedReason::NotInCheckpoint,
        ShipperKind::BuiltIn if open.is_none_or(|open| open.tailing.is_closed()) => {
            UndrainedReason::NotOpened
        }
        _ => UndrainedReason::NotReadToEnd,
    }
}
