//! The label and the condition that mark a stuck pod.

use std::hash::Hash;

use super::cause::{Cause, Diagnosis};
use super::withheld;
use crate::pod::parse_variant;

pub const STUCK_LABEL: &str = "podhold.io/stuck";
pub const STUCK_CONDITION: &str = "podhold.io/Stuck";

/// Another writer may have removed the label or the condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub label: Option<Cause>,
    pub condition: Option<Diagnosis>,
    /// The sweeper has written to the pod later than any agent, so the flag is the sweeper's to count and clear.
    pub by_sweeper: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum FlagChange {
    First,
    NewCause,
    /// Only the flag's words change, or its label is put back.
    SameCause,
}

impl Flag {
    pub fn cause(&self) -> Option<Cause> {
        self.condition
            .as_ref()
            .map(|shown| shown.cause)
            .or(self.label)
    }

    pub fn read(label: Option<&str>, condition: Option<(&str, &str)>) -> Option<Self> {
        let condition = condition.and_then(|(reason, message)| {
            Some(Diagnosis::new(parse_variant(reason).ok()?, message))
        });
        let label = label.and_then(|word| parse_variant(word).ok());
        (label.is_some() || condition.is_some()).then_some(Self {
            label,
            condition,
            by_sweeper: false,
        })
    }
}

/// Returns the change that the flag needs. The kubelet's message changes with every retry, so new words alone are worth
/// a write only where they are the news: for a `Slow` pod, and where they say why it is not removed.
pub fn flag_change(
    flag: Option<&Flag>,
    wanted: &Diagnosis,
    may_reword: bool,
) -> Option<FlagChange> {
    let Some(Flag {
        label,
        condition: Some(shown),
        ..
    }) = flag
    else {
        return Some(FlagChange::First);
    };
    if shown.cause != wanted.cause {
        return Some(FlagChange::NewCause);
    }
    let has_news = withheld::words_in(shown) != withheld::words_in(wanted)
        || wanted.cause == Cause::Slow && shown != wanted;
    (*label != Some(wanted.cause) || has_news && may_reword).then_some(FlagChange::SameCause)
}
