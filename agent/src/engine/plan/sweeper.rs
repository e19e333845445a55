//! The sweeper's plan. It sees most changes only in a pod's metadata, so its copy can be stale.

use std::time::Duration;

use super::planner::{Planner, ReconcilePlan};
use crate::engine::freshness::Freshness;
use crate::engine::request::{Request, Write};
use crate::engine::state::Engine;
use crate::engine::tracked_pod::TrackedPod;
use crate::hold;
use crate::pod::{Decision, Responsibility, Time};
use crate::shipping::UnreadOnNode;

/// How long the sweeper may act on a pod that it has just read, though it has changed again.
/// A pod that is edited without pause would otherwise never be released.
const MAX_READ_AGE: Duration = Duration::from_secs(1);
/// After so many the release gets a try, since it matters more than telling of a loss.
const MAX_FAILED_READS: u32 = 5;

impl Engine {
    pub fn sweeper_plan(&self, tracked: &TrackedPod, slack: Duration, now: Time) -> ReconcilePlan {
        let Freshness {
            read_at,
            stale_since,
            ..
        } = tracked.freshness;
        // The sweeper is first in line only for a pod that is known to have no node.
        let has_no_node = read_at.is_some() && tracked.pod.node.is_none();
        let responsibility = if has_no_node {
            Responsibility::Primary
        } else {
            Responsibility::Backup { slack }
        };
        let mut planner = Planner::new(self, tracked, responsibility, now);
        let mut plan = match read_at {
            None => ReconcilePlan::for_metadata(&tracked.pod),
            Some(_) => {
                let needs_relabel = tracked
                    .pod
                    .to_detach()
                    .is_some_and(|left| !left.detach.relabels.is_empty());
                let needs_terms =
                    needs_relabel && !planner.may_only_end_hold() && !self.config.is_fallback;
                let mut hold = hold::sweep(&planner.hold_inputs(), slack, needs_terms, now);
                // Of several sweepers, only one may tell of a loss.
                let lost_logs = tracked.lost_with_node.as_deref().unwrap_or_default();
                if !lost_logs.is_empty() {
                    tracked
                        .hold
                        .mark_before_release(&tracked.pod, &mut hold.write);
                }
                planner.join(hold)
            }
        };
        // The metadata shows a change and not what it was. Most such pods are gone within the slack, and cost no read.
        if let Some(stale_since) = stale_since {
            let earliest_read = read_at.unwrap_or_default() + MAX_READ_AGE;
            let due = if plan.next.request.is_some() {
                earliest_read
            } else {
                earliest_read.max(stale_since + slack)
            };
            let read = if due <= now {
                Decision::request(Request::ReadPod)
            } else {
                Decision::wait(due)
            };
            plan.next = read.or(plan.next);
        }
        let mut plan = planner.with_interruptions(plan);
        if let Some(read) = self.read_before_release(tracked, &plan) {
            plan.next.request = Some(read);
        }
        plan
    }

    /// Before a hold ends without its shipper, the sweeper asks whether the logs have gone with the node.
    fn read_before_release(&self, tracked: &TrackedPod, plan: &ReconcilePlan) -> Option<Request> {
        let Some(Request::Write(Write::Hold(write))) = &plan.next.request else {
            return None;
        };
        let missing = &write.change.release()?.missing;
        let lacks_shipper = missing.iter().any(|name| self.shipping.is_shipper(name));
        if !lacks_shipper || tracked.lost_with_node.is_some() {
            return None;
        }
        let read = Request::ReadLostLogs(UnreadOnNode {
            node: tracked.pod.node.clone()?,
            ack_timeout: tracked.pod.hold.terms.known()?.ack_timeout,
        });
        let failures = tracked.requests.backoff.failures_of(&read);
        (failures < MAX_FAILED_READS).then_some(read)
    }
}
