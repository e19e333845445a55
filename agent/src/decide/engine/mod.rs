//! The state machine over all pods: inputs and the time go in, actions and the next deadline come out.

mod acks;
mod entry;
mod messages;
mod replies;
mod scheduler;
#[cfg(test)]
mod tests;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use entry::{Entry, Plan};
pub use messages::{AckResult, Action, Input, Report, Ticket, WatchEvent};
use scheduler::Scheduler;
pub use views::{Census, HoldItem, HoldsPage};

use super::{
    config::Config,
    hold::Standing,
    pod::{Pod, Uid},
    request::{Reply, Request},
    time::{Time, earliest},
};

/// Annotations are kept only to hand them to consumers. Past this budget they are fetched on demand.
const ANNOTATION_BUDGET: usize = 2 << 20;
/// A pod that stopped longer ago gets no Event about its annotations: a restart would repeat them all.
const NEWS_AGE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Mode {
    pub dry_run: bool,
}

pub struct Engine {
    mode: Mode,
    config: Arc<Config>,
    pods: HashMap<Uid, Box<Entry>>,
    timers: BTreeSet<(Time, Uid)>,
    scheduler: Scheduler,
    outbox: VecDeque<Action>,
    /// Stopped pods that wait for a consumer, in the order in which that began.
    waiting: BTreeMap<u64, Uid>,
    last_position: u64,
    annotation_bytes: usize,
    watch: WatchState,
}

#[derive(Default)]
struct WatchState {
    /// Counts lists. A pod that the latest one did not show is gone.
    list: u32,
    listed_once: bool,
    healthy: bool,
}

impl Engine {
    pub fn new(mode: Mode, config: Arc<Config>, seed: u64) -> Self {
        Self {
            mode,
            config,
            pods: HashMap::new(),
            timers: BTreeSet::new(),
            scheduler: Scheduler::new(seed),
            outbox: VecDeque::new(),
            waiting: BTreeMap::new(),
            last_position: 0,
            annotation_bytes: 0,
            watch: WatchState::default(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.watch.listed_once
    }

    pub fn is_writing(&self) -> bool {
        self.scheduler.in_flight() > 0
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        match input {
            Input::Watch(event) => self.watched(event, now),
            Input::Config(config) => {
                self.config = config;
                for uid in self.uids(|_| true) {
                    self.review(&uid, now);
                }
            }
            Input::Ack { ticket, consumer, uid } => self.acknowledge(ticket, consumer, &uid, now),
            Input::Reply { uid, reply } => self.replied(&uid, reply, now),
        }
    }

    /// Call until it returns `None`, after each input and at [`Self::next_wake`].
    pub fn next_action(&mut self, now: Time) -> Option<Action> {
        loop {
            if let Some(action) = self.outbox.pop_front() {
                return Some(action);
            }
            if self.timers.first().is_some_and(|(due, _)| *due <= now) {
                let (_, uid) = self.timers.pop_first()?;
                self.review(&uid, now);
            } else {
                let (lane, uid) = self.scheduler.pop(now)?;
                if self.pods.get_mut(&uid).is_some_and(|entry| entry.queued.take_if(|queued| *queued == lane).is_some())
                {
                    self.dispatch(&uid, now);
                }
            }
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        earliest(self.timers.first().map(|(due, _)| *due), self.scheduler.next_wake())
    }

    /// Sorted, so that a run depends on its inputs alone.
    fn uids(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Uid> {
        let mut uids: Vec<_> =
            self.pods.iter().filter(|(_, entry)| wanted(entry)).map(|(uid, _)| uid.clone()).collect();
        uids.sort_unstable();
        uids
    }

    fn watched(&mut self, event: WatchEvent, now: Time) {
        match event {
            WatchEvent::ListStarted { rewound } => {
                self.watch.list += 1;
                if rewound {
                    self.pods.values_mut().for_each(|entry| entry.pod.id.version = 0);
                }
            }
            WatchEvent::Seen(pod) => {
                let uid = pod.id.uid.clone();
                self.observe(*pod, false, now).list = self.watch.list;
                self.review(&uid, now);
            }
            WatchEvent::Gone(uid) => self.lose(&uid, now),
            WatchEvent::ListDone => {
                self.watch.listed_once = true;
                for uid in self.uids(|entry| entry.list != self.watch.list) {
                    self.lose(&uid, now);
                }
            }
            WatchEvent::Healthy(healthy) => {
                if healthy && !self.watch.healthy {
                    self.scheduler.resume();
                }
                self.watch.healthy = healthy;
            }
        }
    }

    fn observe(&mut self, mut pod: Pod, from_reply: bool, now: Time) -> &mut Entry {
        let kept = |pod: &Pod| pod.annotations.as_ref().map_or(0, |json| json.len());
        self.annotation_bytes -= self.pods.get(&pod.id.uid).map_or(0, |entry| kept(&entry.pod));
        if pod.hold.release.is_some() || self.annotation_bytes + kept(&pod) > ANNOTATION_BUDGET {
            pod.annotations = None;
        }
        let entry = match self.pods.entry(pod.id.uid.clone()) {
            std::collections::hash_map::Entry::Vacant(slot) => slot.insert(Box::new(Entry::new(pod, now))),
            std::collections::hash_map::Entry::Occupied(slot) => {
                let entry = slot.into_mut();
                // The reply to a write often overtakes the watch.
                let known = entry.pod.id.version;
                if pod.id.version > known || from_reply && pod.id.version == known {
                    entry.update(pod, now);
                }
                entry
            }
        };
        self.annotation_bytes += kept(&entry.pod);
        if let Some(write) = entry.unconfirmed.take_if(|write| write.shows_on(&entry.pod)) {
            self.outbox.push_back(entry.wrote(*write, now));
        }
        entry
    }

    fn lose(&mut self, uid: &Uid, now: Time) {
        if let Some(entry) = self.pods.get_mut(uid) {
            (entry.gone, entry.list) = (true, 0);
            self.review(uid, now);
        }
    }

    /// Decides anew for one pod, and queues whatever it needs.
    fn review(&mut self, uid: &Uid, now: Time) {
        let Some(plan) = self.settle(uid, now) else { return };
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let lane = plan.request.as_ref().map(scheduler::Lane::of);
        if let Some(lane) = lane.filter(|_| lane != entry.queued) {
            self.scheduler.push(lane, uid.clone());
        }
        entry.queued = lane;
    }

    /// Decides once more at the head of the queue, so that what is sent is never out of date.
    fn dispatch(&mut self, uid: &Uid, now: Time) {
        let Some(request) = self.settle(uid, now).and_then(|plan| plan.request) else { return };
        let Some(entry) = self.pods.get_mut(uid) else { return };
        self.scheduler.started(&request);
        entry.in_flight = Some(Box::new(request.clone()));
        match request {
            Request::Write(write) if self.mode.dry_run && !entry.ends_a_real_hold(&write) => {
                entry.pretend(&write);
                self.replied(uid, Reply::Done(None), now);
            }
            request => self.outbox.push_back(Action::Send(entry.pod.id.clone(), request)),
        }
    }

    /// Brings timers, waiting callers and reports in line with the pod's plan, and returns that plan.
    fn settle(&mut self, uid: &Uid, now: Time) -> Option<Plan> {
        let entry = self.pods.get_mut(uid)?;
        if let Some(due) = entry.wake.take() {
            self.timers.remove(&(due, uid.clone()));
        }
        if entry.gone {
            self.bury(uid, now);
            return None;
        }
        let mut plan = entry.plan(self.mode, &self.config, now);
        acks::answer_waiters(entry, &plan.standing, plan.hold_is_stored, &mut self.outbox);

        let is_news = entry.pod.shown_stop.is_none_or(|stop| now < stop + NEWS_AGE);
        for ignored in std::mem::take(&mut plan.ignored).into_iter().filter(|_| is_news) {
            if entry.first_mention(&ignored) {
                self.outbox.push_back(Action::Report(entry.pod.id.clone(), Report::AnnotationIgnored(ignored)));
            }
        }
        self.outbox.extend(entry.note_standing(&plan.standing));

        let waits = entry.pod.hold.finalizer
            && plan.stopped
            && matches!(&plan.standing, Standing::Held(hold) if !hold.missing.is_empty());
        if waits && entry.position.is_none() {
            self.last_position += 1;
            entry.position = Some(self.last_position);
            self.waiting.insert(self.last_position, uid.clone());
        } else if let Some(position) = entry.position.take_if(|_| !waits) {
            self.waiting.remove(&position);
        }

        if entry.in_flight.is_some() {
            plan.request = None;
        } else if let Some(until) = plan.request.as_ref().and_then(|request| entry.backoff.blocks(request, now)) {
            (plan.request, plan.wake) = (None, earliest(plan.wake, Some(until)));
        }
        entry.wake = plan.wake;
        self.timers.extend(plan.wake.map(|due| (due, uid.clone())));
        Some(plan)
    }

    fn bury(&mut self, uid: &Uid, now: Time) {
        let Some(entry) = self.pods.get_mut(uid).filter(|entry| entry.in_flight.is_none()) else { return };
        if let Some(write) = entry.unconfirmed.take().filter(|write| write.can_remove()) {
            self.outbox.push_back(entry.wrote(*write, now));
        }
        acks::answer_waiters(entry, &Standing::Free, true, &mut self.outbox);
        if entry.exposed {
            self.outbox.extend(entry.note_standing(&Standing::Missed));
        }
        if let Some(position) = entry.position.take() {
            self.waiting.remove(&position);
        }
        self.annotation_bytes -= entry.pod.annotations.take().map_or(0, |json| json.len());
        // Until the watch too has reported the end, the entry keeps its older events from reviving the pod.
        if entry.list == 0 {
            self.pods.remove(uid);
        }
    }
}
