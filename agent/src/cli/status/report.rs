//! What `podhold status` says of one pod. Its fields are the JSON output.

use std::time::Duration;

use serde::Serialize;

use crate::{
    decide::{hold::Hold, stop::StopTime},
    model::{
        missing_ack::{ConsumerProblem, Undrained},
        phase::Phase,
        pod::Pod,
        state::{Consumer, StoredTerms, Terms},
        time::Time,
    },
};

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub uid: String,
    pub node: Option<Box<str>>,
    pub phase: &'static str,
    pub deleting: bool,
    pub held: bool,
    pub terms: Option<Terms>,
    pub acked: Vec<Consumer>,
    pub waiting_for: Vec<Consumer>,
    pub undrained: Vec<Undrained>,
    pub problems: Vec<ConsumerProblem>,
    pub stopped_at: Option<Time>,
    /// When the hold ends if nothing more is acknowledged.
    pub deadline: Option<Time>,
    pub outcome: Option<&'static str>,
    pub missing: Vec<Consumer>,
    pub stuck: Option<StuckStatus>,
    pub refused: Option<RefusedStatus>,
    /// Only for one pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Box<Explanation>>,
}

/// Without a configuration, there is no `ttl` and no `pending`.
#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Where it came from, or why it is not known.
    pub configuration: String,
    pub hold: Option<Reason>,
    pub ttl: Option<Reason>,
    pub pending: Option<Reason>,
    pub ignored_annotations: Vec<String>,
}

#[derive(PartialEq, Serialize)]
pub struct Reason {
    /// The rule or annotation that selects the pod.
    pub source: Option<String>,
    pub message: String,
    /// When what the message announces is due.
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

pub fn is_listed(pod: &Pod) -> bool {
    pod.hold.finalizer || pod.refusal.is_some() || pod.flag.is_some() && pod.phase == Phase::Pending
}

impl PodStatus {
    pub fn gone(self) -> Self {
        Self { phase: "Gone", deleting: false, held: false, waiting_for: vec![], deadline: None, ..self }
    }

    pub fn of(pod: Pod, max_hold: Duration, now: Time) -> Self {
        let held = pod.hold.finalizer;
        let stop = StopTime::at_first_sight(&pod, max_hold, now);
        // A stop that can be dated only as "now" has no time yet.
        let stopped_at = stop.time().filter(|_| !matches!(stop, StopTime::Unstored(at) if at == now));
        let hold = Hold::stored_on(&pod, stop, max_hold).filter(|_| held);
        let deadline = stopped_at.and(hold.as_ref().and_then(|hold| hold.end));
        let waiting_for = hold.map(|hold| hold.missing).unwrap_or_default();
        let terms = if let StoredTerms::Known(terms) = pod.hold.terms { Some(terms) } else { None };
        let stuck = pod.flag.and_then(|flag| {
            Some(StuckStatus {
                cause: flag.cause()?.into_str(),
                message: flag.condition.map(|shown| shown.message).unwrap_or_default(),
                since: pod.startup.map(|startup| startup.since),
            })
        });
        Self {
            namespace: pod.id.namespace,
            name: pod.id.name,
            uid: pod.id.uid.to_string(),
            node: pod.node,
            phase: pod.phase.into_str(),
            deleting: pod.deletion.is_some(),
            held,
            terms,
            undrained: pod.hold.undrained.into_iter().filter(|log| !pod.hold.acks.contains(&log.consumer)).collect(),
            problems: pod.hold.problems.into_iter().filter(|note| !pod.hold.acks.contains(&note.consumer)).collect(),
            acked: pod.hold.acks,
            waiting_for,
            deadline,
            stopped_at: stopped_at.filter(|_| stop.has_come(now)),
            outcome: pod.hold.release.as_ref().map(|release| release.outcome.map_or("unknown", Into::into)),
            missing: pod.hold.release.map(|release| release.missing).unwrap_or_default(),
            stuck,
            refused: (pod.refusal)
                .map(|refusal| RefusedStatus { action: refusal.attempt.into_str(), message: refusal.to_string() }),
            why: None,
        }
    }
}
