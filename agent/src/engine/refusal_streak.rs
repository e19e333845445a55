//! Notices a flag, a removal or a detaching that keeps being refused, and keeps the pod's condition in step with that.

use super::refusal::{Attempt, Refusal};
use super::request::{Failed, Write};
use super::snapshot::Snapshot;
use crate::{kube::Failure, pod::Responsibility};

/// A webhook that restarts refuses once or twice.
const LASTING: u8 = 3;

#[derive(Default)]
pub struct Refusals {
    streak: Option<Box<RefusalStreak>>,
    /// This process has set the condition, so it also clears it.
    owns_condition: bool,
}

struct RefusalStreak {
    latest: Refusal,
    count: u8,
    /// The condition gets one try, so that it never stands in the way of the change itself.
    was_tried: bool,
}

impl Refusals {
    /// Takes the result of any write. Returns a refusal at the moment when it begins to count as lasting.
    pub fn on_reply(&mut self, write: &Write, failed: Option<&Failed>) -> Option<Refusal> {
        match (
            write,
            failed.map(|failed| (failed.failure, &failed.message)),
        ) {
            (_, Some((Failure::Unavailable { .. }, _))) => {}
            (Write::Refusal(refusal), _) => {
                self.owns_condition |= refusal.is_some();
                if let Some(streak) = &mut self.streak {
                    streak.was_tried = true;
                }
            }
            (_, Some((Failure::Refused | Failure::TooLarge, words))) => {
                let latest = Refusal::new(write.attempt()?, words);
                let streak = self.streak.get_or_insert_with(|| {
                    RefusalStreak {
                        latest: latest.clone(),
                        count: 0,
                        was_tried: false,
                    }
                    .into()
                });
                streak.latest = latest;
                streak.count = streak.count.saturating_add(1);
                return (streak.count == LASTING).then(|| streak.latest.clone());
            }
            (_, None) if write.attempt().is_some() => self.streak = None,
            _ => {}
        }
        None
    }

    pub fn is_lasting(&self) -> bool {
        self.streak
            .as_ref()
            .is_some_and(|streak| streak.count >= LASTING)
    }

    /// `attempt` is what podhold is trying to do to the pod now.
    pub fn keep_for(&mut self, attempt: Option<Attempt>) {
        self.streak
            .take_if(|streak| Some(streak.latest.attempt) != attempt);
    }

    pub fn write(
        &self,
        pod: &Snapshot,
        attempt: Option<Attempt>,
        responsibility: Responsibility,
    ) -> Option<Write> {
        let shown = pod.refusal.as_ref().map(|shown| shown.attempt);
        match self
            .streak
            .as_ref()
            .filter(|streak| Some(streak.latest.attempt) == attempt && self.is_lasting())
        {
            Some(streak) => (shown != attempt && !streak.was_tried)
                .then(|| Write::Refusal(Some(streak.latest.clone()))),
            // While a new configuration spreads, the sweeper's may not be the agent's.
            None if responsibility != Responsibility::Primary && !self.owns_condition => None,
            None => (shown.is_some() && shown != attempt).then_some(Write::Refusal(None)),
        }
    }
}
