//! The engine's entry points.

use super::{
    messages::{Action, Input, Report},
    owners,
    scheduler::QueueId,
    state::Engine,
};
use crate::model::{
    pod::Uid,
    request::{Reply, Request, Write},
    time::{Time, earliest},
};

impl Engine {
    pub fn handle(&mut self, input: Input, now: Time) {
        match input {
            Input::Watch(kind, event) => self.on_watch_event(kind, event, now),
            Input::Config(config) => {
                for tracked in self.pods.values_mut() {
                    tracked.requests.previewed = false;
                    config
                        .consumers_that_labelled(&tracked.pod.labels)
                        .for_each(|consumer| tracked.acks.receive(consumer));
                }
                self.scheduler.removals.per_minute = config.limits.removals_per_minute;
                self.health.forget_removed(&config);
                self.config = config;
                for uid in self.uids(|_| true) {
                    self.reconcile_and_enqueue(&uid, now);
                }
            }
            Input::NodeClock(clock) => self.node_clock = clock,
            Input::EventBacklog(events) => self.scheduler.event_backlog = events,
            Input::Ack { call, consumer, uid } => self.on_ack(call, consumer, &uid, now),
            Input::FetchAnnotations { call, uid } => self.on_fetch_annotations(call, &uid, now),
            Input::Reply { uid, reply } => self.on_reply(&uid, reply, now),
            Input::Records { consumer, seen } => {
                for (uid, container, progress) in seen {
                    self.on_records(&consumer, &uid, container, progress, now);
                }
            }
            Input::LogsScanned { uid, found } => self.on_logs_scanned(&uid, found, now),
            Input::CheckpointsRead { reads, took } => self.on_checkpoints_read(reads, took, now),
            Input::Contact(contact) => self.on_contact(contact, now),
        }
    }

    /// Call until it returns `None`, after each input and at [`Self::poll_timeout`].
    pub fn poll_action(&mut self, now: Time) -> Option<Action> {
        loop {
            if let Some(action) = self.outbox.pop_front() {
                // Counted here, since a removal whose reply was lost is known to have happened only later.
                if let Action::Report(pod, Report::Wrote { write: Write::Remove(removal), .. }) = &action
                    && removal.counts_toward_limit()
                {
                    self.scheduler.note_removal(pod, removal, now);
                }
                return Some(action);
            }
            if self.timers.first().is_some_and(|(due, _)| *due <= now) {
                let (_, uid) = self.timers.pop_first()?;
                self.reconcile_and_enqueue(&uid, now);
            } else if self.checkpoint_polls.poll_timeout().is_some_and(|due| due <= now) {
                self.read_checkpoints();
            } else {
                let (queue, uid) = self.scheduler.pop(now)?;
                self.dispatch(&uid, queue, now);
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        let next_timer = self.timers.first().map(|(due, _)| *due);
        earliest(next_timer, earliest(self.scheduler.poll_timeout(), self.checkpoint_polls.poll_timeout()))
    }

    /// Decides once more at the head of the queue, so that what is sent is never out of date.
    fn dispatch(&mut self, uid: &Uid, queue: QueueId, now: Time) {
        match self.pods.get_mut(uid) {
            Some(tracked) if tracked.requests.queued == Some(queue) => tracked.requests.queued = None,
            // It left this queue after it had joined it.
            _ => return,
        }
        let Some(request) = self.reconcile(uid, now) else { return };
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        // The request changed while it was queued, so it goes through its new queue's limit.
        if QueueId::of(&request, &tracked.pod, &tracked.requests.backoff) != queue {
            return self.reconcile_and_enqueue(uid, now);
        }
        self.scheduler.started(queue, &tracked.pod.id, now);
        tracked.requests.in_flight = Some(Box::new((queue, request.clone())));
        if let Request::ReadOwner(owner) = &request {
            self.owners.read_started(owners::key(&tracked.pod.id, owner));
        }
        match request {
            Request::Write(write)
                if write.is_preview() || self.options.dry_run && !tracked.ends_a_real_hold(&write) =>
            {
                tracked.apply_dry_run(&write);
                self.on_reply(uid, Reply::Done(None), now);
            }
            request => self.outbox.push_back(Action::Send(tracked.pod.id.clone(), request)),
        }
    }
}
