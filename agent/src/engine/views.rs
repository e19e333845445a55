//! Read-only views of the engine, for the hook, for metrics and for keeping the node.

use super::tracked_pod::{RequestState, TrackedPod};
use super::{snapshot::Snapshot, state::Engine};
use crate::autoscaler::NodeState;
use crate::pod::{Phase, Pod, PodRef, Role, Time, Uid};
use crate::{hold::HoldStatus, telemetry::Metrics};

pub struct HoldItem {
    pub position: u64,
    pub pod: Snapshot,
    pub stopped: Option<Time>,
    pub deadline: Time,
}

pub struct HoldsPage {
    pub items: Vec<HoldItem>,
    /// Every position up to this one has been considered.
    pub next: u64,
}

impl Engine {
    pub fn holds(&self, consumer: &str, after: u64, limit: usize, now: Time) -> HoldsPage {
        let item = |(position, uid): (&u64, &Uid)| {
            let tracked = self.pods.get(uid)?;
            let HoldStatus::Held(hold) = self.plan(tracked, now).status else {
                return None;
            };
            if !hold.missing.iter().any(|missing| **missing == *consumer) {
                return None;
            }
            let deadline = hold.deadline?;
            let stopped = tracked.since_stop(&self.config, now).map(|ago| now - ago);
            Some(HoldItem {
                position: *position,
                pod: tracked.pod.clone(),
                stopped,
                deadline,
            })
        };
        let items: Vec<_> = self
            .waiting
            .range(after.saturating_add(1)..)
            .filter_map(item)
            .take(limit)
            .collect();
        let next = match items.last() {
            Some(last) if items.len() == limit => last.position,
            _ => self.last_position,
        };
        HoldsPage { items, next }
    }

    /// Returns true if the watch shows an agent's pod that is being deleted, and is still there.
    pub fn is_own_pod_terminating(&self) -> bool {
        let is_agent = |pod: &Snapshot| pod.exempt && is_of_daemon_set(pod);
        self.pods.values().any(|tracked| {
            !tracked.freshness.gone && tracked.pod.deletion.is_some() && is_agent(&tracked.pod)
        })
    }

    /// Returns `None` until the watch has shown the agent's pod.
    pub fn own_pod_and_node(&self, own_uid: &Uid, now: Time) -> Option<(PodRef, NodeState)> {
        let own_pod = self.pods.get(own_uid)?.pod.id.clone();
        // For Karpenter a node with only DaemonSets' pods is empty.
        let keeps_node = |tracked: &TrackedPod| {
            let is_running = !tracked.freshness.gone && !tracked.pod.is_ending();
            is_running && tracked.is_held() && !is_of_daemon_set(&tracked.pod)
        };
        let node = NodeState {
            awaited_until: self.shipping.awaited_until(),
            latest_unread_end: self.shipping.latest_unread_end(now),
            is_busy: self.pods.values().any(|tracked| keeps_node(tracked)),
            max_hold: self.config.limits.max_hold,
        };
        Some((own_pod, node))
    }

    pub fn is_shipper_behind(&self, now: Time) -> bool {
        self.shipping.is_shipper_behind(now)
    }

    pub fn pod_count(&self) -> usize {
        self.pods
            .values()
            .filter(|tracked| !tracked.freshness.gone)
            .count()
    }

    /// The gauges are set at each scrape, so they cannot drift.
    pub fn set_gauges(&self, metrics: &Metrics, now: Time) {
        let pods = || self.pods.values().filter(|tracked| !tracked.freshness.gone);
        let count = |wanted: fn(&RequestState) -> bool| {
            pods().filter(|tracked| wanted(&tracked.requests)).count() as i64
        };
        metrics.tracked_pods.set(self.pod_count() as i64);
        metrics
            .refused_pods
            .set(count(|requests| requests.refusals.is_lasting()));
        metrics.waiting_removals.set(count(|requests| {
            requests
                .queued
                .is_some_and(|queue| queue.priority.is_removal())
        }));
        metrics
            .waiting_for_owners
            .set(self.owners.waiting_pods() as i64);
        metrics
            .removal_limit_reached
            .set(self.scheduler.is_at_removal_limit(now).into());
        metrics
            .log_shipper_present
            .set(self.shipping.has_shipper().into());
        metrics.log_shipper_info.clear();
        for labels in self.shipping.shippers(now) {
            metrics.log_shipper_info.with(labels).set(1);
        }
        metrics
            .kept_log_bytes
            .set(self.shipping.kept_bytes() as i64);
        metrics
            .oldest_unread_log_seconds
            .set(self.shipping.longest_wait(now).as_secs() as i64);
        metrics.forget_idle_namespaces();
        metrics.consumer_refused.clear();
        for (consumer, is_refused) in self.health.refused(&self.config, self.options.role, now) {
            metrics
                .consumer_refused
                .with([metrics.consumer(&consumer)])
                .set(is_refused.into());
        }

        // The sweeper leaves to the agents' counts what is theirs, so that a sum over the cluster is right.
        let is_agent = self.options.role == Role::Agent;
        metrics.stuck_pods.clear();
        for tracked in pods()
            .filter(|tracked| tracked.pod.phase == Phase::Pending && tracked.freshness.is_watched())
        {
            let Snapshot { pod, pending, .. } = &tracked.pod;
            let flag = pending
                .flag
                .as_ref()
                .filter(|flag| is_agent || flag.by_sweeper || pod.node.is_none());
            let previewed = if is_agent || pod.node.is_none() {
                tracked.pending.previewed_flag
            } else {
                None
            };
            if let Some(cause) = previewed.or(flag.and_then(|flag| flag.cause())) {
                metrics
                    .stuck_pods
                    .with([&pod.id.namespace, cause.into_str()])
                    .inc();
            }
        }
        metrics.waiting_pods.clear();
        metrics.held_pods.set(0);
        metrics.overdue_holds.set(0);
        for tracked in pods().filter(|tracked| is_agent && tracked.is_held()) {
            metrics.held_pods.inc();
            let Some(missing) = &tracked.missing_acks else {
                metrics.overdue_holds.inc();
                continue;
            };
            if tracked.position.is_none() {
                continue;
            }
            for consumer in missing {
                metrics
                    .waiting_pods
                    .with([metrics.consumer(consumer)])
                    .inc();
            }
        }
    }
}

fn is_of_daemon_set(pod: &Pod) -> bool {
    pod.owner
        .as_ref()
        .is_some_and(|owner| owner.kind() == "DaemonSet")
}
