//! What `podhold status` says of one pod. Its fields are the JSON output.

use std::time::Duration;

use serde::Serialize;

use crate::engine::{Refusal, Snapshot};
use crate::hold::HoldSummary;
use crate::pod::{Phase, Time};
use crate::shipping::LogOnNode;

const GONE: &str = "Gone";

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub uid: String,
    pub node: Option<Box<str>>,
    pub phase: &'static str,
    pub deleting: bool,
    /// It, or its Job, has run past its `activeDeadlineSeconds`.
    pub deadline_exceeded: bool,
    #[serde(flatten)]
    pub hold: HoldSummary,
    pub stuck: Option<StuckStatus>,
    pub refused: Option<RefusedStatus>,
    /// Only for a pod that is named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Box<Explanation>>,
    /// The same, and only if the caller may read logs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<LogOnNode>>,
}

/// Without a configuration, there is no `ttl` and no `pending`.
#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Where the configuration came from, or why it is not known.
    pub configuration: String,
    pub hold: Option<Reason>,
    pub ttl: Option<Reason>,
    pub pending: Option<Reason>,
    /// Present if podhold has failed or deleted the pod.
    pub removal: Option<Reason>,
    pub ignored_annotations: Vec<String>,
}

#[derive(PartialEq, Serialize)]
pub struct Reason {
    /// The rule or annotation that selects the pod.
    pub source: Option<String>,
    pub message: String,
    /// When what the message announces is due, or was done.
    pub at: Option<Time>,
}

#[derive(PartialEq, Serialize)]
pub struct StuckStatus {
    pub cause: &'static str,
    pub message: String,
    /// From when the pod counts as Pending.
    pub since: Option<Time>,
}

#[derive(PartialEq, Serialize)]
pub struct RefusedStatus {
    pub action: &'static str,
    pub message: String,
}

pub fn is_listed(pod: &Snapshot) -> bool {
    pod.hold.finalizer
        || pod.refusal.is_some()
        || pod.pending.flag.is_some() && pod.phase == Phase::Pending
}

impl PodStatus {
    pub fn gone(self) -> Self {
        let hold = HoldSummary {
            held: false,
            waiting_for: vec![],
            deadline: None,
            ..self.hold
        };
        Self {
            phase: GONE,
            deleting: false,
            hold,
            ..self
        }
    }

    /// For a pod that is known only by its logs. Of several with that name, it takes the newest.
    pub fn of_logs(mut logs: Vec<LogOnNode>) -> Option<Self> {
        let newest = logs
            .iter()
            .max_by_key(|item| item.log.started_at.or(item.log.ended_at))?;
        let mut status = Self {
            namespace: newest.log.namespace.clone(),
            name: newest.log.pod.clone(),
            uid: newest.log.uid.to_string(),
            node: Some(newest.node.clone()),
            phase: GONE,
            deleting: false,
            deadline_exceeded: false,
            hold: HoldSummary::default(),
            stuck: None,
            refused: None,
            why: None,
            logs: None,
        };
        logs.retain(|item| *item.log.uid == status.uid);
        status.logs = Some(logs);
        Some(status)
    }

    /// A hold waits for nobody until its pod has stopped.
    pub fn is_waiting(&self) -> bool {
        let has_stopped = [Phase::Succeeded, Phase::Failed]
            .map(|phase| phase.into_str())
            .contains(&self.phase);
        has_stopped || self.hold.stopped_at.is_some()
    }

    pub fn of(pod: &Snapshot, max_hold: Duration, now: Time) -> Self {
        let stuck = pod.pending.flagged_as().map(|cause| StuckStatus {
            cause: cause.into_str(),
            message: pod
                .pending
                .shown()
                .map(|shown| shown.message.clone())
                .unwrap_or_default(),
            since: pod.pending.startup.as_ref().map(|startup| startup.since),
        });
        let refused = |refusal: &Refusal| RefusedStatus {
            action: refusal.attempt.into(),
            message: refusal.to_string(),
        };
        Self {
            namespace: pod.id.namespace.clone(),
            name: pod.id.name.clone(),
            uid: pod.id.uid.to_string(),
            node: pod.node.clone(),
            phase: pod.phase.into_str(),
            deleting: pod.deletion.is_some(),
            deadline_exceeded: false,
            hold: HoldSummary::new(pod, &pod.hold, max_hold, now),
            stuck,
            refused: pod.refusal.as_deref().map(refused),
            why: None,
            logs: None,
        }
    }
}
