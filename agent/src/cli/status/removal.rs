//! Finds out from a pod's Events whether podhold has failed or deleted it.

use super::report::Reason;
use crate::cli::events::ListedEvent;
use crate::engine::Snapshot;
use crate::kube::RemovalReason;
use crate::pod::{parse_variant, sanitize};

pub fn of(pod: &Snapshot, events: &[ListedEvent]) -> Option<Reason> {
    let is_own = |event: &&ListedEvent| event.involved_object.uid == pod.id.uid;
    if let Some(removal) = latest(events.iter().filter(is_own)) {
        return Some(removal);
    }
    // Events go after an hour.
    let was_failed = pod.pending.has_fail_deadline && pod.pending.flag.is_some();
    was_failed.then(|| Reason {
        source: None,
        message: "Failed by podhold: it was stuck in Pending".into(),
        at: None,
    })
}

pub fn latest<'a>(events: impl Iterator<Item = &'a ListedEvent>) -> Option<Reason> {
    let removals = events.filter(|event| parse_variant::<RemovalReason>(&event.reason).is_ok());
    let event = removals.last()?;
    Some(Reason {
        source: None,
        message: sanitize(&event.message, 1024),
        at: event.last_timestamp,
    })
}
