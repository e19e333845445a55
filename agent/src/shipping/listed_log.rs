//! One line of `podhold logs --list`.

use serde::{Deserialize, Serialize};

use super::account::{LogResult, LossReason};
use super::names::PodName;
use crate::pod::{Time, Uid, labels};

/// A run's result, or why it has none.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(const_into_str, serialize_all = "camelCase")]
#[serde(rename_all = "camelCase")]
pub enum ListedResult {
    Read,
    Late,
    Unknown,
    Skipped,
    Lost,
    Waiting,
    NoShipper,
    Running,
}

impl From<LogResult> for ListedResult {
    fn from(result: LogResult) -> Self {
        match result {
            LogResult::Read => Self::Read,
            LogResult::Late => Self::Late,
            LogResult::Skipped => Self::Skipped,
            LogResult::Unknown => Self::Unknown,
            LogResult::Lost => Self::Lost,
        }
    }
}

/// One run of one container. Its fields are part of the JSON output of `podhold logs --list`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedLog {
    pub namespace: Box<str>,
    pub pod: Box<str>,
    pub uid: Uid,
    pub container: Box<str>,
    pub restart: u32,
    /// As `Kind/name`.
    pub owner: Option<Box<str>>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    /// On the node's disk, where each line also has its time.
    pub bytes: Option<u64>,
    pub result: ListedResult,
    pub lost_because: Option<LossReason>,
    /// Its text can be had.
    pub kept: bool,
    /// `None` while its pod is there, and the kubelet has it too.
    pub kept_until: Option<Time>,
    pub removed_because: Option<LossReason>,
    /// Parts that were rotated are no longer kept.
    pub partial: bool,
    /// Its rule holds its pod until a shipper has read it.
    pub held: bool,
    /// Where its container comes in the pod's spec, and which one `kubectl logs` would choose.
    pub container_index: usize,
    pub default_container: Option<Box<str>>,
}

/// One item of the JSON output of `podhold logs --list`. The sweeper's `LogsLost` Events have it as their details.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogOnNode {
    #[serde(flatten)]
    pub log: ListedLog,
    pub node: Box<str>,
}

impl ListedLog {
    pub fn new(pod: &PodName, owner: Option<&str>, container: &str, restart: u32) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            container: container.into(),
            restart,
            owner: owner.map(Into::into),
            started_at: None,
            ended_at: None,
            bytes: None,
            result: ListedResult::NoShipper,
            lost_because: None,
            kept: false,
            kept_until: None,
            removed_because: None,
            partial: false,
            held: false,
            container_index: 0,
            default_container: None,
        }
    }

    pub fn pod_name(&self) -> PodName {
        PodName {
            uid: self.uid.clone(),
            namespace: self.namespace.clone(),
            name: self.pod.clone(),
        }
    }

    /// Returns true if Kubernetes could have given these names. They are then safe in a path, and on a terminal.
    pub fn has_valid_names(&self) -> bool {
        let pod = self.pod_name();
        let mut containers = self.default_container.iter().chain([&self.container]);
        PodName::from_folder(&pod.folder()) == Some(pod)
            && containers.all(|name| labels::is_dns_label(name))
    }
}
