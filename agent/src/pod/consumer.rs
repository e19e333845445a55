//! Consumers, and why one has not acknowledged. Only people read those reasons; no decision does.

use std::{fmt, hash::Hash};

use serde::{Deserialize, Serialize};

use super::{labels, text::sanitize};

/// The most consumers in a configuration, and so in any list on a pod.
pub const MAX_CONSUMERS: usize = 32;
pub const MAX_CONSUMER_NAME: usize = 50;
/// The most logs that are named as unfinished, for one pod.
pub const MAX_UNDRAINED: usize = 16;

pub type Consumer = Box<str>;
/// The built-in consumer, which stands for whatever tails logs on the node.
pub const LOG_SHIPPERS: &str = "log-shippers";

pub fn is_consumer_name(name: &str) -> bool {
    name.len() <= MAX_CONSUMER_NAME && labels::is_label_word(name)
}

const MAX_DETAIL: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UndrainedReason {
    LastLineNotSent,
    NotInCheckpoint,
    NotOpened,
    NotReadToEnd,
    /// Only an earlier release stores it. Such a log is now lost, and not awaited.
    LogMissing,
    LogUnreadable,
    StillRunning,
}

impl UndrainedReason {
    /// The log is in order, and the shipper may yet catch up.
    pub fn is_lag(self) -> bool {
        matches!(
            self,
            Self::LastLineNotSent | Self::NotInCheckpoint | Self::NotOpened | Self::NotReadToEnd
        )
    }
}

/// A container whose log a shipper has not finished.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Undrained {
    pub consumer: Box<str>,
    pub container: Box<str>,
    pub why: UndrainedReason,
}

impl fmt::Display for Undrained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            consumer,
            container,
            why,
        } = self;
        write!(f, "container {container}: ")?;
        match why {
            UndrainedReason::LastLineNotSent => {
                write!(f, "{consumer} has not sent its last line with pod metadata")
            }
            UndrainedReason::NotInCheckpoint => {
                write!(f, "the checkpoint of {consumer} has no entry for its log")
            }
            UndrainedReason::NotOpened => write!(f, "no shipper has its log open"),
            UndrainedReason::NotReadToEnd => {
                write!(f, "{consumer} has not read its log to the end")
            }
            UndrainedReason::LogMissing => write!(f, "its log is missing"),
            UndrainedReason::LogUnreadable => write!(f, "its log cannot be read"),
            UndrainedReason::StillRunning => write!(f, "its status shows no end"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ConsumerState {
    NeverHeard,
    Refused,
    CheckpointUnreadable,
    Behind,
}

/// How a consumer stands with the agent of the pod's node.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct ConsumerProblem {
    pub consumer: Box<str>,
    pub why: ConsumerState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<str>>,
}

impl ConsumerProblem {
    pub fn bounded(&self) -> Self {
        Self {
            detail: self
                .detail
                .as_ref()
                .map(|detail| sanitize(detail, MAX_DETAIL).as_str().into()),
            ..self.clone()
        }
    }
}

impl fmt::Display for ConsumerProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let consumer = &self.consumer;
        match self.why {
            ConsumerState::NeverHeard => write!(f, "the agent has never heard from {consumer}"),
            ConsumerState::Refused => write!(f, "the agent refuses the requests of {consumer}"),
            ConsumerState::CheckpointUnreadable => {
                write!(f, "the checkpoint of {consumer} cannot be read")
            }
            ConsumerState::Behind => write!(f, "{consumer} is behind"),
        }?;
        match &self.detail {
            Some(detail) => write!(f, ": {detail}"),
            None => Ok(()),
        }
    }
}

/// One sentence for each true cause. A consumer that is not connected is not blamed for a line, nor a working one for
/// a missing log.
pub fn explain_missing_acks(problems: &[ConsumerProblem], undrained: &[Undrained]) -> Vec<String> {
    let is_blameless = |problem: &ConsumerProblem| {
        let mut logs = undrained
            .iter()
            .filter(|log| log.consumer == problem.consumer)
            .peekable();
        problem.why == ConsumerState::Behind
            && logs.peek().is_some()
            && logs.all(|log| !log.why.is_lag())
    };
    let is_symptom = |log: &Undrained| {
        log.why.is_lag()
            && problems.iter().any(|problem| {
                problem.consumer == log.consumer && problem.why != ConsumerState::Behind
            })
    };
    let problems = problems
        .iter()
        .filter(|problem| !is_blameless(problem))
        .map(ToString::to_string);
    problems
        .chain(
            undrained
                .iter()
                .filter(|log| !is_symptom(log))
                .map(ToString::to_string),
        )
        .collect()
}
