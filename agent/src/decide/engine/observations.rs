//! Keeps the engine's picture of each pod up to date.

use std::collections::hash_map;

use super::{
    freshness::SeenVia,
    messages::{Action, WatchEvent, WatchKind},
    state::Engine,
    tracked_pod::TrackedPod,
};
use crate::model::{
    log::LogJob,
    phase::Phase,
    pod::{Pod, Uid},
    state::StoredTerms,
    time::Time,
};

/// Annotations are kept only to hand them to consumers. Past this budget they are fetched on demand.
const ANNOTATION_BUDGET: usize = 2 << 20;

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
        let kept = |pod: &Pod| pod.annotations.as_ref().map_or(0, |json| json.len());
        self.annotation_bytes -= self.pods.get(&pod.id.uid).map_or(0, |tracked| kept(&tracked.pod));
        let is_of_no_use = pod.hold.release.is_some() || self.options.role.is_sweeper();
        if is_of_no_use || self.annotation_bytes + kept(&pod) > ANNOTATION_BUDGET {
            pod.annotations = None;
        }
        let tracked = match self.pods.entry(pod.id.uid.clone()) {
            hash_map::Entry::Vacant(slot) => {
                let tracked = slot.insert(Box::new(TrackedPod::new(pod, via, now)));
                tracked.acks.note_labels(&tracked.pod.labels, &self.config);
                tracked
            }
            hash_map::Entry::Occupied(slot) => {
                let tracked = slot.into_mut();
                tracked.acks.note_labels(&pod.labels, &self.config);
                tracked.update(pod, via, now);
                tracked
            }
        };
        self.annotation_bytes += kept(&tracked.pod);
        // Stored terms are all that the sweeper needs of a pod that is going, and there can be very many.
        let pod = &mut tracked.pod;
        if self.options.role.is_sweeper() && pod.deletion.is_some() && pod.hold.terms != StoredTerms::Absent {
            (pod.labels, pod.overrides, pod.containers, pod.owner_kind) = Default::default();
        }
        if let Some(write) = tracked.requests.unconfirmed.take_if(|write| write.shows_on(&tracked.pod)) {
            self.outbox.push_back(tracked.report_write(*write, now));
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
