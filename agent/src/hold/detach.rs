//! Makes a deleted pod look gone to its owner, while a hold keeps it.

use std::hash::Hash;

use super::state::is_kept_only_by_hold;
use crate::pod::{ARGO, BY_MARKER, KNOWN_OWNERS, KnownOwner, MAX_UID, Relabel, Time, WireMetadata};

/// Argo takes a pod for the step that this annotation names.
pub const ARGO_NODE_ID: &str = "workflows.argoproj.io/node-id";
/// No step has this ID.
pub const DELETED_NODE: &str = "deleted";
/// In one write. The next one takes any others.
const MAX_BLOCKED_OWNERS: usize = 8;

/// What is left to do for a pod that would have gone but for podhold's finalizer.
#[derive(Clone, Debug, PartialEq)]
pub struct Lingering {
    pub detach: Detach,
    /// An Argo step that waits for the pod's name goes on only if Argo sees the pod go.
    pub needs_wake: bool,
    /// When this process first saw the pod linger.
    pub since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Detach {
    pub relabels: Vec<&'static Relabel>,
    /// The UIDs of the owners whose deletion the pod blocks.
    pub blocked_owners: Vec<Box<str>>,
}

impl Detach {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Lingering {
    pub fn read(metadata: &WireMetadata) -> Option<Self> {
        // Until then the pod would be there anyway, and its owner may still need it.
        if !is_kept_only_by_hold(metadata) {
            return None;
        }
        let label = |key: &str| metadata.label(key);
        let is_owned_by = |known: &KnownOwner| {
            metadata
                .owner_references
                .iter()
                .any(|owner| KnownOwner::find(&owner.api_version, &owner.kind) == Some(known))
        };
        let of_known_owner = |known: &'static KnownOwner| {
            let relabel = known.relabel.as_ref()?;
            let is_orphan = metadata.owner_references.is_empty() && label(relabel.marker).is_some();
            (is_orphan || is_owned_by(known)).then_some(relabel)
        };
        let mut relabels: Vec<&Relabel> = KNOWN_OWNERS.iter().filter_map(of_known_owner).collect();
        relabels.extend(
            BY_MARKER
                .iter()
                .filter(|relabel| label(relabel.marker).is_some()),
        );

        let is_argos = relabels.contains(&&ARGO) && label(ARGO.key).is_some();
        let is_woken = metadata
            .annotations
            .get(ARGO_NODE_ID)
            .is_some_and(|id| id == DELETED_NODE);
        relabels.retain(|relabel| {
            label(relabel.key) != relabel.value && (**relabel != ARGO || is_argos && !is_woken)
        });
        let blocked = metadata
            .owner_references
            .iter()
            .filter(|owner| owner.block_owner_deletion && owner.uid.len() <= MAX_UID);
        let detach = Detach {
            relabels,
            blocked_owners: blocked
                .take(MAX_BLOCKED_OWNERS)
                .map(|owner| owner.uid.as_str().into())
                .collect(),
        };
        let needs_wake = is_argos && !(is_woken && label(ARGO.key) == Some("false"));
        (needs_wake || !detach.is_empty()).then_some(Self {
            detach,
            needs_wake,
            since: Time::default(),
        })
    }

    pub fn is_hidden_from_argo(&self) -> bool {
        self.needs_wake && !self.detach.relabels.contains(&&ARGO)
    }
}
