//! Takes consumers' acknowledgements, and answers each only once the pod shows it.

use std::collections::VecDeque;

use super::messages::{AckResult, Action, CallId, WatchKind};
use super::{snapshot::Snapshot, state::Engine, tracked_pod::TrackedPod};
use crate::pod::{Consumer, Time, Uid, fingerprint};

/// Callers that gave up stay listed until the request ends, so retries must not pile up.
const MAX_CALLERS: usize = 64;

impl Engine {
    pub(super) fn on_ack(&mut self, call: CallId, consumer: Consumer, uid: &Uid, now: Time) {
        let watch = &self.watches[WatchKind::Node as usize];
        if !watch.listed_once {
            self.outbox
                .push_back(Action::Answer(call, AckResult::NotReady));
            return;
        }
        let Some(tracked) = self.pods.get_mut(uid) else {
            let result = if self.recently_gone.contains(&fingerprint(uid)) {
                AckResult::NoSuchPod
            } else if watch.healthy {
                AckResult::NotSeen
            } else {
                AckResult::CannotStoreNow
            };
            self.outbox.push_back(Action::Answer(call, result));
            return;
        };
        tracked.hold.receive(&consumer);
        tracked.callers.push((call, consumer));
        self.reconcile_and_enqueue(uid, now);

        if let Some(tracked) = self.pods.get_mut(uid)
            && (self.scheduler.is_release_paused(&tracked.pod.id, now)
                || tracked.callers.len() > MAX_CALLERS)
        {
            tracked.refuse_acks(&mut self.outbox);
        }
    }
}

impl TrackedPod {
    /// Answers the acknowledgements that the pod shows, and those that it never will.
    pub fn answer_acks(&mut self, hold_is_stored: bool, outbox: &mut VecDeque<Action>) {
        let Snapshot { pod, hold, .. } = &self.pod;
        // A write in flight may be about to put on the hold that an acknowledgement belongs to.
        let is_final = hold_is_stored && !self.requests.is_in_flight || hold.release.is_some();
        for (call, consumer) in std::mem::take(&mut self.callers) {
            if hold.acks.contains(&consumer) {
                outbox.push_back(Action::Answer(call, AckResult::Stored));
            } else if is_final || hold.finalizer && !hold.may_await(pod, &consumer) {
                outbox.push_back(Action::Answer(call, AckResult::NothingToStore));
            } else {
                self.callers.push((call, consumer));
            }
        }
    }

    pub fn refuse_acks(&mut self, outbox: &mut VecDeque<Action>) {
        outbox.extend(
            self.callers
                .drain(..)
                .map(|(call, _)| Action::Answer(call, AckResult::CannotStoreNow)),
        );
    }
}
