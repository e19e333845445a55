//! Reads from a pod's status how far its start has come.

use super::{containers, scheduling, wire::WirePod};
use crate::model::{
    pending::{Scheduling, Startup, StartupProgress},
    phase::Phase,
    time::Time,
};

const MAX_CONTAINER_NAME: usize = 63;

pub fn of(pod: &WirePod, phase: Phase) -> Option<Startup> {
    let main = &pod.status.container_statuses;
    let all_ran = !main.is_empty() && main.iter().all(containers::has_run);
    if all_ran || !matches!(phase, Phase::Pending | Phase::Failed) {
        return None;
    }
    if pod.spec.node_name.is_empty() {
        return Some(scheduling::unbound(pod));
    }
    let bound = pod.status.condition("PodScheduled", "True").and_then(|scheduled| scheduled.last_transition_time);
    let (init_succeeded, init_failed) = (containers::last_init_success(pod), containers::first_init_failure(pod));
    // The kubelet's clock may be wrong, but the pod was created before these times and its status written after them.
    let written = pod.metadata.last_status_write().unwrap_or(Time::MAX);
    let since = bound
        .max(init_succeeded)
        .max(init_failed)
        .map(|at| at.min(written))
        .max(pod.metadata.creation_timestamp)
        .unwrap_or_default();
    let (problem, container) = containers::problem(pod);
    Some(Startup {
        since,
        progress: StartupProgress { bound, init_succeeded, init_failed },
        problem,
        scheduling: Scheduling::Bound { admitted: pod.status.start_time.is_some() },
        container: container.map(|name| name[..name.floor_char_boundary(MAX_CONTAINER_NAME)].into()),
        has_sandbox: pod.status.condition("PodReadyToStartContainers", "True").is_some(),
        has_claims: false,
        is_nominated: false,
        needs_devices: false,
    })
}
