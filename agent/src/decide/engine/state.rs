//! The engine's data.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use super::{
    consumer_health::ConsumerHealth,
    freshness::WATCH_KINDS,
    logs::CheckpointPolls,
    messages::{Action, WatchKind},
    owners::Owners,
    scheduler::Scheduler,
    tracked_pod::TrackedPod,
    waiting::WaitingList,
};
use crate::{
    config::schema::Config,
    model::{
        pod::Uid,
        role::Role,
        time::{NodeClock, Time},
    },
};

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
    pub(super) node_clock: NodeClock,
    pub(super) pods: HashMap<Uid, Box<TrackedPod>>,
    pub(super) watches: [WatchState; WATCH_KINDS],
    pub(super) timers: BTreeSet<(Time, Uid)>,
    pub(super) scheduler: Scheduler,
    pub(super) waiting: WaitingList,
    pub(super) owners: Owners,
    pub(super) health: ConsumerHealth,
    pub(super) checkpoint_polls: CheckpointPolls,
    pub(super) outbox: VecDeque<Action>,
    /// Hashes of the UIDs of the pods that the watch last showed going.
    pub(super) recently_gone: VecDeque<u64>,
    /// Of all pods together.
    pub(super) annotation_bytes: usize,
}

impl Engine {
    pub fn new(options: EngineOptions, config: Arc<Config>, seed: u64, started: Time) -> Self {
        Self {
            options,
            node_clock: NodeClock { is_wrong: false, process_started: started },
            pods: HashMap::new(),
            watches: Default::default(),
            timers: BTreeSet::new(),
            scheduler: Scheduler::new(seed, config.limits.removals_per_minute),
            config,
            recently_gone: VecDeque::new(),
            waiting: WaitingList::default(),
            owners: Owners::default(),
            health: ConsumerHealth::default(),
            checkpoint_polls: CheckpointPolls::default(),
            outbox: VecDeque::new(),
            annotation_bytes: 0,
        }
    }

    pub fn is_ready(&self) -> bool {
        WatchKind::all_for(self.options.role).iter().all(|kind| self.watches[*kind as usize].listed_once)
    }

    pub fn has_requests_in_flight(&self) -> bool {
        self.scheduler.in_flight() > 0
    }

    /// Sorted, so that a run depends on its inputs alone.
    pub(super) fn uids(&self, wanted: impl Fn(&TrackedPod) -> bool) -> Vec<Uid> {
        let mut uids: Vec<_> =
            self.pods.iter().filter(|(_, tracked)| wanted(tracked)).map(|(uid, _)| uid.clone()).collect();
        uids.sort_unstable();
        uids
    }
}
