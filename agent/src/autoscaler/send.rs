//! Writes the annotation on the agent's own pod, and counts the time for which it keeps the node.

use std::time::Duration;

use serde_json::json;
use tracing::info;

use super::annotation::{Change, DO_NOT_DISRUPT, OwnPod};
use crate::kube::{Api, ApiError, PodWriter, pod_collection};
use crate::pod::{AGENT_FIELD_MANAGER, PodRef, Time, WirePod};

/// Asks the API server's discovery, which needs no right.
pub async fn has_karpenter(api: &Api) -> Result<bool, ApiError> {
    match api.get_path("/apis/karpenter.sh").await {
        Ok(_) => Ok(true),
        Err(error) if error.code() == 404 => Ok(false),
        Err(error) => Err(error),
    }
}

#[derive(Default)]
pub struct Annotator {
    has_set: bool,
    /// When the agent's own annotation runs out.
    kept_until: Option<Time>,
    kept_for: Duration,
    counted_at: Time,
}

impl Annotator {
    /// Makes the pod keep its node until that time, or with `None` no longer. Returns false if it is too early for that.
    pub async fn write(
        &mut self,
        api: &Api,
        id: &PodRef,
        until: Option<Time>,
    ) -> Result<bool, ApiError> {
        let pods = pod_collection(Some(&id.namespace));
        let pod: WirePod = api.get(&pods, &id.name).await?.unwrap_or_default();
        // Until the kubelet has reported a start, the template's annotation does not run out.
        let Some(started_at) = pod.status.start_time else {
            return Ok(false);
        };
        let value = pod.metadata.annotations.get(DO_NOT_DISRUPT);
        let own = OwnPod {
            started_at,
            value: value.map(String::as_str),
        };
        let value = match own.change(until, self.has_set) {
            Change::Set(value) => Some(value),
            Change::Remove => None,
            Change::Leave => {
                self.kept_until = None;
                return Ok(true);
            }
        };
        let as_read = PodRef {
            resource_version: pod.metadata.resource_version.parse().unwrap_or(0),
            ..id.clone()
        };
        let writer = PodWriter {
            api,
            manager: AGENT_FIELD_MANAGER,
            pod: &as_read,
        };
        // A write whose reply is lost may have been stored.
        self.has_set = true;
        let patch = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: value}}});
        writer.patch_if_unchanged(patch).await?;
        self.has_set = until.is_some();
        self.count(api);
        self.kept_until = until;
        match until {
            Some(until) => info!(%until, "keeping the node, since logs wait for a shipper"),
            None => info!("no longer keeping the node"),
        }
        Ok(true)
    }

    /// Adds the time since the last call to the metric, if the node was kept then.
    pub fn count(&mut self, api: &Api) {
        let now = api.clock.now();
        if let Some(until) = self.kept_until {
            self.kept_for += until.min(now).since(self.counted_at);
        }
        self.counted_at = now;
        let metric = &api.metrics.node_kept_seconds;
        metric.inc_by(self.kept_for.as_secs() - metric.get());
    }
}
