//! The state machine over all pods: inputs and the time go in, actions and the next deadline come out.

mod acks;
mod entry;
mod logs;
mod messages;
mod observations;
mod plan;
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

use entry::Entry;
pub use messages::{AckResult, Action, Input, LogJob, LogLook, Report, RunPlan, Source, Ticket, WatchEvent};
use observations::Watches;
use plan::Plan;
use scheduler::{Lane, Scheduler};
pub use views::{Census, HoldItem, HoldsPage};

use super::{
    config::Config,
    hold::Standing,
    pod::Uid,
    request::{Reply, Request},
    time::{Time, earliest},
};

/// A pod that stopped longer ago gets no Event about its annotations: a restart would repeat them all.
const NEWS_AGE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Mode {
    pub dry_run: bool,
    /// Makes this the sweeper, which acts this long after an agent should have.
    pub slack: Option<Duration>,
}

impl Mode {
    pub fn sources(self) -> &'static [Source] {
        if self.slack.is_some() { &[Source::Held, Source::Pending, Source::Unbound] } else { &[Source::Node] }
    }
}

pub struct Engine {
    mode: Mode,
    config: Arc<Config>,
    started: Time,
    pods: HashMap<Uid, Box<Entry>>,
    timers: BTreeSet<(Time, Uid)>,
    scheduler: Scheduler,
    outbox: VecDeque<Action>,
    /// Stopped pods that wait for a consumer, in the order in which that began.
    waiting: BTreeMap<u64, Uid>,
    last_position: u64,
    annotation_bytes: usize,
    watches: Watches,
}

impl Engine {
    pub fn new(mode: Mode, config: Arc<Config>, seed: u64, started: Time) -> Self {
        Self {
            started,
            mode,
            config,
            pods: HashMap::new(),
            timers: BTreeSet::new(),
            scheduler: Scheduler::new(seed),
            outbox: VecDeque::new(),
            waiting: BTreeMap::new(),
            last_position: 0,
            annotation_bytes: 0,
            watches: Watches::default(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.mode.sources().iter().all(|source| self.watches[*source as usize].listed_once)
    }

    pub fn is_writing(&self) -> bool {
        self.scheduler.in_flight() > 0
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        match input {
            Input::Watch(source, event) => self.watched(source, event, now),
            Input::Config(config) => {
                self.pods.values_mut().for_each(|entry| entry.note_labels(None, &config));
                self.config = config;
                for uid in self.uids(|_| true) {
                    self.review(&uid, now);
                }
            }
            Input::Ack { ticket, consumer, uid } => self.acknowledge(ticket, consumer, &uid, now),
            Input::Reply { uid, reply } => self.replied(&uid, reply, now),
            Input::Records { consumer, seen } => {
                for (uid, container, progress) in seen {
                    self.recorded(&consumer, &uid, container, progress, now);
                }
            }
            Input::Logs { uid, found } => self.looked(&uid, found, now),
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
                let (lane, uid) = self.scheduler.pop(self.config.limits.removals_per_minute, now)?;
                if self.pods.get_mut(&uid).is_some_and(|entry| entry.queued.take_if(|queued| *queued == lane).is_some())
                {
                    self.dispatch(&uid, lane, now);
                }
            }
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        earliest(
            self.timers.first().map(|(due, _)| *due),
            self.scheduler.next_wake(self.config.limits.removals_per_minute),
        )
    }

    /// Sorted, so that a run depends on its inputs alone.
    fn uids(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Uid> {
        let mut uids: Vec<_> =
            self.pods.iter().filter(|(_, entry)| wanted(entry)).map(|(uid, _)| uid.clone()).collect();
        uids.sort_unstable();
        uids
    }

    /// Decides anew for one pod, and queues whatever it needs.
    fn review(&mut self, uid: &Uid, now: Time) {
        let Some(plan) = self.settle(uid, now) else { return };
        let Some(entry) = self.pods.get_mut(uid) else { return };
        // With removals turned off nothing would ever empty their queue.
        let has_end = |lane: &Lane| *lane != Lane::Removal || self.config.limits.removals_per_minute > 0;
        let lane = plan.request.as_ref().map(Lane::of).filter(has_end);
        if let Some(lane) = lane.filter(|_| lane != entry.queued) {
            self.scheduler.push(lane, uid.clone(), now);
        }
        entry.queued = lane;
    }

    /// Decides once more at the head of the queue, so that what is sent is never out of date.
    fn dispatch(&mut self, uid: &Uid, lane: Lane, now: Time) {
        let Some(request) = self.settle(uid, now).and_then(|plan| plan.request) else { return };
        // What it has become may have a limit of its own to pass.
        if Lane::of(&request) != lane {
            return self.review(uid, now);
        }
        let Some(entry) = self.pods.get_mut(uid) else { return };
        self.scheduler.started(&request, now);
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
        let mut plan = Plan::of(entry, self.mode, &self.config, now);
        if !entry.is_watched() && entry.stale_since.is_none() && plan.request.is_none() {
            entry.gone = true;
            self.bury(uid, now);
            return None;
        }
        acks::answer_waiters(entry, plan.hold_is_stored, &mut self.outbox);

        let is_news = entry.pod.shown_stop.is_none_or(|stop| now < stop + NEWS_AGE);
        for ignored in std::mem::take(&mut plan.ignored).into_iter().filter(|_| is_news) {
            if entry.first_mention(&ignored) {
                self.outbox.push_back(Action::Report(entry.pod.id.clone(), Report::AnnotationIgnored(ignored)));
            }
        }
        if self.mode.slack.is_none() {
            self.outbox.extend(entry.note_standing(&plan.standing));
            // Until its release is stored, the hold has not ended.
            if plan.hold_is_stored || matches!(plan.standing, Standing::Held(_)) {
                let (job, wake) = logs::tend(entry, &plan.standing, &self.config, self.mode.dry_run, now);
                self.outbox.extend(job.map(Action::Logs));
                plan.wake = earliest(plan.wake, wake);
            }
        }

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
        acks::answer_waiters(entry, true, &mut self.outbox);
        self.outbox
            .extend(logs::tend(entry, &Standing::Free, &self.config, self.mode.dry_run, now).0.map(Action::Logs));
        if entry.exposed {
            self.outbox.extend(entry.note_standing(&Standing::Missed));
        }
        if let Some(position) = entry.position.take() {
            self.waiting.remove(&position);
        }
        self.annotation_bytes -= entry.pod.annotations.take().map_or(0, |json| json.len());
        // Until the watch too has reported the end, the entry keeps its older events from reviving the pod.
        if !entry.is_watched() {
            self.pods.remove(uid);
        }
    }
}
