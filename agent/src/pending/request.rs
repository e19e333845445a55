//! What the decision about a Pending pod asks of the API server.

use std::hash::Hash;

use super::flag::{Flag, FlagChange};
use super::status::{PendingStatus, Startup};
use super::{cause::Diagnosis, evidence::Lookup, settings::PendingAction};
use crate::pod::{Phase, Pod};

#[derive(Debug, PartialEq)]
pub enum PendingRequest {
    Write(PendingWrite),
    ReadEvidence(Lookup),
    /// Asks whether this node's kubelet is alive.
    ReadNode(Box<str>),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum PendingWrite {
    Flag(Diagnosis, FlagChange),
    Unflag,
    Remove(Removal),
}

/// A delete or a fail.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Removal {
    pub method: RemovalMethod,
    pub diagnosis: Diagnosis,
    pub rule: Box<str>,
    /// The rule has `dryRun`, so the removal is only logged and counted.
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum RemovalMethod {
    Delete,
    /// Fails the pod by `spec.activeDeadlineSeconds`.
    Deadline,
    /// Fails the pod by `status.phase`.
    Phase,
    /// The same, for a pod whose failing has been counted already.
    PhaseAfterDeadline,
}

impl RemovalMethod {
    /// A kubelet can put a pod whose phase was set to Failed back to Pending. So a bound pod gets a deadline that has
    /// passed, and the kubelet fails it.
    pub fn of(action: PendingAction, startup: &Startup) -> Self {
        match action {
            PendingAction::Delete => Self::Delete,
            _ if startup.is_bound() => Self::Deadline,
            _ => Self::Phase,
        }
    }
}

impl Removal {
    pub fn action(&self) -> PendingAction {
        if self.method == RemovalMethod::Delete {
            PendingAction::Delete
        } else {
            PendingAction::Fail
        }
    }
}

impl PendingWrite {
    /// Does what the API server does with this write.
    pub fn apply(&self, pod: &mut Pod, status: &mut PendingStatus) {
        match self {
            Self::Flag(diagnosis, _) => {
                let by_sweeper = status.flag.as_ref().is_some_and(|flag| flag.by_sweeper);
                let flag = Flag {
                    label: Some(diagnosis.cause),
                    condition: Some(diagnosis.clone()),
                    by_sweeper,
                };
                status.flag = Some(Box::new(flag));
            }
            Self::Unflag => status.flag = None,
            Self::Remove(removal) => match removal.method {
                RemovalMethod::Delete => _ = pod.deletion.get_or_insert_default(),
                RemovalMethod::Deadline => status.has_fail_deadline = true,
                RemovalMethod::Phase | RemovalMethod::PhaseAfterDeadline => {
                    pod.phase = Phase::Failed
                }
            },
        }
    }
}
