//! Notes on the pod why a consumer has not acknowledged. Only this process knows, and `podhold status` can't ask it.

use std::time::Duration;

use crate::{
    config::schema::Config,
    decide::{
        engine::{consumer_health::ConsumerHealth, tracked_pod::TrackedPod},
        hold::{HoldDecision, HoldStatus},
    },
    model::{
        missing_ack::{ConsumerProblem, ConsumerState, Undrained},
        state::MAX_PROBLEMS,
        time::{Time, earliest},
    },
};

/// A healthy consumer is done by then, so the usual pod costs no write for a note.
const NOTE_AFTER: Duration = Duration::from_secs(10);
/// Two clients, one with a wrong token, change a consumer's state without end.
const MAX_PROBLEM_NOTES: u8 = 8;

pub fn add(tracked: &TrackedPod, health: &ConsumerHealth, config: &Config, decision: &mut HoldDecision, now: Time) {
    let HoldDecision { status, change, wake } = decision;
    let (missing, ack_timeout) = match (&change.release, &*status) {
        (Some(release), _) => (&release.missing, None),
        (None, HoldStatus::Held(hold)) if tracked.first_seen_stopped.is_some() => {
            (&hold.missing, Some(hold.terms.ack_timeout))
        }
        _ => return,
    };
    if missing.is_empty() {
        return;
    }
    let mut problems: Vec<_> =
        missing.iter().filter_map(|consumer| Some(health.problem_of(consumer, config)?.bounded())).collect();
    problems.sort_by_key(|problem| problem.why == ConsumerState::Behind);
    // Without its cause, a symptom would mislead.
    let left_out = problems.split_off(problems.len().min(MAX_PROBLEMS));
    let has_its_cause_noted = |log: &&Undrained| left_out.iter().all(|problem| problem.consumer != log.consumer);
    let undrained: Vec<_> =
        tracked.logs.iter().flat_map(|logs| &logs.undrained).filter(has_its_cause_noted).cloned().collect();
    // A release is written anyway.
    if let (Some(ack_timeout), Some(stopped)) = (ack_timeout, tracked.first_seen_stopped) {
        let stored = &tracked.pod.hold;
        // Being slow or not yet connected is worth no write, unless a log is at stake.
        let is_worth_a_note = |problem: &ConsumerProblem| problem.detail.is_some();
        let has_new_problems = problems != stored.problems
            && tracked.reported.problem_notes < MAX_PROBLEM_NOTES
            && (!undrained.is_empty() || problems.iter().chain(&stored.problems).any(is_worth_a_note));
        let has_new_logs = !undrained.is_empty() && undrained != stored.undrained;
        if !(has_new_problems || has_new_logs) || tracked.requests.is_full {
            return;
        }
        let cannot_drain = undrained.iter().any(|log| !log.why.is_lag());
        let due = if cannot_drain { stopped } else { stopped + NOTE_AFTER.min(ack_timeout / 2) };
        if now < due {
            *wake = earliest(*wake, Some(due));
            return;
        }
    }
    change.undrained = (!undrained.is_empty()).then_some(undrained);
    change.problems = (!problems.is_empty() || !tracked.pod.hold.problems.is_empty()).then_some(problems);
}
