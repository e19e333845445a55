//! Feeds the engine with pods.

use kube::api::GetParams;
use tokio::sync::watch;
use tracing::warn;

use super::{
    engine_handle::EngineHandle,
    summary::summarize,
    watch::{RawEvent, WatchSpec, list_and_watch},
};
use crate::{
    api::{
        client::{Api, pod_collection},
        error::ApiError,
    },
    decide::engine::{Input, WatchEvent, WatchKind},
    model::pod::{Pod, PodRef},
    telemetry::labels::{Verb, WatchName},
};

/// The engine cuts a larger pod down before the next is read, or a queue of them would fill the memory.
const LARGE_POD: usize = 32 << 10;

pub async fn watch_pods(
    api: Api,
    kind: WatchKind,
    node: Option<String>,
    written: watch::Receiver<u64>,
    engine: EngineHandle,
) {
    let fields = match kind {
        WatchKind::Node => node.map(|node| format!("spec.nodeName={node}")),
        WatchKind::Held => None,
        WatchKind::Pending => Some("status.phase=Pending".into()),
        WatchKind::Unbound => Some("spec.nodeName=,status.phase!=Pending".into()),
    };
    let metadata_only = kind == WatchKind::Held;
    // Only these see every pod that their process writes to.
    let written = matches!(kind, WatchKind::Node | WatchKind::Held).then_some(written);
    let spec = WatchSpec {
        name: WatchName::Pods(kind),
        collection: pod_collection(None),
        fields,
        metadata_only,
        written,
        if_missing: None,
    };
    let is_wanted = |pod: &Pod| kind != WatchKind::Held || pod.hold.finalizer && pod.deletion.is_some();
    let read = |json: &[u8]| {
        summarize(json, api.own_namespace()).inspect_err(|error| warn!("cannot read a pod: {error}")).ok()
    };
    list_and_watch(&api, spec, async |change| {
        let is_large = matches!(change, RawEvent::Present(json) if json.len() > LARGE_POD);
        let event = match change {
            RawEvent::ListStarted { rewound } => Some(WatchEvent::ListStarted { rewound }),
            RawEvent::Present(json) => read(json).map(|pod| match is_wanted(&pod) {
                true => WatchEvent::Seen(Box::new(pod)),
                false => WatchEvent::Gone(pod.id.uid),
            }),
            RawEvent::Absent(json) => read(json).map(|pod| WatchEvent::Gone(pod.id.uid)),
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

/// `None` if there is no pod of that name.
pub async fn get(api: &Api, namespace: &str, name: &str, own_namespace: Option<&str>) -> Result<Option<Pod>, ApiError> {
    match api.call(Verb::Get, pod_collection(Some(namespace)).get(name, &GetParams::default())).await {
        Ok(json) => Ok(Some(summarize(&json, own_namespace)?)),
        Err(error) if error.is_not_found("pods") || error.is_not_found("namespaces") => Ok(None),
        Err(error) => Err(error),
    }
}

/// `None` if this very pod is gone.
pub async fn refresh(api: &Api, id: &PodRef) -> Result<Option<Pod>, ApiError> {
    Ok(get(api, &id.namespace, &id.name, api.own_namespace()).await?.filter(|pod| pod.id.uid == id.uid))
}
