//! Sends Warning Events, one at a time, from a bounded queue.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
    time::Duration,
};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time as ApiTime},
};
use kube::{Resource, api::PostParams};
use tokio::{sync::mpsc, task::spawn_local, time::sleep};
use tracing::warn;

use crate::{
    api::{Api, ApiError},
    decide::{pod::PodRef, text::plain},
    metrics::Metrics,
};

const QUEUE: usize = 256;
const TRIES: u32 = 3;
const AFTER_A_LOSS: Duration = Duration::from_secs(1);
const MAX_MESSAGE: usize = 1024;

pub struct Warning {
    pub about: ObjectReference,
    pub reason: &'static str,
    /// Warnings with the same object, reason and topic are one Event, whichever process sends them.
    pub topic: String,
    pub message: String,
}

pub fn reference(pod: &PodRef) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.namespace.to_string()),
        name: Some(pod.name.to_string()),
        uid: Some(pod.uid.to_string()),
        ..ObjectReference::default()
    }
}

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Box<Warning>>,
    metrics: Rc<Metrics>,
}

impl Events {
    pub fn start(api: Api, node: Option<String>) -> Self {
        let (queue, mut warnings) = mpsc::channel::<Box<Warning>>(QUEUE);
        let events = Self { queue, metrics: api.metrics.clone() };
        spawn_local(async move {
            let mut last_error = None;
            while let Some(warning) = warnings.recv().await {
                let error = deliver(&api, event(*warning, node.clone(), &api)).await.err();
                if let Some(error) = &error {
                    api.metrics.dropped_events.inc();
                    if last_error != Some(error.code()) {
                        warn!("cannot send an Event: {error}");
                    }
                    // The rest of the queue would most likely be refused too, as fast as it could be sent.
                    sleep(AFTER_A_LOSS).await;
                }
                last_error = error.map(|error| error.code());
            }
        });
        events
    }

    pub fn send(&self, warning: Warning) {
        if self.queue.try_send(Box::new(warning)).is_err() {
            self.metrics.dropped_events.inc();
        }
    }
}

fn event(warning: Warning, node: Option<String>, api: &Api) -> Event {
    let mut hasher = DefaultHasher::new();
    (&warning.about.uid, warning.reason, &warning.topic).hash(&mut hasher);
    let object = warning.about.name.as_deref().unwrap_or_default();
    let stem = object[..object.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    let now = Some(ApiTime(api.clock.now().timestamp()));
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{stem}.{:016x}", hasher.finish())),
            namespace: warning.about.namespace.clone(),
            ..ObjectMeta::default()
        },
        involved_object: warning.about,
        type_: Some("Warning".into()),
        reason: Some(warning.reason.into()),
        message: Some(plain(&warning.message, MAX_MESSAGE)),
        source: Some(EventSource { component: Some("podhold".into()), host: node }),
        reporting_component: Some("podhold".into()),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    }
}

async fn deliver(api: &Api, event: Event) -> Result<(), ApiError> {
    let collection = kube::core::Request::new(Event::url_path(&(), event.metadata.namespace.as_deref()));
    let body = serde_json::to_vec(&event)?;
    let mut tries = 0;
    loop {
        tries += 1;
        let Err(error) = api.call("create", collection.create(&PostParams::default(), body.clone())).await else {
            return Ok(());
        };
        match error.code() {
            // It was sent before, or its namespace is going and takes no Events.
            409 | 404 => return Ok(()),
            403 if error.blames("NamespaceTerminating") => return Ok(()),
            0 | 429 | 500.. if tries < TRIES => {
                sleep(
                    error.retry_after().unwrap_or_default().min(Duration::from_secs(60))
                        + Duration::from_secs(tries.into()),
                )
                .await;
            }
            _ => return Err(error),
        }
    }
}
