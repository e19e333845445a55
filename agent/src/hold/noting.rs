//! Decides when a hold has waited for long enough that an Event should say why.

use std::time::Duration;

use super::decide::{Hold, HoldDecision, HoldStatus};
use super::note::{HoldNote, MAX_PROBLEMS};
use super::tracker::HoldTracker;
use crate::pod::{
    Consumer, ConsumerProblem, ConsumerState, LOG_SHIPPERS, Time, Undrained, earliest,
};

/// A healthy consumer is done by then, so the usual pod gets no Event.
const NOTE_AFTER: Duration = Duration::from_secs(10);
/// Two clients, one with a wrong token, change a consumer's state without end.
const MAX_NOTES_ON_CONSUMERS: u8 = 8;

pub struct Noting<'a> {
    pub tracker: &'a HoldTracker,
    pub undrained: &'a [Undrained],
    pub problem_of: &'a dyn Fn(&Consumer) -> Option<ConsumerProblem>,
}

impl Noting<'_> {
    /// Returns a note that is due now. A release gets its causes, and a note that is due later a wake-up.
    pub fn decide(&self, decision: &mut HoldDecision, now: Time) -> Option<HoldNote> {
        if let Some(release) = decision.write.change.release() {
            if !release.missing.is_empty() {
                decision.write.causes = Some(self.note_on(&release.missing).into());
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
        let note = self.note_on(&hold.missing);
        if !self.is_news(&note) {
            return None;
        }
        let due = stop_seen_at + patience(&note, hold);
        if now < due {
            decision.wake = earliest(decision.wake, Some(due));
            return None;
        }
        Some(note)
    }

    fn note_on(&self, missing: &[Consumer]) -> HoldNote {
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
        HoldNote {
            problems,
            undrained,
        }
    }

    fn is_news(&self, note: &HoldNote) -> bool {
        let none = HoldNote::default();
        let last = self.tracker.last_note().unwrap_or(&none);
        let has_logs = !note.undrained.is_empty();
        if has_logs && note.undrained != last.undrained {
            return true;
        }
        // A consumer that is slow or not yet connected is worth no Event, unless a log is at stake.
        let mut problems = note.problems.iter().chain(&last.problems);
        let has_detail = problems.any(|problem| problem.detail.is_some());
        (has_logs || has_detail)
            && note.problems != last.problems
            && self.tracker.note_count() < MAX_NOTES_ON_CONSUMERS
    }
}

/// Returns how long after the pod's stop the note is due.
fn patience(note: &HoldNote, hold: &Hold) -> Duration {
    let ack_timeout = hold.terms.ack_timeout;
    if note.undrained.iter().any(|log| !log.why.is_lag()) {
        Duration::ZERO
    } else if hold.missing.iter().all(|name| **name == *LOG_SHIPPERS) {
        // Common shippers take a minute to find a log.
        ack_timeout / 4 * 3
    } else {
        NOTE_AFTER.min(ack_timeout / 2)
    }
}
