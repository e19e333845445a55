//! The fields of a Pod that podhold reads. The rest is skipped without being allocated.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::decide::time::Time;

macro_rules! wire_types {
    ($($item:item)+) => {
        $(#[derive(Default, Deserialize)] #[serde(default, rename_all = "camelCase")] $item)+
    };
}

wire_types! {
    pub struct WirePod {
        pub metadata: Metadata,
        pub spec: Spec,
        pub status: Status,
    }

    pub struct Metadata {
        pub uid: String,
        pub namespace: String,
        pub name: String,
        pub resource_version: String,
        pub creation_timestamp: Option<Time>,
        pub deletion_timestamp: Option<Time>,
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
        pub finalizers: Vec<String>,
        pub owner_references: Vec<Owner>,
        pub managed_fields: Vec<Manager>,
    }

    pub struct Manager {
        pub manager: String,
        pub subresource: String,
        pub time: Option<Time>,
    }

    pub struct Owner {
        pub kind: String,
        pub controller: bool,
    }

    pub struct Spec {
        pub node_name: String,
        pub active_deadline_seconds: Option<i64>,
        pub scheduling_gates: Vec<Gate>,
        pub termination_grace_period_seconds: Option<i64>,
        pub init_containers: Vec<ContainerSpec>,
        pub containers: Vec<ContainerSpec>,
        pub ephemeral_containers: Vec<ContainerSpec>,
    }

    pub struct Gate {
        pub name: String,
    }

    pub struct ContainerSpec {
        pub name: String,
        pub restart_policy: String,
    }

    pub struct Status {
        pub phase: String,
        pub start_time: Option<Time>,
        pub conditions: Vec<Condition>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub container_statuses: Vec<ContainerStatus>,
        pub ephemeral_container_statuses: Vec<ContainerStatus>,
    }

    pub struct Condition {
        pub r#type: String,
        pub status: String,
        pub reason: String,
        pub message: String,
        pub last_transition_time: Option<Time>,
    }

    pub struct ContainerStatus {
        pub name: String,
        #[serde(rename = "containerID")]
        pub container_id: String,
        pub restart_count: u32,
        pub started: Option<bool>,
        pub state: States,
        pub last_state: States,
    }

    pub struct States {
        pub waiting: Option<State>,
        pub running: Option<State>,
        pub terminated: Option<State>,
    }

    pub struct State {
        pub reason: String,
        pub message: String,
        #[serde(rename = "containerID")]
        pub container_id: String,
        pub exit_code: i32,
        pub started_at: Option<Time>,
        pub finished_at: Option<Time>,
    }
}

impl Status {
    pub fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind && condition.status == status)
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses).chain(&self.ephemeral_container_statuses)
    }
}
