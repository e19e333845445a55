//! The pod conditions that hold the stored state. Shippers copy a pod's annotations into each record, but not these.
//!
//! Each fact has a condition of its own, so writes commute: none needs a resourceVersion, and one that arrives late
//! cannot undo a later one. Each message is JSON that names its format version and the pod's UID.
//! Format 1 has the same facts in annotations.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::settings::Terms;
use super::state::{FINALIZER, HoldState, HoldWrite, MAX_PROBLEMS, Release, StoredTerms};
use crate::pod::{
    Consumer, ConsumerProblem, MAX_CONSUMERS, MAX_UNDRAINED, STATE_PREFIX, Time, Undrained,
    WirePod, is_consumer_name, labels, parse_variant,
};

pub const TERMS: &str = "podhold.io/Hold";
pub const STOPPED: &str = "podhold.io/Stopped";
pub const RELEASED: &str = "podhold.io/Released";
pub const UNDRAINED: &str = "podhold.io/Undrained";
pub const PROBLEMS: &str = "podhold.io/Problems";
const LOST_LOGS: &str = "podhold.io/LogsLost";
const ACK_PREFIX: &str = "podhold.io/Acked.";
const VERSION: u64 = 2;
pub const FORMAT_1_TERMS: &str = "podhold.io/state.terms";
/// Room for those of two whole configurations.
const MAX_ACKS: usize = 2 * MAX_CONSUMERS;
/// Longer than any value that this version writes.
const MAX_VALUE: usize = 8 * 1024;

/// The fields of every value but the terms. Each fact has only its own.
#[derive(Deserialize)]
struct Fields {
    at: Option<Time>,
    outcome: Option<String>,
    #[serde(default)]
    missing: Vec<Consumer>,
    #[serde(default)]
    logs: Vec<Undrained>,
    #[serde(default)]
    consumers: Vec<ConsumerProblem>,
}

enum Decoded<T> {
    Known(T),
    /// This pod's, in a form that this version cannot read.
    Unknown,
    Damaged,
    OtherPod,
}

fn decode<T: DeserializeOwned>(value: &str, version: u64, uid: &str) -> Decoded<T> {
    #[derive(Deserialize)]
    struct Header<'a> {
        v: u64,
        uid: &'a str,
    }
    match serde_json::from_str::<Header>(value) {
        Err(_) => Decoded::Damaged,
        Ok(header) if header.uid != uid => Decoded::OtherPod,
        Ok(header) if header.v != version || value.len() > MAX_VALUE => Decoded::Unknown,
        Ok(_) => serde_json::from_str(value).map_or(Decoded::Unknown, Decoded::Known),
    }
}

/// It has no time, so that a write that is repeated changes nothing.
fn condition(kind: &str, payload: impl Serialize, uid: &str) -> Value {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        v: u64,
        uid: &'a str,
        #[serde(flatten)]
        payload: T,
    }
    let message = serde_json::to_string(&Versioned {
        v: VERSION,
        uid,
        payload,
    })
    .expect("plain data serializes");
    json!({"type": kind, "status": "True", "message": message})
}

/// Returns the condition for the fact that an annotation of format 1 has.
fn condition_for(annotation: &str) -> Option<String> {
    let kind = match annotation.strip_prefix(STATE_PREFIX)? {
        "terms" => TERMS,
        "stopped" => STOPPED,
        "released" => RELEASED,
        "undrained" => UNDRAINED,
        "problems" => PROBLEMS,
        "lost-logs" => LOST_LOGS,
        other => return Some(format!("{ACK_PREFIX}{}", other.strip_prefix("ack.")?)),
    };
    Some(kind.into())
}

fn are_consumers(names: &[Consumer]) -> bool {
    names.len() <= MAX_CONSUMERS && names.iter().all(|name| is_consumer_name(name))
}

impl HoldState {
    pub fn read(
        WirePod {
            metadata, status, ..
        }: &WirePod,
    ) -> Self {
        let mut state = Self {
            finalizer: metadata.finalizers.iter().any(|name| name == FINALIZER),
            ..Self::default()
        };
        for (key, value) in &metadata.annotations {
            if let Some(kind) = condition_for(key) {
                state.read_fact(&kind, value, 1, &metadata.uid);
            }
        }
        for condition in status
            .conditions
            .iter()
            .filter(|condition| condition.r#type.starts_with("podhold.io/"))
        {
            state.read_fact(
                &condition.r#type,
                &condition.message,
                VERSION,
                &metadata.uid,
            );
        }
        state.acks.sort_unstable();
        state.acks.dedup();
        if state.acks.len() > MAX_ACKS {
            let awaited = state.terms.known().map_or(&[][..], |terms| &terms.wait_for);
            state
                .acks
                .sort_by_key(|consumer| !awaited.contains(consumer));
            state.acks = state.acks[..MAX_ACKS].into();
        }
        state
    }

    fn read_fact(&mut self, kind: &str, value: &str, version: u64, uid: &str) {
        if kind == TERMS {
            // New terms remove the annotation. If the pod has both, that was written later, after a rollback.
            if self.terms == StoredTerms::Absent {
                self.terms = read_terms(decode(value, version, uid), self.finalizer);
            }
            return;
        }
        match (kind, decode(value, version, uid)) {
            (
                RELEASED,
                Decoded::Known(Fields {
                    outcome: Some(outcome),
                    missing,
                    ..
                }),
            ) if are_consumers(&missing) => {
                self.release = Some(Release {
                    outcome: parse_variant(&outcome).ok(),
                    missing,
                });
            }
            (RELEASED, Decoded::Known(_) | Decoded::Unknown) => {
                self.release = Some(Release {
                    outcome: None,
                    missing: vec![],
                });
            }
            (STOPPED, Decoded::Known(fields)) => self.stopped = fields.at,
            (LOST_LOGS, Decoded::Known(_)) => self.has_lost_logs = true,
            (UNDRAINED, Decoded::Known(Fields { logs, .. })) => {
                let is_real = |log: &&Undrained| {
                    is_consumer_name(&log.consumer) && labels::is_dns_label(&log.container)
                };
                self.undrained = logs
                    .iter()
                    .filter(is_real)
                    .take(MAX_UNDRAINED)
                    .cloned()
                    .collect();
            }
            (PROBLEMS, Decoded::Known(Fields { consumers, .. })) => {
                let real = consumers
                    .iter()
                    .filter(|problem| is_consumer_name(&problem.consumer));
                self.problems = real
                    .take(MAX_PROBLEMS)
                    .map(ConsumerProblem::bounded)
                    .collect();
            }
            (_, Decoded::Known(_)) => {
                self.acks.extend(
                    kind.strip_prefix(ACK_PREFIX)
                        .filter(|name| is_consumer_name(name))
                        .map(Into::into),
                );
            }
            _ => {}
        }
    }
}

fn read_terms(value: Decoded<Terms>, finalizer: bool) -> StoredTerms {
    match value {
        Decoded::Known(terms)
            if are_consumers(&terms.wait_for) && are_consumers(&terms.success_only) =>
        {
            StoredTerms::Known(terms)
        }
        Decoded::Known(_) | Decoded::Unknown => StoredTerms::Unreadable,
        Decoded::Damaged if finalizer => StoredTerms::Unreadable,
        Decoded::Damaged | Decoded::OtherPod => StoredTerms::Absent,
    }
}

impl HoldWrite {
    /// Returns the entries of a strategic merge patch of `status.conditions`.
    pub fn conditions(&self, uid: &str) -> Vec<Value> {
        #[derive(Serialize)]
        struct Released<'a> {
            outcome: Option<&'a str>,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            missing: &'a [Consumer],
        }
        if self.finalizer_only {
            return vec![];
        }
        let terms = |terms: Option<&Terms>| match terms {
            Some(terms) => condition(TERMS, terms, uid),
            None => json!({"type": TERMS, "$patch": "delete"}),
        };
        let released = |Release { outcome, missing }: &Release| {
            condition(
                RELEASED,
                Released {
                    outcome: outcome.map(Into::into),
                    missing,
                },
                uid,
            )
        };
        let facts = [
            self.change.terms().map(terms),
            self.stopped
                .map(|at| condition(STOPPED, json!({"at": at}), uid)),
            self.lost_logs.then(|| condition(LOST_LOGS, (), uid)),
            self.problems
                .as_ref()
                .map(|all| condition(PROBLEMS, json!({"consumers": all}), uid)),
            self.undrained
                .as_ref()
                .map(|all| condition(UNDRAINED, json!({"logs": all}), uid)),
            self.change.release().map(released),
        ];
        let acks = self
            .acks
            .iter()
            .map(|consumer| condition(&format!("{ACK_PREFIX}{consumer}"), (), uid));
        acks.chain(facts.into_iter().flatten()).collect()
    }
}

#[cfg(test)]
mod tests;
