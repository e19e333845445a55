//! Why a pod can be stuck, with one row for each cause.
//!
//! The reasons are those of the kubelet, CRI, the scheduler and the controllers of Kubernetes 1.30 to 1.36.

use std::hash::Hash;

use serde::Deserialize;
use strum::VariantArray;

use crate::pod::sanitize;

/// Where a pod shows several, the first counts. An invalid name comes first, since no retry cures it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(variant_identifier)]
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

#[derive(Default)]
pub struct CauseRow {
    /// The reasons of a waiting container that show the cause.
    pub waiting: &'static [&'static str],
    /// The reasons of the Events that show it, for a pod that has a node.
    pub events: &'static [&'static str],
    /// The same, for a pod that has none.
    pub scheduling_events: &'static [&'static str],
    /// The status shows the last error while the kubelet tries again. From this step on, that try has got further.
    pub passed_at: Option<StartStep>,
    pub by_default: ByDefault,
}

/// What a rule does about a cause that it does not name under `causes`.
#[derive(Default, PartialEq)]
pub enum ByDefault {
    #[default]
    TakeAction,
    OnlyFlag,
    Ignore,
}

/// The steps of a pod's start, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StartStep {
    Volume,
    Pulling,
    Pulled,
    Created,
    Started,
}

impl Cause {
    pub fn row(self) -> CauseRow {
        let row = CauseRow::default();
        let passed_at = Some(StartStep::Pulling);
        match self {
            Self::InvalidImage => CauseRow {
                waiting: &["InvalidImageName"],
                passed_at,
                ..row
            },
            Self::ImagePull => CauseRow {
                waiting: &[
                    "ErrImagePull",
                    "ImagePullBackOff",
                    "ErrImageNeverPull",
                    "ImageInspectError",
                    "RegistryUnavailable",
                    "SignatureValidationFailed",
                ],
                passed_at,
                ..row
            },
            Self::ContainerConfig => CauseRow {
                waiting: &[
                    "CreateContainerConfigError",
                    "CreateContainerError",
                    "RunContainerError",
                    "PreCreateHookError",
                    "PreStartHookError",
                    "PostStartHookError",
                ],
                // Each try at such a container pulls its image first.
                passed_at: Some(StartStep::Started),
                ..row
            },
            Self::Volume => CauseRow {
                waiting: &["ImageVolumeMountFailed"],
                events: &[
                    "FailedMount",
                    "FailedAttachVolume",
                    "FailedMapVolume",
                    "FailedMountOnFilesystemMismatch",
                ],
                passed_at,
                ..row
            },
            Self::Network => CauseRow {
                events: &[
                    "NetworkNotReady",
                    "FailedCreatePodSandBox",
                    "FailedPodSandBoxStatus",
                    "FailedCreatePodContainer",
                ],
                ..row
            },
            Self::Device => CauseRow {
                events: &["FailedPrepareDynamicResources"],
                scheduling_events: &["FailedResourceClaimCreation"],
                ..row
            },
            Self::InitFailing => row,
            // A slow pod may be running unreported.
            Self::Slow => CauseRow {
                by_default: ByDefault::OnlyFlag,
                ..row
            },
            Self::Unschedulable => CauseRow {
                scheduling_events: &["FailedScheduling"],
                ..row
            },
            Self::Gated => CauseRow {
                by_default: ByDefault::Ignore,
                ..row
            },
        }
    }

    /// Finds the cause that has `reason` in one column of its row.
    pub fn with_reason(
        column: fn(CauseRow) -> &'static [&'static str],
        reason: &str,
    ) -> Option<Self> {
        Self::VARIANTS
            .iter()
            .copied()
            .find(|cause| column(cause.row()).contains(&reason))
    }
}

/// Leaves room for podhold's own words in an Event of 1,024 bytes.
pub const MAX_MESSAGE: usize = 800;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Diagnosis {
    pub cause: Cause,
    /// The kubelet's or scheduler's own words.
    pub message: String,
}

impl Diagnosis {
    pub fn new(cause: Cause, message: &str) -> Self {
        Self {
            cause,
            message: sanitize(message.trim(), MAX_MESSAGE),
        }
    }
}

impl std::fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.cause.into_str(), self.message)
    }
}
