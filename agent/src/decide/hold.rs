//! Whether a pod is held, until when, and what must be written to say so.

use std::time::Duration;

use super::stop::StopTime;
use crate::model::{
    pod::Pod,
    state::{Consumer, HoldChange, Outcome, Release, StoredTerms, Terms, TermsChange},
    time::Time,
};

pub struct HoldInputs<'a> {
    pub pod: &'a Pod,
    /// The terms that the configuration and annotations give now.
    pub wanted: Option<&'a Terms>,
    /// Acknowledgements that this process has received, stored or not.
    pub received: &'a [Consumer],
    pub stop: StopTime,
    pub max_hold: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HoldStatus {
    /// Nothing selects the pod.
    Free,
    Held(Hold),
    /// Its deletion began before the finalizer was on.
    Missed,
    Ended {
        missed_acks: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub terms: Terms,
    /// Awaited consumers that have not acknowledged.
    pub missing: Vec<Consumer>,
    /// The latest that the hold can end, once the stop is known.
    pub deadline: Option<Time>,
    /// When it ends if nothing more is acknowledged.
    pub end: Option<Time>,
}

impl Hold {
    fn new(terms: Terms, inputs: &HoldInputs) -> Self {
        let HoldInputs { pod, received, stop, max_hold, .. } = *inputs;
        let is_missing = |consumer: &&Consumer| !pod.hold.acks.contains(consumer) && !received.contains(consumer);
        let missing: Vec<_> = terms.awaited(pod.phase).filter(is_missing).cloned().collect();
        let after = |wait: Duration| stop.time().map(|stopped| stopped + wait.min(max_hold));
        let deadline = after(terms.longest_wait(pod.phase));
        let end = if missing.is_empty() { after(terms.delay) } else { deadline };
        Self { terms, missing, deadline, end }
    }

    /// The hold as the pod alone shows it. A caller that has no configuration knows no `max_hold`.
    pub fn stored_on(pod: &Pod, stop: StopTime, max_hold: Duration) -> Option<Self> {
        let StoredTerms::Known(terms) = &pod.hold.terms else { return None };
        Some(Self::new(terms.clone(), &HoldInputs { pod, wanted: None, received: &[], stop, max_hold }))
    }
}

#[derive(Debug, PartialEq)]
pub struct HoldDecision {
    /// How things stand once `change` is stored.
    pub status: HoldStatus,
    pub change: HoldChange,
    pub wake: Option<Time>,
}

pub fn decide(inputs: &HoldInputs, now: Time) -> HoldDecision {
    let HoldInputs { pod, stop, max_hold, .. } = *inputs;
    let state = &pod.hold;
    let finalizer_off = state.finalizer.then_some(false);
    let idle = |status| HoldDecision { status, change: HoldChange::default(), wake: None };
    if let Some(release) = &state.release {
        let status = HoldStatus::Ended { missed_acks: release.outcome.is_none() || !release.missing.is_empty() };
        return HoldDecision {
            change: HoldChange { finalizer: finalizer_off, ..HoldChange::default() },
            ..idle(status)
        };
    }
    let Some(terms) = terms_in_force(inputs).filter(|_| !max_hold.is_zero() || stop.has_come(now)) else {
        return HoldDecision { change: cancel(pod, max_hold), ..idle(HoldStatus::Free) };
    };

    let hold = Hold::new(terms, inputs);
    let Hold { ref terms, ref missing, deadline, end } = hold;
    let has_passed = |time: Option<Time>| time.is_some_and(|time| time <= now || max_hold.is_zero());

    let ended = HoldStatus::Ended { missed_acks: !missing.is_empty() };
    let never_held = !state.finalizer && state.terms == StoredTerms::Absent;
    if never_held && has_passed(deadline) {
        return idle(ended);
    }
    if !state.finalizer && pod.deletion.is_some() {
        return idle(if has_passed(end) { ended } else { HoldStatus::Missed });
    }

    let worth_storing = |consumer: &&Consumer| !state.acks.contains(consumer) && may_await(pod, consumer);
    let mut change = HoldChange {
        acks: inputs.received.iter().filter(worth_storing).cloned().collect(),
        stopped: if let StopTime::Unstored(at) = stop { Some(at) } else { None },
        ..HoldChange::default()
    };
    if has_passed(end) {
        let outcome = match (terms.awaited(pod.phase).next().is_none(), missing.is_empty()) {
            (true, _) => Outcome::Delay,
            (false, true) => Outcome::Acked,
            (false, false) => Outcome::Expired,
        };
        change.finalizer = Some(false);
        change.release = Some(Release { outcome: Some(outcome), missing: hold.missing });
        return HoldDecision { status: ended, change, wake: None };
    }

    change.finalizer = (!state.finalizer).then_some(true);
    match &state.terms {
        StoredTerms::Absent => change.terms = TermsChange::Set(terms.clone()),
        // The pod may have stopped since it was seen, which would have frozen the stored terms.
        // Anything else goes first and unconditionally, so that a pod under constant edits can't delay it.
        StoredTerms::Known(stored) if stored != terms && change.is_empty() => {
            change.terms = TermsChange::Set(terms.clone());
            change.conditional = true;
        }
        _ => {}
    }
    let wake = if stop.has_come(now) { end } else { stop.time() };
    HoldDecision { status: HoldStatus::Held(hold), change, wake }
}

/// What the sweeper does: what an agent would have done `slack` ago, but only for a hold that blocks a deletion.
pub fn sweep(inputs: &HoldInputs, slack: Duration, now: Time) -> HoldDecision {
    let state = &inputs.pod.hold;
    let HoldDecision { status, change, wake } = decide(inputs, now - slack);
    if !state.finalizer || inputs.pod.deletion.is_none() {
        return HoldDecision { status, change: HoldChange::default(), wake: None };
    }
    let mut swept = HoldChange { stopped: change.stopped, ..HoldChange::default() };
    let needs_relabel = inputs.pod.lingering.as_ref().is_some_and(|lingering| !lingering.detach.relabels.is_empty());
    if needs_relabel && state.terms == StoredTerms::Absent {
        swept.terms = change.terms;
    }
    if change.finalizer == Some(false) {
        let missing = change.release.map(|release| release.missing).unwrap_or_default();
        swept.finalizer = Some(false);
        swept.release = state.release.is_none().then_some(Release { outcome: Some(Outcome::Swept), missing });
    }
    HoldDecision { status, change: swept, wake: wake.map(|wake| wake + slack) }
}

/// Whether an acknowledgement could still matter. Another version's terms may wait for anyone.
pub fn may_await(pod: &Pod, consumer: &Consumer) -> bool {
    match &pod.hold.terms {
        StoredTerms::Known(terms) if pod.terms_are_frozen() => {
            terms.awaited(pod.phase).any(|awaited| awaited == consumer)
        }
        _ => true,
    }
}

fn terms_in_force(inputs: &HoldInputs) -> Option<Terms> {
    match &inputs.pod.hold.terms {
        _ if inputs.pod.exempt => None,
        StoredTerms::Unreadable => Some(Terms { delay: inputs.max_hold, ..Terms::default() }),
        StoredTerms::Known(stored) if inputs.pod.terms_are_frozen() => Some(stored.clone()),
        _ => inputs.wanted.cloned(),
    }
}

/// Lets go without a mark, so that a later configuration can hold the pod again.
fn cancel(pod: &Pod, max_hold: Duration) -> HoldChange {
    let has_terms = pod.hold.terms != StoredTerms::Absent;
    HoldChange {
        finalizer: pod.hold.finalizer.then_some(false),
        terms: if has_terms { TermsChange::Clear } else { TermsChange::Keep },
        // Or it could arrive late, and end a hold that a later configuration began. A pod that stopped with no terms
        // has none to lose, and constant edits must not keep its finalizer on.
        conditional: (has_terms || !pod.terms_are_frozen()) && !max_hold.is_zero(),
        ..HoldChange::default()
    }
}

/// The write that ends a hold by hand.
pub fn manual_release(pod: &Pod) -> HoldChange {
    let missing = Hold::stored_on(pod, StopTime::NotYet, Duration::MAX).map(|hold| hold.missing).unwrap_or_default();
    let release = Release { outcome: Some(Outcome::Manual), missing };
    HoldChange { terms: TermsChange::Keep, release: pod.hold.release.is_none().then_some(release), ..withdrawal(pod) }
}

/// The write that ends a hold when podhold is uninstalled. It leaves no mark, so a later install holds the pod again.
pub fn withdrawal(pod: &Pod) -> HoldChange {
    let wakes_argo = pod.lingering.as_ref().is_some_and(|lingering| lingering.needs_wake);
    HoldChange { finalizer: Some(false), terms: TermsChange::Clear, wakes_argo, ..HoldChange::default() }
}

#[cfg(test)]
mod tests;
