//! Read-only views of the engine, for the hook and for metrics.

use std::collections::BTreeMap;

use super::state::Engine;
use crate::{
    decide::hold::HoldStatus,
    model::{
        pending::Cause,
        phase::Phase,
        pod::{Pod, Uid},
        role::Role,
        state::Consumer,
        time::Time,
    },
};

pub struct HoldItem {
    pub position: u64,
    pub pod: Pod,
    pub deadline: Time,
}

pub struct HoldsPage {
    pub items: Vec<HoldItem>,
    /// Every position up to this one has been considered.
    pub next: u64,
}

#[derive(Debug, Default)]
pub struct Stats {
    pub pods: usize,
    pub held: usize,
    /// Holds that are over while the finalizer is still on.
    pub overdue: usize,
    pub waiting_removals: usize,
    pub waiting_for_owners: usize,
    pub is_at_removal_limit: bool,
    /// Pods whose flag, removal or detaching keeps being refused.
    pub refused_pods: usize,
    /// For each consumer that calls the hook, whether it is being refused.
    pub refused: BTreeMap<Consumer, bool>,
    pub waiting_for: BTreeMap<Consumer, usize>,
    pub stuck: BTreeMap<(Box<str>, Cause), usize>,
}

impl Engine {
    /// Grows whenever a stopped pod begins to wait for a consumer.
    pub fn last_position(&self) -> u64 {
        self.waiting.last_position()
    }

    pub fn holds(&self, consumer: &str, after: u64, limit: usize, now: Time) -> HoldsPage {
        let item = |(position, uid): (&u64, &Uid)| {
            let tracked = self.pods.get(uid)?;
            let HoldStatus::Held(hold) = self.plan(tracked, now).status else { return None };
            let deadline = hold.deadline.filter(|_| hold.missing.iter().any(|missing| **missing == *consumer))?;
            Some(HoldItem { position: *position, pod: tracked.pod.clone(), deadline })
        };
        let items: Vec<_> = self.waiting.after(after).filter_map(item).take(limit).collect();
        let next = items.last().filter(|_| items.len() == limit).map_or(self.last_position(), |item| item.position);
        HoldsPage { items, next }
    }

    pub fn stats(&self, now: Time) -> Stats {
        let mut stats = Stats {
            waiting_for_owners: self.owners.waiting_pods(),
            is_at_removal_limit: self.scheduler.is_at_removal_limit(now),
            refused: self.health.refused(&self.config),
            ..Stats::default()
        };
        for tracked in self.pods.values().filter(|tracked| !tracked.freshness.gone) {
            let pod = &tracked.pod;
            stats.pods += 1;
            stats.refused_pods += usize::from(tracked.refusals.is_lasting());
            stats.waiting_removals +=
                usize::from(tracked.requests.queued.is_some_and(|queue| queue.priority.is_removal()));
            // The sweeper leaves to the agents' counts what is theirs, so that a sum over the cluster is right.
            let flag = pod
                .flag
                .as_ref()
                .filter(|flag| self.options.role == Role::Agent || flag.by_sweeper || pod.node.is_none());
            if let Some(cause) = flag
                .and_then(|flag| flag.cause())
                .filter(|_| pod.phase == Phase::Pending && tracked.freshness.is_watched())
            {
                *stats.stuck.entry((pod.id.namespace.clone(), cause)).or_default() += 1;
            }
            if !pod.hold.finalizer || self.options.role.is_sweeper() {
                continue;
            }
            stats.held += 1;
            match self.plan(tracked, now).status {
                HoldStatus::Held(hold) => {
                    for consumer in hold.missing.into_iter().filter(|_| tracked.acks.position.is_some()) {
                        *stats.waiting_for.entry(consumer).or_default() += 1;
                    }
                }
                _ => stats.overdue += 1,
            }
        }
        stats
    }
}
