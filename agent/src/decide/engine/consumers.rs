//! Takes consumers' calls: acknowledgements, and requests for annotations.

use super::{
    messages::{AckResult, Action, AnnotationsResult, CallId, Contact, WatchKind},
    state::Engine,
};
use crate::model::{hash::fingerprint, pod::Uid, state::Consumer, time::Time};

impl Engine {
    /// The caller is answered only once the pod shows the acknowledgement.
    pub(super) fn on_ack(&mut self, call: CallId, consumer: Consumer, uid: &Uid, now: Time) {
        let watch = &self.watches[WatchKind::Node as usize];
        let Some(tracked) = self.pods.get_mut(uid).filter(|_| watch.listed_once) else {
            let result = match (watch.listed_once, watch.healthy) {
                (false, _) => AckResult::NotReady,
                _ if self.recently_gone.contains(&fingerprint(uid)) => AckResult::NoSuchPod,
                (true, false) => AckResult::CannotStoreNow,
                (true, true) => AckResult::NotSeen,
            };
            return self.outbox.push_back(Action::Answer(call, result));
        };
        tracked.acks.receive(&consumer);
        tracked.callers.push_ack(call, consumer);
        self.reconcile_and_enqueue(uid, now);

        if let Some(tracked) = self.pods.get_mut(uid)
            && (self.scheduler.is_release_paused(&tracked.pod.id, now) || tracked.callers.is_overfull())
        {
            tracked.callers.answer_acks(|_| Some(AckResult::CannotStoreNow), &mut self.outbox);
        }
    }

    pub(super) fn on_fetch_annotations(&mut self, call: CallId, uid: &Uid, now: Time) {
        let Some(tracked) = self.pods.get_mut(uid) else {
            return self.outbox.push_back(Action::AnswerAnnotations(call, AnnotationsResult::Gone));
        };
        tracked.callers.push_reader(call);
        if self.scheduler.is_release_paused(&tracked.pod.id, now) || tracked.callers.is_overfull() {
            tracked.callers.answer_readers(&AnnotationsResult::Unavailable, &mut self.outbox);
        }
        self.reconcile_and_enqueue(uid, now);
    }

    pub(super) fn on_contact(&mut self, contact: Contact, now: Time) {
        if self.health.note_contact(contact) {
            for uid in self.uids(|tracked| tracked.acks.position.is_some()) {
                self.reconcile_and_enqueue(&uid, now);
            }
        }
    }
}
