//! Feeds the engine with pods.

use kube::api::GetParams;
use tokio::sync::watch;
use tracing::warn;

use super::{
    mailbox::Mailbox,
    summary::summarize,
    watch::{Change, Feed, follow},
};
use crate::{
    api::{self, Api, ApiError},
    decide::{
        engine::{Input, Source, WatchEvent},
        pod::{Pod, PodRef},
        text::Word,
    },
};

pub async fn watch(api: Api, source: Source, node: Option<String>, written: watch::Receiver<u64>, mailbox: Mailbox) {
    let fields = match source {
        Source::Node => node.map(|node| format!("spec.nodeName={node}")),
        Source::Held => None,
        Source::Pending => Some("status.phase=Pending".into()),
        Source::Unbound => Some("spec.nodeName=,status.phase!=Pending".into()),
    };
    let metadata_only = source == Source::Held;
    // Only these see every pod that their process writes to.
    let written = matches!(source, Source::Node | Source::Held).then_some(written);
    let feed =
        Feed { name: source.word(), collection: api::pods(None), fields, metadata_only, written, if_missing: None };
    let is_wanted = |pod: &Pod| source != Source::Held || pod.hold.finalizer && pod.deletion.is_some();
    let read = |json: &[u8]| {
        summarize(json, api.own_namespace()).inspect_err(|error| warn!("cannot read a pod: {error}")).ok()
    };
    follow(&api, feed, async |change| {
        let event = match change {
            Change::ListStarted { rewound } => Some(WatchEvent::ListStarted { rewound }),
            Change::Present(json) => read(json).map(|pod| match is_wanted(&pod) {
                true => WatchEvent::Seen(Box::new(pod)),
                false => WatchEvent::Gone(pod.id.uid),
            }),
            Change::Absent(json) => read(json).map(|pod| WatchEvent::Gone(pod.id.uid)),
            Change::ListDone => Some(WatchEvent::ListDone),
            Change::Healthy(healthy) => Some(WatchEvent::Healthy(healthy)),
        };
        if let Some(event) = event {
            mailbox.tell(Input::Watch(source, event)).await;
        }
    })
    .await;
}

/// `None` if there is no pod of that name.
pub async fn get(api: &Api, namespace: &str, name: &str) -> Result<Option<Pod>, ApiError> {
    match api.call("get", api::pods(Some(namespace)).get(name, &GetParams::default())).await {
        Ok(json) => Ok(Some(summarize(&json, api.own_namespace())?)),
        Err(error) if error.is_missing("pods") || error.is_missing("namespaces") => Ok(None),
        Err(error) => Err(error),
    }
}

/// `None` if this very pod is gone.
pub async fn refresh(api: &Api, id: &PodRef) -> Result<Option<Pod>, ApiError> {
    Ok(get(api, &id.namespace, &id.name).await?.filter(|pod| pod.id.uid == id.uid))
}
