//! What the engine knows of one pod, beyond what the pod itself says.

use std::{sync::Arc, time::Duration};

use super::freshness::{Freshness, SeenVia};
use super::messages::{Action, CallId, Report};
use super::scheduler::{PodBackoff, QueueId};
use super::{refusal_streak::Refusals, request::Write, snapshot::Snapshot};
use crate::config::{Config, Feature, Policy};
use crate::hold::{HoldTracker, StopObservation};
use crate::pending::{PendingState, PendingWrite};
use crate::pod::{ANNOTATION, Consumer, Role, Time};
use crate::shipping::LogOnNode;

pub struct TrackedPod {
    pub pod: Snapshot,
    pub freshness: Freshness,
    /// The configuration whose selectors decided which labels to keep, if there were too many to keep all.
    pub labels_kept_for: Option<Arc<Config>>,
    pub hold: HoldTracker,
    pub pending: PendingState,
    pub requests: RequestState,
    /// The hook's callers that wait until their acknowledgement is stored.
    pub callers: Vec<(CallId, Consumer)>,
    /// Hashes of the ignored annotations that have been reported.
    pub reported_annotations: Vec<u64>,
    /// Whom the hold lacked at the latest plan, or `None` if it was not on. A scrape reads this, since
    /// planning thousands of pods anew would stall the loop.
    pub missing_acks: Option<Vec<Consumer>>,
    /// The logs to report with the sweeper's release. `None` until it has asked whether the node is still there.
    pub lost_with_node: Option<Box<[LogOnNode]>>,
    /// The pod's key in the engine's `waiting`.
    pub position: Option<u64>,
    /// The pod's key in the engine's `timers`.
    pub wake: Option<Time>,
}

#[derive(Default)]
pub struct RequestState {
    pub queued: Option<QueueId>,
    pub is_in_flight: bool,
    /// A write that got no clear reply, to be reported if it turns out to have been stored.
    pub unconfirmed: Option<Box<Write>>,
    pub backoff: PodBackoff,
    pub refusals: Refusals,
    pub detach_has_failed: bool,
    pub removal: Option<RemovalState>,
    pub hold_preview: Option<HoldPreview>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RemovalState {
    /// A rule with `dryRun` would have removed the pod.
    PreviewedByRule,
    /// The pod has been deleted, or a process in a dry run would have removed it.
    Done,
}

/// What a process in a dry run has logged of a hold.
#[derive(Clone, Copy, PartialEq)]
pub enum HoldPreview {
    Began,
    Ended,
}

impl TrackedPod {
    pub fn new(mut pod: Snapshot, via: SeenVia, node_clock_is_wrong: bool, now: Time) -> Self {
        let mut hold = HoldTracker::default();
        let mut pending = PendingState::default();
        let seen = StopObservation {
            saw_it_stop: false,
            is_held: pod.hold.finalizer,
            node_clock_is_wrong,
        };
        hold.observe(None, &pod, seen, now);
        pending.observe(None, &mut pod.pending, node_clock_is_wrong, now);
        if let Some(lingering) = &mut pod.lingering {
            lingering.since = now;
        }
        Self {
            freshness: Freshness::new(&pod, via, now),
            pod,
            labels_kept_for: None,
            hold,
            pending,
            requests: RequestState::default(),
            callers: vec![],
            reported_annotations: vec![],
            missing_acks: None,
            lost_with_node: None,
            position: None,
            wake: None,
        }
    }

    /// Returns true if `pod` replaced the copy.
    pub fn update(
        &mut self,
        mut pod: Snapshot,
        via: SeenVia,
        role: Role,
        node_clock_is_wrong: bool,
        now: Time,
    ) -> bool {
        let since = self
            .pod
            .lingering
            .as_ref()
            .map_or(now, |lingering| lingering.since);
        if let Some(lingering) = &mut pod.lingering {
            lingering.since = since;
        }
        // The metadata is enough to detach a pod, so the newest version counts for that even if it is not whole.
        if pod.id.resource_version >= self.freshness.newest_resource_version {
            self.pod.lingering = pod.lingering.take();
        }
        if !self.freshness.observe(
            self.pod.id.resource_version,
            pod.id.resource_version,
            via,
            now,
        ) {
            return false;
        }
        if self.pod.phase != pod.phase {
            self.pending.on_phase_change();
        }
        self.pending.observe(
            Some(&self.pod.pending),
            &mut pod.pending,
            node_clock_is_wrong,
            now,
        );
        // The sweeper reads a pod only now and then, so when it finds a stop says nothing.
        let seen = StopObservation {
            saw_it_stop: role == Role::Agent,
            is_held: pod.hold.finalizer,
            node_clock_is_wrong,
        };
        self.hold.observe(Some(&self.pod.hold), &pod, seen, now);
        // All copies share one allocation of the UID.
        pod.id.uid = self.pod.id.uid.clone();
        self.pod = Snapshot {
            lingering: self.pod.lingering.take(),
            ..pod
        };
        true
    }

    /// Returns true if the finalizer is on, or would be but for a dry run.
    pub fn is_held(&self) -> bool {
        let stored = &self.pod.hold;
        stored.finalizer
            || self.requests.hold_preview == Some(HoldPreview::Began) && stored.release.is_none()
    }

    pub fn report(&self, report: Report) -> Action {
        Action::Report(self.pod.id.clone(), report)
    }

    pub fn report_write(&self, write: Write, config: &Config, now: Time) -> Action {
        let since_stop = self.since_stop(config, now);
        let rule = self.rule_for(&write, config);
        let lost_with_node = match &write {
            Write::Hold(write) if write.change.release().is_some() => self.lost_with_node.clone(),
            _ => None,
        };
        self.report(Report::Wrote {
            write,
            since_stop,
            rule,
            lost_with_node: lost_with_node.unwrap_or_default(),
            dry_run: false,
        })
    }

    /// A removal names its rule itself.
    pub fn rule_for(&self, write: &Write, config: &Config) -> Box<str> {
        let feature = match write {
            Write::Hold(write) if write.begins() => Feature::Hold,
            Write::Pending(PendingWrite::Flag(..)) => Feature::Pending,
            _ => return Box::default(),
        };
        Policy::of(&self.pod, config)
            .matched(feature)
            .rule
            .map_or(ANNOTATION, |(_, name)| name)
            .into()
    }

    pub fn since_stop(&self, config: &Config, now: Time) -> Option<Duration> {
        let stop = self
            .hold
            .stop_time(&self.pod, &self.pod.hold, config.limits.max_hold, now);
        stop.past(now).map(|stopped| now.since(stopped))
    }
}
