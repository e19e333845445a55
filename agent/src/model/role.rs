//! Which of the two long-running commands a process is.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Agent,
    /// It acts `slack` after an agent should have.
    Sweeper {
        slack: Duration,
    },
}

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

    pub fn is_sweeper(self) -> bool {
        matches!(self, Self::Sweeper { .. })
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
    pub fn of(role: Role, may_have_agent: bool) -> Self {
        match role {
            Role::Sweeper { slack } if may_have_agent => Self::Backup { slack },
            _ => Self::Primary,
        }
    }

    /// How much later than a deadline this process acts.
    pub fn lag(self) -> Duration {
        match self {
            Self::Primary => Duration::ZERO,
            Self::Backup { slack } => slack,
        }
    }
}
