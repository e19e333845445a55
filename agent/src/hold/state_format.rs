//! The annotations that hold the stored state.
//!
//! Each fact has an annotation of its own, so writes commute: none needs a resourceVersion, and one
//! that arrives late cannot undo a later one. Each value names its format version and the pod's UID.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::settings::Terms;
use super::state::{HoldState, HoldWrite, MAX_PROBLEMS, Release, StoredTerms};
use crate::pod::{
    Consumer, ConsumerProblem, MAX_CONSUMERS, MAX_UNDRAINED, STATE_PREFIX, Time, Undrained, is_consumer_name, labels,
    parse_variant,
};

pub const TERMS: &str = "podhold.io/state.terms";
pub const STOPPED: &str = "podhold.io/state.stopped";
pub const RELEASED: &str = "podhold.io/state.released";
pub const UNDRAINED: &str = "podhold.io/state.undrained";
pub const PROBLEMS: &str = "podhold.io/state.problems";
const LOST_LOGS: &str = "podhold.io/state.lost-logs";
const ACK_PREFIX: &str = "podhold.io/state.ack.";
const VERSION: u64 = 1;
/// Room for those of two whole configurations.
const MAX_ACKS: usize = 2 * MAX_CONSUMERS;
/// Longer than any value that this version writes.
const MAX_VALUE: usize = 8 * 1024;

/// The fields of every value but the terms. Each annotation has only its own.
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

fn encode(payload: impl Serialize, uid: &str) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        v: u64,
        uid: &'a str,
        #[serde(flatten)]
        payload: T,
    }
    serde_json::to_string(&Versioned { v: VERSION, uid, payload }).expect("plain data serializes")
}

fn are_consumers(names: &[Consumer]) -> bool {
    names.len() <= MAX_CONSUMERS && names.iter().all(|name| is_consumer_name(name))
}

impl HoldState {
    pub fn read<'a>(uid: &str, finalizer: bool, annotations: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut state = Self { finalizer, ..Self::default() };
        for (key, value) in annotations {
            if key == TERMS {
                state.terms = read_terms(decode(value, uid), finalizer);
            } else if key.starts_with(STATE_PREFIX) {
                state.read_fact(key, decode(value, uid));
            }
        }
        if state.acks.len() > MAX_ACKS {
            let awaited = state.terms.known().map_or(&[][..], |terms| &terms.wait_for);
            state.acks.sort_by_key(|consumer| !awaited.contains(consumer));
            state.acks = state.acks[..MAX_ACKS].into();
        }
        state
    }

    fn read_fact(&mut self, key: &str, value: Decoded<Fields>) {
        match (key, value) {
            (RELEASED, Decoded::Known(Fields { outcome: Some(outcome), missing, .. })) if are_consumers(&missing) => {
                self.release = Some(Release { outcome: parse_variant(&outcome).ok(), missing });
            }
            (RELEASED, Decoded::Known(_) | Decoded::Unknown) => {
                self.release = Some(Release { outcome: None, missing: vec![] });
            }
            (STOPPED, Decoded::Known(fields)) => self.stopped = fields.at,
            (LOST_LOGS, Decoded::Known(_)) => self.has_lost_logs = true,
            (UNDRAINED, Decoded::Known(Fields { logs, .. })) => {
                let is_real =
                    |log: &&Undrained| is_consumer_name(&log.consumer) && labels::is_dns_label(&log.container);
                self.undrained = logs.iter().filter(is_real).take(MAX_UNDRAINED).cloned().collect();
            }
            (PROBLEMS, Decoded::Known(Fields { consumers, .. })) => {
                let real = consumers.iter().filter(|problem| is_consumer_name(&problem.consumer));
                self.problems = real.take(MAX_PROBLEMS).map(ConsumerProblem::bounded).collect();
            }
            (_, Decoded::Known(_)) => self.acks.extend(key.strip_prefix(ACK_PREFIX).map(Into::into)),
            _ => {}
        }
    }
}

fn read_terms(value: Decoded<Terms>, finalizer: bool) -> StoredTerms {
    match value {
        Decoded::Known(terms) if are_consumers(&terms.wait_for) && are_consumers(&terms.success_only) => {
            StoredTerms::Known(terms)
        }
        Decoded::Known(_) | Decoded::Unknown => StoredTerms::Unreadable,
        Decoded::Damaged if finalizer => StoredTerms::Unreadable,
        Decoded::Damaged | Decoded::OtherPod => StoredTerms::Absent,
    }
}

impl HoldWrite {
    /// Returns the annotations to write; `None` removes one.
    pub fn annotations(&self, uid: &str) -> Vec<(String, Option<String>)> {
        #[derive(Serialize)]
        struct Released<'a> {
            outcome: Option<&'a str>,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            missing: &'a [Consumer],
        }
        if self.finalizer_only {
            return vec![];
        }
        let released = |Release { outcome, missing }: &Release| {
            encode(Released { outcome: outcome.map(Into::into), missing }, uid)
        };
        let facts = [
            (STOPPED, self.stopped.map(|at| encode(BTreeMap::from([("at", at)]), uid))),
            (LOST_LOGS, self.lost_logs.then(|| encode((), uid))),
            (RELEASED, self.change.release().map(released)),
            (PROBLEMS, self.problems.as_ref().map(|all| encode(BTreeMap::from([("consumers", all)]), uid))),
            (UNDRAINED, self.undrained.as_ref().map(|all| encode(BTreeMap::from([("logs", all)]), uid))),
        ];
        let facts = facts.into_iter().filter(|(_, value)| value.is_some()).map(|(key, value)| (key.into(), value));
        let terms = self.change.terms().map(|terms| (TERMS.into(), terms.map(|terms| encode(terms, uid))));
        let acks = self.acks.iter().map(|consumer| (format!("{ACK_PREFIX}{consumer}"), Some(encode((), uid))));
        facts.chain(terms).chain(acks).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::hold::state::{HoldChange, Outcome};
    use crate::pod::UndrainedReason;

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
        let change = HoldWrite {
            change: HoldChange::SetTerms(Terms {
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
            ..HoldWrite::default()
        };
        let release = Release { outcome: Some(Outcome::Expired), missing: vec!["b".into()] };
        let release = HoldWrite::from(HoldChange::Release(release));
        let written = [change.annotations("u1"), release.annotations("u1")].concat();
        let written: BTreeMap<_, _> = written.iter().map(|(key, value)| (&**key, value.as_deref().unwrap())).collect();
        assert_eq!(written, FORMAT_1.iter().copied().collect());

        let mut expected = HoldState::default();
        change.apply(&mut expected);
        release.apply(&mut expected);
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
