//! How far a pod that has not started has come.

use crate::{pending::cause::Diagnosis, pod::Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Startup {
    /// When the pod was bound, or an init container last succeeded or first failed; with no node, when it was created
    /// or ungated.
    pub since: Time,
    pub progress: StartupProgress,
    pub problem: StartupProblem,
    pub scheduling: Scheduling,
    /// The container that a reported problem is about.
    pub container: Option<Box<str>>,
    /// The pod's sandbox is ready, so its volumes, devices and network are too.
    pub has_sandbox: bool,
    /// The pod has no node, and has PersistentVolumeClaims.
    pub has_claims: bool,
    /// The scheduler has picked a node, and is making room or a volume there.
    pub is_nominated: bool,
    /// A pod with no node has a ResourceClaim that has not been made from its template.
    pub needs_devices: bool,
}

/// The times that `since` comes from, as the status gives them. They may be on the node's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StartupProgress {
    pub bound: Option<Time>,
    pub init_succeeded: Option<Time>,
    /// An init container's first failure, while the status still shows it. Its next try gets a whole timeout.
    pub init_failed: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheduling {
    Gated,
    /// The pod's gates are gone, and the scheduler has not looked at it since.
    JustUngated,
    Unscheduled,
    Bound {
        /// A kubelet has taken the pod up.
        admitted: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum StartupProblem {
    /// An init container runs and has never failed.
    None,
    /// An init container runs, since this time, after a failure.
    Retrying(Time),
    Reported(Diagnosis),
    /// The status shows no error and no sandbox: only Events can tell why.
    Unexplained,
}

impl Startup {
    pub fn is_admitted(&self) -> bool {
        self.scheduling == Scheduling::Bound { admitted: true }
    }

    pub fn is_bound(&self) -> bool {
        matches!(self.scheduling, Scheduling::Bound { .. })
    }
}
