//! Sends Warning Events, one at a time, from a bounded queue.

use std::{rc::Rc, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time as ApiTime},
};
use kube::{Resource, api::PostParams};
use tokio::{
    sync::{Notify, mpsc},
    task::spawn_local,
};
use tracing::warn;

use crate::{
    api::{client::Api, error::ApiError, retry::RetryPolicy},
    model::{backoff::Backoff, hash::fingerprint, pod::PodRef, request::Failure, text::sanitize},
    telemetry::{labels::Verb, metrics::Metrics, throttle::LogThrottle},
};

/// Flags wait for their Events, but releases cannot, and every hold on a node may expire at once.
const QUEUE: usize = 16_384;
const RETRY: RetryPolicy = RetryPolicy {
    backoff: Backoff { first: Duration::from_secs(1), max: Duration::from_secs(10) },
    max_tries: 30,
    is_retryable: |error| matches!(error.failure(), Failure::Unavailable { .. }),
};
const MAX_MESSAGE: usize = 1024;

pub struct WarningEvent {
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
pub struct EventSender {
    queue: mpsc::Sender<Box<WarningEvent>>,
    /// Notified whenever one has left the queue.
    pub progress: Rc<Notify>,
    metrics: Arc<Metrics>,
}

impl EventSender {
    pub fn start(api: Api, node: Option<String>) -> Self {
        let (queue, mut warnings) = mpsc::channel::<Box<WarningEvent>>(QUEUE);
        let progress = Rc::new(Notify::new());
        let sender = Self { queue, progress: progress.clone(), metrics: api.metrics.clone() };
        spawn_local(async move {
            let mut throttle = LogThrottle::every_minute();
            while let Some(warning) = warnings.recv().await {
                progress.notify_one();
                // One that is refused is not tried again, so that it holds up no other namespace's.
                if let Err(error) = deliver(&api, event(*warning, node.clone(), &api)).await {
                    api.metrics.dropped_events.inc();
                    if throttle.allows(error.code()) {
                        warn!("cannot send an Event: {error}");
                    }
                }
            }
        });
        sender
    }

    pub fn backlog(&self) -> usize {
        QUEUE - self.queue.capacity()
    }

    pub fn send(&self, warning: WarningEvent) {
        if self.queue.try_send(Box::new(warning)).is_err() {
            self.metrics.dropped_events.inc();
        }
    }
}

fn event(warning: WarningEvent, node: Option<String>, api: &Api) -> Event {
    let hash = fingerprint(&(&warning.about.uid, warning.reason, &warning.topic));
    let object = warning.about.name.as_deref().unwrap_or_default();
    let stem = object[..object.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    let now = Some(ApiTime(api.clock.now().timestamp()));
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{stem}.{hash:016x}")),
            namespace: warning.about.namespace.clone(),
            ..ObjectMeta::default()
        },
        involved_object: warning.about,
        type_: Some("Warning".into()),
        reason: Some(warning.reason.into()),
        message: Some(sanitize(&warning.message, MAX_MESSAGE)),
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
    let create = async || api.call(Verb::Create, collection.create(&PostParams::default(), body.clone())).await;
    match RETRY.run(create).await {
        // It was sent before, or its namespace is going and takes no Events.
        Err(error) if matches!(error.code(), 404 | 409) || error.has_cause("NamespaceTerminating") => Ok(()),
        result => result.map(drop),
    }
}
