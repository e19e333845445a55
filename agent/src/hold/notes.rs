//! Notes on the pod why a consumer has not acknowledged.
//!
//! Only the agent knows that. `podhold status` cannot ask it for someone who may read only their own pods.

use std::time::Duration;

use super::decide::{HoldDecision, HoldStatus};
use super::state::{HoldState, MAX_PROBLEMS};
use super::tracker::HoldTracker;
use crate::pod::{
    Consumer, ConsumerProblem, ConsumerState, LOG_SHIPPERS, Time, Undrained, earliest,
};

/// A healthy consumer is done by then, so the usual pod costs no write for a note.
const NOTE_AFTER: Duration = Duration::from_secs(10);
/// Two clients, one with a wrong token, change a consumer's state without end.
const MAX_PROBLEM_NOTES: u8 = 8;

pub struct Notes<'a> {
    pub stored: &'a HoldState,
    pub tracker: &'a HoldTracker,
    pub undrained: &'a [Undrained],
    pub problem_of: &'a dyn Fn(&Consumer) -> Option<ConsumerProblem>,
}

impl Notes<'_> {
    pub fn add_to(
        &self,
        HoldDecision {
            status,
            write,
            wake,
        }: &mut HoldDecision,
        now: Time,
    ) {
        let (missing, waiting) = match (
            write.change.release(),
            &*status,
            self.tracker.note_history(),
        ) {
            // A release is written anyway.
            (Some(release), ..) => (&release.missing, None),
            (None, HoldStatus::Held(hold), Some(history)) => {
                (&hold.missing, Some((hold.terms.ack_timeout, history)))
            }
            _ => return,
        };
        if missing.is_empty() {
            return;
        }
        let mut problems: Vec<_> = missing
            .iter()
            .filter_map(self.problem_of)
            .map(|found| found.bounded())
            .collect();
        problems.sort_by_key(|problem| problem.why == ConsumerState::Behind);
        // Without its cause, a symptom would mislead.
        let left_out = problems.split_off(problems.len().min(MAX_PROBLEMS));
        let has_its_cause_noted = |log: &&Undrained| {
            left_out
                .iter()
                .all(|problem| problem.consumer != log.consumer)
        };
        let undrained: Vec<_> = self
            .undrained
            .iter()
            .filter(has_its_cause_noted)
            .cloned()
            .collect();
        if let Some((ack_timeout, (stopped, notes_so_far))) = waiting {
            // A consumer that is slow or not yet connected is worth no write, unless a log is at stake.
            let has_detail = problems
                .iter()
                .chain(&self.stored.problems)
                .any(|problem| problem.detail.is_some());
            let has_new_problems = problems != self.stored.problems
                && notes_so_far < MAX_PROBLEM_NOTES
                && (!undrained.is_empty() || has_detail);
            let has_new_logs = !undrained.is_empty() && undrained != self.stored.undrained;
            if !has_new_problems && !has_new_logs {
                return;
            }
            let cannot_drain = undrained.iter().any(|log| !log.why.is_lag());
            let due = match cannot_drain {
                true => stopped,
                // Common shippers take a minute to find a log.
                false if missing.iter().all(|name| **name == *LOG_SHIPPERS) => {
                    stopped + ack_timeout / 4 * 3
                }
                false => stopped + NOTE_AFTER.min(ack_timeout / 2),
            };
            if now < due {
                *wake = earliest(*wake, Some(due));
                return;
            }
        }
        write.undrained = (!undrained.is_empty()).then_some(undrained);
        write.problems =
            (!problems.is_empty() || !self.stored.problems.is_empty()).then_some(problems);
    }
}
