//! Cuts a Pod down to a summary straight from its JSON, without building the full object.

mod containers;
mod details;
mod lingering;
mod scheduling;
mod startup;
#[cfg(test)]
mod tests;
mod wire;

use std::{collections::BTreeMap, time::Duration};

use crate::config::annotations::condense;
use crate::model::{
    hash::fingerprint,
    labels::is_label_word,
    owner::{AwaitedOwner, Owner},
    pending::{Flag, STUCK_CONDITION, STUCK_LABEL},
    phase::Phase,
    pod::{Container, MAX_POD_CONTAINERS, Pod, PodRef},
    refusal::{REFUSED_CONDITION, Refusal},
    role::{AGENT_FIELD_MANAGER, SWEEPER_FIELD_MANAGER},
    state::{FINALIZER, HoldState},
    state_format::STATE_PREFIX,
    text::parse_variant,
    time::Time,
};
pub use details::PodDetails;
use wire::WirePod;

/// Until a kubelet reports on them, the others have no logs, and their names are only their author's text.
const MAX_UNREPORTED_CONTAINERS: usize = 16;
/// Longer than any real container ID.
const MAX_NAME: usize = 128;
/// A sandbox condition this close to the pod's start was there from the first, and marks no stop.
const ADMISSION: Duration = Duration::from_secs(2);

pub fn summarize(json: &[u8], own_namespace: Option<&str>) -> Result<Pod, serde_json::Error> {
    let wire: WirePod = serde_json::from_slice(json)?;
    let WirePod { metadata, spec, status } = &wire;
    let phase = parse_variant::<Phase>(&status.phase).unwrap_or(Phase::Unknown);
    let (stored, users): (BTreeMap<_, _>, BTreeMap<_, _>) = metadata
        .annotations
        .iter()
        .map(|(key, value)| (&**key, &**value))
        .partition(|(key, _)| key.starts_with(STATE_PREFIX));
    let label = |key: &str| metadata.labels.get(key).map(String::as_str);
    let is_own =
        label("app.kubernetes.io/name") == Some("podhold") && own_namespace.is_none_or(|own| own == metadata.namespace);
    let (owner, mirror) = (metadata.owner(), users.get("kubernetes.io/config.mirror"));
    let condition = status.condition(STUCK_CONDITION, "True").map(|stuck| (&*stuck.reason, &*stuck.message));
    let last_write =
        |name| metadata.managed_fields.iter().filter(|entry| entry.manager == name).map(|entry| entry.time).max();
    let by_sweeper = last_write(SWEEPER_FIELD_MANAGER) > last_write(AGENT_FIELD_MANAGER);
    let flag = Flag::read(label(STUCK_LABEL), condition).map(|flag| Box::new(Flag { by_sweeper, ..flag }));
    Ok(Pod {
        id: PodRef {
            uid: metadata.uid.as_str().into(),
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
            resource_version: metadata.resource_version.parse().unwrap_or(0),
            // It becomes part of a field selector.
            static_uid: mirror.filter(|uid| is_label_word(uid)).map(|uid| (*uid).into()),
        },
        node: (!spec.node_name.is_empty()).then(|| spec.node_name.as_str().into()),
        owner: owner.map(|owner| Owner::new(&owner.api_version, &owner.kind)),
        owner_id: owner.map_or(0, |owner| fingerprint(&owner.uid)),
        awaited_owner: if phase.is_terminal() { awaited_owner(&wire).map(Box::new) } else { None },
        exempt: is_own || mirror.is_some(),
        labels: metadata.labels.iter().map(|(key, value)| (&**key, &**value)).collect(),
        overrides: condense(users.iter().map(|(key, value)| (*key, *value))),
        annotations: Some(serde_json::to_string(&users)?.as_str().into()),
        phase,
        // A pod is being deleted even if its grace period outlasts the calendar.
        deletion: metadata.deletion_timestamp.as_deref().map(|text| Time::parse(text).unwrap_or(Time::MAX)),
        grace: Duration::from_secs(spec.termination_grace_period_seconds.unwrap_or(30).max(0).unsigned_abs()),
        reported_stop: if phase.is_terminal() { reported_stop(&wire) } else { None },
        status_written: metadata
            .managed_fields
            .iter()
            .filter(|entry| entry.owns_phase)
            .filter_map(|entry| entry.time)
            .max(),
        containers: containers(&wire),
        startup: startup::of(&wire, phase).map(Box::new),
        has_fail_deadline: spec.active_deadline_seconds == Some(1),
        hold: HoldState::read(&metadata.uid, metadata.finalizers.iter().any(|name| name == FINALIZER), stored),
        flag,
        lingering: lingering::of(metadata).map(Box::new),
        refusal: (status.condition(REFUSED_CONDITION, "True"))
            .and_then(|refused| Refusal::read(&refused.reason, &refused.message).map(Box::new)),
    })
}

/// The controller comes first, but it need not be the one: a queue or a driver may have taken that place.
fn awaited_owner(pod: &WirePod) -> Option<AwaitedOwner> {
    let all = &pod.metadata.owner_references;
    all.iter()
        .filter(|owner| owner.controller)
        .chain(all)
        .find_map(|owner| AwaitedOwner::new(&owner.api_version, &owner.kind, &owner.name, &owner.uid))
}

/// The latest sign of a stop. A container's end alone is not enough: a crash-looping pod that is
/// deleted shows its last crash, which may be minutes old.
fn reported_stop(pod: &WirePod) -> Option<Time> {
    let status = &pod.status;
    let finished = status.all_containers().filter_map(|container| container.state.terminated.as_ref()?.finished_at);
    let finished = finished.filter(|at| at.0 > 0).max();
    let since = |kind, value| status.condition(kind, value)?.last_transition_time;
    let disrupted = since("DisruptionTarget", "True");
    let sandbox_gone = since("PodReadyToStartContainers", "False")
        .filter(|at| finished.is_some() || status.start_time.is_none_or(|start| *at > start + ADMISSION));
    let latest_condition = disrupted.max(sandbox_gone);
    // While a container still shows as running, another's end says nothing about the pod.
    let still_running = status.all_containers().any(|container| container.state.running.is_some());
    if still_running && latest_condition.is_none() { None } else { finished.max(latest_condition) }
}

fn containers(pod: &WirePod) -> Box<[Container]> {
    let specs = pod.spec.init_containers.iter().chain(&pod.spec.containers).chain(&pod.spec.ephemeral_containers);
    let summary = |spec: &wire::WireContainer| {
        let status = pod.status.all_containers().find(|status| status.name == spec.name);
        let bare = |id: &str| id.split_once("://").filter(|_| id.len() <= MAX_NAME).map(|(_, id)| Box::from(id));
        let ended = |state: &wire::WireContainerState| bare(&state.terminated.as_ref()?.container_id);
        let id = status.and_then(|status| bare(&status.container_id).or_else(|| ended(&status.state)));
        Container {
            name: spec.name.as_str().into(),
            // While a container waits to restart, its last state is its latest run.
            previous_id: status
                .and_then(|status| ended(&status.last_state))
                .filter(|previous| Some(previous) != id.as_ref()),
            id,
            restarts: status.map_or(0, |status| status.restart_count.max(0).unsigned_abs()),
            is_running: status.is_some_and(|status| status.state.running.is_some()),
        }
    };
    let is_reported = pod.status.all_containers().next().is_some();
    specs.take(if is_reported { MAX_POD_CONTAINERS } else { MAX_UNREPORTED_CONTAINERS }).map(summary).collect()
}
