//! What podhold stores on a pod, and the changes that it makes to that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    labels,
    missing_ack::{ConsumerProblem, Undrained},
    phase::Phase,
    time::Time,
};

pub const FINALIZER: &str = "podhold.io/hold";

/// The most consumers in a configuration, and so in any list on a pod.
pub const MAX_CONSUMERS: usize = 32;
pub const MAX_CONSUMER_NAME: usize = 50;
pub const MAX_UNDRAINED: usize = 16;
/// With their details they must fit in one annotation.
pub const MAX_PROBLEMS: usize = 8;

pub type Consumer = Box<str>;

pub fn is_consumer_name(name: &str) -> bool {
    name.len() <= MAX_CONSUMER_NAME && labels::is_label_word(name)
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub wait_for: Vec<Consumer>,
    /// Those of `wait_for` that have no use for a failed pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub success_only: Vec<Consumer>,
    #[serde(with = "super::duration::as_text")]
    pub delay: Duration,
    #[serde(with = "super::duration::as_text")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum Outcome {
    Acked,
    Delay,
    Expired,
    Swept,
    Manual,
    /// The configuration stopped selecting the pod. Never stored: the pod may be held again.
    Cancelled,
}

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
    /// These two are notes for `podhold status`; no decision reads them.
    pub undrained: Vec<Undrained>,
    pub problems: Vec<ConsumerProblem>,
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
    pub problems: Option<Vec<ConsumerProblem>>,
    /// Write the finalizer alone: the pod takes no more annotations.
    pub finalizer_only: bool,
    /// First show the pod to Argo again, so that it sees the pod go.
    pub wakes_argo: bool,
    /// Valid only while the pod is exactly as it was seen.
    pub conditional: bool,
}

impl HoldChange {
    pub fn is_empty(&self) -> bool {
        *self == Self { conditional: self.conditional, ..Self::default() }
    }

    /// What the API server does with this change.
    pub fn apply(&self, state: &mut HoldState) {
        state.finalizer = self.finalizer.unwrap_or(state.finalizer);
        if self.finalizer_only {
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
        self.problems.iter().for_each(|problems| state.problems.clone_from(problems));
        state.stopped = self.stopped.or(state.stopped);
        state.release = self.release.clone().or(state.release.take());
    }
}
