//! What the features ask of the API server, and what comes back.

use std::hash::Hash;

use super::refusal::{Attempt, Refusal};
use super::snapshot::Snapshot;
use crate::hold::{Detach, HoldWrite};
use crate::pending::{Evidence, Lookup, PendingRequest, PendingWrite, Removal, RemovalMethod};
use crate::shipping::{LogOnNode, UnreadOnNode};
use crate::ttl::{TtlDeletion, TtlRequest};
use crate::{kube::Failure, pod::AwaitedOwner};

#[derive(Clone, Debug, PartialEq, Hash)]
#[allow(clippy::large_enum_variant, reason = "nearly every request is a write")]
pub enum Request {
    Write(Write),
    ReadPod,
    ReadEvidence(Lookup),
    ReadOwner(AwaitedOwner),
    ReadNode(Box<str>),
    ReadLostLogs(UnreadOnNode),
}

/// Every write is bound to the pod's UID.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Write {
    Hold(HoldWrite),
    Detach(Detach),
    Pending(PendingWrite),
    Ttl(TtlDeletion),
    /// Sets or clears the condition.
    Refusal(Option<Refusal>),
}

/// Each kind of request has its own reply, which repeats what was asked.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every request is a write")]
pub enum Reply {
    /// A success has the pod as it now is, unless the write was a delete.
    Write(Write, Result<Option<Box<Snapshot>>, Failed>),
    Pod(Result<Box<Snapshot>, Failed>),
    Evidence(Lookup, Result<Evidence, Failed>),
    /// True if the owner has finished.
    Owner(AwaitedOwner, Result<bool, Failed>),
    /// True if the node's kubelet is alive.
    Node(Result<bool, Failed>),
    /// The logs that went with the node, if that has gone.
    LostLogs(Result<Vec<LogOnNode>, Failed>),
}

#[derive(Debug)]
pub struct Failed {
    pub failure: Failure,
    pub message: String,
}

impl Reply {
    pub fn failure(&self) -> Option<Failure> {
        match self {
            Self::Write(_, Err(failed))
            | Self::Pod(Err(failed))
            | Self::Evidence(_, Err(failed))
            | Self::Owner(_, Err(failed))
            | Self::Node(Err(failed))
            | Self::LostLogs(Err(failed)) => Some(failed.failure),
            _ => None,
        }
    }
}

impl From<PendingRequest> for Request {
    fn from(request: PendingRequest) -> Self {
        match request {
            PendingRequest::Write(write) => Self::Write(Write::Pending(write)),
            PendingRequest::ReadEvidence(lookup) => Self::ReadEvidence(lookup),
            PendingRequest::ReadNode(node) => Self::ReadNode(node),
        }
    }
}

impl From<TtlRequest> for Request {
    fn from(request: TtlRequest) -> Self {
        match request {
            TtlRequest::Delete(deletion) => Self::Write(Write::Ttl(deletion)),
            TtlRequest::ReadOwner(owner) => Self::ReadOwner(owner),
        }
    }
}

impl Write {
    /// Does what the API server does with this write.
    pub fn apply(&self, pod: &mut Snapshot) {
        match self {
            Self::Hold(write) => write.apply(&mut pod.hold),
            Self::Detach(_) => {
                if let Some(lingering) = &mut pod.lingering {
                    lingering.detach = Detach::default();
                }
            }
            Self::Pending(write) => write.apply(&mut pod.pod, &mut pod.pending),
            Self::Ttl(_) => _ = pod.deletion.get_or_insert_default(),
            Self::Refusal(refusal) => pod.refusal = refusal.clone().map(Box::new),
        }
    }

    pub fn shows_on(&self, pod: &Snapshot) -> bool {
        let mut written = pod.clone();
        self.apply(&mut written);
        written == *pod
    }

    /// Returns what the write would be called if it were refused.
    pub fn attempt(&self) -> Option<Attempt> {
        match self {
            _ if self.is_preview() => None,
            Self::Ttl(_) => Some(Attempt::Delete),
            Self::Pending(PendingWrite::Remove(removal)) => Some(removal.action().into()),
            Self::Pending(PendingWrite::Flag(..)) => Some(Attempt::Flag),
            Self::Detach(_) => Some(Attempt::Detach),
            Self::Hold(_) | Self::Pending(PendingWrite::Unflag) | Self::Refusal(_) => None,
        }
    }

    /// Returns true for a fail or a delete whose rule has `dryRun`.
    pub fn is_preview(&self) -> bool {
        matches!(
            self,
            Self::Ttl(TtlDeletion { dry_run: true, .. })
                | Self::Pending(PendingWrite::Remove(Removal { dry_run: true, .. }))
        )
    }

    pub fn is_delete(&self) -> bool {
        self.attempt() == Some(Attempt::Delete)
    }

    pub fn counts_toward_limit(&self) -> bool {
        match self {
            Self::Pending(PendingWrite::Remove(removal))
                if removal.method == RemovalMethod::PhaseAfterDeadline =>
            {
                false
            }
            _ => matches!(self.attempt(), Some(Attempt::Delete | Attempt::Fail)),
        }
    }

    /// Returns true if the write could be the reason that the pod is gone.
    pub fn can_remove(&self) -> bool {
        matches!(self, Self::Hold(write) if write.ends()) || self.is_delete()
    }

    /// Returns true if the write must be refused once the pod has changed.
    pub fn is_conditional(&self) -> bool {
        matches!(
            self,
            Self::Hold(HoldWrite {
                conditional: true,
                ..
            }) | Self::Ttl(_)
                | Self::Pending(PendingWrite::Remove(_))
        )
    }
}
