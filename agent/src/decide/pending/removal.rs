//! Fails or deletes a stuck pod, in the way that lasts for its kind.

use std::time::Duration;

use crate::{
    decide::decision::Decision,
    model::{
        pending::{Diagnosis, PendingAction, Scheduling, Startup},
        request::{Removal, RemovalMethod, RemovalReason, Write},
        time::Time,
    },
};

/// A kubelet that waits for a mount takes about two minutes to see the deadline.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(180);
/// For a pod that no kubelet has taken up.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);

/// A kubelet can put a pod whose phase was set to Failed back to Pending, so a bound pod gets a deadline that
/// has passed, and the kubelet fails it. The phase is set only where no kubelet does that.
pub fn decide(
    action: PendingAction,
    rule: &str,
    startup: &Startup,
    diagnosis: &Diagnosis,
    deadline_set_at: Option<Time>,
    now: Time,
) -> Decision {
    let method = match (action, startup.scheduling, deadline_set_at) {
        (PendingAction::Flag, ..) => return Decision::default(),
        (PendingAction::Delete, ..) => RemovalMethod::Delete,
        (PendingAction::Fail, Scheduling::Bound { admitted, .. }, Some(since)) => {
            let due = since + if admitted { KUBELET_TIMEOUT } else { ADMISSION_TIMEOUT };
            if now < due {
                return Decision { request: None, wake: Some(due) };
            }
            RemovalMethod::PhaseAfterDeadline
        }
        (PendingAction::Fail, Scheduling::Bound { .. }, None) => RemovalMethod::Deadline,
        (PendingAction::Fail, ..) => RemovalMethod::Phase,
    };
    Decision::write(Write::Remove(Removal {
        method,
        reason: RemovalReason::Stuck(diagnosis.clone()),
        rule: rule.into(),
    }))
}
