//! What is known of a pod that has not started, and the flag that marks a stuck one.

use super::{
    text::{parse_variant, sanitize},
    time::Time,
};

pub const STUCK_LABEL: &str = "podhold.io/stuck";
pub const STUCK_CONDITION: &str = "podhold.io/Stuck";
/// Leaves room for podhold's own words in an Event of 1,024 bytes.
pub const MAX_MESSAGE: usize = 800;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str)]
pub enum Cause {
    InvalidImage,
    ImagePull,
    ContainerConfig,
    Volume,
    Network,
    Device,
    InitFailing,
    Slow,
    Unschedulable,
    Gated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum PendingAction {
    Flag,
    Fail,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Diagnosis {
    pub cause: Cause,
    /// The kubelet's or scheduler's own words.
    pub message: String,
}

/// How far a pod that has not started has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Startup {
    /// When it was bound, or an init container last succeeded or first failed; with no node, when it was created or ungated.
    pub since: Time,
    pub progress: StartupProgress,
    pub problem: StartupProblem,
    pub scheduling: Scheduling,
    /// The container that a reported problem is about.
    pub container: Option<Box<str>>,
    /// Its sandbox is ready, so its volumes, devices and network are too.
    pub has_sandbox: bool,
    /// It has no node, and has PersistentVolumeClaims.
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
    /// Its gates are gone, and the scheduler has not looked at it since.
    JustUngated,
    Unscheduled,
    Bound {
        /// A kubelet has taken it up.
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

/// The label and the condition, each of which another writer may have removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub label: Option<Cause>,
    pub condition: Option<Diagnosis>,
    /// The sweeper has written to the pod later than any agent, so the flag is the sweeper's to count and clear.
    pub by_sweeper: bool,
}

impl Startup {
    pub fn is_bound(&self) -> bool {
        matches!(self.scheduling, Scheduling::Bound { .. })
    }
}

impl Diagnosis {
    pub fn new(cause: Cause, message: &str) -> Self {
        Self { cause, message: sanitize(message.trim(), MAX_MESSAGE) }
    }
}

impl Flag {
    pub fn cause(&self) -> Option<Cause> {
        self.condition.as_ref().map(|shown| shown.cause).or(self.label)
    }

    pub fn read(label: Option<&str>, condition: Option<(&str, &str)>) -> Option<Self> {
        let condition =
            condition.and_then(|(reason, message)| Some(Diagnosis::new(parse_variant::<Cause>(reason).ok()?, message)));
        let label = label.and_then(|word| parse_variant::<Cause>(word).ok());
        (label.is_some() || condition.is_some()).then_some(Self { label, condition, by_sweeper: false })
    }
}
