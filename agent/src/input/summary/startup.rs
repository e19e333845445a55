//! Reads from a pod's status how far its start has come, and what is in the way.

use super::wire::{WireContainerStatus, WirePod};
use crate::model::{
    pending::{Cause, Diagnosis, STUCK_CONDITION, Scheduling, Startup, StartupProblem, StartupProgress},
    phase::Phase,
    pod::MAX_POD_CONTAINERS,
    time::Time,
};

pub fn of(pod: &WirePod, phase: Phase) -> Option<Startup> {
    let main = &pod.status.container_statuses;
    let all_ran = !main.is_empty() && main.iter().all(has_run);
    if all_ran || !matches!(phase, Phase::Pending | Phase::Failed) {
        return None;
    }
    if pod.spec.node_name.is_empty() {
        return Some(unbound(pod));
    }
    let bound = pod.status.condition("PodScheduled", "True").and_then(|scheduled| scheduled.last_transition_time);
    let init_succeeded = inits(pod).filter_map(|init| succeeded_at(pod, init)).max();
    // The kubelet's clock may be wrong, but the pod was created before these times and its status written after them.
    let written = pod.metadata.last_status_write().unwrap_or(Time::MAX);
    let since =
        bound.max(init_succeeded).map(|at| at.min(written)).max(pod.metadata.creation_timestamp).unwrap_or_default();
    let scheduling = Scheduling::Bound {
        admitted: pod.status.start_time.is_some(),
        deadline_set: pod.spec.active_deadline_seconds == Some(1),
    };
    Some(Startup { since, progress: StartupProgress { bound, init_succeeded }, problem: problem(pod), scheduling })
}

fn unbound(pod: &WirePod) -> Startup {
    let gates: Vec<_> = pod.spec.scheduling_gates.iter().map(|gate| gate.name.as_str()).collect();
    let not_scheduled = || Diagnosis::new(Cause::Slow, "no scheduler has looked at the pod");
    let (scheduling, diagnosis) = match pod.status.condition("PodScheduled", "False") {
        _ if !gates.is_empty() => {
            (Scheduling::Gated, Diagnosis::new(Cause::Gated, &format!("scheduling gates: {}", gates.join(", "))))
        }
        None => (Scheduling::Unscheduled, not_scheduled()),
        Some(condition) if condition.reason == "SchedulingGated" => (Scheduling::JustUngated, not_scheduled()),
        Some(condition) => {
            let names_a_claim = condition.message.to_lowercase().contains("persistentvolumeclaim");
            (
                Scheduling::Unscheduled,
                Diagnosis::new(if names_a_claim { Cause::Volume } else { Cause::Unschedulable }, &condition.message),
            )
        }
    };
    // It may have been gated until the scheduler's last write. Once it is flagged, that doubt is past.
    let is_flagged = pod.status.condition(STUCK_CONDITION, "True").is_some_and(|flag| flag.reason != "Gated");
    let last_write = pod.metadata.last_status_write().filter(|_| scheduling != Scheduling::Gated && !is_flagged);
    Startup {
        since: pod.metadata.creation_timestamp.max(last_write).unwrap_or_default(),
        progress: StartupProgress::default(),
        problem: StartupProblem::Reported(diagnosis),
        scheduling,
    }
}

fn has_run(container: &WireContainerStatus) -> bool {
    // The kubelet makes up a terminated state for a container that never started.
    let really_ended = [&container.state, &container.last_state]
        .into_iter()
        .filter_map(|state| state.terminated.as_ref())
        .any(|ended| ended.reason != "ContainerStatusUnknown");
    container.state.running.is_some() || really_ended || container.restart_count > 0
}

fn inits(pod: &WirePod) -> impl Iterator<Item = &WireContainerStatus> {
    pod.status.init_container_statuses.iter().take(MAX_POD_CONTAINERS)
}

fn is_sidecar(pod: &WirePod, init: &WireContainerStatus) -> bool {
    pod.spec.init_containers.iter().any(|spec| spec.name == init.name && spec.restart_policy == "Always")
}

/// A sidecar's success is its first start.
fn succeeded_at(pod: &WirePod, init: &WireContainerStatus) -> Option<Time> {
    if is_sidecar(pod, init) {
        init.state.running.as_ref().filter(|_| init.restart_count == 0)?.started_at
    } else {
        init.state.terminated.as_ref().filter(|ended| ended.exit_code == 0)?.finished_at
    }
}

fn problem(pod: &WirePod) -> StartupProblem {
    let status = &pod.status;
    if let Some(diagnosis) =
        inits(pod).chain(&status.container_statuses).find_map(cannot_start).or_else(|| inits(pod).find_map(failing))
    {
        return StartupProblem::Reported(diagnosis);
    }
    let is_blocking = |init: &&WireContainerStatus| !(is_sidecar(pod, init) && init.started != Some(false));
    let blocking = inits(pod).filter(is_blocking).find_map(|init| Some((init, init.state.running.as_ref()?)));
    match blocking {
        Some((init, run)) if init.restart_count > 0 => {
            run.started_at.map_or(StartupProblem::None, StartupProblem::Retrying)
        }
        Some(_) => StartupProblem::None,
        None => StartupProblem::Unexplained,
    }
}

fn cannot_start(container: &WireContainerStatus) -> Option<Diagnosis> {
    let waiting = container.state.waiting.as_ref()?;
    let cause = match &*waiting.reason {
        "InvalidImageName" => Cause::InvalidImage,
        "ErrImagePull"
        | "ImagePullBackOff"
        | "ErrImageNeverPull"
        | "ImageInspectError"
        | "RegistryUnavailable"
        | "SignatureValidationFailed" => Cause::ImagePull,
        "CreateContainerConfigError"
        | "CreateContainerError"
        | "RunContainerError"
        | "PreCreateHookError"
        | "PreStartHookError"
        | "PostStartHookError" => Cause::ContainerConfig,
        _ => return None,
    };
    Some(Diagnosis::new(cause, if waiting.message.is_empty() { &waiting.reason } else { &waiting.message }))
}

fn failing(init: &WireContainerStatus) -> Option<Diagnosis> {
    let message = match (&init.state.waiting, &init.state.terminated) {
        (Some(waiting), _) if waiting.reason == "CrashLoopBackOff" && !waiting.message.is_empty() => {
            waiting.message.clone()
        }
        (Some(waiting), _) if waiting.reason == "CrashLoopBackOff" => {
            format!("init container {} keeps failing", init.name)
        }
        (_, Some(ended)) if ended.exit_code != 0 => {
            format!("init container {} exited with code {} ({})", init.name, ended.exit_code, ended.reason)
        }
        _ => return None,
    };
    Some(Diagnosis::new(Cause::InitFailing, &message))
}
