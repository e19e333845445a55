//! Which queue a request waits in.

use strum::VariantArray;

use super::pod_backoff::PodBackoff;
use crate::engine::request::{Request, Write};
use crate::{engine::snapshot::Snapshot, pending::PendingWrite};

/// Highest first.
#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
pub enum Priority {
    /// New finalizers.
    Hold,
    /// Releases, and all that they need.
    Release,
    /// An owner looks at a pod within seconds of its deletion.
    Detach,
    PendingAction,
    /// The last look before a pending action. It takes the action's turn, so that what it finds is still fresh.
    Recheck,
    Ttl,
    Flag,
    Other,
}

/// Each pool has its own requests in flight and backs off on its own, so that none can hold up another.
pub const POOL_SIZES: [usize; 5] = [8, 8, 4, 4, 4];

impl Priority {
    pub fn of(request: &Request, pod: &Snapshot) -> Self {
        match request {
            Request::Write(Write::Hold(write)) if write.begins() => Self::Hold,
            Request::Write(Write::Hold(_)) | Request::ReadPod if pod.hold.finalizer => {
                Self::Release
            }
            Request::Write(Write::Hold(write)) if !write.acks.is_empty() => Self::Release,
            Request::ReadLostLogs(_) => Self::Release,
            Request::Write(Write::Detach(_)) => Self::Detach,
            Request::Write(write @ Write::Pending(_)) if write.counts_toward_limit() => {
                Self::PendingAction
            }
            Request::Write(write @ Write::Ttl(_)) if write.counts_toward_limit() => Self::Ttl,
            Request::ReadEvidence(lookup) if lookup.before_removal => Self::Recheck,
            Request::Write(Write::Pending(PendingWrite::Flag(..))) => Self::Flag,
            _ => Self::Other,
        }
    }

    pub fn is_removal(self) -> bool {
        matches!(self, Self::PendingAction | Self::Recheck | Self::Ttl)
    }

    pub fn pool(self) -> usize {
        match self {
            Self::Hold => 0,
            Self::Release => 1,
            Self::PendingAction | Self::Recheck | Self::Ttl => 2,
            Self::Flag | Self::Other => 3,
            Self::Detach => 4,
        }
    }
}

/// Retries have queues of their own, so that no first try waits behind them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueId {
    pub priority: Priority,
    pub is_retry: bool,
}

impl QueueId {
    pub fn of(request: &Request, pod: &Snapshot, backoff: &PodBackoff) -> Self {
        Self {
            priority: Priority::of(request, pod),
            is_retry: backoff.failures_of(request) > 0,
        }
    }
}
