//! What a Pending pod's Events, claims and Job say, and what each reason of an Event means.

use std::hash::Hash;

use super::cause::{Cause, StartStep};
use super::job_policy::JobVerdict;
use crate::pod::Time;

/// What to read about a pod whose status is not enough to go by.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Lookup {
    pub events: bool,
    pub claims: bool,
    /// Read the `podFailurePolicy` of the pod's Job.
    pub job: bool,
    /// This is the last look before a fail or a delete.
    pub before_removal: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// Oldest first. `None` if they were not read.
    pub events: Option<Vec<PodEvent>>,
    /// Says which claim is missing or waits for its volume.
    pub claim_problem: Option<String>,
    pub job: JobVerdict,
}

#[derive(Clone, Debug)]
pub struct PodEvent {
    pub meaning: EventMeaning,
    pub reason: String,
    pub message: String,
    pub container: Option<String>,
    /// When the Event was last written, by the API server's clock.
    pub stored: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventMeaning {
    /// An error of the pod as a whole.
    Error(Cause),
    /// An error that keeps a pod from getting a node, and so is over once it has one.
    SchedulingError(Cause),
    /// The Event's reason is shared by several causes, so only the container's status can give the cause.
    ContainerError,
    Progress(StartStep),
    ProbeFailed,
    /// The Event gives no cause, so the flag quotes it.
    Warning,
}

impl EventMeaning {
    /// `None` for an Event that says nothing about the start.
    pub fn of(reason: &str, is_warning: bool) -> Option<Self> {
        Some(match reason {
            _ if let Some(cause) = Cause::with_reason(|row| row.events, reason) => {
                Self::Error(cause)
            }
            _ if let Some(cause) = Cause::with_reason(|row| row.scheduling_events, reason) => {
                Self::SchedulingError(cause)
            }
            "Failed"
            | "BackOff"
            | "InspectFailed"
            | "ErrImageNeverPull"
            | "FailedPostStartHook" => Self::ContainerError,
            "Unhealthy" => Self::ProbeFailed,
            // The last of these is a Warning, but it reports a mount that is under way.
            "SuccessfulAttachVolume"
            | "SuccessfulMountVolume"
            | "FileSystemResizeSuccessful"
            | "VolumePermissionChangeInProgress" => Self::Progress(StartStep::Volume),
            "Pulling" => Self::Progress(StartStep::Pulling),
            "Pulled" => Self::Progress(StartStep::Pulled),
            "Created" => Self::Progress(StartStep::Created),
            "Started" => Self::Progress(StartStep::Started),
            // These may be in the way, but have no one cause.
            "FailedSync"
            | "FailedBinding"
            | "FailedValidation"
            | "FailedKillPod"
            | "FailedNodeDeclaredFeaturesCheck"
            | "VolumeResizeFailed"
            | "FileSystemResizeFailed"
            | "VolumeConditionAbnormal"
            | "NodeNotReady" => Self::Warning,
            // These hold up no start.
            "DNSConfigForming"
            | "MissingClusterDNS"
            | "FailedToRetrieveImagePullSecret"
            | "ProbeWarning"
            | "InvalidEnvironmentVariableNames"
            | "AlreadyMountedVolume"
            | "VolumeResizeSuccessful"
            | "ResizeStarted"
            | "ResizeCompleted"
            | "ResizeDeferred"
            | "ResizeInfeasible"
            | "ResizeError" => return None,
            // These come with another Event, or with the pod's end, which its status shows.
            "Scheduled"
            | "SandboxChanged"
            | "Killing"
            | "Preempting"
            | "Preempted"
            | "ExceededGracePeriod"
            | "FailedPreStopHook"
            | "DeadlineExceeded"
            | "Evicted" => return None,
            _ if is_warning => Self::Warning,
            _ => return None,
        })
    }
}
