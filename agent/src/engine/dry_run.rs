//! A dry run logs and counts each write once, and leaves the pod as it is. It does end the holds that it finds.

use super::tracked_pod::{HoldPreview, RemovalState, TrackedPod};
use super::{request::Write, state::EngineOptions};
use crate::pending::PendingWrite;

/// Returns false for a write that a dry run neither makes nor logs, or has logged already.
pub fn concerns(tracked: &TrackedPod, write: &Write) -> bool {
    let preview = tracked.requests.hold_preview;
    match write {
        Write::Hold(_) if tracked.pod.hold.finalizer => true,
        Write::Hold(write) if write.begins() => preview.is_none(),
        Write::Hold(write) => write.ends() && preview != Some(HoldPreview::Ended),
        Write::Ttl(_) | Write::Pending(PendingWrite::Flag(..) | PendingWrite::Remove(_)) => true,
        Write::Pending(PendingWrite::Unflag) => tracked.pending.previewed_flag.is_some(),
        Write::Detach(_) | Write::Refusal(_) => false,
    }
}

/// Returns true if the write must only be logged, and then remembers that it has been.
pub fn holds_back(tracked: &mut TrackedPod, write: &Write, options: EngineOptions) -> bool {
    let requests = &mut tracked.requests;
    match write {
        _ if write.is_preview() => requests.removal = Some(RemovalState::PreviewedByRule),
        _ if !options.dry_run => return false,
        Write::Hold(_) if tracked.pod.hold.finalizer => return false,
        Write::Hold(write) if write.begins() => requests.hold_preview = Some(HoldPreview::Began),
        Write::Hold(write) if write.change.release().is_some() => {
            requests.hold_preview = Some(HoldPreview::Ended)
        }
        // A hold that is cancelled can begin again.
        Write::Hold(_) => requests.hold_preview = None,
        Write::Pending(PendingWrite::Flag(diagnosis, _)) => {
            tracked.pending.previewed_flag = Some(diagnosis.cause)
        }
        Write::Ttl(_) | Write::Pending(PendingWrite::Remove(_)) => {
            requests.removal = Some(RemovalState::Done)
        }
        Write::Pending(PendingWrite::Unflag) => tracked.pending.previewed_flag = None,
        Write::Detach(_) | Write::Refusal(_) => {}
    }
    true
}
