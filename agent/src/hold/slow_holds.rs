//! Decides when a hold has waited for long enough that an Event should say why.

use std::time::Duration;

use super::decide::{Hold, HoldDecision, HoldStatus};
use super::tracker::HoldTracker;
use super::wait_reasons::{MAX_PROBLEMS, WaitReasons};
use crate::pod::{
    Consumer, ConsumerProblem, ConsumerState, LOG_SHIPPERS, Time, Undrained, earliest,
};

/// A healthy consumer is done by then, so the usual pod gets no Event.
const REPORT_AFTER: Duration = Duration::from_secs(10);
/// After so many Events, only news of a log is worth another. Two clients, one with a wrong token, change a
/// consumer's state without end.
const MAX_REPORTS: u8 = 8;

pub struct SlowHold<'a> {
    pub tracker: &'a HoldTracker,
    pub undrained: &'a [Undrained],
    pub problem_of: &'a dyn Fn(&Consumer) -> Option<ConsumerProblem>,
}

impl SlowHold<'_> {
    /// Returns the reasons if an Event is due now, and sets a wake-up for one that is due later.
    /// A release that lacks acknowledgements gets the reasons added.
    pub fn decide(&self, decision: &mut HoldDecision, now: Time) -> Option<WaitReasons> {
        if let Some(release) = decision.write.change.release() {
            if !release.missing.is_empty() {
                decision.write.reasons = Some(self.reasons_for(&release.missing).into());
            }
            return None;
        }
        let HoldStatus::Held(hold) = &decision.status else {
            return None;
        };
        let stop_seen_at = self.tracker.stop_seen_at()?;
        if hold.missing.is_empty() {
            return None;
        }
        let reasons = self.reasons_for(&hold.missing);
        if !self.is_news(&reasons) {
            return None;
        }
        let due = stop_seen_at + patience(&reasons, hold);
        if now < due {
            decision.wake = earliest(decision.wake, Some(due));
            return None;
        }
        Some(reasons)
    }

    fn reasons_for(&self, missing: &[Consumer]) -> WaitReasons {
        let mut problems: Vec<_> = missing
            .iter()
            .filter_map(self.problem_of)
            .map(|found| found.bounded())
            .collect();
        problems.sort_by_key(|problem| problem.why == ConsumerState::Behind);
        // Without its cause, a symptom would mislead.
        let left_out = problems.split_off(problems.len().min(MAX_PROBLEMS));
        let mut undrained = self.undrained.to_vec();
        undrained.retain(|log| left_out.iter().all(|cut| cut.consumer != log.consumer));
        WaitReasons {
            problems,
            undrained,
        }
    }

    fn is_news(&self, reasons: &WaitReasons) -> bool {
        let none = WaitReasons::default();
        let last = self.tracker.last_reasons().unwrap_or(&none);
        let has_logs = !reasons.undrained.is_empty();
        if has_logs && reasons.undrained != last.undrained {
            return true;
        }
        // A consumer that is slow or not yet connected is worth no Event, unless a log is at stake.
        let mut problems = reasons.problems.iter().chain(&last.problems);
        let has_detail = problems.any(|problem| problem.detail.is_some());
        (has_logs || has_detail)
            && reasons.problems != last.problems
            && self.tracker.reports() < MAX_REPORTS
    }
}

/// Returns how long to wait after this process saw the pod stop. It needs that time to hear from the consumers.
fn patience(reasons: &WaitReasons, hold: &Hold) -> Duration {
    let ack_timeout = hold.terms.ack_timeout;
    if reasons.undrained.iter().any(|log| !log.why.is_lag()) {
        Duration::ZERO
    } else if hold.missing.iter().all(|name| **name == *LOG_SHIPPERS) {
        // Common shippers take a minute to find a log.
        ack_timeout / 4 * 3
    } else {
        REPORT_AFTER.min(ack_timeout / 2)
    }
}
