//! What the decisions ask of the API server, and what comes back.

use std::time::Duration;

use super::{
    detach::Detach,
    evidence::{Evidence, Lookup},
    owner::AwaitedOwner,
    pending::{Diagnosis, Flag, PendingAction},
    phase::Phase,
    pod::Pod,
    refusal::{Attempt, Refusal},
    state::HoldChange,
    time::Time,
};

#[derive(Clone, Debug, PartialEq, Hash)]
#[allow(clippy::large_enum_variant, reason = "nearly every request is a write")]
pub enum Request {
    Write(Write),
    ReadEvidence(Lookup),
    /// Has it finished?
    ReadOwner(AwaitedOwner),
    /// Is this node's kubelet alive?
    ReadNode(Box<str>),
    ReadPod,
    /// For a consumer, where the engine has dropped them to save memory.
    ReadAnnotations,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Write {
    Hold(HoldChange),
    Flag {
        diagnosis: Diagnosis,
        change: FlagChange,
    },
    Unflag,
    Remove(Removal),
    Detach(Detach),
    /// Sets or clears the condition.
    Refusal(Option<Refusal>),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum FlagChange {
    First,
    NewCause,
    /// Only its words change, or its label is put back.
    SameCause,
}

/// A delete or a fail.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Removal {
    pub method: RemovalMethod,
    pub reason: RemovalReason,
    pub rule: Box<str>,
    /// Its rule has `dryRun`, so it is only logged and counted.
    pub dry_run: bool,
}

impl Removal {
    pub fn action(&self) -> PendingAction {
        if self.method == RemovalMethod::Delete { PendingAction::Delete } else { PendingAction::Fail }
    }

    pub fn counts_toward_limit(&self) -> bool {
        self.method != RemovalMethod::PhaseAfterDeadline && !self.dry_run
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum RemovalMethod {
    Delete,
    /// Fails it by `spec.activeDeadlineSeconds`.
    Deadline,
    /// Fails it by `status.phase`.
    Phase,
    /// The same, for a pod whose failing has been counted already.
    PhaseAfterDeadline,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum RemovalReason {
    Ttl(Phase),
    Stuck(Diagnosis),
}

impl Write {
    /// Whether it must be refused if the pod has changed since it was seen. Every write is bound to the UID.
    pub fn is_conditional(&self) -> bool {
        matches!(self, Self::Hold(HoldChange { conditional: true, .. }) | Self::Remove(_))
    }

    pub fn apply(&self, pod: &mut Pod) {
        match self {
            Self::Hold(change) => change.apply(&mut pod.hold),
            Self::Flag { diagnosis, .. } => {
                pod.flag = Some(Box::new(Flag {
                    label: Some(diagnosis.cause),
                    condition: Some(diagnosis.clone()),
                    by_sweeper: pod.flag.as_ref().is_some_and(|flag| flag.by_sweeper),
                }));
            }
            Self::Unflag => pod.flag = None,
            Self::Detach(_) => pod.lingering.iter_mut().for_each(|lingering| lingering.detach = Detach::default()),
            Self::Refusal(refusal) => pod.refusal = refusal.clone().map(Box::new),
            Self::Remove(removal) => match removal.method {
                RemovalMethod::Delete => pod.deletion = pod.deletion.or(Some(Time::default())),
                RemovalMethod::Deadline => pod.has_fail_deadline = true,
                RemovalMethod::Phase | RemovalMethod::PhaseAfterDeadline => pod.phase = Phase::Failed,
            },
        }
    }

    pub fn shows_on(&self, pod: &Pod) -> bool {
        let mut written = pod.clone();
        self.apply(&mut written);
        written == *pod
    }

    /// Whether it could be the reason that the pod is gone.
    pub fn can_remove(&self) -> bool {
        matches!(self, Self::Hold(change) if change.finalizer == Some(false)) || self.is_delete()
    }

    /// What it would be called if it were refused.
    pub fn attempt(&self) -> Option<Attempt> {
        match self {
            Self::Remove(_) if self.is_preview() => None,
            Self::Remove(_) => Some(if self.is_delete() { Attempt::Delete } else { Attempt::Fail }),
            Self::Flag { .. } => Some(Attempt::Flag),
            Self::Detach(_) => Some(Attempt::Detach),
            _ => None,
        }
    }

    pub fn is_preview(&self) -> bool {
        matches!(self, Self::Remove(Removal { dry_run: true, .. }))
    }

    pub fn is_delete(&self) -> bool {
        matches!(self, Self::Remove(Removal { method: RemovalMethod::Delete, .. }))
    }
}

#[derive(Debug)]
pub enum Reply {
    /// With the pod as the API server now has it, where it said.
    Done(Option<Box<Pod>>),
    Evidence(Evidence),
    /// An owner that is gone has finished.
    Owner {
        has_finished: bool,
    },
    Node {
        has_live_kubelet: bool,
    },
    /// With the error in words.
    Failed(Failure, String),
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure, String::new())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The pod with this UID no longer exists.
    Gone,
    /// Its deletion has begun, so the finalizer can't be added.
    Terminating,
    /// It changed under a conditional write.
    Conflict,
    /// The pod has no room for what the write adds.
    TooLarge,
    /// The API server is away, failing, or asks for a pause. A write may have been stored all the same.
    Unavailable { retry_after: Option<Duration> },
    /// Any other error. It concerns this pod, and nothing was stored.
    Refused,
}
