//! Reads from the statuses of a bound pod's containers what is in the way of its start.

use super::startup::{Scheduling, Startup, StartupProblem, StartupProgress};
use crate::pending::cause::{Cause, Diagnosis};
use crate::pod::{MAX_POD_CONTAINERS, Time, WireContainerStatus, WirePod};

const MAX_CONTAINER_NAME: usize = 63;

pub fn bound(pod: &WirePod) -> Startup {
    let bound = pod
        .status
        .condition("PodScheduled", "True")
        .and_then(|scheduled| scheduled.last_transition_time);
    let init_succeeded = last_init_success(pod);
    let init_failed = first_init_failure(pod);
    // The kubelet's clock may be wrong, but the pod was created before these times and its status written after them.
    let written = pod.metadata.last_status_write().unwrap_or(Time::MAX);
    let since = bound
        .max(init_succeeded)
        .max(init_failed)
        .map(|at| at.min(written))
        .max(pod.metadata.creation_timestamp)
        .unwrap_or_default();
    let (problem, container) = problem(pod);
    Startup {
        since,
        progress: StartupProgress {
            bound,
            init_succeeded,
            init_failed,
        },
        problem,
        scheduling: Scheduling::Bound {
            admitted: pod.status.start_time.is_some(),
        },
        container: container
            .map(|name| name[..name.floor_char_boundary(MAX_CONTAINER_NAME)].into()),
        has_sandbox: pod
            .status
            .condition("PodReadyToStartContainers", "True")
            .is_some(),
        has_claims: false,
        is_nominated: false,
        needs_devices: false,
    }
}

pub fn has_run(container: &WireContainerStatus) -> bool {
    container.state.running.is_some() || has_ended(container)
}

fn has_ended(container: &WireContainerStatus) -> bool {
    // The kubelet makes up a terminated state for a container that never started.
    let mut ends = [&container.state, &container.last_state]
        .into_iter()
        .filter_map(|state| state.terminated.as_ref());
    container.restart_count > 0 || ends.any(|ended| ended.reason != "ContainerStatusUnknown")
}

fn inits(pod: &WirePod) -> &[WireContainerStatus] {
    let all = &pod.status.init_container_statuses;
    &all[..all.len().min(MAX_POD_CONTAINERS)]
}

fn is_sidecar(pod: &WirePod, init: &WireContainerStatus) -> bool {
    pod.spec
        .init_containers
        .iter()
        .any(|spec| spec.name == init.name && spec.restart_policy == "Always")
}

/// Returns true if the sidecar runs, and has passed its startup probe.
fn has_started(sidecar: &WireContainerStatus) -> bool {
    sidecar.state.running.is_some() && sidecar.started != Some(false)
}

/// A sidecar's success is its first start.
fn last_init_success(pod: &WirePod) -> Option<Time> {
    let succeeded_at = |init: &WireContainerStatus| match is_sidecar(pod, init) {
        true => {
            if !has_started(init) || init.restart_count != 0 {
                return None;
            }
            init.state.running.as_ref()?.started_at
        }
        false => {
            init.state
                .terminated
                .as_ref()
                .filter(|ended| ended.exit_code == 0)?
                .finished_at
        }
    };
    inits(pod).iter().filter_map(succeeded_at).max()
}

/// The end of the first run of the init container that the kubelet has reached.
fn first_init_failure(pod: &WirePod) -> Option<Time> {
    let init = inits(pod).iter().rfind(|init| has_run(init))?;
    let ended = match init.restart_count {
        0 => init
            .state
            .terminated
            .as_ref()
            .or(init.last_state.terminated.as_ref())?,
        // While it waits for its third run, the last state is its second.
        1 if init.state.waiting.is_none() => init.last_state.terminated.as_ref()?,
        _ => return None,
    };
    let has_failed = ended.exit_code != 0 || is_sidecar(pod, init);
    if has_failed { ended.finished_at } else { None }
}

/// Returns the problem with the name of the container that it is about.
fn problem(pod: &WirePod) -> (StartupProblem, Option<&str>) {
    let inits = inits(pod);
    let main = &pod.status.container_statuses;
    // The kubelet is past a sidecar once a later container has run. If it crashes then, it holds up nothing.
    let reached = if main.iter().any(has_run) {
        Some(inits.len())
    } else {
        inits.iter().rposition(has_run)
    };
    let in_the_way = |(index, init): (usize, _)| {
        (Some(index) >= reached || !is_sidecar(pod, init)).then_some(init)
    };
    let inits = || inits.iter().enumerate().filter_map(in_the_way);
    let errors = inits()
        .chain(main)
        .filter_map(|container| Some((cannot_start(container)?, container)));
    let reported = (errors.min_by_key(|(diagnosis, _)| diagnosis.cause))
        .or_else(|| inits().find_map(|init| Some((failing(pod, init)?, init))))
        .or_else(|| {
            inits()
                .chain(main)
                .find_map(|container| Some((unknown_wait(container)?, container)))
        });
    if let Some((diagnosis, container)) = reported {
        return (StartupProblem::Reported(diagnosis), Some(&container.name));
    }
    let mut blocking = inits().filter(|init| !(is_sidecar(pod, init) && has_started(init)));
    let problem = match blocking.find_map(|init| Some((init, init.state.running.as_ref()?))) {
        Some((init, run)) if init.restart_count > 0 => run
            .started_at
            .map_or(StartupProblem::None, StartupProblem::Retrying),
        Some(_) => StartupProblem::None,
        None => other_error(pod).map_or(StartupProblem::Unexplained, StartupProblem::Reported),
    };
    (problem, None)
}

fn cannot_start(container: &WireContainerStatus) -> Option<Diagnosis> {
    // Between the tries at a command that can't be run, the kubelet reports a crash loop.
    let backs_off = container
        .state
        .waiting
        .as_ref()
        .is_some_and(|waiting| waiting.reason == "CrashLoopBackOff");
    let ended = if backs_off {
        &container.last_state
    } else {
        &container.state
    }
    .terminated
    .as_ref();
    if let Some(ended) = ended.filter(|ended| ended.reason == "StartError") {
        return Some(Diagnosis::new(Cause::ContainerConfig, &ended.message));
    }
    let waiting = container.state.waiting.as_ref()?;
    let cause = Cause::with_reason(|row| row.waiting, &waiting.reason)?;
    Some(Diagnosis::new(
        cause,
        if waiting.message.is_empty() {
            &waiting.reason
        } else {
            &waiting.message
        },
    ))
}

/// A waiting reason that podhold does not know is quoted, and no cause is guessed.
fn unknown_wait(container: &WireContainerStatus) -> Option<Diagnosis> {
    const NO_ERROR: &[&str] = &[
        "",
        "ContainerCreating",
        "PodInitializing",
        "CrashLoopBackOff",
        "ContainerStatusUnknown",
        "RestartingAllContainers",
    ];
    let waiting = container
        .state
        .waiting
        .as_ref()
        .filter(|waiting| !NO_ERROR.contains(&&*waiting.reason))?;
    let message = format!(
        "container {} waits: {} {}",
        container.name, waiting.reason, waiting.message
    );
    Some(Diagnosis::new(Cause::Slow, &message))
}

/// An error that gives no cause, and must not be passed over: a container that has started and fails while another
/// waits, or the word of a kubelet that has set the pod aside, as a virtual one does.
fn other_error(pod: &WirePod) -> Option<Diagnosis> {
    let status = &pod.status;
    let failure = |container: &WireContainerStatus| {
        let state = if container.state.waiting.is_some() {
            &container.last_state
        } else {
            &container.state
        };
        let ended = state
            .terminated
            .as_ref()
            .filter(|ended| ended.exit_code != 0 && has_ended(container))?;
        Some(format!(
            "container {} exited with code {} ({})",
            container.name, ended.exit_code, ended.reason
        ))
    };
    let words = match (&*status.reason, &*status.message) {
        ("", "") => status.all_containers().find_map(failure)?,
        (reason, message) => format!("the pod's status says: {reason} {message}"),
    };
    Some(Diagnosis::new(Cause::Slow, &words))
}

fn failing(pod: &WirePod, init: &WireContainerStatus) -> Option<Diagnosis> {
    let name = &init.name;
    let message = match (&init.state.waiting, &init.state.terminated) {
        // A failed startup probe can end it with code 0.
        _ if is_sidecar(pod, init) && has_ended(init) && !has_started(init) => {
            match init.state.running {
                Some(_) => format!(
                    "sidecar {name} was restarted, and has not passed its startup probe since"
                ),
                None => format!("sidecar {name} has ended, and is not running again"),
            }
        }
        (Some(waiting), _)
            if waiting.reason == "CrashLoopBackOff" && !waiting.message.is_empty() =>
        {
            waiting.message.clone()
        }
        (Some(waiting), _) if waiting.reason == "CrashLoopBackOff" => {
            format!("init container {name} keeps failing")
        }
        (_, Some(ended)) if ended.exit_code != 0 => {
            format!(
                "init container {name} exited with code {} ({})",
                ended.exit_code, ended.reason
            )
        }
        _ => return None,
    };
    Some(Diagnosis::new(Cause::InitFailing, &message))
}
