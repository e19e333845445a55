//! What only a look-up needs of a pod. The pod is read again for it, so that none of this takes memory meanwhile.

use super::wire::{WireContainerStatus, WirePod, WireVolume};
use crate::model::{job_policy::FailedPod, labels::is_dns_name, pending::STUCK_CONDITION};

const MAX_CLAIMS: usize = 16;
/// The kubelet also gives this code to a container that never started.
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;

#[derive(Default)]
pub struct PodDetails {
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// The name and the UID of its controller.
    pub controller: Option<(String, String)>,
    pub once_failed: FailedPod,
}

impl PodDetails {
    pub fn read(json: &[u8]) -> Result<Self, serde_json::Error> {
        let pod: WirePod = serde_json::from_slice(json)?;
        // These names become parts of URLs.
        let controller = pod.metadata.owner().filter(|owner| is_dns_name(&owner.name));
        let claims = pod.spec.volumes.iter().filter_map(|volume| claim_name(&pod, volume));
        Ok(Self {
            claims: claims.filter(|name| is_dns_name(name)).take(MAX_CLAIMS).collect(),
            controller: controller.map(|owner| (owner.name.clone(), owner.uid.clone())),
            once_failed: once_failed(&pod),
        })
    }
}

fn claim_name(pod: &WirePod, volume: &WireVolume) -> Option<String> {
    match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.map(|_| format!("{}-{}", pod.metadata.name, volume.name)),
    }
}

fn once_failed(pod: &WirePod) -> FailedPod {
    let mut failed = FailedPod::default();
    failed.conditions.extend(pod.status.conditions.iter().map(|shown| (shown.r#type.clone(), shown.status.clone())));
    failed.conditions.push((STUCK_CONDITION.into(), "True".into()));
    // With no node, no kubelet writes anything more.
    if pod.spec.node_name.is_empty() {
        return failed;
    }
    let lost = ["Ready", "ContainersReady", "PodReadyToStartContainers"];
    failed.conditions.extend(lost.map(|kind| (kind.into(), "False".into())));
    for container in pod.spec.init_containers.iter().chain(&pod.spec.containers) {
        let status = pod.status.all_containers().find(|status| status.name == container.name);
        failed.exit_codes.push((container.name.clone(), status.map_or(vec![KILLED], exit_codes)));
    }
    failed
}

fn exit_codes(container: &WireContainerStatus) -> Vec<i32> {
    if let Some(ended) = &container.state.terminated {
        return vec![ended.exit_code];
    }
    let mut codes = if container.state.running.is_some() { vec![KILLED, TERMINATED] } else { vec![KILLED] };
    codes.extend(container.last_state.terminated.as_ref().map(|ended| ended.exit_code));
    codes
}
