//! Keeps the engine's picture of each pod up to date.

use std::collections::hash_map;

use super::{
    freshness::SeenVia,
    messages::{Action, WatchEvent, WatchKind},
    state::Engine,
    tracked_pod::TrackedPod,
    trimming,
};
use crate::model::{
    log::LogJob,
    phase::Phase,
    pod::{Pod, Uid},
    role::Role,
    time::Time,
};

impl Engine {
    pub(super) fn on_watch_event(&mut self, kind: WatchKind, event: WatchEvent, now: Time) {
        let index = kind as usize;
        let watch = &mut self.watches[index];
        let list = watch.list;
        match event {
            WatchEvent::ListStarted { rewound } => {
                watch.list += 1;
                if rewound {
                    self.pods.values_mut().for_each(|tracked| {
                        (tracked.pod.id.resource_version, tracked.freshness.newest_resource_version) = (0, 0)
                    });
                }
            }
            WatchEvent::Seen(pod) => {
                let via = if kind == WatchKind::Held { SeenVia::Metadata } else { SeenVia::Watch };
                let tracked = self.observe(*pod, via, now);
                // It may have left one watch just before it entered this one.
                tracked.freshness.gone &= tracked.freshness.is_watched();
                tracked.freshness.lists[index] = list;
                let uid = tracked.pod.id.uid.clone();
                self.reconcile_and_enqueue(&uid, now);
            }
            WatchEvent::Gone(uid) => self.on_absent(kind, &uid, now),
            WatchEvent::ListDone => {
                watch.listed_once = true;
                for uid in self.uids(|tracked| ![0, list].contains(&tracked.freshness.lists[index])) {
                    self.on_absent(kind, &uid, now);
                }
                if kind == WatchKind::Node {
                    self.prune_kept_logs();
                }
            }
            WatchEvent::Healthy(healthy) => {
                if healthy && !watch.healthy {
                    self.scheduler.resume();
                }
                watch.healthy = healthy;
            }
        }
    }

    pub(super) fn observe(&mut self, mut pod: Pod, via: SeenVia, now: Time) -> &mut TrackedPod {
        self.annotation_bytes -= self.pods.get(&pod.id.uid).map_or(0, |tracked| trimming::budgeted_bytes(&tracked.pod));
        // A consumer's label counts once it has been seen, even in an event that is out of date.
        let labelled_by: Vec<_> = self.config.consumers_that_labelled(&pod.labels).cloned().collect();
        let role = self.options.role;
        let has_cut_labels = trimming::trim(&mut pod, role, &self.config, self.annotation_bytes);
        let node_clock_is_wrong = role == Role::Agent && self.node_clock.is_wrong;
        let (tracked, is_replaced) = match self.pods.entry(pod.id.uid.clone()) {
            hash_map::Entry::Vacant(slot) => {
                let tracked = slot.insert(Box::new(TrackedPod::new(pod, via, node_clock_is_wrong, now)));
                (tracked, true)
            }
            hash_map::Entry::Occupied(slot) => {
                let tracked = slot.into_mut();
                let is_replaced = tracked.update(pod, via, role, node_clock_is_wrong, now);
                (tracked, is_replaced)
            }
        };
        if is_replaced {
            tracked.labels_kept_for = has_cut_labels.then(|| self.config.clone());
        }
        self.owners.track(tracked, false);
        labelled_by.iter().for_each(|consumer| tracked.acks.receive(consumer));
        self.annotation_bytes += trimming::budgeted_bytes(&tracked.pod);
        if let Some(write) = tracked.requests.unconfirmed.take_if(|write| write.shows_on(&tracked.pod)) {
            self.outbox.push_back(tracked.report_write(*write, &self.config, now));
        }
        tracked
    }

    /// After a list: the files kept for any other pod are left over from before.
    fn prune_kept_logs(&mut self) {
        if !self.options.dry_run {
            let keeping = self.uids(|tracked| tracked.logs.as_ref().is_some_and(|logs| logs.keeping));
            self.outbox.push_back(Action::Logs(LogJob::KeepOnly(keeping)));
        }
    }

    fn on_absent(&mut self, kind: WatchKind, uid: &Uid, now: Time) {
        if let Some(tracked) = self.pods.get_mut(uid).filter(|tracked| tracked.freshness.lists[kind as usize] != 0) {
            tracked.freshness.lists[kind as usize] = 0;
            // A flagged pod that leaves Pending may have started, with no agent there to clear its flag.
            if kind == WatchKind::Pending
                && tracked.pod.flag.is_some()
                && tracked.pod.phase == Phase::Pending
                && tracked.pod.deletion.is_none()
            {
                tracked.freshness.stale_since.get_or_insert(now);
            } else {
                tracked.freshness.gone |= !tracked.freshness.is_watched();
            }
            self.reconcile_and_enqueue(uid, now);
        }
    }
}
