//! Whether a pod is held, until when, and what must be written to say so.

use std::time::Duration;

use super::state::{HoldChange, HoldState, HoldWrite, Outcome, Release, StoredTerms};
use super::{settings::Terms, stop::StopTime};
use crate::pod::{Consumer, Phase, Pod, Time};

pub struct HoldInputs<'a> {
    pub pod: &'a Pod,
    pub stored: &'a HoldState,
    /// The finalizer is on, or a dry run would have put it on.
    pub is_held: bool,
    /// The terms that the configuration and annotations give now.
    pub wanted: Option<&'a Terms>,
    /// Acknowledgements that this process has received, stored or not.
    pub received: &'a [Consumer],
    pub stop: StopTime,
    pub max_hold: Duration,
}

impl<'a> HoldInputs<'a> {
    /// Returns the inputs of a process that knows only what the pod shows.
    /// One that has no configuration knows no `max_hold`.
    pub fn at_first_sight(
        pod: &'a Pod,
        stored: &'a HoldState,
        max_hold: Duration,
        now: Time,
    ) -> Self {
        let stop = StopTime::at_first_sight(pod, stored, max_hold, now);
        Self {
            pod,
            stored,
            is_held: stored.finalizer,
            wanted: None,
            received: &[],
            stop,
            max_hold,
        }
    }

    pub fn stored_hold(&self) -> Option<Hold> {
        self.stored
            .terms
            .known()
            .map(|terms| self.hold(terms.clone()))
    }

    fn hold(&self, terms: Terms) -> Hold {
        let Self {
            pod,
            stored,
            received,
            stop,
            max_hold,
            ..
        } = *self;
        let is_missing =
            |consumer: &&Consumer| !stored.acks.contains(consumer) && !received.contains(consumer);
        let missing: Vec<_> = terms
            .awaited(pod.phase)
            .filter(is_missing)
            .cloned()
            .collect();
        let after = |wait: Duration| stop.time().map(|stopped| stopped + wait.min(max_hold));
        let deadline = after(terms.longest_wait(pod.phase));
        let end = if missing.is_empty() {
            after(terms.delay)
        } else {
            deadline
        };
        Hold {
            terms,
            missing,
            deadline,
            end,
        }
    }

    fn terms_in_force(&self) -> Option<Terms> {
        match &self.stored.terms {
            _ if self.pod.exempt => None,
            StoredTerms::Unreadable => Some(Terms {
                delay: self.max_hold,
                ..Terms::default()
            }),
            StoredTerms::Known(stored) if self.pod.is_ending() => Some(stored.clone()),
            _ => self.wanted.cloned(),
        }
    }

    /// Returns a write of what this process knows and the pod does not show yet.
    fn unstored_facts(&self) -> HoldWrite {
        let is_news = |consumer: &&Consumer| {
            !self.stored.acks.contains(consumer) && self.stored.may_await(self.pod, consumer)
        };
        HoldWrite {
            acks: self.received.iter().filter(is_news).cloned().collect(),
            stopped: self.stop.unstored(),
            ..HoldWrite::default()
        }
    }

    /// Adds to the write what it takes for the pod to have the finalizer and these terms.
    fn store_terms(&self, terms: &Terms, write: &mut HoldWrite) {
        match &self.stored.terms {
            StoredTerms::Absent if !self.is_held => {
                write.change = HoldChange::Begin(Some(terms.clone()))
            }
            _ if !self.is_held => write.change = HoldChange::Begin(None),
            StoredTerms::Absent => write.change = HoldChange::SetTerms(terms.clone()),
            // The pod may have stopped since it was seen, which would have frozen the stored terms.
            // Anything else goes first and unconditionally, so that a pod under constant edits can't delay it.
            StoredTerms::Known(old) if old != terms && write.is_empty() => {
                write.change = HoldChange::SetTerms(terms.clone());
                write.conditional = true;
            }
            StoredTerms::Known(_) | StoredTerms::Unreadable => {}
        }
    }

    /// Lets go without a mark, so that a later configuration can hold the pod again.
    fn cancel(&self) -> HoldWrite {
        let has_terms = self.stored.terms != StoredTerms::Absent;
        let change = match (self.is_held, has_terms) {
            (true, false) if self.stored.finalizer => HoldChange::RemoveFinalizer,
            (true, _) => HoldChange::Cancel,
            (false, true) => HoldChange::ClearTerms,
            (false, false) => HoldChange::Keep,
        };
        // An unconditional write could arrive late, and end a hold that a later configuration began. A pod that stopped
        // with no terms has none to lose, and constant edits must not keep its finalizer on.
        HoldWrite {
            conditional: (has_terms || !self.pod.is_ending()) && !self.max_hold.is_zero(),
            ..change.into()
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum HoldStatus {
    /// Nothing selects the pod.
    Free,
    Held(Hold),
    /// The pod's deletion began before the finalizer was on.
    Missed,
    Ended {
        /// A consumer did not acknowledge, or a log was lost. A TTL then waits for `afterMissedAck`.
        missed_anything: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub terms: Terms,
    /// Awaited consumers that have not acknowledged.
    pub missing: Vec<Consumer>,
    /// The latest that the hold can end, once the stop is known.
    pub deadline: Option<Time>,
    /// When the hold ends if nothing more is acknowledged.
    pub end: Option<Time>,
}

impl Hold {
    fn into_release(self, phase: Phase) -> Release {
        let outcome = if self.terms.awaited(phase).next().is_none() {
            Outcome::Delay
        } else if self.missing.is_empty() {
            Outcome::Acked
        } else {
            Outcome::Expired
        };
        Release {
            outcome: Some(outcome),
            missing: self.missing,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct HoldDecision {
    /// How things stand once `write` is stored.
    pub status: HoldStatus,
    pub write: HoldWrite,
    pub wake: Option<Time>,
}

impl HoldDecision {
    /// Returns a decision that no passing of time will change.
    fn settled(status: HoldStatus, write: HoldWrite) -> Self {
        Self {
            status,
            write,
            wake: None,
        }
    }
}

pub fn decide(inputs: &HoldInputs, now: Time) -> HoldDecision {
    if let Some(release) = &inputs.stored.release {
        return after_release(inputs.stored, release);
    }
    // With `maxHold: 0s` a hold ends at once: a stopped pod is released, and any other is let go.
    let is_turned_off = inputs.max_hold.is_zero();
    let terms = match inputs.terms_in_force() {
        Some(terms) if !is_turned_off || inputs.stop.has_come(now) => terms,
        _ => return HoldDecision::settled(HoldStatus::Free, inputs.cancel()),
    };

    let hold = inputs.hold(terms);
    let has_passed = |time: Option<Time>| time.is_some_and(|time| time <= now || is_turned_off);
    let is_over = has_passed(hold.end);
    let ended = HoldStatus::Ended {
        missed_anything: !hold.missing.is_empty() || inputs.stored.has_lost_logs,
    };
    if !inputs.is_held {
        let was_never_held = inputs.stored.terms == StoredTerms::Absent;
        let is_deleted = inputs.pod.deletion.is_some();
        let is_too_late_to_begin = was_never_held && has_passed(hold.deadline);
        let needs_no_hold = is_deleted && is_over;
        if is_too_late_to_begin || needs_no_hold {
            return HoldDecision::settled(ended, HoldWrite::default());
        }
        // The API server lets no finalizer onto a pod that is being deleted.
        if is_deleted {
            return HoldDecision::settled(HoldStatus::Missed, HoldWrite::default());
        }
    }

    let mut write = inputs.unstored_facts();
    if is_over {
        write.change = HoldChange::Release(hold.into_release(inputs.pod.phase));
        return HoldDecision::settled(ended, write);
    }
    inputs.store_terms(&hold.terms, &mut write);
    let wake = match inputs.stop.has_come(now) {
        true => hold.end,
        false => inputs.stop.time(),
    };
    HoldDecision {
        status: HoldStatus::Held(hold),
        write,
        wake,
    }
}

/// A hold that has ended stays so, even if somebody puts the finalizer back.
fn after_release(stored: &HoldState, release: &Release) -> HoldDecision {
    let change = match stored.finalizer {
        true => HoldChange::RemoveFinalizer,
        false => HoldChange::Keep,
    };
    // The sweeper may have stored an acknowledgement while the release was on its way.
    let is_any_missing = release
        .missing
        .iter()
        .any(|consumer| !stored.acks.contains(consumer));
    let missed_anything = release.outcome.is_none() || is_any_missing || stored.has_lost_logs;
    HoldDecision::settled(HoldStatus::Ended { missed_anything }, change.into())
}

/// Decides what an agent would have `slack` ago, but only for a hold that blocks a deletion.
/// With `needs_terms`, a pod that has none gets them: detaching is about to change the label that its rule selects it by.
pub fn sweep(inputs: &HoldInputs, slack: Duration, needs_terms: bool, now: Time) -> HoldDecision {
    let stored = inputs.stored;
    let HoldDecision {
        status,
        write,
        wake,
    } = decide(inputs, now - slack);
    if !stored.finalizer || inputs.pod.deletion.is_none() {
        return HoldDecision::settled(status, HoldWrite::default());
    }
    let swept = |missing| {
        let outcome = Some(Outcome::Swept);
        HoldChange::Release(Release { outcome, missing })
    };
    let change = match write.change {
        HoldChange::SetTerms(_) if needs_terms && stored.terms == StoredTerms::Absent => {
            write.change
        }
        HoldChange::Keep
        | HoldChange::Begin(_)
        | HoldChange::SetTerms(_)
        | HoldChange::ClearTerms => HoldChange::Keep,
        HoldChange::RemoveFinalizer if stored.release.is_some() => HoldChange::RemoveFinalizer,
        HoldChange::Release(release) => swept(release.missing),
        // The pod is being deleted, so it can't be held again, and its end may be marked for good.
        HoldChange::Cancel | HoldChange::RemoveFinalizer => swept(vec![]),
    };
    let write = HoldWrite {
        stopped: write.stopped,
        ..change.into()
    };
    HoldDecision {
        status,
        write,
        wake: wake.map(|wake| wake + slack),
    }
}

impl HoldState {
    /// Returns true if an acknowledgement could still matter. Another version's terms may wait for anyone.
    pub fn may_await(&self, pod: &Pod, consumer: &Consumer) -> bool {
        match self.terms.known() {
            Some(terms) if pod.is_ending() => {
                terms.awaited(pod.phase).any(|awaited| awaited == consumer)
            }
            _ => true,
        }
    }

    /// Returns the change that ends the hold by hand.
    pub fn manual_release(&self, pod: &Pod) -> HoldChange {
        if self.release.is_some() {
            return HoldChange::RemoveFinalizer;
        }
        let awaited = self
            .terms
            .known()
            .into_iter()
            .flat_map(|terms| terms.awaited(pod.phase));
        let missing = awaited
            .filter(|consumer| !self.acks.contains(consumer))
            .cloned()
            .collect();
        HoldChange::Release(Release {
            outcome: Some(Outcome::Manual),
            missing,
        })
    }
}

#[cfg(test)]
mod tests;
