//! Joins the separate decisions about one pod into its next request and its next deadline.

mod agent;
mod detaching;
mod holds;
mod notes;
mod rules;
mod sweeper;

use super::{state::Engine, tracked_pod::TrackedPod};
use crate::model::{role::Role, time::Time};
pub use rules::{Plan, PlanContext};

impl Engine {
    pub(super) fn plan(&self, tracked: &TrackedPod, now: Time) -> Plan {
        let context =
            PlanContext { options: self.options, config: &self.config, health: &self.health, owners: &self.owners };
        Plan::of(tracked, context, now)
    }
}

impl Plan {
    pub fn of(tracked: &TrackedPod, context: PlanContext, now: Time) -> Self {
        match context.options.role {
            Role::Agent => agent::plan(tracked, context, now),
            Role::Sweeper { slack } => sweeper::plan(tracked, context, slack, now),
        }
    }
}
