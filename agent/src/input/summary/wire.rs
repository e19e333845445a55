//! The fields of a Pod that podhold reads. The rest is skipped without being allocated.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::time::Time;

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
        pub creation_timestamp: Option<Time>,
        pub deletion_timestamp: Option<Time>,
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
        pub finalizers: Vec<String>,
        pub owner_references: Vec<WireOwner>,
        pub managed_fields: Vec<WireManagedFields>,
    }

    pub struct WireManagedFields {
        pub manager: String,
        pub subresource: String,
        pub time: Option<Time>,
    }

    pub struct WireOwner {
        pub kind: String,
        pub controller: bool,
    }

    pub struct WireSpec {
        pub node_name: String,
        pub active_deadline_seconds: Option<i64>,
        pub scheduling_gates: Vec<WireGate>,
        pub termination_grace_period_seconds: Option<i64>,
        pub init_containers: Vec<WireContainer>,
        pub containers: Vec<WireContainer>,
        pub ephemeral_containers: Vec<WireContainer>,
    }

    pub struct WireGate {
        pub name: String,
    }

    pub struct WireContainer {
        pub name: String,
        pub restart_policy: String,
    }

    pub struct WireStatus {
        pub phase: String,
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
        pub last_transition_time: Option<Time>,
    }

    pub struct WireContainerStatus {
        pub name: String,
        #[serde(rename = "containerID")]
        pub container_id: String,
        pub restart_count: u32,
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
        pub started_at: Option<Time>,
        pub finished_at: Option<Time>,
    }
}

impl WireStatus {
    pub fn condition(&self, kind: &str, status: &str) -> Option<&WireCondition> {
        self.conditions.iter().find(|condition| condition.r#type == kind && condition.status == status)
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &WireContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses).chain(&self.ephemeral_container_statuses)
    }
}
