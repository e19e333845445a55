//! The pod conditions that hold the stored state. Shippers copy a pod's annotations into each record, but not these.
//!
//! Each fact has a condition of its own, so writes commute: none needs a resourceVersion, and one that arrives late
//! cannot undo a later one. Each message is JSON that names its format version and the pod's UID.
//! Format 1 has the same facts in annotations. They count until the pod has terms that are sealed.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::settings::Terms;
use super::state::{
    FINALIZER, HoldState, HoldWrite, Release, StoredTerms, WriteMode, is_kept_only_by_hold,
};
use super::wait_reasons::WaitReasons;
use crate::pod::{
    Consumer, MAX_CONSUMERS, STATE_PREFIX, Time, WirePod, is_consumer_name, parse_variant,
};

pub const TERMS: &str = "podhold.io/Hold";
pub const STOPPED: &str = "podhold.io/Stopped";
pub const RELEASED: &str = "podhold.io/Released";
/// Only earlier releases write these two.
pub const UNDRAINED: &str = "podhold.io/Undrained";
pub const PROBLEMS: &str = "podhold.io/Problems";
const LOST_LOGS: &str = "podhold.io/LogsLost";
const ACK_PREFIX: &str = "podhold.io/Acked.";
const VERSION: u64 = 2;
pub const FORMAT_1_TERMS: &str = "podhold.io/state.terms";
/// How each annotation of format 1 ends, and the condition for the same fact.
const FORMAT_1_FACTS: [(&str, &str); 6] = [
    ("terms", TERMS),
    ("stopped", STOPPED),
    ("released", RELEASED),
    ("undrained", UNDRAINED),
    ("problems", PROBLEMS),
    ("lost-logs", LOST_LOGS),
];
/// Room for those of two whole configurations.
const MAX_ACKS: usize = 2 * MAX_CONSUMERS;
/// Longer than any value that this version writes.
const MAX_VALUE: usize = 8 * 1024;

/// The fields of every value but the terms. Each fact has only its own.
#[derive(Default, Deserialize)]
struct Fields {
    at: Option<Time>,
    outcome: Option<String>,
    #[serde(default)]
    missing: Vec<Consumer>,
    #[serde(flatten)]
    reasons: WaitReasons,
}

/// The terms as this release writes them.
#[derive(Serialize)]
struct SealedTerms<'a> {
    #[serde(flatten)]
    terms: &'a Terms,
    sealed: bool,
}

#[derive(Deserialize)]
struct Seal {
    #[serde(default)]
    sealed: bool,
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
    let fact = annotation.strip_prefix(STATE_PREFIX)?;
    if let Some(consumer) = fact.strip_prefix("ack.") {
        return Some(format!("{ACK_PREFIX}{consumer}"));
    }
    let (_, kind) = FORMAT_1_FACTS.iter().find(|(name, _)| *name == fact)?;
    Some((*kind).into())
}

fn has_sealed_terms(pod: &WirePod) -> bool {
    let mut conditions = pod.status.conditions.iter();
    let Some(terms) = conditions.find(|condition| condition.r#type == TERMS) else {
        return false;
    };
    match decode(&terms.message, VERSION, &pod.metadata.uid) {
        Decoded::Known(Seal { sealed }) => sealed,
        // A later release has written them.
        Decoded::Unknown => true,
        Decoded::Damaged | Decoded::OtherPod => false,
    }
}

fn are_consumers(names: &[Consumer]) -> bool {
    names.len() <= MAX_CONSUMERS && names.iter().all(|name| is_consumer_name(name))
}

impl HoldState {
    pub fn read(pod: &WirePod) -> Self {
        let metadata = &pod.metadata;
        let mut state = Self {
            finalizer: metadata.finalizers.iter().any(|name| name == FINALIZER),
            is_kept_only_by_hold: is_kept_only_by_hold(metadata),
            ..Self::default()
        };
        let is_sealed = has_sealed_terms(pod);
        if !is_sealed {
            for (key, value) in &metadata.annotations {
                if let Some(kind) = condition_for(key) {
                    let fact = decode::<IgnoredAny>(value, 1, &metadata.uid);
                    state.is_unsealed |= !matches!(fact, Decoded::OtherPod);
                    state.read_fact(&kind, value, 1, &metadata.uid);
                }
            }
        }
        for condition in &pod.status.conditions {
            let kind = &condition.r#type;
            if kind.starts_with("podhold.io/") {
                state.read_fact(kind, &condition.message, VERSION, &metadata.uid);
            }
        }
        state.is_unsealed |= !is_sealed && state.terms != StoredTerms::Absent;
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
            // If terms that are not sealed stand beside the annotation, that was written later, after a rollback.
            if self.terms == StoredTerms::Absent {
                self.terms = read_terms(decode(value, version, uid), self.finalizer);
            }
            return;
        }
        let fields: Fields = match decode(value, version, uid) {
            Decoded::Known(fields) => fields,
            // Whatever a later version means by it, the hold is over.
            Decoded::Unknown if kind == RELEASED => Fields::default(),
            Decoded::Unknown | Decoded::Damaged | Decoded::OtherPod => return,
        };
        match kind {
            RELEASED => self.release = Some(read_release(fields)),
            STOPPED => self.stopped = fields.at,
            LOST_LOGS => self.has_lost_logs = true,
            UNDRAINED => self.reasons.undrained = fields.reasons.checked().undrained,
            PROBLEMS => self.reasons.problems = fields.reasons.checked().problems,
            _ => {
                if let Some(consumer) = kind.strip_prefix(ACK_PREFIX)
                    && is_consumer_name(consumer)
                {
                    self.acks.push(consumer.into());
                }
            }
        }
    }
}

fn read_release(fields: Fields) -> Release {
    match fields.outcome {
        Some(outcome) if are_consumers(&fields.missing) => Release {
            outcome: parse_variant(&outcome).ok(),
            missing: fields.missing,
        },
        _ => Release {
            outcome: None,
            missing: vec![],
        },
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
        if matches!(self.mode, WriteMode::FinalizerOnly | WriteMode::LetsPodGo) {
            return vec![];
        }
        let mut acks = self.acks.clone();
        let mut stopped = self.stopped;
        let mut has_lost_logs = self.lost_logs;
        if let Some(facts) = &self.migrated {
            acks.extend_from_slice(&facts.acks);
            stopped = stopped.or(facts.stopped);
            has_lost_logs |= facts.has_lost_logs;
        }

        let mut conditions = vec![];
        for consumer in acks {
            conditions.push(condition(&format!("{ACK_PREFIX}{consumer}"), (), uid));
        }
        match self.change.terms() {
            Some(Some(terms)) => {
                conditions.push(condition(
                    TERMS,
                    SealedTerms {
                        terms,
                        sealed: true,
                    },
                    uid,
                ));
            }
            Some(None) => conditions.push(json!({"type": TERMS, "$patch": "delete"})),
            None => {}
        }
        if let Some(at) = stopped {
            conditions.push(condition(STOPPED, json!({"at": at}), uid));
        }
        if has_lost_logs {
            conditions.push(condition(LOST_LOGS, (), uid));
        }
        if let Some(release) = self.change.release() {
            let released = Released {
                outcome: release.outcome.map(Into::into),
                missing: &release.missing,
            };
            conditions.push(condition(RELEASED, released, uid));
        }
        conditions
    }

    /// Returns the annotations of format 1 that the write takes away.
    pub fn outdated_annotations(&self) -> Vec<String> {
        let Some(migrated) = &self.migrated else {
            // With no condition to seal the pod, the annotation's terms would count.
            let removes_terms = self.change.terms() == Some(None);
            return Vec::from_iter(removes_terms.then(|| FORMAT_1_TERMS.into()));
        };
        let facts = FORMAT_1_FACTS.map(|(fact, _)| format!("{STATE_PREFIX}{fact}"));
        let acks = migrated.acks.iter();
        acks.map(|consumer| format!("{STATE_PREFIX}ack.{consumer}"))
            .chain(facts)
            .collect()
    }
}

#[cfg(test)]
mod tests;
