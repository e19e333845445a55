//! Takes what consumers send: acknowledgements, requests for annotations, and shippers' records.

use super::{
    messages::{AckResult, Action, AnnotationsResult, CallId, WatchKind},
    plan::Plan,
    state::Engine,
};
use crate::{
    decide::{drain::ShipperProgress, hold::HoldStatus},
    model::{hash::fingerprint, log::RunLog, pod::Uid, state::Consumer, time::Time},
};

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

    pub(super) fn on_records(
        &mut self,
        consumer: &Consumer,
        uid: &Uid,
        container: Box<str>,
        new: ShipperProgress,
        now: Time,
    ) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        if tracked.logs.as_mut().is_some_and(|logs| logs.note_records(&tracked.pod, consumer, container, new)) {
            self.reconcile_and_enqueue(uid, now);
        }
    }

    /// Acknowledges for each shipper that has drained the pod.
    pub(super) fn on_logs_scanned(&mut self, uid: &Uid, found: Vec<RunLog>, now: Time) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        let status = Plan::of(tracked, self.options, &self.config, now).status;
        let Some(logs) = tracked.logs.as_mut() else { return };
        logs.note_scan(found, now);
        if let HoldStatus::Held(hold) = status {
            let assume_sent_before = self.node_clock.process_started - hold.terms.ack_timeout;
            for shipper in logs.drained_shippers(&tracked.pod, &hold, &self.config, assume_sent_before) {
                tracked.acks.receive(shipper);
            }
        }
        self.reconcile_and_enqueue(uid, now);
    }
}
