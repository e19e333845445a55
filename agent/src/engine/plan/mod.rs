//! Joins the features' decisions about one pod into its next request and its next deadline.

mod agent;
mod planner;
mod sweeper;

use super::{state::Engine, tracked_pod::TrackedPod};
use crate::pod::{Role, Time};
use planner::ReconcilePlan;

impl Engine {
    pub(super) fn plan(&self, tracked: &TrackedPod, now: Time) -> ReconcilePlan {
        match self.options.role {
            Role::Agent => self.agent_plan(tracked, now),
            Role::Sweeper { slack } => self.sweeper_plan(tracked, slack, now),
        }
    }
}
