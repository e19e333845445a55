//! Asks the API server whether a pod's node has gone, and with it the pod's logs.

use std::time::Duration;

use serde::de::IgnoredAny;

use super::listed_log::LogOnNode;
use super::node_gone::lost_logs;
use crate::kube::{Api, ApiError, collection, pod_collection};
use crate::pod::{Overrides, Pod, PodRef, WirePod};

/// A hold that is about to end with no acknowledgement from a shipper.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct UnreadOnNode {
    pub node: Box<str>,
    pub ack_timeout: Duration,
}

/// Returns no logs while the node is there.
pub async fn lost_with_node(
    api: &Api,
    id: &PodRef,
    unread: &UnreadOnNode,
) -> Result<Vec<LogOnNode>, ApiError> {
    let nodes = collection("api/v1", None, "nodes");
    if api.get::<IgnoredAny>(&nodes, &unread.node).await?.is_some() {
        return Ok(vec![]);
    }
    // The pod is read again, so that its containers take none of the sweeper's memory meanwhile.
    let pods = pod_collection(Some(&id.namespace));
    let found: Option<WirePod> = api.get(&pods, &id.name).await?;
    let Some(wire) = found.filter(|wire| *wire.metadata.uid == *id.uid) else {
        return Ok(vec![]);
    };
    let pod = Pod::read(&wire, None, Overrides::default());
    Ok(lost_logs(&pod, &unread.node, unread.ack_timeout))
}
