//! The promises, as checks on each write and on each pod.

use std::time::Duration;

use super::server::SimPod;
use super::settings::{MAX_HOLD, PENDING_TIMEOUT, REFUSING, SLACK, TTL, UNTOUCHABLE};
use crate::hold::{HoldWrite, StoredTerms, Terms};
use crate::pod::{Phase, Role, Time};
use crate::{engine::request::Write, engine::snapshot::Snapshot, pending::PendingWrite};

/// A write, with what held when it was sent.
pub struct SentWrite {
    pub write: Write,
    pub role: Role,
    pub configured: Option<Terms>,
}

/// Returns what the write did, for the tally.
pub fn check_write(sent: &SentWrite, before: &Snapshot, after: &SimPod, now: Time) -> &'static str {
    let write = &sent.write;
    assert_ne!(
        &*before.id.namespace, UNTOUCHABLE,
        "promise 3: {write:?} to a pod that nothing selects"
    );
    match write {
        Write::Hold(write) => check_hold_change(sent, write, before, after, now),
        Write::Pending(PendingWrite::Flag(..) | PendingWrite::Unflag) => "flag",
        Write::Refusal(_) => "refusal noted",
        Write::Detach(_) => {
            assert!(
                before.deletion.is_some() && after.stopped.is_some(),
                "promise 4: detached early: {before:?}"
            );
            "detached"
        }
        Write::Ttl(_) | Write::Pending(PendingWrite::Remove(_)) => {
            let is_stuck = before.pending.flag.is_some()
                && before
                    .pending
                    .startup
                    .as_ref()
                    .is_some_and(|startup| startup.since + PENDING_TIMEOUT <= now);
            let is_spent = before.phase == Phase::Succeeded
                && !before.hold.finalizer
                && after.stopped.unwrap() + TTL <= now;
            assert!(
                is_stuck || is_spent,
                "promise 3: {write:?} at {now} to {before:?}"
            );
            "removal"
        }
    }
}

fn check_hold_change(
    sent: &SentWrite,
    write: &HoldWrite,
    before: &Snapshot,
    after: &SimPod,
    now: Time,
) -> &'static str {
    let hold = &after.pod.hold;
    assert!(
        hold.acks.iter().all(|ack| after.acks_sent.contains(ack)),
        "an acknowledgement that nobody sent"
    );
    if let Some(Some(terms)) = write.change.terms() {
        assert_eq!(
            Some(terms),
            sent.configured.as_ref(),
            "stale terms were written to {before:?}"
        );
    }
    let is_frozen = !after.terms_in_force.is_empty();
    assert!(
        !is_frozen || after.terms_in_force.contains(&hold.terms),
        "stale terms replaced frozen ones: {before:?}"
    );
    if !before.hold.finalizer || hold.finalizer || before.hold.release.is_some() {
        let has_new_terms =
            before.hold.terms != StoredTerms::Absent && before.hold.terms != hold.terms;
        return if has_new_terms {
            "terms changed"
        } else {
            "other"
        };
    }
    // A pod that has no terms of its own goes by the configuration.
    let in_force = after.terms_in_force.iter().map(|stored| match stored {
        StoredTerms::Known(terms) => Some(terms),
        _ => sent.configured.as_ref(),
    });
    if !is_frozen || in_force.clone().any(|terms| terms.is_none()) {
        assert!(
            sent.configured.is_none(),
            "promise 2: released before it stopped: {before:?}"
        );
        return "cancelled";
    }
    let assumed = before
        .deletion
        .map(|deletion| deletion + before.grace.min(MAX_HOLD));
    // With no stop stored, a clock that is behind by less than a prompt report's delay cannot be told from that delay.
    let is_prompt = |at: &Time| {
        before.hold.stopped.is_none() && before.status_written < Some(*at + Duration::from_secs(3))
    };
    let prompt_report = before.reported_stop.filter(is_prompt);
    let stopped = [
        after.reported_while_held.or(after.stopped),
        assumed,
        prompt_report,
    ]
    .into_iter()
    .flatten()
    .min()
    .unwrap()
        + if sent.role == Role::Agent {
            Duration::ZERO
        } else {
            SLACK
        };
    let is_due = |terms: &Terms| stopped + wait_under(terms, after) <= now;
    assert!(
        in_force.flatten().any(is_due),
        "promise 2: released early at {now}: {before:?} by {write:?}"
    );
    write
        .change
        .release()
        .map_or("unmarked", |release| release.outcome.unwrap().into())
}

fn wait_under(terms: &Terms, sim: &SimPod) -> Duration {
    let has_acked = |consumer| {
        sim.pod.hold.acks.contains(consumer) || sim.is_full && sim.acks_sent.contains(consumer)
    };
    if terms.wait_for.iter().all(has_acked) {
        terms.delay
    } else {
        terms.delay.max(terms.ack_timeout)
    }
    .min(MAX_HOLD)
}

#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    /// From when every process that is alive works without faults.
    pub recovered: Time,
    pub has_agent: bool,
    pub configured: Option<&'a Terms>,
}

pub fn check_pod(sim: &SimPod, conditions: &Conditions, now: Time) {
    let pod = &sim.pod;
    let Conditions {
        recovered,
        has_agent,
        configured,
    } = *conditions;
    assert!(
        sim.acks_promised
            .iter()
            .all(|ack| pod.hold.acks.contains(ack)),
        "promise 2: an acknowledgement was lost: {pod:?}"
    );
    // The end of the run shows that those that take no writes were released too.
    if now < recovered || [UNTOUCHABLE, REFUSING].contains(&&*pod.id.namespace) || sim.is_full {
        return;
    }
    assert!(
        !has_agent || pod.lingering.is_none(),
        "promise 4: its owner still sees it at {now}: {pod:?}"
    );
    let stored = if let StoredTerms::Known(terms) = &pod.hold.terms {
        Some(terms)
    } else {
        None
    };
    // The agent backs off from a writer that strips the finalizer again and again.
    if has_agent && sim.terms_in_force.is_empty() && sim.times_stripped < 3 {
        assert_eq!(
            (stored, pod.hold.finalizer),
            (configured, configured.is_some()),
            "stale terms stay on {pod:?}"
        );
    }
    // A stop with no time of its own counts from when a working process first sees it.
    let first_seen = pod
        .hold
        .stopped
        .unwrap_or(recovered.max(pod.deletion.unwrap_or_default() + SLACK));
    let stopped = match sim.stopped {
        Some(_) => Some(
            pod.hold
                .stopped
                .or(pod
                    .reported_stop
                    .filter(|at| Some(*at) == pod.status_written))
                .unwrap_or(first_seen),
        ),
        None => pod
            .deletion
            .map(|deletion| deletion + pod.grace.min(MAX_HOLD)),
    };
    let Some(stopped) = stopped.filter(|_| pod.hold.finalizer) else {
        return;
    };
    let end = stopped
        + stored
            .or(configured)
            .map_or(Duration::ZERO, |terms| wait_under(terms, sim));
    let due = match pod.deletion {
        _ if has_agent => end,
        Some(deletion) => end.max(deletion) + SLACK,
        // With no agent the finalizer stays, and blocks nothing.
        None => return,
    };
    assert!(
        now <= due.max(recovered) + Duration::from_millis(100),
        "promise 1: still held at {now}: {pod:?}"
    );
}
