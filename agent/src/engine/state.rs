//! The engine's data, and its entry points.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::messages::{Action, Input, Report, WatchKind};
use super::tracked_pod::{RemovalState, TrackedPod};
use super::{
    agents::Agents, consumer_health::ConsumerHealth, freshness::WATCH_KINDS, scheduler::Scheduler,
};
use crate::pod::{Role, Time, Uid, earliest};
use crate::{config::Config, shipping::Shipping, ttl::Owners};

#[derive(Clone, Copy)]
pub struct EngineOptions {
    pub role: Role,
    pub dry_run: bool,
}

#[derive(Default)]
pub struct WatchState {
    /// Counts lists. A pod that the latest one did not show is gone.
    pub list: u32,
    pub listed_once: bool,
    pub healthy: bool,
}

pub struct Engine {
    pub(super) options: EngineOptions,
    pub(super) config: Arc<Config>,
    pub(super) node_clock_is_wrong: bool,
    pub(super) pods: HashMap<Uid, Box<TrackedPod>>,
    pub(super) watches: [WatchState; WATCH_KINDS],
    pub(super) timers: BTreeSet<(Time, Uid)>,
    pub(super) scheduler: Scheduler,
    /// The stopped pods that wait for a consumer, in the order in which they began to. `/v1/holds` pages through them.
    pub(super) waiting: BTreeMap<u64, Uid>,
    /// Grows whenever a stopped pod begins to wait for a consumer.
    pub(super) last_position: u64,
    pub(super) owners: Owners,
    pub(super) agents: Agents,
    pub(super) health: ConsumerHealth,
    pub(super) shipping: Shipping,
    pub(super) outbox: VecDeque<Action>,
    /// Hashes of the UIDs of the pods that the watch last showed going.
    pub(super) recently_gone: VecDeque<u64>,
    /// The size of the labels and details that are kept whole, over all pods.
    pub(super) annotation_bytes: usize,
}

impl Engine {
    pub fn new(options: EngineOptions, config: Arc<Config>, seed: u64, started: Time) -> Self {
        let mut engine = Self {
            options,
            config: config.clone(),
            node_clock_is_wrong: false,
            pods: HashMap::new(),
            watches: Default::default(),
            timers: BTreeSet::new(),
            scheduler: Scheduler::new(seed),
            waiting: BTreeMap::new(),
            last_position: 0,
            owners: Owners::default(),
            agents: Agents::default(),
            health: ConsumerHealth::default(),
            shipping: Shipping::new(options.dry_run),
            outbox: VecDeque::new(),
            recently_gone: VecDeque::new(),
            annotation_bytes: 0,
        };
        engine.configure(config, started);
        engine
    }

    /// Takes the log root as pods mount it from the host.
    pub fn with_log_root(mut self, log_root: &str) -> Self {
        self.shipping.set_log_root(log_root);
        self
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        match input {
            Input::Watch(kind, event) => self.on_watch_event(kind, event, now),
            Input::Config(config) => {
                if !self.config.is_fallback && config.pending != self.config.pending {
                    self.agents.reloaded_at = Some(now);
                }
                self.configure(config, now);
            }
            Input::NodeClockIsWrong(is_wrong) => self.node_clock_is_wrong = is_wrong,
            Input::EventBacklog(events) => self.scheduler.event_backlog = events,
            Input::Ack(call, consumer, uid) => self.on_ack(call, consumer, &uid, now),
            Input::Reply(uid, reply) => self.on_reply(&uid, reply, now),
            Input::Logs(input) => self.on_log_input(input, now),
            Input::Contact(contact) => {
                if self.health.on_contact(contact, now) {
                    self.reconcile_all(|tracked| tracked.position.is_some(), now);
                }
            }
        }
    }

    fn configure(&mut self, config: Arc<Config>, now: Time) {
        for tracked in self.pods.values_mut() {
            tracked
                .requests
                .removal
                .take_if(|removal| *removal == RemovalState::PreviewedByRule);
            for consumer in config.consumers_that_labelled(&tracked.pod.labels) {
                tracked.hold.receive(consumer);
            }
        }
        self.scheduler.removals.per_minute = config.limits.removals_per_minute;
        self.health.forget_removed(&config);
        self.shipping.configure(config.shipping());
        self.config = config;
        self.reconcile_all(|_| true, now);
    }

    /// Call until it returns `None`, after each input and at [`Self::poll_timeout`].
    pub fn poll_action(&mut self, now: Time) -> Option<Action> {
        loop {
            if let Some(action) = self.outbox.pop_front() {
                // Counted here, since a removal whose reply was lost is known to have happened only later.
                if let Action::Report(pod, Report::Wrote { write, .. }) = &action {
                    self.scheduler.on_write(pod, write, now);
                }
                return Some(action);
            }
            // First, so that a hold's end is decided with all that is known of its logs.
            if let Some(output) = self.shipping.poll(now) {
                self.on_log_output(output, now);
            } else if self.timers.first().is_some_and(|(due, _)| *due <= now) {
                let (_, uid) = self.timers.pop_first()?;
                self.reconcile_and_enqueue(&uid, now);
            } else {
                let (queue, uid) = self.scheduler.pop(now)?;
                self.dispatch(&uid, queue, now);
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        let next_timer = self.timers.first().map(|(due, _)| *due);
        earliest(
            next_timer,
            earliest(self.scheduler.poll_timeout(), self.shipping.poll_timeout()),
        )
    }

    pub fn is_ready(&self) -> bool {
        WatchKind::all_for(self.options.role)
            .iter()
            .all(|kind| self.watches[*kind as usize].listed_once)
    }

    /// The UIDs are sorted, so that a run depends on its inputs alone.
    pub(super) fn uids(&self, wanted: impl Fn(&TrackedPod) -> bool) -> Vec<Uid> {
        let mut uids: Vec<_> = self
            .pods
            .iter()
            .filter(|(_, tracked)| wanted(tracked))
            .map(|(uid, _)| uid.clone())
            .collect();
        uids.sort_unstable();
        uids
    }
}
