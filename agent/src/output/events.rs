//! Sends Warning Events, one at a time, from a bounded queue.

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time as ApiTime},
};
use kube::{Resource, api::PostParams};
use tokio::{sync::Notify, task::spawn_local};
use tracing::warn;

use super::event_queue::EventQueue;
use crate::{
    api::{client::Api, error::ApiError, retry::RetryPolicy},
    model::{backoff::Backoff, hash::fingerprint, pod::PodRef, request::Failure, text::sanitize},
    telemetry::{labels::Verb, metrics::Metrics, throttle::LogThrottle},
};

pub const STUCK_PENDING: &str = "StuckPending";
pub const ANNOTATION_IGNORED: &str = "AnnotationIgnored";
/// For each namespace. A template's typo is on thousands of pods, and a few Events say it all.
const MAX_ABOUT_ANNOTATIONS: usize = 256;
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
        uid: Some(pod.event_uid().into()),
        ..ObjectReference::default()
    }
}

#[derive(Clone)]
pub struct EventSender {
    queue: Rc<RefCell<EventQueue<Box<WarningEvent>>>>,
    arrival: Rc<Notify>,
    /// Notified whenever one has left the queue.
    pub progress: Rc<Notify>,
    metrics: Arc<Metrics>,
}

impl EventSender {
    pub fn start(api: Api, node: Option<String>) -> Self {
        let (queue, metrics) = (Rc::new(RefCell::new(EventQueue::new())), api.metrics.clone());
        let sender = Self { queue, arrival: Rc::default(), progress: Rc::default(), metrics };
        spawn_local(sender.clone().deliver_all(api, node));
        sender
    }

    async fn deliver_all(self, api: Api, node: Option<String>) {
        let mut throttle = LogThrottle::every_minute();
        loop {
            let next = self.queue.borrow_mut().pop();
            let Some(warning) = next else {
                self.arrival.notified().await;
                continue;
            };
            self.progress.notify_one();
            // One that is refused is not tried again, so that it holds up no other namespace's.
            if let Err(error) = deliver(&api, event(*warning, node.clone(), &api)).await {
                self.metrics.dropped_events.inc();
                if throttle.allows(error.code()) {
                    warn!("cannot send an Event: {error}");
                }
            }
        }
    }

    /// Of the Events about flags.
    pub fn backlog(&self) -> usize {
        self.queue.borrow().count(STUCK_PENDING)
    }

    pub fn send(&self, warning: WarningEvent) {
        let lane = (warning.about.namespace.clone().unwrap_or_default(), warning.reason);
        let room = if warning.reason == ANNOTATION_IGNORED { MAX_ABOUT_ANNOTATIONS } else { usize::MAX };
        if self.queue.borrow_mut().push(lane, room, Box::new(warning)) {
            self.arrival.notify_one();
        } else {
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
