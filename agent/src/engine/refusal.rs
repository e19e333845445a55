//! A change that the API server keeps refusing, as the pod shows it.

use std::hash::Hash;

use crate::{pending::PendingAction, pod::sanitize};

pub const REFUSED_CONDITION: &str = "podhold.io/Refused";
const MAX_MESSAGE: usize = 400;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(const_into_str)]
pub enum Attempt {
    Flag,
    Delete,
    Fail,
    Detach,
}

impl From<PendingAction> for Attempt {
    fn from(action: PendingAction) -> Self {
        match action {
            PendingAction::Flag => Self::Flag,
            PendingAction::Fail => Self::Fail,
            PendingAction::Delete => Self::Delete,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Refusal {
    pub attempt: Attempt,
    /// The API server's words.
    pub message: String,
}

impl Refusal {
    pub fn new(attempt: Attempt, message: &str) -> Self {
        Self {
            attempt,
            message: sanitize(message, MAX_MESSAGE),
        }
    }

    pub fn event_reason(&self) -> &'static str {
        match self.attempt {
            Attempt::Flag => "FlagRefused",
            Attempt::Delete | Attempt::Fail => "RemovalRefused",
            Attempt::Detach => "DetachRefused",
        }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = match self.attempt {
            Attempt::Flag => "flag the pod as stuck, which comes before any fail or delete",
            Attempt::Delete => "delete the pod",
            Attempt::Fail => "fail the pod",
            Attempt::Detach => "detach the deleted pod from its owner",
        };
        write!(f, "podhold cannot {what}: {}", self.message)
    }
}
