//! Keeps the engine's picture of each pod as new as the newest word on it.

use std::collections::hash_map;

use super::{Engine, Source, WatchEvent, entry::Entry};
use crate::decide::{
    pod::{Phase, Pod, Uid},
    state::StoredTerms,
    text::Word,
    time::Time,
};

/// Annotations are kept only to hand them to consumers. Past this budget they are fetched on demand.
const ANNOTATION_BUDGET: usize = 2 << 20;

pub const SOURCES: usize = Source::WORDS.len();
pub type Watches = [WatchState; SOURCES];

#[derive(Default)]
pub struct WatchState {
    /// Counts lists. A pod that the latest one did not show is gone.
    list: u32,
    pub listed_once: bool,
    pub healthy: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Watch,
    /// It has no spec and no status.
    Metadata,
    Reply,
}

impl Engine {
    pub(super) fn watched(&mut self, source: Source, event: WatchEvent, now: Time) {
        let index = source as usize;
        let watch = &mut self.watches[index];
        let list = watch.list;
        match event {
            WatchEvent::ListStarted { rewound } => {
                watch.list += 1;
                if rewound {
                    self.pods.values_mut().for_each(|entry| (entry.pod.id.version, entry.newest_version) = (0, 0));
                }
            }
            WatchEvent::Seen(pod) => {
                let origin = if source == Source::Held { Origin::Metadata } else { Origin::Watch };
                let entry = self.observe(*pod, origin, now);
                // It may have left one watch just before it entered this one.
                entry.gone &= entry.is_watched();
                entry.lists[index] = list;
                let uid = entry.pod.id.uid.clone();
                self.review(&uid, now);
            }
            WatchEvent::Gone(uid) => self.lose(source, &uid, now),
            WatchEvent::ListDone => {
                watch.listed_once = true;
                for uid in self.uids(|entry| ![0, list].contains(&entry.lists[index])) {
                    self.lose(source, &uid, now);
                }
                if source == Source::Node {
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

    pub(super) fn observe(&mut self, mut pod: Pod, origin: Origin, now: Time) -> &mut Entry {
        let kept = |pod: &Pod| pod.annotations.as_ref().map_or(0, |json| json.len());
        self.annotation_bytes -= self.pods.get(&pod.id.uid).map_or(0, |entry| kept(&entry.pod));
        let is_of_no_use = pod.hold.release.is_some() || self.mode.slack.is_some();
        if is_of_no_use || self.annotation_bytes + kept(&pod) > ANNOTATION_BUDGET {
            pod.annotations = None;
        }
        let entry = match self.pods.entry(pod.id.uid.clone()) {
            hash_map::Entry::Vacant(slot) => {
                let entry = slot.insert(Box::new(Entry::new(pod, origin, now)));
                entry.note_labels(None, &self.config);
                entry
            }
            hash_map::Entry::Occupied(slot) => {
                let entry = slot.into_mut();
                entry.note_labels(Some(&pod.labels), &self.config);
                entry.update(pod, origin, now);
                entry
            }
        };
        self.annotation_bytes += kept(&entry.pod);
        // Stored terms are all that the sweeper needs of a pod that is going, and there can be very many.
        let pod = &mut entry.pod;
        if self.mode.slack.is_some() && pod.deletion.is_some() && pod.hold.terms != StoredTerms::Absent {
            (pod.labels, pod.wishes, pod.containers, pod.owner_kind) = Default::default();
        }
        if let Some(write) = entry.unconfirmed.take_if(|write| write.shows_on(&entry.pod)) {
            self.outbox.push_back(entry.wrote(*write, now));
        }
        entry
    }

    fn lose(&mut self, source: Source, uid: &Uid, now: Time) {
        if let Some(entry) = self.pods.get_mut(uid).filter(|entry| entry.lists[source as usize] != 0) {
            entry.lists[source as usize] = 0;
            // A flagged pod that leaves Pending may have started, with no agent there to clear its flag.
            if source == Source::Pending
                && entry.pod.flag.is_some()
                && entry.pod.phase == Phase::Pending
                && entry.pod.deletion.is_none()
            {
                entry.stale_since.get_or_insert(now);
            } else {
                entry.gone |= !entry.is_watched();
            }
            self.review(uid, now);
        }
    }
}
