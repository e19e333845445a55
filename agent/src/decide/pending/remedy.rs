//! Fails or deletes a stuck pod, in the way that lasts for its kind.

use std::time::Duration;

use super::{Binding, Diagnosis, Remedy, Startup};
use crate::decide::{
    request::{Means, Reason, Removal, Step, Write},
    time::Time,
};

/// A kubelet that waits for a mount takes about two minutes to see the deadline.
const KUBELET_PATIENCE: Duration = Duration::from_secs(180);
/// For a pod that no kubelet has taken up.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(5);

/// A kubelet can put a pod whose phase was set to Failed back to Pending, so a bound pod gets a deadline that
/// has passed, and the kubelet fails it. The phase is set only where no kubelet does that.
pub fn apply(
    remedy: Remedy,
    rule: &str,
    startup: &Startup,
    diagnosis: &Diagnosis,
    doomed_since: Option<Time>,
    now: Time,
) -> Step {
    let means = match (remedy, startup.binding, doomed_since) {
        (Remedy::Flag, ..) => return Step::default(),
        (Remedy::Delete, ..) => Means::Delete,
        (Remedy::Fail, Binding::Bound { admitted, .. }, Some(since)) => {
            let due = since + if admitted { KUBELET_PATIENCE } else { ADMISSION_PATIENCE };
            if now < due {
                return Step { request: None, wake: Some(due) };
            }
            Means::PhaseAfterDeadline
        }
        (Remedy::Fail, Binding::Bound { .. }, None) => Means::Deadline,
        (Remedy::Fail, ..) => Means::Phase,
    };
    Step::write(Write::Remove(Removal { means, reason: Reason::Stuck(diagnosis.clone()), rule: rule.into() }))
}
