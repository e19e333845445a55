//! What a feature's decision about one pod takes and gives.

use std::time::Duration;

use super::time::{Time, earliest};

/// What a decision wants now, and when it must be made again.
#[derive(Debug, PartialEq)]
pub struct Decision<T> {
    pub request: Option<T>,
    pub wake: Option<Time>,
}

impl<T> Decision<T> {
    pub const IDLE: Self = Self {
        request: None,
        wake: None,
    };

    pub fn request(request: T) -> Self {
        Self {
            request: Some(request),
            wake: None,
        }
    }

    pub fn wait(until: Time) -> Self {
        Self {
            request: None,
            wake: Some(until),
        }
    }

    /// Joins two decisions. This one's request goes first.
    pub fn or(self, other: Self) -> Self {
        Self {
            request: self.request.or(other.request),
            wake: earliest(self.wake, other.wake),
        }
    }

    pub fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Decision<U> {
        Decision {
            request: self.request.map(wrap),
            wake: self.wake,
        }
    }
}

/// Which of the two long-running commands a process is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Agent,
    /// The sweeper acts `slack` after an agent should have.
    Sweeper {
        slack: Duration,
    },
}

/// Selects the agents' pods and their DaemonSet.
pub const AGENT_LABELS: &str = "app.kubernetes.io/name=podhold,app.kubernetes.io/component=agent";
pub const AGENT_FIELD_MANAGER: &str = "podhold-agent";
pub const SWEEPER_FIELD_MANAGER: &str = "podhold-sweeper";

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Sweeper { .. } => "sweeper",
        }
    }

    pub fn field_manager(self) -> &'static str {
        match self {
            Self::Agent => AGENT_FIELD_MANAGER,
            Self::Sweeper { .. } => SWEEPER_FIELD_MANAGER,
        }
    }
}

/// Whether a process is the first to act on a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Responsibility {
    Primary,
    /// The pod has an agent, which gets this long to act first.
    Backup {
        slack: Duration,
    },
}

impl Responsibility {
    /// How much later than a deadline this process acts.
    pub fn lag(self) -> Duration {
        match self {
            Self::Primary => Duration::ZERO,
            Self::Backup { slack } => slack,
        }
    }
}
