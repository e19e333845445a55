//! Keeps the engine's picture of each pod up to date.

use std::collections::hash_map;

use super::messages::{Report, WatchEvent, WatchKind};
use super::{
    freshness::SeenVia, snapshot::Snapshot, state::Engine, tracked_pod::TrackedPod, trimming,
};
use crate::pod::{Role, Time, Uid, fingerprint};

/// Enough to answer the acknowledgements that are repeated, or late, without asking the API server.
const MAX_RECENTLY_GONE: usize = 2048;

impl Engine {
    pub(super) fn on_watch_event(&mut self, kind: WatchKind, event: WatchEvent, now: Time) {
        let index = kind as usize;
        let watch = &mut self.watches[index];
        let list = watch.list;
        match event {
            _ if kind == WatchKind::Agents => {
                watch.listed_once |= matches!(event, WatchEvent::ListDone);
                if self.agents.on_watch_event(event, now) {
                    self.reconcile_all(
                        |tracked| tracked.pod.node.is_some() && tracked.pod.is_pending(),
                        now,
                    );
                }
            }
            WatchEvent::ListStarted { rewound } => {
                watch.list += 1;
                if rewound {
                    for tracked in self.pods.values_mut() {
                        tracked.pod.id.resource_version = 0;
                        tracked.freshness.newest_resource_version = 0;
                    }
                }
            }
            WatchEvent::Seen(pod) => {
                let via = if kind == WatchKind::Held {
                    SeenVia::Metadata
                } else {
                    SeenVia::Watch
                };
                let tracked = self.observe(*pod, via, now);
                // The pod may have left one watch just before it entered this one.
                tracked.freshness.gone &= tracked.freshness.is_watched();
                tracked.freshness.lists[index] = list;
                let uid = tracked.pod.id.uid.clone();
                self.reconcile_and_enqueue(&uid, now);
            }
            WatchEvent::Gone(uid) => self.on_absent(kind, &uid, now),
            WatchEvent::ListDone => {
                watch.listed_once = true;
                for uid in self.uids(|tracked| ![0, list].contains(&tracked.freshness.lists[index]))
                {
                    self.on_absent(kind, &uid, now);
                }
                if kind == WatchKind::Node {
                    self.shipping.on_listed(now);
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

    pub(super) fn observe(
        &mut self,
        mut pod: Snapshot,
        via: SeenVia,
        now: Time,
    ) -> &mut TrackedPod {
        let old = self.pods.get(&pod.id.uid).map(|tracked| &tracked.pod);
        let old_owner = old.and_then(|old| old.awaited_owner.clone());
        self.annotation_bytes -= old.map_or(0, trimming::budgeted_bytes);
        // A consumer's label counts once it has been seen, even in an event that is out of date.
        let labelled_by: Vec<_> = self
            .config
            .consumers_that_labelled(&pod.labels)
            .cloned()
            .collect();
        let role = self.options.role;
        let has_cut_labels =
            trimming::trim(&mut pod, via, role, &self.config, self.annotation_bytes);
        let node_clock_is_wrong = role == Role::Agent && self.node_clock_is_wrong;
        let (tracked, is_replaced) = match self.pods.entry(pod.id.uid.clone()) {
            hash_map::Entry::Vacant(slot) => (
                slot.insert(TrackedPod::new(pod, via, node_clock_is_wrong, now).into()),
                true,
            ),
            hash_map::Entry::Occupied(slot) => {
                let tracked = slot.into_mut();
                let is_replaced = tracked.update(pod, via, role, node_clock_is_wrong, now);
                (tracked, is_replaced)
            }
        };
        if is_replaced {
            tracked.labels_kept_for = has_cut_labels.then(|| self.config.clone());
        }
        self.owners.track(
            &tracked.pod.id,
            old_owner.as_deref(),
            tracked.pod.awaited_owner.as_deref(),
        );
        self.health
            .on_stored_acks(&tracked.pod.hold.acks, &self.config);
        for consumer in &labelled_by {
            tracked.hold.receive(consumer);
        }
        self.annotation_bytes += trimming::budgeted_bytes(&tracked.pod);
        if let Some(write) = tracked
            .requests
            .unconfirmed
            .take_if(|write| write.shows_on(&tracked.pod))
        {
            self.outbox
                .push_back(tracked.report_write(*write, &self.config, now));
        }
        tracked
    }

    fn on_absent(&mut self, kind: WatchKind, uid: &Uid, now: Time) {
        if let Some(tracked) = self
            .pods
            .get_mut(uid)
            .filter(|tracked| tracked.freshness.lists[kind as usize] != 0)
        {
            tracked.freshness.lists[kind as usize] = 0;
            // A flagged pod that leaves Pending may have started, with no agent there to clear its flag.
            if kind == WatchKind::Pending
                && tracked.pod.pending.flag.is_some()
                && tracked.pod.is_pending()
            {
                tracked.freshness.stale_since.get_or_insert(now);
            } else {
                tracked.freshness.gone |= !tracked.freshness.is_watched();
            }
            self.reconcile_and_enqueue(uid, now);
        }
    }

    pub(super) fn forget(&mut self, uid: &Uid, now: Time) {
        self.shipping.on_pod_gone(uid, now);
        let Some(tracked) = self
            .pods
            .get_mut(uid)
            .filter(|tracked| !tracked.requests.is_in_flight)
        else {
            return;
        };
        if let Some(write) = tracked
            .requests
            .unconfirmed
            .take()
            .filter(|write| write.can_remove())
        {
            self.outbox
                .push_back(tracked.report_write(*write, &self.config, now));
        }
        tracked.answer_acks(true, &mut self.outbox);
        if tracked.hold.on_gone() {
            self.outbox.push_back(tracked.report(Report::Missed));
        }
        if let Some(position) = tracked.position.take() {
            self.waiting.remove(&position);
        }
        self.owners
            .track(&tracked.pod.id, tracked.pod.awaited_owner.as_deref(), None);
        self.annotation_bytes -= trimming::budgeted_bytes(&tracked.pod);
        tracked.pod.details = None;
        // Until the watch too has reported the end, the `TrackedPod` keeps its older events from reviving the pod.
        if !tracked.freshness.is_watched() {
            self.pods.remove(uid);
            self.recently_gone.truncate(MAX_RECENTLY_GONE - 1);
            self.recently_gone.push_front(fingerprint(uid));
        }
    }
}
