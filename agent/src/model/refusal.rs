//! A change that the API server keeps refusing, as the pod shows it.

use super::text::{parse_variant, sanitize};

pub const REFUSED_CONDITION: &str = "podhold.io/Refused";
const MAX_MESSAGE: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str)]
pub enum Attempt {
    Flag,
    Delete,
    Fail,
    Detach,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Refusal {
    pub attempt: Attempt,
    /// The API server's words.
    pub message: String,
}

impl Refusal {
    pub fn new(attempt: Attempt, message: &str) -> Self {
        Self { attempt, message: sanitize(message, MAX_MESSAGE) }
    }

    pub fn read(reason: &str, message: &str) -> Option<Self> {
        Some(Self::new(parse_variant(reason).ok()?, message))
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
