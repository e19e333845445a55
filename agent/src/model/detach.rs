//! Makes a deleted pod look gone to its owner, while a hold keeps it.

use super::{
    owner::{ARGO, Relabel},
    time::Time,
};

/// Argo takes a pod for the step that this annotation names.
pub const ARGO_NODE_ID: &str = "workflows.argoproj.io/node-id";
/// No step has this ID.
pub const DELETED_NODE: &str = "deleted";

/// What is left to do for a pod that would have gone but for podhold's finalizer.
#[derive(Clone, Debug, PartialEq)]
pub struct Lingering {
    pub detach: Detach,
    /// An Argo step that waits for the pod's name goes on only if Argo sees the pod go.
    pub needs_wake: bool,
    /// When this process first saw it so.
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
    pub fn is_hidden_from_argo(&self) -> bool {
        self.needs_wake && !self.detach.relabels.contains(&&ARGO)
    }
}
