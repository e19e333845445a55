//! The annotations that hold the stored state.
//!
//! Each fact has an annotation of its own, so writes commute: none needs a resourceVersion, and one
//! that arrives late cannot undo a later one. Each value names its format version and the pod's UID.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    labels::is_dns_label,
    missing_ack::{ConsumerProblem, Undrained},
    state::{
        Consumer, HoldChange, HoldState, MAX_CONSUMERS, MAX_PROBLEMS, MAX_UNDRAINED, Outcome, Release, StoredTerms,
        Terms, TermsChange, is_consumer_name,
    },
    text::parse_variant,
    time::Time,
};

pub const STATE_PREFIX: &str = "podhold.io/state.";
pub const TERMS: &str = "podhold.io/state.terms";
pub const STOPPED: &str = "podhold.io/state.stopped";
pub const RELEASED: &str = "podhold.io/state.released";
pub const UNDRAINED: &str = "podhold.io/state.undrained";
pub const PROBLEMS: &str = "podhold.io/state.problems";
pub const ACK_PREFIX: &str = "podhold.io/state.ack.";
const VERSION: u64 = 1;
/// Room for those of two whole configurations.
const MAX_ACKS: usize = 2 * MAX_CONSUMERS;
/// Longer than any value that this version writes.
const MAX_VALUE: usize = 8 * 1024;

#[derive(Serialize, Deserialize)]
struct Versioned<'a, T> {
    v: u64,
    uid: &'a str,
    #[serde(flatten)]
    payload: T,
}

#[derive(Serialize, Deserialize)]
struct AckValue {}

#[derive(Serialize, Deserialize)]
struct StoppedValue {
    at: Time,
}

#[derive(Serialize, Deserialize)]
struct ReleasedValue {
    outcome: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    missing: Vec<Consumer>,
}

#[derive(Serialize, Deserialize)]
struct UndrainedValue {
    logs: Vec<Undrained>,
}

#[derive(Serialize, Deserialize)]
struct ProblemsValue {
    consumers: Vec<ConsumerProblem>,
}

enum Decoded<T> {
    Known(T),
    /// This pod's, in a form that this version cannot read.
    Unknown,
    Damaged,
    OtherPod,
}

fn decode<T: DeserializeOwned>(value: &str, uid: &str) -> Decoded<T> {
    #[derive(Deserialize)]
    struct Header<'a> {
        v: u64,
        uid: &'a str,
    }
    match serde_json::from_str::<Header>(value) {
        Err(_) => Decoded::Damaged,
        Ok(header) if header.uid != uid => Decoded::OtherPod,
        Ok(header) if header.v != VERSION || value.len() > MAX_VALUE => Decoded::Unknown,
        Ok(_) => serde_json::from_str(value).map_or(Decoded::Unknown, Decoded::Known),
    }
}

fn encode<T: Serialize>(payload: T, uid: &str) -> String {
    serde_json::to_string(&Versioned { v: VERSION, uid, payload }).expect("plain data serializes")
}

fn are_consumers(names: &[Consumer]) -> bool {
    names.len() <= MAX_CONSUMERS && names.iter().all(|name| is_consumer_name(name))
}

impl HoldState {
    pub fn read<'a>(uid: &str, finalizer: bool, annotations: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut state = Self { finalizer, ..Self::default() };
        for (key, value) in annotations {
            match key {
                TERMS => {
                    state.terms = match decode::<Terms>(value, uid) {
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
                STOPPED => {
                    if let Decoded::Known(StoppedValue { at }) = decode(value, uid) {
                        state.stopped = Some(at);
                    }
                }
                UNDRAINED => {
                    if let Decoded::Known(UndrainedValue { logs }) = decode(value, uid) {
                        let is_real = |log: &Undrained| is_consumer_name(&log.consumer) && is_dns_label(&log.container);
                        state.undrained = logs.iter().filter(|log| is_real(log)).take(MAX_UNDRAINED).cloned().collect();
                    }
                }
                PROBLEMS => {
                    if let Decoded::Known(ProblemsValue { consumers }) = decode(value, uid) {
                        let real = consumers.iter().filter(|problem| is_consumer_name(&problem.consumer));
                        state.problems = real.take(MAX_PROBLEMS).map(ConsumerProblem::bounded).collect();
                    }
                }
                RELEASED => {
                    state.release = match decode::<ReleasedValue>(value, uid) {
                        Decoded::Known(ReleasedValue { outcome, missing }) if are_consumers(&missing) => {
                            Some(Release { outcome: parse_variant::<Outcome>(&outcome).ok(), missing })
                        }
                        Decoded::Known(_) | Decoded::Unknown => Some(Release { outcome: None, missing: vec![] }),
                        Decoded::Damaged | Decoded::OtherPod => None,
                    }
                }
                _ => {
                    if let Some(consumer) = key.strip_prefix(ACK_PREFIX)
                        && matches!(decode(value, uid), Decoded::Known(AckValue {}))
                    {
                        state.acks.push(consumer.into());
                    }
                }
            }
        }
        if state.acks.len() > MAX_ACKS {
            let awaited = if let StoredTerms::Known(terms) = &state.terms { &terms.wait_for[..] } else { &[] };
            state.acks.sort_by_key(|consumer| !awaited.contains(consumer));
            state.acks = state.acks[..MAX_ACKS].into();
        }
        state
    }
}

impl HoldChange {
    /// The annotations to write; `None` removes one.
    pub fn annotations(&self, uid: &str) -> Vec<(String, Option<String>)> {
        let mut annotations = Vec::new();
        if self.finalizer_only {
            return annotations;
        }
        match &self.terms {
            TermsChange::Keep => {}
            TermsChange::Set(terms) => annotations.push((TERMS.into(), Some(encode(terms, uid)))),
            TermsChange::Clear => annotations.push((TERMS.into(), None)),
        }
        for consumer in &self.acks {
            annotations.push((format!("{ACK_PREFIX}{consumer}"), Some(encode(AckValue {}, uid))));
        }
        if let Some(at) = self.stopped {
            annotations.push((STOPPED.into(), Some(encode(StoppedValue { at }, uid))));
        }
        if let Some(Release { outcome: Some(outcome), missing }) = &self.release {
            let released = ReleasedValue { outcome: outcome.into_str().into(), missing: missing.clone() };
            annotations.push((RELEASED.into(), Some(encode(released, uid))));
        }
        if let Some(consumers) = self.problems.clone() {
            annotations.push((PROBLEMS.into(), Some(encode(ProblemsValue { consumers }, uid))));
        }
        if let Some(logs) = self.undrained.clone() {
            annotations.push((UNDRAINED.into(), Some(encode(UndrainedValue { logs }, uid))));
        }
        annotations
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::missing_ack::UndrainedReason;

    /// Format 1 as released: every later version must keep reading these very bytes.
    const FORMAT_1: &[(&str, &str)] = &[
        (
            TERMS,
            r#"{"v":1,"uid":"u1","waitFor":["a","b"],"successOnly":["a"],"delay":"1.5s","ackTimeout":"2m","keepLogs":true}"#,
        ),
        ("podhold.io/state.ack.a", r#"{"v":1,"uid":"u1"}"#),
        (STOPPED, r#"{"v":1,"uid":"u1","at":"2026-01-02T03:04:05.5Z"}"#),
        (RELEASED, r#"{"v":1,"uid":"u1","outcome":"expired","missing":["b"]}"#),
        (UNDRAINED, r#"{"v":1,"uid":"u1","logs":[{"consumer":"b","container":"main","why":"logMissing"}]}"#),
    ];

    #[test]
    fn format_1_is_written_and_read() {
        let change = HoldChange {
            terms: TermsChange::Set(Terms {
                wait_for: vec!["a".into(), "b".into()],
                delay: Duration::from_millis(1500),
                ack_timeout: Duration::from_secs(120),
                keep_logs: true,
                success_only: vec!["a".into()],
            }),
            acks: vec!["a".into()],
            undrained: Some(vec![Undrained {
                consumer: "b".into(),
                container: "main".into(),
                why: UndrainedReason::LogMissing,
            }]),
            stopped: Time::parse("2026-01-02T03:04:05.5Z"),
            release: Some(Release { outcome: Some(Outcome::Expired), missing: vec!["b".into()] }),
            ..HoldChange::default()
        };
        let written = change.annotations("u1");
        let written: Vec<_> = written.iter().map(|(key, value)| (key.as_str(), value.as_deref().unwrap())).collect();
        assert_eq!(written, FORMAT_1);

        let mut expected = HoldState::default();
        change.apply(&mut expected);
        assert_eq!(HoldState::read("u1", false, written), expected);
    }

    #[test]
    fn a_copy_on_another_pod_means_nothing() {
        assert_eq!(HoldState::read("u2", false, FORMAT_1.iter().copied()), HoldState::default());
    }

    #[test]
    fn other_versions_and_damage_are_unreadable_not_absent() {
        let hostile_name = r#"{"v":1,"uid":"u1","waitFor":["a\nb"],"delay":"0s","ackTimeout":"0s"}"#;
        for value in [r#"{"v":2,"uid":"u1"}"#, r#"{"v":1,"uid":"u1","delay":"soon"}"#, "{", hostile_name] {
            assert_eq!(HoldState::read("u1", true, [(TERMS, value)]).terms, StoredTerms::Unreadable, "{value}");
        }
        assert!(HoldState::read("u1", false, [(RELEASED, r#"{"v":2,"uid":"u1"}"#)]).release.is_some());
    }
}
