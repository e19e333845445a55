//! The agent's plan. Its watch shows each pod whole, so its copy is never stale.

use super::planner::{Planner, ReconcilePlan};
use crate::engine::state::Engine;
use crate::engine::tracked_pod::TrackedPod;
use crate::hold::{self, HoldChange, HoldDecision, HoldWrite, SlowHold, WaitReasons, migration};
use crate::pod::{Responsibility, Time};

impl Engine {
    pub fn agent_plan(&self, tracked: &TrackedPod, now: Time) -> ReconcilePlan {
        let mut planner = Planner::new(self, tracked, Responsibility::Primary, now);
        let mut hold = hold::decide(&planner.hold_inputs(), now);
        let mut reasons = None;
        if !planner.may_only_end_hold() {
            reasons = self.reasons_for(tracked, &mut hold, now);
            self.add_lost_logs(tracked, &mut hold.write);
            if !tracked.hold.is_migration_refused {
                migration::seal(&tracked.pod.hold, &mut hold.write);
            }
        } else if matches!(hold.write.change, HoldChange::SetTerms(_)) {
            hold.write.change = HoldChange::Keep;
        }
        let mut plan = planner.join(hold);
        plan.reasons = reasons;
        planner.with_interruptions(plan)
    }

    fn reasons_for(
        &self,
        tracked: &TrackedPod,
        hold: &mut HoldDecision,
        now: Time,
    ) -> Option<WaitReasons> {
        let slow_hold = SlowHold {
            tracker: &tracked.hold,
            undrained: self.shipping.undrained(&tracked.pod.id.uid),
            problem_of: &|consumer| {
                self.health
                    .problem_of(consumer, &self.config, &self.shipping)
            },
        };
        slow_hold.decide(hold, now)
    }

    /// A TTL needs this after a restart. It goes in with an acknowledgement or the release, at no cost in writes.
    fn add_lost_logs(&self, tracked: &TrackedPod, write: &mut HoldWrite) {
        let pod = &tracked.pod;
        let is_news = !pod.hold.has_lost_logs && self.shipping.has_lost_logs(&pod.id.uid);
        let writes_anyway = !write.acks.is_empty() || write.change.release().is_some();
        write.lost_logs = is_news && writes_anyway;
    }
}
