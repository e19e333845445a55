//! Backs off from a writer that keeps removing the finalizer, such as a second podhold with other rules.

use std::time::Duration;

use super::state::HoldWrite;
use crate::pod::{Backoff, Time};

/// A controller that overwrites the finalizers by accident does so once or twice.
const PROMPT_ADDS: u8 = 3;
const BACKOFF: Backoff = Backoff {
    first: Duration::from_secs(10),
    max: Duration::from_secs(300),
};
/// A finalizer that stayed on this long was not contested.
const UNCONTESTED: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct FinalizerConflict {
    adds_in_a_row: u8,
    last_add: Time,
    /// Kept apart from `last_add`, since the watch can show an add and its strip before the add is answered.
    seen_on: Time,
}

impl FinalizerConflict {
    pub fn on_write(&mut self, write: &HoldWrite, now: Time) {
        let Some(is_add) = write.finalizer() else {
            return;
        };
        self.adds_in_a_row = if is_add {
            self.adds_in_a_row.saturating_add(1)
        } else {
            0
        };
        self.last_add = now;
    }

    pub fn on_change(&mut self, is_on: bool, now: Time) {
        if is_on {
            self.seen_on = now;
        } else if self.seen_on + UNCONTESTED < now {
            self.adds_in_a_row = 0;
        }
    }

    /// Returns when the finalizer may go on again, if not now.
    pub fn blocks_until(&self, now: Time) -> Option<Time> {
        let delayed_adds = self.adds_in_a_row.checked_sub(PROMPT_ADDS)?;
        let until = self.last_add + BACKOFF.delay(delayed_adds.into());
        (now < until).then_some(until)
    }
}
