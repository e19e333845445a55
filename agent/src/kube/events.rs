//! Sends Events, one at a time, from a bounded queue.

use std::time::{Duration, Instant};
use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc};

use kube::api::PostParams;
use serde::Serialize;
use serde_json::json;
use tokio::{sync::Notify, task::spawn_local};
use tracing::warn;

use super::client::{Api, Verb, collection};
use super::error::{ApiError, Failure, RetryPolicy};
use super::event_queue::{EventQueue, Lane};
use crate::pod::{Backoff, PodRef, fingerprint, name_source, sanitize};
use crate::telemetry::{LogThrottle, Metrics};

pub const STUCK_PENDING: &str = "StuckPending";
pub const ANNOTATION_IGNORED: &str = "AnnotationIgnored";
/// The annotation in which an Event has its facts as JSON, for the commands to read.
pub const EVENT_DETAILS: &str = "podhold.io/details";
/// For each namespace. A template's typo is on thousands of pods, and a few Events say it all.
const MAX_ABOUT_ANNOTATIONS: usize = 256;
const MAX_TTL_EVENTS: usize = 5;
const RETRY: RetryPolicy = RetryPolicy {
    backoff: Backoff {
        first: Duration::from_secs(1),
        max: Duration::from_secs(10),
    },
    max_tries: 30,
    is_retryable: |error| matches!(error.failure(), Failure::Unavailable { .. }),
};
const MAX_MESSAGE: usize = 1024;

/// The object that an Event is about.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InvolvedObject {
    pub api_version: &'static str,
    pub kind: &'static str,
    /// Empty for a node.
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
}

impl InvolvedObject {
    /// Where the Events about nodes are.
    pub const NODE_NAMESPACE: &str = "default";

    /// `kubectl describe node` finds Events by the node's name in place of its UID.
    pub fn node(name: &str) -> Self {
        Self {
            api_version: "v1",
            kind: "Node",
            namespace: Box::default(),
            name: name.into(),
            uid: name.into(),
        }
    }
}

impl From<&PodRef> for InvolvedObject {
    fn from(pod: &PodRef) -> Self {
        let namespace = pod.namespace.clone();
        let name = pod.name.clone();
        Self {
            api_version: "v1",
            kind: "Pod",
            namespace,
            name,
            uid: pod.event_uid().into(),
        }
    }
}

/// The reasons of the Events that record a removal.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
pub enum RemovalReason {
    StuckPodFailed,
    StuckPodDeleted,
    TtlExpired,
}

pub struct Event {
    about: InvolvedObject,
    is_warning: bool,
    reason: &'static str,
    /// The end of the Event's name.
    hash: u64,
    message: String,
    details: Option<String>,
}

impl Event {
    /// Events with the same object, reason and `topic` are one, whichever process sends them.
    pub fn normal(
        about: impl Into<InvolvedObject>,
        reason: &'static str,
        topic: &str,
        message: &str,
    ) -> Self {
        let about = about.into();
        Self {
            hash: fingerprint(&(Some(&about.uid), reason, topic)),
            about,
            is_warning: false,
            reason,
            message: sanitize(message, MAX_MESSAGE),
            details: None,
        }
    }

    pub fn warning(
        about: impl Into<InvolvedObject>,
        reason: &'static str,
        topic: &str,
        message: &str,
    ) -> Self {
        Self {
            is_warning: true,
            ..Self::normal(about, reason, topic, message)
        }
    }

    pub fn with_details(mut self, json: String) -> Self {
        self.details = Some(json);
        self
    }
}

/// The `TtlExpired` Events of one minute.
struct TtlEvents {
    since: Instant,
    by_namespace: HashMap<Box<str>, usize>,
}

impl TtlEvents {
    fn new() -> Self {
        Self {
            since: Instant::now(),
            by_namespace: HashMap::new(),
        }
    }

    /// Counts one more, and returns true if it may be sent.
    fn admit(&mut self, namespace: &str) -> bool {
        if self.since.elapsed() >= Duration::from_secs(60) {
            *self = Self::new();
        }
        let count = self.by_namespace.entry(namespace.into()).or_default();
        *count += 1;
        *count <= MAX_TTL_EVENTS
    }
}

/// Through it the features count what they have done, and warn.
pub struct Recorder {
    pub metrics: Arc<Metrics>,
    /// Notified whenever an Event has left the queue.
    pub progress: Notify,
    /// A dry run has none, and sends no Events.
    queue: Option<RefCell<EventQueue<Event>>>,
    ttl_events: RefCell<TtlEvents>,
    arrival: Notify,
}

impl Recorder {
    pub fn start(api: Api, node: Option<String>, dry_run: bool) -> Rc<Self> {
        let metrics = api.metrics.clone();
        let queue = (!dry_run).then(|| EventQueue::new().into());
        let recorder = Rc::new(Self {
            metrics,
            progress: Notify::new(),
            queue,
            ttl_events: TtlEvents::new().into(),
            arrival: Notify::new(),
        });
        spawn_local(recorder.clone().deliver_all(api, node));
        recorder
    }

    pub fn warn(
        &self,
        about: impl Into<InvolvedObject>,
        reason: &'static str,
        topic: &str,
        message: &str,
    ) {
        self.send(Event::warning(about, reason, topic, message));
    }

    /// A TTL deletes every pod of a swarm, so only a namespace's first few in each minute get an Event.
    pub fn record_removal(&self, pod: &PodRef, reason: RemovalReason, rule: &str, why: &str) {
        if reason == RemovalReason::TtlExpired
            && !self.ttl_events.borrow_mut().admit(&pod.namespace)
        {
            return;
        }
        let done = match reason {
            RemovalReason::StuckPodFailed => "Failed",
            RemovalReason::StuckPodDeleted | RemovalReason::TtlExpired => "Deleted",
        };
        let message = format!("{done} by podhold ({}): {why}", name_source(rule));
        self.send(Event::normal(pod, reason.into(), "", &message));
    }

    pub fn send(&self, event: Event) {
        let Some(queue) = &self.queue else { return };
        let lane = Lane {
            namespace: event.about.namespace.to_string(),
            reason: event.reason,
        };
        let room = match event.reason {
            ANNOTATION_IGNORED => MAX_ABOUT_ANNOTATIONS,
            _ => usize::MAX,
        };
        if queue.borrow_mut().push(lane, room, event) {
            self.arrival.notify_one();
        } else {
            self.metrics.dropped_events.inc();
        }
    }

    /// How many Events about flags wait to be sent.
    pub fn backlog(&self) -> usize {
        self.queue
            .as_ref()
            .map_or(0, |queue| queue.borrow().count(STUCK_PENDING))
    }

    async fn deliver_all(self: Rc<Self>, api: Api, node: Option<String>) {
        let mut throttle = LogThrottle::every_minute();
        while let Some(queue) = &self.queue {
            let next = queue.borrow_mut().pop();
            let Some(event) = next else {
                self.arrival.notified().await;
                continue;
            };
            self.progress.notify_one();
            // An Event that is refused is not tried again, so that it holds up no other namespace's.
            if let Err(error) = event.deliver(&api, node.as_deref()).await {
                self.metrics.dropped_events.inc();
                if throttle.allows(error.code()) {
                    warn!("cannot send an Event: {error}");
                }
            }
        }
    }
}

impl Event {
    /// Sends it now, and not from a [`Recorder`]'s queue. `node` is the sender's.
    pub async fn deliver(self, api: &Api, node: Option<&str>) -> Result<(), ApiError> {
        let Self {
            about,
            is_warning,
            reason,
            hash,
            message,
            details,
        } = self;
        let now = api.clock.now();
        let stem = about.name[..about.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let mut event = json!({
            "metadata": {"name": format!("{stem}.{hash:016x}")},
            "involvedObject": about,
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": {"component": "podhold", "host": node},
            "reportingComponent": "podhold",
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        if let Some(details) = details {
            event["metadata"]["annotations"][EVENT_DETAILS] = details.into();
        }
        let namespace = match &*about.namespace {
            "" => InvolvedObject::NODE_NAMESPACE,
            namespace => namespace,
        };
        let events = collection("api/v1", Some(namespace), "events");
        let create = async || {
            api.call(
                Verb::Create,
                events.create(&PostParams::default(), event.to_string().into()),
            )
            .await
        };
        match RETRY.run(create).await {
            // The Event was sent before, or its namespace is going and takes none.
            Err(error)
                if matches!(error.code(), 404 | 409) || error.has_cause("NamespaceTerminating") =>
            {
                Ok(())
            }
            result => result.map(drop),
        }
    }
}
