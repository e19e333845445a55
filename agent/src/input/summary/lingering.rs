//! Reads from the metadata of a deleted pod what its owner still sees of it.

use super::wire::WireMetadata;
use crate::model::{
    detach::{ARGO_NODE_ID, DELETED_NODE, Detach, Lingering},
    owner::{AIRFLOW, ARGO, KNOWN_OWNERS, KnownOwner, MAX_UID, Relabel},
    state::FINALIZER,
    time::Time,
};

/// In one write. The next one takes any others.
const MAX_BLOCKED_OWNERS: usize = 8;

pub fn of(metadata: &WireMetadata) -> Option<Lingering> {
    // Until then the pod would be there anyway, and its owner may still need it.
    if metadata.deletion_grace_period_seconds != Some(0) || metadata.finalizers != [FINALIZER] {
        return None;
    }
    let label = |key: &str| metadata.labels.get(key).map(String::as_str);
    let is_owned_by = |known: &KnownOwner| {
        metadata.owner_references.iter().any(|owner| KnownOwner::find(&owner.api_version, &owner.kind) == Some(known))
    };
    let of_known_owner = |known: &'static KnownOwner| {
        let relabel = known.relabel.as_ref()?;
        let is_orphan = metadata.owner_references.is_empty() && label(relabel.marker).is_some();
        (is_orphan || is_owned_by(known)).then_some(relabel)
    };
    let mut relabels: Vec<&Relabel> = KNOWN_OWNERS.iter().filter_map(of_known_owner).collect();
    relabels.extend(label(AIRFLOW.marker).map(|_| &AIRFLOW));

    let is_argos = relabels.contains(&&ARGO) && label(ARGO.key).is_some();
    let is_woken = metadata.annotations.get(ARGO_NODE_ID).is_some_and(|id| id == DELETED_NODE);
    relabels.retain(|relabel| label(relabel.key) != relabel.value && (**relabel != ARGO || is_argos && !is_woken));
    let blocked =
        metadata.owner_references.iter().filter(|owner| owner.block_owner_deletion && owner.uid.len() <= MAX_UID);
    let detach = Detach {
        relabels,
        blocked_owners: blocked.take(MAX_BLOCKED_OWNERS).map(|owner| owner.uid.as_str().into()).collect(),
    };
    let needs_wake = is_argos && !(is_woken && label(ARGO.key) == Some("false"));
    (needs_wake || !detach.is_empty()).then_some(Lingering { detach, needs_wake, since: Time::default() })
}
