//! The little that podhold keeps of a pod.

use std::{sync::Arc, time::Duration};

use super::{
    detach::Lingering,
    labels::Labels,
    owner::{AwaitedOwner, Owner},
    pending::{Flag, Startup},
    phase::Phase,
    refusal::Refusal,
    state::HoldState,
    time::Time,
};

pub const ANNOTATION_PREFIX: &str = "podhold.io/";

/// No node runs so many, but the API server takes a pod with thousands.
pub const MAX_POD_CONTAINERS: usize = 256;

pub type Uid = Arc<str>;

/// What a request needs to reach exactly this pod, and not a successor of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct PodRef {
    pub uid: Uid,
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub resource_version: u64,
    /// For a mirror pod, the UID by which its kubelet knows it.
    pub static_uid: Option<Box<str>>,
}

impl PodRef {
    /// The UID that its Events have, and by which `kubectl describe` looks for them.
    pub fn event_uid(&self) -> &str {
        self.static_uid.as_deref().unwrap_or(&self.uid)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodRef,
    pub node: Option<Box<str>>,
    pub owner: Option<Owner>,
    /// A hash of its owner's UID; 0 with no owner.
    pub owner_id: u64,
    /// Present once the pod has finished.
    pub awaited_owner: Option<Box<AwaitedOwner>>,
    /// A mirror pod or one of podhold's own.
    pub exempt: bool,
    pub labels: Labels,
    /// The users' `podhold.io/` annotations, condensed and without the prefix.
    pub overrides: Box<[(Box<str>, Box<str>)]>,
    /// All the users' annotations as a JSON object, for consumers. The engine drops it to stay in budget.
    pub annotations: Option<Box<str>>,
    pub phase: Phase,
    /// The deletionTimestamp.
    pub deletion: Option<Time>,
    pub grace: Duration,
    /// When a terminal pod stopped, by the kubelet's clock.
    pub reported_stop: Option<Time>,
    /// When the writer of a terminal phase last changed the status, by the API server's clock.
    pub status_written: Option<Time>,
    /// At most [`MAX_POD_CONTAINERS`].
    pub containers: Box<[Container]>,
    /// Present until the pod is reported as started.
    pub startup: Option<Box<Startup>>,
    /// It has the `activeDeadlineSeconds` by which podhold fails a pod.
    pub has_fail_deadline: bool,
    pub hold: HoldState,
    pub flag: Option<Box<Flag>>,
    pub lingering: Option<Box<Lingering>>,
    pub refusal: Option<Box<Refusal>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub name: Box<str>,
    /// The runtime's ID of the latest run, without its scheme.
    pub id: Option<Box<str>>,
    pub previous_id: Option<Box<str>>,
    pub restarts: u32,
    pub is_running: bool,
}

impl Container {
    pub fn has_run(&self) -> bool {
        self.id.is_some() || self.previous_id.is_some() || self.restarts > 0
    }

    pub fn id_of(&self, restart: u32) -> Option<&str> {
        match self.restarts.checked_sub(restart)? {
            0 => self.id.as_deref(),
            1 => self.previous_id.as_deref(),
            _ => None,
        }
    }
}

impl Pod {
    /// From here on the configuration no longer changes the hold's terms.
    pub fn terms_are_frozen(&self) -> bool {
        self.phase.is_terminal() || self.deletion.is_some()
    }
}

impl std::fmt::Display for PodRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
