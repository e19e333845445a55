//! The fields of a Pod that podhold reads. The rest is skipped without being allocated.
//!
//! Each type takes every value that the API server does, or one pod could end a list or never be released.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::value::RawValue;

use super::time::{Time, time_or_absent};

macro_rules! wire_types {
    ($($item:item)+) => {
        $(#[derive(Default, Deserialize)] #[serde(default, rename_all = "camelCase")] $item)+
    };
}

wire_types! {
    pub struct WirePod {
        pub metadata: WireMetadata,
        pub spec: WireSpec,
        pub status: WireStatus,
    }

    pub struct WireMetadata {
        pub uid: String,
        pub namespace: String,
        pub name: String,
        pub resource_version: String,
        #[serde(deserialize_with = "time_or_absent")]
        pub creation_timestamp: Option<Time>,
        pub deletion_timestamp: Option<String>,
        pub deletion_grace_period_seconds: Option<i64>,
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
        pub finalizers: Vec<String>,
        pub owner_references: Vec<WireOwner>,
        pub managed_fields: Vec<WireManagedFields>,
    }

    pub struct WireManagedFields {
        pub manager: String,
        pub subresource: String,
        #[serde(deserialize_with = "includes_phase", rename = "fieldsV1")]
        pub owns_phase: bool,
        #[serde(deserialize_with = "time_or_absent")]
        pub time: Option<Time>,
    }

    pub struct WireOwner {
        pub api_version: String,
        pub name: String,
        pub kind: String,
        pub uid: String,
        pub controller: bool,
        pub block_owner_deletion: bool,
    }

    pub struct WireSpec {
        pub node_name: String,
        pub active_deadline_seconds: Option<i64>,
        pub scheduling_gates: Vec<WireGate>,
        pub termination_grace_period_seconds: Option<i64>,
        pub init_containers: Vec<WireContainer>,
        pub containers: Vec<WireContainer>,
        pub ephemeral_containers: Vec<WireContainer>,
        pub volumes: Vec<WireVolume>,
        pub resource_claims: Vec<WireResourceClaim>,
    }

    pub struct WireResourceClaim {
        pub resource_claim_template_name: Option<IgnoredAny>,
    }

    pub struct WireVolume {
        pub name: String,
        pub persistent_volume_claim: Option<WireClaimSource>,
        pub ephemeral: Option<IgnoredAny>,
        pub host_path: Option<WireHostPath>,
    }

    pub struct WireHostPath {
        pub path: String,
    }

    pub struct WireVolumeMount {
        pub name: String,
    }

    pub struct WireClaimSource {
        pub claim_name: String,
    }

    pub struct WireGate {
        pub name: String,
    }

    pub struct WireContainer {
        pub name: String,
        pub image: String,
        pub restart_policy: String,
        pub volume_mounts: Vec<WireVolumeMount>,
        pub resources: WireResources,
    }

    pub struct WireResources {
        pub limits: WireLimits,
    }

    pub struct WireLimits {
        #[serde(rename = "ephemeral-storage")]
        pub ephemeral_storage: Option<IgnoredAny>,
    }

    pub struct WireStatus {
        pub phase: String,
        pub reason: String,
        pub message: String,
        pub nominated_node_name: String,
        pub resource_claim_statuses: Vec<IgnoredAny>,
        #[serde(deserialize_with = "time_or_absent")]
        pub start_time: Option<Time>,
        pub conditions: Vec<WireCondition>,
        pub init_container_statuses: Vec<WireContainerStatus>,
        pub container_statuses: Vec<WireContainerStatus>,
        pub ephemeral_container_statuses: Vec<WireContainerStatus>,
    }

    pub struct WireCondition {
        pub r#type: String,
        pub status: String,
        pub reason: String,
        pub message: String,
        #[serde(deserialize_with = "time_or_absent")]
        pub last_transition_time: Option<Time>,
    }

    pub struct WireContainerStatus {
        pub name: String,
        #[serde(rename = "containerID")]
        pub container_id: String,
        pub restart_count: i32,
        pub started: Option<bool>,
        pub state: WireContainerState,
        pub last_state: WireContainerState,
    }

    pub struct WireContainerState {
        pub waiting: Option<WireStateDetails>,
        pub running: Option<WireStateDetails>,
        pub terminated: Option<WireStateDetails>,
    }

    pub struct WireStateDetails {
        pub reason: String,
        pub message: String,
        #[serde(rename = "containerID")]
        pub container_id: String,
        pub exit_code: i32,
        #[serde(deserialize_with = "time_or_absent")]
        pub started_at: Option<Time>,
        #[serde(deserialize_with = "time_or_absent")]
        pub finished_at: Option<Time>,
    }
}

/// A client can put any JSON there.
fn includes_phase<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct OwnedFields {
        #[serde(rename = "f:status")]
        status: OwnedStatus,
    }
    #[derive(Deserialize)]
    struct OwnedStatus {
        #[serde(rename = "f:phase")]
        phase: Option<IgnoredAny>,
    }
    let fields = <&RawValue>::deserialize(deserializer)?.get();
    // Most entries have no such key, and are not worth a second parse.
    Ok(fields.contains("\"f:phase\"")
        && serde_json::from_str::<OwnedFields>(fields)
            .is_ok_and(|fields| fields.status.phase.is_some()))
}

impl WireMetadata {
    /// Returns the pod's controller, or else its first owner.
    pub fn owner(&self) -> Option<&WireOwner> {
        self.owner_references
            .iter()
            .find(|owner| owner.controller)
            .or(self.owner_references.first())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// On the API server's clock. podhold's own writes do not count.
    pub fn last_status_write(&self) -> Option<Time> {
        let writes = self
            .managed_fields
            .iter()
            .filter(|entry| entry.subresource == "status");
        writes
            .filter(|entry| !entry.manager.starts_with("podhold"))
            .filter_map(|entry| entry.time)
            .max()
    }
}

impl WireStatus {
    pub fn condition(&self, kind: &str, status: &str) -> Option<&WireCondition> {
        self.conditions
            .iter()
            .find(|condition| condition.r#type == kind && condition.status == status)
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &WireContainerStatus> {
        self.init_container_statuses
            .iter()
            .chain(&self.container_statuses)
            .chain(&self.ephemeral_container_statuses)
    }
}

impl WirePod {
    /// Returns the names of the pod's PersistentVolumeClaims.
    pub fn claim_names(&self) -> impl Iterator<Item = String> {
        self.spec
            .volumes
            .iter()
            .filter_map(|volume| match &volume.persistent_volume_claim {
                Some(source) => Some(source.claim_name.clone()),
                None => volume
                    .ephemeral
                    .map(|_| format!("{}-{}", self.metadata.name, volume.name)),
            })
    }
}
