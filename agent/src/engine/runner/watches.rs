//! Feeds the engine with pods.

use std::time::Duration;

use tokio::{sync::watch, time::sleep};
use tracing::warn;

use super::handle::EngineHandle;
use crate::engine::messages::{Input, WatchEvent, WatchKind};
use crate::engine::snapshot::Snapshot;
use crate::hold::FINALIZER;
use crate::kube::{Api, ApiError, RawEvent, WatchSpec, list_and_watch, pod_collection};
use crate::pod::{AGENT_LABELS, PodRef, WirePod};

/// The engine cuts a larger pod down before the next is read, or a queue of them would fill the memory.
const LARGE_POD: usize = 32 << 10;
/// Spreads the first lists of agents that start together.
const START_JITTER: Duration = Duration::from_millis(250);

pub async fn watch_pods(
    api: Api,
    kind: WatchKind,
    node: Option<String>,
    written: watch::Receiver<u64>,
    engine: EngineHandle,
) {
    sleep(START_JITTER.mul_f64(fastrand::f64())).await;
    let fields = match kind {
        WatchKind::Node => node.map(|node| format!("spec.nodeName={node}")),
        WatchKind::Held | WatchKind::Agents => None,
        WatchKind::Pending => Some("status.phase=Pending".into()),
        WatchKind::Unbound => Some("spec.nodeName=,status.phase!=Pending".into()),
    };
    // Only these two watches see every pod that their process writes to.
    let written = matches!(kind, WatchKind::Node | WatchKind::Held).then_some(written);
    let spec = match kind {
        // Anyone can put podhold's labels on a pod, but not in its namespace.
        WatchKind::Agents => WatchSpec {
            labels: Some(AGENT_LABELS.into()),
            ..WatchSpec::new(kind.into_str(), pod_collection(api.own_namespace()), fields)
        },
        _ => WatchSpec::new(kind.into_str(), pod_collection(None), fields),
    };
    let spec = WatchSpec {
        metadata_only: kind == WatchKind::Held,
        written,
        ..spec
    };
    let is_wanted = |WirePod {
                         metadata, status, ..
                     }: &WirePod| match kind {
        WatchKind::Held => {
            metadata.deletion_timestamp.is_some()
                && metadata.finalizers.iter().any(|name| name == FINALIZER)
        }
        WatchKind::Agents => {
            metadata.deletion_timestamp.is_none() && status.condition("Ready", "True").is_some()
        }
        WatchKind::Node | WatchKind::Pending | WatchKind::Unbound => true,
    };
    let read = |json: &[u8]| {
        serde_json::from_slice::<WirePod>(json)
            .inspect_err(|error| warn!("cannot read a pod: {error}"))
            .ok()
    };
    list_and_watch(&api, spec, async |change| {
        let is_large = matches!(change, RawEvent::Present(json) if json.len() > LARGE_POD);
        let event = match change {
            RawEvent::ListStarted { rewound } => Some(WatchEvent::ListStarted { rewound }),
            RawEvent::Present(json) => read(json).map(|pod| match is_wanted(&pod) {
                true => WatchEvent::Seen(Snapshot::new(&pod, api.own_namespace()).into()),
                false => WatchEvent::Gone(pod.metadata.uid.into()),
            }),
            RawEvent::Absent { uid, .. } => Some(WatchEvent::Gone(uid.into())),
            RawEvent::ListDone => Some(WatchEvent::ListDone),
            RawEvent::Healthy(healthy) => Some(WatchEvent::Healthy(healthy)),
        };
        if let Some(event) = event {
            engine.send(Input::Watch(kind, event)).await;
        }
        if is_large {
            engine.query(|_, _| ()).await;
        }
    })
    .await;
}

/// `None` if this very pod is gone.
pub async fn read_pod(api: &Api, id: &PodRef) -> Result<Option<Snapshot>, ApiError> {
    let found: Option<WirePod> = api
        .get(&pod_collection(Some(&id.namespace)), &id.name)
        .await?;
    Ok(found
        .filter(|pod| *pod.metadata.uid == *id.uid)
        .map(|pod| Snapshot::new(&pod, api.own_namespace())))
}
