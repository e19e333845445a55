//! Whether a pod is held, until when, and what must be written to say so.

use std::time::Duration;

use super::{
    pod::Pod,
    state::{Consumer, HoldChange, Outcome, Release, StoredTerms, Terms, TermsChange},
    stop::Stop,
    time::Time,
};

pub struct Facts<'a> {
    pub pod: &'a Pod,
    /// The terms that the configuration and annotations give now.
    pub wanted: Option<&'a Terms>,
    /// Acknowledgements that this process has received, stored or not.
    pub received: &'a [Consumer],
    pub stop: Stop,
    pub max_hold: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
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
}

#[derive(Debug, PartialEq)]
pub struct Step {
    /// How things stand once `change` is stored.
    pub standing: Standing,
    pub change: HoldChange,
    pub wake: Option<Time>,
}

pub fn decide(facts: &Facts, now: Time) -> Step {
    let Facts { pod, stop, max_hold, .. } = *facts;
    let state = &pod.hold;
    let finalizer_off = state.finalizer.then_some(false);
    let idle = |standing| Step { standing, change: HoldChange::default(), wake: None };
    if let Some(release) = &state.release {
        let standing = Standing::Ended { missed_acks: release.outcome.is_none() || !release.missing.is_empty() };
        return Step { change: HoldChange { finalizer: finalizer_off, ..HoldChange::default() }, ..idle(standing) };
    }
    let Some(terms) = terms_in_force(facts).filter(|_| !max_hold.is_zero() || stop.has_come(now)) else {
        return Step { change: cancel(pod, max_hold), ..idle(Standing::Free) };
    };

    let acked = |consumer: &&Consumer| state.acks.contains(consumer) || facts.received.contains(consumer);
    let awaited: Vec<_> = terms.awaited(pod.phase).cloned().collect();
    let missing: Vec<Consumer> = awaited.iter().filter(|consumer| !acked(consumer)).cloned().collect();
    let after = |wait: Duration| stop.time().map(|stopped| stopped + wait.min(max_hold));
    let deadline = after(terms.longest_wait(pod.phase));
    let end = if missing.is_empty() { after(terms.delay) } else { deadline };
    let has_passed = |time: Option<Time>| time.is_some_and(|time| time <= now || max_hold.is_zero());

    let ended = Standing::Ended { missed_acks: !missing.is_empty() };
    let never_held = !state.finalizer && state.terms == StoredTerms::Absent;
    if never_held && has_passed(deadline) {
        return idle(ended);
    }
    if !state.finalizer && pod.deletion.is_some() {
        return idle(if has_passed(end) { ended } else { Standing::Missed });
    }

    let worth_storing = |consumer: &&Consumer| !state.acks.contains(consumer) && may_await(pod, consumer);
    let mut change = HoldChange {
        acks: facts.received.iter().filter(worth_storing).cloned().collect(),
        stopped: if let Stop::FirstSeen(at) = stop { Some(at) } else { None },
        ..HoldChange::default()
    };
    if has_passed(end) {
        let outcome = match (awaited.is_empty(), missing.is_empty()) {
            (true, _) => Outcome::Delay,
            (false, true) => Outcome::Acked,
            (false, false) => Outcome::Expired,
        };
        change.finalizer = Some(false);
        change.release = Some(Release { outcome: Some(outcome), missing });
        return Step { standing: ended, change, wake: None };
    }

    change.finalizer = (!state.finalizer).then_some(true);
    match &state.terms {
        StoredTerms::Absent => change.terms = TermsChange::Set(terms.clone()),
        // The pod may have stopped since it was seen, which would have frozen the stored terms.
        // Anything else goes first and unguarded, so that a pod under constant edits can't delay it.
        StoredTerms::Known(stored) if *stored != terms && change.is_empty() => {
            change.terms = TermsChange::Set(terms.clone());
            change.guarded = true;
        }
        _ => {}
    }
    let wake = if stop.has_come(now) { end } else { stop.time() };
    Step { standing: Standing::Held(Hold { terms, missing, deadline }), change, wake }
}

/// What the sweeper does: what an agent would have done `slack` ago, but only to end a hold that blocks a deletion.
pub fn sweep(facts: &Facts, slack: Duration, now: Time) -> Step {
    let state = &facts.pod.hold;
    let Step { standing, change, wake } = decide(facts, now - slack);
    if !state.finalizer || facts.pod.deletion.is_none() {
        return Step { standing, change: HoldChange::default(), wake: None };
    }
    let mut swept = HoldChange { stopped: change.stopped, ..HoldChange::default() };
    if change.finalizer == Some(false) {
        let missing = change.release.map(|release| release.missing).unwrap_or_default();
        swept.finalizer = Some(false);
        swept.release = state.release.is_none().then_some(Release { outcome: Some(Outcome::Swept), missing });
    }
    Step { standing, change: swept, wake: wake.map(|wake| wake + slack) }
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

fn terms_in_force(facts: &Facts) -> Option<Terms> {
    match &facts.pod.hold.terms {
        _ if facts.pod.exempt => None,
        StoredTerms::Unreadable => Some(Terms { delay: facts.max_hold, ..Terms::default() }),
        StoredTerms::Known(stored) if facts.pod.terms_are_frozen() => Some(stored.clone()),
        _ => facts.wanted.cloned(),
    }
}

/// Lets go without a mark, so that a later configuration can hold the pod again.
fn cancel(pod: &Pod, max_hold: Duration) -> HoldChange {
    let has_terms = pod.hold.terms != StoredTerms::Absent;
    HoldChange {
        finalizer: pod.hold.finalizer.then_some(false),
        terms: if has_terms { TermsChange::Clear } else { TermsChange::Keep },
        guarded: has_terms && !max_hold.is_zero(),
        ..HoldChange::default()
    }
}

/// Who a pod's stored terms still wait for.
pub fn missing_on(pod: &Pod) -> Vec<Consumer> {
    let StoredTerms::Known(terms) = &pod.hold.terms else { return vec![] };
    terms.awaited(pod.phase).filter(|consumer| !pod.hold.acks.contains(consumer)).cloned().collect()
}

/// The write that ends a hold by hand.
pub fn manual_release(pod: &Pod) -> HoldChange {
    let release = Release { outcome: Some(Outcome::Manual), missing: missing_on(pod) };
    HoldChange {
        finalizer: Some(false),
        release: pod.hold.release.is_none().then_some(release),
        ..HoldChange::default()
    }
}

#[cfg(test)]
mod tests;
