//! Feeds the engine with pods.

use std::time::Duration;

use tokio::{sync::watch, time::sleep};
use tracing::warn;

use super::handle::EngineHandle;
use crate::engine::messages::{Input, WatchEvent, WatchKind};
use crate::engine::snapshot::Snapshot;
use crate::kube::{Api, ApiError, RawEvent, WatchSpec, list_and_watch, pod_collection};
use crate::pod::{PodRef, WirePod};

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
        WatchKind::Held => None,
        WatchKind::Pending => Some("status.phase=Pending".into()),
        WatchKind::Unbound => Some("spec.nodeName=,status.phase!=Pending".into()),
    };
    // Only these two watches see every pod that their process writes to.
    let written = matches!(kind, WatchKind::Node | WatchKind::Held).then_some(written);
    let spec = WatchSpec::new(kind.into_str(), pod_collection(None), fields);
    let spec = WatchSpec { metadata_only: kind == WatchKind::Held, written, ..spec };
    let is_wanted = |pod: &Snapshot| kind != WatchKind::Held || pod.hold.finalizer && pod.deletion.is_some();
    let read = |json: &[u8]| {
        Snapshot::read(json, api.own_namespace()).inspect_err(|error| warn!("cannot read a pod: {error}")).ok()
    };
    list_and_watch(&api, spec, async |change| {
        let is_large = matches!(change, RawEvent::Present(json) if json.len() > LARGE_POD);
        let event = match change {
            RawEvent::ListStarted { rewound } => Some(WatchEvent::ListStarted { rewound }),
            RawEvent::Present(json) => read(json).map(|pod| match is_wanted(&pod) {
                true => WatchEvent::Seen(Box::new(pod)),
                false => WatchEvent::Gone(pod.pod.id.uid),
            }),
            RawEvent::Absent(json) => read(json).map(|pod| WatchEvent::Gone(pod.pod.id.uid)),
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
    let found: Option<WirePod> = api.get(&pod_collection(Some(&id.namespace)), &id.name).await?;
    Ok(found.filter(|pod| *pod.metadata.uid == *id.uid).map(|pod| Snapshot::new(&pod, api.own_namespace())))
}
