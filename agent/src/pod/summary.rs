//! The little that every feature needs of a pod, cut straight from its JSON.

use std::{hash::Hash, sync::Arc, time::Duration};

use super::labels::{self, Labels};
use super::owner::{AwaitedOwner, Owner};
use super::text::{fingerprint, parse_variant, sanitize};
use super::time::Time;
use super::wire::{WireContainer, WireContainerState, WirePod};

pub const ANNOTATION_PREFIX: &str = "podhold.io/";
/// The annotations in which format 1 stores a hold begin with this.
pub const STATE_PREFIX: &str = "podhold.io/state.";
/// No node runs so many, but the API server takes a pod with thousands.
pub const MAX_POD_CONTAINERS: usize = 256;
/// Until a kubelet reports on them, the others have no logs, and their names are only their author's text.
const MAX_UNREPORTED_CONTAINERS: usize = 16;
/// Longer than any real container ID.
const MAX_NAME: usize = 128;
const MAX_HOST_PATHS: usize = 8;
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const COLLECTOR_STORAGE: &str = "/var/lib/otelcol";
/// A sandbox condition this close to the pod's start was there from the first, and marks no stop.
const ADMISSION: Duration = Duration::from_secs(2);

pub type Uid = Arc<str>;
pub type Overrides = Box<[(Box<str>, Box<str>)]>;

/// What a request needs to reach exactly this pod, and not a successor of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct PodRef {
    pub uid: Uid,
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub resource_version: u64,
    /// For a mirror pod, the UID by which its kubelet knows it.
    pub static_uid: Option<Box<str>>,
}

impl PodRef {
    /// Returns the UID that the pod's Events have, and by which `kubectl describe` looks for them.
    pub fn event_uid(&self) -> &str {
        self.static_uid.as_deref().unwrap_or(&self.uid)
    }
}

impl std::fmt::Display for PodRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

impl Phase {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodRef,
    pub node: Option<Box<str>>,
    pub owner: Option<Owner>,
    /// As `Kind/name`, for people.
    pub owner_name: Option<Box<str>>,
    /// A hash of the owner's UID; 0 with no owner.
    pub owner_id: u64,
    /// Present once the pod has finished.
    pub awaited_owner: Option<Box<AwaitedOwner>>,
    /// A mirror pod or one of podhold's own.
    pub exempt: bool,
    pub labels: Labels,
    /// The users' `podhold.io/` annotations, condensed and without the prefix.
    pub overrides: Overrides,
    pub phase: Phase,
    /// The deletionTimestamp.
    pub deletion: Option<Time>,
    pub grace: Duration,
    /// When a terminal pod stopped, by the kubelet's clock.
    pub reported_stop: Option<Time>,
    /// When the writer of a terminal phase last changed the status, by the API server's clock.
    pub status_written: Option<Time>,
    /// At most [`MAX_POD_CONTAINERS`].
    pub containers: Box<[Container]>,
    /// The index of the container whose log `kubectl logs` shows if none is named.
    pub default_container: usize,
    /// Present while a pod that mounts folders of the host has not finished.
    pub host_access: Option<Box<HostAccess>>,
    /// Some container has an `ephemeral-storage` limit, against which the kubelet counts its logs.
    pub has_storage_limit: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostAccess {
    /// The host's folders that are named for logs, with no slash at the end.
    pub paths: Box<[Box<str>]>,
    /// These two are of the container that mounts one. The time is by the node's clock.
    pub image: Box<str>,
    pub started: Option<Time>,
    /// The pod's creation, unless that container has been restarted.
    pub first_run_due: Option<Time>,
    /// It mounts the folder in which the OpenTelemetry Collector's chart has it save its offsets.
    pub has_collector_storage: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub name: Box<str>,
    /// The runtime's ID of the latest run, without its scheme.
    pub id: Option<Box<str>>,
    pub previous_id: Option<Box<str>>,
    pub restarts: u32,
    pub is_running: bool,
    /// When the latest run began and ended, by the node's clock and in whole seconds.
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}

impl Container {
    pub fn id_of(&self, restart: u32) -> Option<&str> {
        match self.restarts.checked_sub(restart)? {
            0 => self.id.as_deref(),
            1 => self.previous_id.as_deref(),
            _ => None,
        }
    }
}

impl Pod {
    /// The pods that podhold runs itself are exempt only in `own_namespace`, if that is known.
    pub fn read(wire: &WirePod, own_namespace: Option<&str>, overrides: Overrides) -> Self {
        let WirePod {
            metadata,
            spec,
            status,
        } = wire;
        let phase = parse_variant(&status.phase).unwrap_or(Phase::Unknown);
        let is_own = metadata.label("app.kubernetes.io/name") == Some("podhold")
            && own_namespace.is_none_or(|own| own == metadata.namespace);
        let owner = metadata.owner();
        let mirror = metadata.annotations.get("kubernetes.io/config.mirror");
        let phase_writes = metadata
            .managed_fields
            .iter()
            .filter(|entry| entry.owns_phase);
        Self {
            id: PodRef {
                uid: metadata.uid.as_str().into(),
                namespace: metadata.namespace.as_str().into(),
                name: metadata.name.as_str().into(),
                resource_version: metadata.resource_version.parse().unwrap_or(0),
                // The UID becomes part of a field selector.
                static_uid: mirror
                    .filter(|uid| labels::is_label_word(uid))
                    .map(|uid| uid.as_str().into()),
            },
            node: (!spec.node_name.is_empty()).then(|| spec.node_name.as_str().into()),
            owner: owner.map(|owner| Owner::new(&owner.api_version, &owner.kind)),
            owner_name: owner
                .map(|owner| sanitize(&format!("{}/{}", owner.kind, owner.name), MAX_NAME).into()),
            owner_id: owner.map_or(0, |owner| fingerprint(&owner.uid)),
            awaited_owner: if phase.is_terminal() {
                awaited_owner(wire).map(Box::new)
            } else {
                None
            },
            exempt: is_own || mirror.is_some(),
            labels: metadata
                .labels
                .iter()
                .map(|(key, value)| (&**key, &**value))
                .collect(),
            overrides,
            phase,
            // A pod is being deleted even if its grace period outlasts the calendar.
            deletion: metadata
                .deletion_timestamp
                .as_deref()
                .map(|text| Time::parse(text).unwrap_or(Time::MAX)),
            grace: Duration::from_secs(
                spec.termination_grace_period_seconds
                    .unwrap_or(30)
                    .max(0)
                    .unsigned_abs(),
            ),
            reported_stop: if phase.is_terminal() {
                reported_stop(wire)
            } else {
                None
            },
            status_written: phase_writes.filter_map(|entry| entry.time).max(),
            containers: containers(wire),
            default_container: default_container(wire),
            has_storage_limit: has_storage_limit(wire),
            host_access: if phase.is_terminal() {
                None
            } else {
                host_access(wire).map(Box::new)
            },
        }
    }

    /// From then on the configuration no longer changes a hold's terms.
    pub fn is_ending(&self) -> bool {
        self.phase.is_terminal() || self.deletion.is_some()
    }

    /// Only such a pod can be stuck.
    pub fn is_pending(&self) -> bool {
        self.phase == Phase::Pending && self.deletion.is_none()
    }
}

/// The controller comes first, but it need not be the one: a queue or a driver may have taken that place.
fn awaited_owner(pod: &WirePod) -> Option<AwaitedOwner> {
    let all = &pod.metadata.owner_references;
    all.iter()
        .filter(|owner| owner.controller)
        .chain(all)
        .find_map(|owner| {
            AwaitedOwner::new(&owner.api_version, &owner.kind, &owner.name, &owner.uid)
        })
}

/// The latest sign of a stop. A container's end alone is not enough: a crash-looping pod that is
/// deleted shows its last crash, which may be minutes old.
fn reported_stop(pod: &WirePod) -> Option<Time> {
    let status = &pod.status;
    let finished = status
        .all_containers()
        .filter_map(|container| container.state.terminated.as_ref()?.finished_at);
    let finished = finished.filter(|at| at.0 > 0).max();
    let since = |kind, value| status.condition(kind, value)?.last_transition_time;
    let disrupted = since("DisruptionTarget", "True");
    let sandbox_gone = since("PodReadyToStartContainers", "False").filter(|at| {
        finished.is_some()
            || status
                .start_time
                .is_none_or(|start| *at > start + ADMISSION)
    });
    let latest_condition = disrupted.max(sandbox_gone);
    // While a container still shows as running, another's end says nothing about the pod.
    let still_running = status
        .all_containers()
        .any(|container| container.state.running.is_some());
    if still_running && latest_condition.is_none() {
        None
    } else {
        finished.max(latest_condition)
    }
}

fn has_storage_limit(pod: &WirePod) -> bool {
    let mut containers = pod.spec.init_containers.iter().chain(&pod.spec.containers);
    containers.any(|container| container.resources.limits.ephemeral_storage.is_some())
}

fn host_access(pod: &WirePod) -> Option<HostAccess> {
    let volumes = pod.spec.volumes.iter();
    let of_host =
        volumes.filter_map(|volume| Some((&volume.name, &volume.host_path.as_ref()?.path)));
    let of_logs: Vec<_> = of_host
        .clone()
        .filter(|(_, path)| path.contains("log") && path.len() <= MAX_NAME)
        .take(MAX_HOST_PATHS)
        .collect();
    if of_logs.is_empty() {
        return None;
    }
    let has_collector_storage = of_host.clone().any(|(_, path)| path == COLLECTOR_STORAGE);
    let paths = of_logs
        .iter()
        .map(|(_, path)| path.trim_end_matches('/').into())
        .collect();
    let mounts_one = |spec: &&WireContainer| {
        spec.volume_mounts
            .iter()
            .any(|mount| of_logs.iter().any(|(name, _)| **name == mount.name))
    };
    let container = pod
        .spec
        .containers
        .iter()
        .find(mounts_one)
        .or(pod.spec.containers.first())?;
    let status = pod
        .status
        .container_statuses
        .iter()
        .find(|status| status.name == container.name);
    let started = status.and_then(|status| status.state.running.as_ref()?.started_at);
    let is_first_run = status.is_none_or(|status| status.restart_count == 0);
    Some(HostAccess {
        paths,
        image: sanitize(&container.image, MAX_NAME).into(),
        started,
        first_run_due: pod.metadata.creation_timestamp.filter(|_| is_first_run),
        has_collector_storage,
    })
}

fn container_specs(pod: &WirePod) -> impl Iterator<Item = &WireContainer> {
    pod.spec
        .init_containers
        .iter()
        .chain(&pod.spec.containers)
        .chain(&pod.spec.ephemeral_containers)
}

fn default_container(pod: &WirePod) -> usize {
    let named = pod.metadata.annotations.get(DEFAULT_CONTAINER);
    container_specs(pod)
        .position(|spec| Some(&spec.name) == named)
        .unwrap_or(pod.spec.init_containers.len())
}

fn containers(pod: &WirePod) -> Box<[Container]> {
    let summary = |spec: &WireContainer| {
        let status = pod
            .status
            .all_containers()
            .find(|status| status.name == spec.name);
        let bare = |id: &str| {
            let (_, bare) = id.split_once("://")?;
            (id.len() <= MAX_NAME).then(|| Box::from(bare))
        };
        let ended = |state: &WireContainerState| bare(&state.terminated.as_ref()?.container_id);
        let id =
            status.and_then(|status| bare(&status.container_id).or_else(|| ended(&status.state)));
        Container {
            name: spec.name.as_str().into(),
            // While a container waits to restart, its last state is its latest run.
            previous_id: status
                .and_then(|status| ended(&status.last_state))
                .filter(|previous| Some(previous) != id.as_ref()),
            id,
            restarts: status.map_or(0, |status| status.restart_count.max(0).unsigned_abs()),
            started_at: status.and_then(|status| {
                let running = status
                    .state
                    .running
                    .as_ref()
                    .and_then(|running| running.started_at);
                running.or_else(|| status.state.terminated.as_ref()?.started_at)
            }),
            finished_at: status.and_then(|status| status.state.terminated.as_ref()?.finished_at),
            is_running: status.is_some_and(|status| status.state.running.is_some()),
        }
    };
    let is_reported = pod.status.all_containers().next().is_some();
    container_specs(pod)
        .take(if is_reported {
            MAX_POD_CONTAINERS
        } else {
            MAX_UNREPORTED_CONTAINERS
        })
        .map(summary)
        .collect()
}
