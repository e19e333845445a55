//! Takes acknowledgements, and answers each caller only once the pod shows it.

use std::collections::VecDeque;

use super::{AckResult, Action, Engine, Source, Ticket, entry::Entry, scheduler::Lane};
use crate::decide::{hold::may_await, pod::Uid, state::Consumer, time::Time};

/// Callers that gave up stay listed until the write ends, so retries must not pile up.
const MAX_WAITERS: usize = 64;

impl Engine {
    pub(super) fn acknowledge(&mut self, ticket: Ticket, consumer: Consumer, uid: &Uid, now: Time) {
        let watch = &self.watches[Source::Node as usize];
        let Some(entry) = self.pods.get_mut(uid).filter(|_| watch.listed_once) else {
            // "No such pod" tells the caller to stop, so only a current view may say it.
            let result = match (watch.listed_once, watch.healthy) {
                (false, _) => AckResult::NotReady,
                (true, false) => AckResult::CannotStoreNow,
                (true, true) => AckResult::NoSuchPod,
            };
            return self.outbox.push_back(Action::Answer(ticket, result));
        };
        if !entry.received.contains(&consumer) {
            entry.received.push(consumer.clone());
        }
        entry.waiters.push((ticket, consumer));
        self.review(uid, now);

        if let Some(entry) = self.pods.get_mut(uid)
            && (self.scheduler.is_paused(Lane::Release, now) || entry.waiters.len() > MAX_WAITERS)
        {
            answer_all(entry, AckResult::CannotStoreNow, &mut self.outbox);
        }
    }
}

pub fn answer_waiters(entry: &mut Entry, hold_is_stored: bool, outbox: &mut VecDeque<Action>) {
    // A write in flight may be about to put on the hold that this acknowledgement belongs to.
    let is_final = hold_is_stored && entry.in_flight.is_none() || entry.pod.hold.release.is_some();
    let pod = &entry.pod;
    entry.waiters.retain(|(ticket, consumer)| {
        let needless = pod.hold.finalizer && !may_await(pod, consumer);
        let result = if pod.hold.acks.contains(consumer) {
            AckResult::Stored
        } else if is_final || needless {
            AckResult::NothingToStore
        } else {
            return true;
        };
        outbox.push_back(Action::Answer(*ticket, result));
        false
    });
    if entry.waiters.is_empty() {
        entry.waiters.shrink_to_fit();
    }
}

pub fn answer_all(entry: &mut Entry, result: AckResult, outbox: &mut VecDeque<Action>) {
    outbox.extend(std::mem::take(&mut entry.waiters).into_iter().map(|(ticket, _)| Action::Answer(ticket, result)));
}
