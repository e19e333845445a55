//! Fails or deletes a stuck pod, in the way that lasts for its kind.

use std::time::Duration;

use super::state::{LookupResult, PendingState};
use crate::{
    decide::decision::Decision,
    model::{
        evidence::Lookup,
        job_policy::JobVerdict,
        pending::{Diagnosis, PendingAction, Scheduling, Startup},
        pod::Pod,
        request::{Removal, RemovalMethod, RemovalReason, Request, Write},
        time::Time,
    },
};

/// No pod is failed or deleted on older evidence.
const MAX_EVIDENCE_AGE: Duration = Duration::from_secs(5);
/// A kubelet that waits for a mount takes about two minutes to see the deadline.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(180);
/// For a pod that no kubelet has taken up.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_NODE_READS: Duration = Duration::from_secs(30);

/// `None` if `lookup` has been made since `due`, and just now.
pub fn recheck(lookup: Lookup, state: &PendingState, due: Time, now: Time) -> Option<Decision> {
    let is_complete =
        |found: &LookupResult| found.read_events && (!lookup.job || found.job == Some(JobVerdict::Counts));
    match state.lookup.as_deref() {
        Some(found) if is_complete(found) && due <= found.at && now < found.at + MAX_EVIDENCE_AGE => None,
        Some(found) if now < found.next_recheck() => Some(Decision::wait(found.next_recheck())),
        _ => Some(Decision::request(Request::ReadEvidence(lookup))),
    }
}

/// A kubelet can put a pod whose phase was set to Failed back to Pending, so a bound pod gets a deadline that
/// has passed, and the kubelet fails it.
pub fn remove((action, rule): (PendingAction, &str), startup: &Startup, diagnosis: &Diagnosis) -> Decision {
    match action {
        PendingAction::Flag => Decision::default(),
        PendingAction::Delete => write(RemovalMethod::Delete, rule, diagnosis),
        PendingAction::Fail if startup.is_bound() => write(RemovalMethod::Deadline, rule, diagnosis),
        PendingAction::Fail => write(RemovalMethod::Phase, rule, diagnosis),
    }
}

/// For a pod that is still Pending with that deadline. Its phase is set only if no kubelet is there to undo it.
pub fn after_deadline(pod: &Pod, state: &PendingState, rule: &str, diagnosis: &Diagnosis, now: Time) -> Decision {
    let (Some(node), Some(startup), Some(since)) = (&pod.node, &pod.startup, state.deadline_set_at) else {
        return Decision::default();
    };
    let admitted = startup.scheduling == Scheduling::Bound { admitted: true };
    let due = since + if admitted { KUBELET_TIMEOUT } else { ADMISSION_TIMEOUT };
    match state.kubelet.filter(|check| now < check.at + BETWEEN_NODE_READS) {
        _ if now < due => Decision::wait(due),
        None => Decision::request(Request::ReadNode(node.clone())),
        Some(check) if check.is_live => Decision::wait(check.at + BETWEEN_NODE_READS),
        Some(_) => write(RemovalMethod::PhaseAfterDeadline, rule, diagnosis),
    }
}

fn write(method: RemovalMethod, rule: &str, diagnosis: &Diagnosis) -> Decision {
    Decision::write(Write::Remove(Removal {
        method,
        reason: RemovalReason::Stuck(diagnosis.clone()),
        rule: rule.into(),
        dry_run: false,
    }))
}
