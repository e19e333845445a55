//! What podhold stores on a pod, and its format.
//!
//! Each fact has an annotation of its own, so writes commute: none needs a resourceVersion, and one
//! that arrives late cannot undo a later one. Each value names its format version and the pod's UID.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    drain::Undrained,
    duration,
    pod::Phase,
    text::{Word, words},
    time::Time,
};

pub const FINALIZER: &str = "podhold.io/hold";
pub const PREFIX: &str = "podhold.io/state.";
pub const TERMS: &str = "podhold.io/state.terms";
pub const STOPPED: &str = "podhold.io/state.stopped";
pub const RELEASED: &str = "podhold.io/state.released";
pub const UNDRAINED: &str = "podhold.io/state.undrained";
pub const ACK_PREFIX: &str = "podhold.io/state.ack.";
const VERSION: u64 = 1;

/// The most consumers in a configuration, and so in any list on a pod.
pub const MAX_CONSUMERS: usize = 32;
pub const MAX_CONSUMER_NAME: usize = 50;
pub const MAX_UNDRAINED: usize = 16;
/// Longer than any value that this version writes.
const MAX_VALUE: usize = 8 * 1024;

pub type Consumer = Box<str>;

pub fn is_consumer_name(name: &str) -> bool {
    name.len() <= MAX_CONSUMER_NAME && super::labels::is_label_word(name)
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub wait_for: Vec<Consumer>,
    /// Those of `wait_for` that have no use for a failed pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub success_only: Vec<Consumer>,
    #[serde(with = "duration::as_text")]
    pub delay: Duration,
    #[serde(with = "duration::as_text")]
    pub ack_timeout: Duration,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_logs: bool,
}

impl Terms {
    pub fn awaited(&self, phase: Phase) -> impl Iterator<Item = &Consumer> {
        self.wait_for.iter().filter(move |consumer| phase != Phase::Failed || !self.success_only.contains(consumer))
    }

    /// From the stop to the deadline.
    pub fn longest_wait(&self, phase: Phase) -> Duration {
        if self.awaited(phase).next().is_none() { self.delay } else { self.delay.max(self.ack_timeout) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum StoredTerms {
    #[default]
    Absent,
    /// Written by another version, or damaged.
    Unreadable,
    Known(Terms),
}

words!(Outcome {
    Acked = "acked",
    Delay = "delay",
    Expired = "expired",
    Swept = "swept",
    Manual = "manual",
    /// The configuration stopped selecting the pod. Never stored: the pod may be held again.
    Cancelled = "cancelled",
});

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Release {
    /// `None` if another version stored one that this one does not know.
    pub outcome: Option<Outcome>,
    pub missing: Vec<Consumer>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HoldState {
    pub finalizer: bool,
    pub terms: StoredTerms,
    pub acks: Vec<Consumer>,
    /// When podhold first saw the stop, where the status gives no time to trust.
    pub stopped: Option<Time>,
    pub release: Option<Release>,
    /// A note for `podhold status`; no decision reads it.
    pub undrained: Vec<Undrained>,
}

#[derive(Serialize, Deserialize)]
struct Stamped<'a, T> {
    v: u64,
    uid: &'a str,
    #[serde(flatten)]
    fact: T,
}

#[derive(Serialize, Deserialize)]
struct Nothing {}

#[derive(Serialize, Deserialize)]
struct Stopped {
    at: Time,
}

#[derive(Serialize, Deserialize)]
struct Released {
    outcome: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    missing: Vec<Consumer>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    logs: Vec<Undrained>,
}

enum Reading<T> {
    Known(T),
    /// This pod's, in a form that this version cannot read.
    Unknown,
    Damaged,
    OtherPod,
}

fn decode<T: DeserializeOwned>(value: &str, uid: &str) -> Reading<T> {
    #[derive(Deserialize)]
    struct Stamp<'a> {
        v: u64,
        uid: &'a str,
    }
    match serde_json::from_str::<Stamp>(value) {
        Err(_) => Reading::Damaged,
        Ok(stamp) if stamp.uid != uid => Reading::OtherPod,
        Ok(stamp) if stamp.v != VERSION || value.len() > MAX_VALUE => Reading::Unknown,
        Ok(_) => serde_json::from_str(value).map_or(Reading::Unknown, Reading::Known),
    }
}

fn encode<T: Serialize>(fact: T, uid: &str) -> String {
    serde_json::to_string(&Stamped { v: VERSION, uid, fact }).expect("plain data serializes")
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
                        Reading::Known(terms) if are_consumers(&terms.wait_for) => StoredTerms::Known(terms),
                        Reading::Known(_) | Reading::Unknown => StoredTerms::Unreadable,
                        Reading::Damaged if finalizer => StoredTerms::Unreadable,
                        Reading::Damaged | Reading::OtherPod => StoredTerms::Absent,
                    }
                }
                STOPPED => {
                    if let Reading::Known(Stopped { at }) = decode(value, uid) {
                        state.stopped = Some(at);
                    }
                }
                UNDRAINED => {
                    if let Reading::Known(Note { logs }) = decode(value, uid) {
                        state.undrained = logs;
                    }
                }
                RELEASED => {
                    state.release = match decode::<Released>(value, uid) {
                        Reading::Known(Released { outcome, missing }) if are_consumers(&missing) => {
                            Some(Release { outcome: Outcome::from_word(&outcome).ok(), missing })
                        }
                        Reading::Known(_) | Reading::Unknown => Some(Release { outcome: None, missing: vec![] }),
                        Reading::Damaged | Reading::OtherPod => None,
                    }
                }
                _ => {
                    if let Some(consumer) = key.strip_prefix(ACK_PREFIX)
                        && matches!(decode(value, uid), Reading::Known(Nothing {}))
                    {
                        state.acks.push(consumer.into());
                    }
                }
            }
        }
        state
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum TermsChange {
    #[default]
    Keep,
    Set(Terms),
    Clear,
}

/// One write to a pod's hold state.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct HoldChange {
    /// Put it on, or take it off.
    pub finalizer: Option<bool>,
    pub terms: TermsChange,
    pub acks: Vec<Consumer>,
    pub stopped: Option<Time>,
    pub release: Option<Release>,
    pub undrained: Option<Vec<Undrained>>,
    /// Write the finalizer alone: the pod takes no more annotations.
    pub bare: bool,
    /// Valid only while the pod is exactly as it was seen.
    pub guarded: bool,
}

impl HoldChange {
    pub fn is_empty(&self) -> bool {
        *self == Self { guarded: self.guarded, ..Self::default() }
    }

    /// The annotations to write; `None` removes one.
    pub fn annotations(&self, uid: &str) -> Vec<(String, Option<String>)> {
        let mut annotations = Vec::new();
        if self.bare {
            return annotations;
        }
        match &self.terms {
            TermsChange::Keep => {}
            TermsChange::Set(terms) => annotations.push((TERMS.into(), Some(encode(terms, uid)))),
            TermsChange::Clear => annotations.push((TERMS.into(), None)),
        }
        for consumer in &self.acks {
            annotations.push((format!("{ACK_PREFIX}{consumer}"), Some(encode(Nothing {}, uid))));
        }
        if let Some(at) = self.stopped {
            annotations.push((STOPPED.into(), Some(encode(Stopped { at }, uid))));
        }
        if let Some(Release { outcome: Some(outcome), missing }) = &self.release {
            let released = Released { outcome: outcome.word().into(), missing: missing.clone() };
            annotations.push((RELEASED.into(), Some(encode(released, uid))));
        }
        if let Some(logs) = self.undrained.clone() {
            annotations.push((UNDRAINED.into(), Some(encode(Note { logs }, uid))));
        }
        annotations
    }

    /// What the API server does with this change.
    pub fn apply(&self, state: &mut HoldState) {
        state.finalizer = self.finalizer.unwrap_or(state.finalizer);
        if self.bare {
            return;
        }
        match &self.terms {
            TermsChange::Keep => {}
            TermsChange::Set(terms) => state.terms = StoredTerms::Known(terms.clone()),
            TermsChange::Clear => state.terms = StoredTerms::Absent,
        }
        for consumer in &self.acks {
            if !state.acks.contains(consumer) {
                state.acks.push(consumer.clone());
            }
        }
        self.undrained.iter().for_each(|undrained| state.undrained.clone_from(undrained));
        state.stopped = self.stopped.or(state.stopped);
        state.release = self.release.clone().or(state.release.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                why: crate::decide::drain::Doubt::LogMissing,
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
