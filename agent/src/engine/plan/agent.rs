//! The agent's plan. Its watch shows each pod whole, so its copy is never stale.

use super::planner::{Planner, ReconcilePlan};
use crate::hold::{self, HoldChange, Notes};
use crate::pod::{Consumer, Responsibility, Time};
use crate::{engine::state::Engine, engine::tracked_pod::TrackedPod};

impl Engine {
    pub fn agent_plan(&self, tracked: &TrackedPod, now: Time) -> ReconcilePlan {
        let mut planner = Planner::new(self, tracked, Responsibility::Primary, now);
        let mut hold = hold::decide(&planner.hold_inputs(), now);
        if !planner.may_only_end_hold() {
            let problem_of = &|consumer: &Consumer| {
                self.health
                    .problem_of(consumer, &self.config, &self.shipping)
            };
            let undrained = self.shipping.undrained(&tracked.pod.id.uid);
            Notes {
                stored: &tracked.pod.hold,
                tracker: &tracked.hold,
                undrained,
                problem_of,
            }
            .add_to(&mut hold, now);
            // For a TTL after a restart. It goes in with an acknowledgement or the release, at no cost in writes.
            let is_news =
                !tracked.pod.hold.has_lost_logs && self.shipping.has_lost_logs(&tracked.pod.id.uid);
            hold.write.lost_logs =
                is_news && (!hold.write.acks.is_empty() || hold.write.change.release().is_some());
        } else if matches!(hold.write.change, HoldChange::SetTerms(_)) {
            hold.write.change = HoldChange::Keep;
        }
        let plan = planner.join(hold);
        planner.with_interruptions(plan)
    }
}
