//! Reads from a pod's status why it has no node.

use super::startup::{Scheduling, Startup, StartupProblem, StartupProgress};
use crate::pending::cause::{Cause, Diagnosis};
use crate::pending::flag::STUCK_CONDITION;
use crate::pod::{WirePod, sanitize};

const MAX_GATE_NAMES: usize = 200;
/// From the messages of the scheduler's VolumeBinding plugin, in lower case. A bound volume that ties the pod to a full
/// node is not among them: that pod lacks a node.
const WAITS_FOR_VOLUME: &[&str] = &[
    "persistentvolumeclaim",
    "persistent volumes to bind",
    "enough free storage",
    "non-existent pv",
    "volumebinding",
];

pub fn unbound(pod: &WirePod) -> Startup {
    let (scheduling, diagnosis) = diagnose(pod);
    // The pod may have been gated until the scheduler's last write. Once it is flagged, that doubt is past.
    let is_flagged = pod
        .status
        .condition(STUCK_CONDITION, "True")
        .is_some_and(|flag| flag.reason != "Gated");
    let last_write = if scheduling == Scheduling::Gated || is_flagged {
        None
    } else {
        pod.metadata.last_status_write()
    };
    let templates = pod
        .spec
        .resource_claims
        .iter()
        .filter(|claim| claim.resource_claim_template_name.is_some());
    Startup {
        since: pod
            .metadata
            .creation_timestamp
            .max(last_write)
            .unwrap_or_default(),
        progress: StartupProgress::default(),
        problem: StartupProblem::Reported(diagnosis),
        scheduling,
        container: None,
        has_sandbox: false,
        has_claims: pod.claim_names().next().is_some(),
        is_nominated: !pod.status.nominated_node_name.is_empty(),
        needs_devices: templates.count() > pod.status.resource_claim_statuses.len(),
    }
}

fn diagnose(pod: &WirePod) -> (Scheduling, Diagnosis) {
    let gates: Vec<_> = pod
        .spec
        .scheduling_gates
        .iter()
        .map(|gate| gate.name.as_str())
        .collect();
    if !gates.is_empty() {
        let message = format!(
            "scheduling gates: {}",
            sanitize(&gates.join(", "), MAX_GATE_NAMES)
        );
        return (Scheduling::Gated, Diagnosis::new(Cause::Gated, &message));
    }
    let no_report = || {
        Diagnosis::new(
            Cause::Slow,
            "the pod has no node, and its status has no word from a scheduler",
        )
    };
    let nominated = &pod.status.nominated_node_name;
    let diagnosis = match pod.status.condition("PodScheduled", "False") {
        Some(condition) if condition.reason == "SchedulingGated" => {
            return (Scheduling::JustUngated, no_report());
        }
        // The condition stays as it was while other pods are preempted, or a volume is made.
        _ if !nominated.is_empty() => Diagnosis::new(
            Cause::Slow,
            &format!("the scheduler has nominated node {nominated}"),
        ),
        None => no_report(),
        Some(condition) => {
            let message = condition.message.to_lowercase();
            // Such a claim has its volume, and the pod waits its turn.
            let is_in_use = message.contains("readwriteoncepod");
            let is_volume =
                !is_in_use && WAITS_FOR_VOLUME.iter().any(|words| message.contains(words));
            Diagnosis::new(
                if is_volume {
                    Cause::Volume
                } else {
                    Cause::Unschedulable
                },
                &condition.message,
            )
        }
    };
    (Scheduling::Unscheduled, diagnosis)
}
