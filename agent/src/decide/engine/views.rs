//! Read-only views of the engine, for the hook and for metrics.

use std::{collections::BTreeMap, ops::Bound};

use super::{Engine, plan::Plan, scheduler::Lane};
use crate::decide::{
    hold::Standing,
    pending::Cause,
    pod::{Phase, Pod, Uid},
    state::Consumer,
    time::Time,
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
pub struct Census {
    pub pods: usize,
    pub held: usize,
    /// Holds that have ended on paper while the finalizer is still on.
    pub overdue: usize,
    pub waiting_removals: usize,
    pub waiting_for: BTreeMap<Consumer, usize>,
    pub stuck: BTreeMap<(Box<str>, Cause), usize>,
}

impl Engine {
    /// Grows whenever a stopped pod begins to wait for a consumer.
    pub fn last_position(&self) -> u64 {
        self.last_position
    }

    pub fn holds(&self, consumer: &str, after: u64, limit: usize, now: Time) -> HoldsPage {
        let item = |(position, uid): (&u64, &Uid)| {
            let entry = self.pods.get(uid)?;
            let Standing::Held(hold) = Plan::of(entry, self.mode, &self.config, now).standing else { return None };
            let deadline = hold.deadline.filter(|_| hold.missing.iter().any(|missing| **missing == *consumer))?;
            Some(HoldItem { position: *position, pod: entry.pod.clone(), deadline })
        };
        let later = self.waiting.range((Bound::Excluded(after), Bound::Unbounded));
        let items: Vec<_> = later.filter_map(item).take(limit).collect();
        let next = items.last().filter(|_| items.len() == limit).map_or(self.last_position, |item| item.position);
        HoldsPage { items, next }
    }

    pub fn census(&self, now: Time) -> Census {
        let mut census = Census::default();
        for entry in self.pods.values().filter(|entry| !entry.gone) {
            let pod = &entry.pod;
            census.pods += 1;
            census.waiting_removals += usize::from(entry.queued == Some(Lane::Removal));
            // The sweeper leaves to the agents' counts what is theirs, so that a sum over the cluster is right.
            let flag =
                pod.flag.as_ref().filter(|flag| self.mode.slack.is_none() || flag.by_sweeper || pod.node.is_none());
            if let Some(cause) =
                flag.and_then(|flag| flag.cause()).filter(|_| pod.phase == Phase::Pending && entry.is_watched())
            {
                *census.stuck.entry((pod.id.namespace.clone(), cause)).or_default() += 1;
            }
            if !pod.hold.finalizer || self.mode.slack.is_some() {
                continue;
            }
            census.held += 1;
            match Plan::of(entry, self.mode, &self.config, now).standing {
                Standing::Held(hold) => {
                    for consumer in hold.missing.into_iter().filter(|_| entry.position.is_some()) {
                        *census.waiting_for.entry(consumer).or_default() += 1;
                    }
                }
                _ => census.overdue += 1,
            }
        }
        census
    }
}
