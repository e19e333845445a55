//! Lists a collection and then follows it, for as long as the process lives.
//!
//! kube's watcher buffers each page whole, does not back off while lists fail, and takes five minutes
//! to notice a dead connection. On every node of a large cluster each of those matters.

use std::{pin::pin, time::Duration};

use kube::api::{ListParams, VersionMatch, WatchParams};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::client::{Api, BuiltRequest, MAX_OBJECT, Verb};
use super::error::ApiError;
use crate::{pod::Backoff, telemetry::LogThrottle};

/// The API server sends a bookmark about once a minute.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// How soon the watch must deliver something once podhold's own write has given it cause.
const OWN_WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Backoff = Backoff {
    first: Duration::from_millis(250),
    max: Duration::from_secs(10),
};
/// An error that needs a person, such as a missing right, is tried more rarely.
const RETRY_WHEN_REFUSED: Backoff = Backoff {
    max: Duration::from_secs(30),
    ..RETRY
};
/// The memory that one huge object took is given back.
const LINE_BUFFER: usize = 64 << 10;
const REPEAT_WARNING: Duration = Duration::from_secs(600);

pub struct WatchSpec {
    /// The watch's label in the metrics.
    pub name: &'static str,
    pub collection: kube::core::Request,
    pub fields: Option<String>,
    pub labels: Option<String>,
    pub metadata_only: bool,
    /// The newest resourceVersion that this process has written to the collection.
    pub written: Option<watch::Receiver<u64>>,
    /// What to say, once, if the cluster has no such collection.
    pub if_missing: Option<&'static str>,
}

impl WatchSpec {
    pub fn new(
        name: &'static str,
        collection: kube::core::Request,
        fields: Option<String>,
    ) -> Self {
        Self {
            name,
            collection,
            fields,
            labels: None,
            metadata_only: false,
            written: None,
            if_missing: None,
        }
    }

    fn watch_request(&self, resource_version: &str) -> BuiltRequest {
        let params = WatchParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            ..WatchParams::default()
        };
        let params = params.timeout(fastrand::u32(240..290));
        if self.metadata_only {
            self.collection.watch_metadata(&params, resource_version)
        } else {
            self.collection.watch(&params, resource_version)
        }
    }
}

pub enum RawEvent<'a> {
    ListStarted { rewound: bool },
    Present(&'a [u8]),
    Absent { uid: &'a str, json: &'a [u8] },
    ListDone,
    Healthy(bool),
}

enum NextRequest {
    /// From the API server's cache, which has an index by node; etcd would scan every pod.
    ListAny,
    ListSince(String),
    /// The API server has not reached a version that it gave out before.
    ListRewound,
    Watch(String),
}

pub async fn list_and_watch(api: &Api, mut spec: WatchSpec, mut sink: impl AsyncFnMut(RawEvent)) {
    let up = api.metrics.watch_up.with([spec.name]);
    let lists = api.metrics.watch_lists.with([spec.name]);
    let mut next = NextRequest::ListAny;
    let mut failures = 0_u32;
    let mut errors = LogThrottle::every(REPEAT_WARNING);
    let mut missing = LogThrottle::once();
    let watch = spec.name;
    loop {
        let started = Instant::now();
        let mut has_delivered = false;
        let result = match &mut next {
            NextRequest::Watch(resource_version) => {
                match api
                    .open(Verb::Watch, spec.watch_request(resource_version))
                    .await
                {
                    Ok(body) => {
                        up.set(1);
                        if errors.reset() | missing.reset() {
                            info!(watch, "watching again");
                        }
                        sink(RawEvent::Healthy(true)).await;
                        let resumed_at = resource_version.clone();
                        let result =
                            stream(api, body, resource_version, &mut spec.written, &mut sink).await;
                        has_delivered = *resource_version != resumed_at;
                        result
                    }
                    Err(error) => Err(error),
                }
            }
            listing => match list(api, &spec, listing, &mut sink).await {
                Ok(resource_version) => {
                    lists.inc();
                    next = NextRequest::Watch(resource_version);
                    continue;
                }
                Err(error) => Err(error),
            },
        };
        // A watch that ends at once, even cleanly, must not be reopened in a tight loop.
        let lasted = matches!(next, NextRequest::Watch(_))
            && up.get() == 1
            && started.elapsed() > Duration::from_secs(2);
        failures = if lasted || has_delivered {
            0
        } else {
            failures.saturating_add(1)
        };
        let error = result.err();
        if lasted && error.is_none() {
            continue;
        }
        up.set(0);
        sink(RawEvent::Healthy(false)).await;
        match (&error, &next) {
            (Some(error), _) if error.has_cause("ResourceVersionTooLarge") => {
                next = NextRequest::ListRewound
            }
            (Some(error), NextRequest::Watch(resource_version))
                if matches!(error, ApiError::Malformed(_)) || error.code() == 410 =>
            {
                next = NextRequest::ListSince(resource_version.clone());
            }
            (Some(error), _) if error.code() == 404 && spec.if_missing.is_some() => {
                if missing.allows(()) {
                    warn!(watch, "{}", spec.if_missing.unwrap_or_default());
                }
                next = NextRequest::ListAny;
            }
            (Some(error), _) if errors.allows(error.code()) => {
                warn!(watch, "{error}; will keep trying")
            }
            _ => {}
        }
        sleep(pause(failures, error.as_ref())).await;
    }
}

fn pause(failures: u32, error: Option<&ApiError>) -> Duration {
    let refused = error.is_some_and(|error| matches!(error.code(), 401 | 403 | 404));
    let backoff = if refused { RETRY_WHEN_REFUSED } else { RETRY }.delay(failures);
    let asked = error.and_then(ApiError::retry_after).unwrap_or_default();
    asked + backoff.mul_f64(0.25 + 0.75 * fastrand::f64())
}

async fn list(
    api: &Api,
    spec: &WatchSpec,
    next: &NextRequest,
    sink: &mut impl AsyncFnMut(RawEvent),
) -> Result<String, ApiError> {
    let params = ListParams {
        field_selector: spec.fields.clone(),
        label_selector: spec.labels.clone(),
        ..ListParams::default()
    };
    let params = match next {
        NextRequest::ListAny => params.match_any(),
        NextRequest::ListSince(resource_version) => params
            .at(resource_version)
            .matching(VersionMatch::NotOlderThan),
        _ => params,
    };
    let request = if spec.metadata_only {
        spec.collection.list_metadata(&params)
    } else {
        spec.collection.list(&params)
    };
    sink(RawEvent::ListStarted {
        rewound: matches!(next, NextRequest::ListRewound),
    })
    .await;
    let meta = api
        .list(request, async |item| sink(RawEvent::Present(item)).await)
        .await?;
    sink(RawEvent::ListDone).await;
    Ok(meta.resource_version)
}

/// Returns when the watch ends, with `resource_version` where the next one must resume.
async fn stream(
    api: &Api,
    mut body: kube::client::Body,
    resource_version: &mut String,
    written: &mut Option<watch::Receiver<u64>>,
    sink: &mut impl AsyncFnMut(RawEvent),
) -> Result<(), ApiError> {
    let mut line = Vec::new();
    // Only a write made during this watch counts, or one that no watch will ever show would renew it for ever.
    let written_before = written.as_ref().map_or(0, |written| *written.borrow());
    let mut connection_lost = pin!(api.connection_lost.notified());
    loop {
        let delivered = resource_version
            .parse()
            .unwrap_or(u64::MAX)
            .max(written_before);
        let own_write_is_late = async {
            let written = written.as_mut()?;
            while *written.borrow_and_update() <= delivered {
                written.changed().await.ok()?;
            }
            sleep(OWN_WRITE_TIMEOUT).await;
            Some(())
        };
        let chunk = tokio::select! {
            biased;
            chunk = api.next_chunk(&mut body) => chunk.inspect_err(|_| {
                // Whatever broke this connection may have silenced the idle ones.
                api.reconnect(OWN_WRITE_TIMEOUT);
            })?,
            () = sleep(IDLE_TIMEOUT) => {
                api.reconnect(IDLE_TIMEOUT);
                // A watch from a version that a restored etcd has not reached is silent too, and only a list tells.
                return Err(ApiError::from_response(410, b"the watch fell silent", None));
            }
            () = &mut connection_lost => None,
            Some(()) = own_write_is_late => {
                api.reconnect(OWN_WRITE_TIMEOUT);
                None
            }
        };
        let Some(chunk) = chunk else { return Ok(()) };
        let mut rest = &chunk[..];
        while let Some(end) = memchr::memchr(b'\n', rest) {
            line.extend_from_slice(&rest[..end]);
            rest = &rest[end + 1..];
            *resource_version = deliver(&line, sink).await?;
            line.clear();
            line.shrink_to(LINE_BUFFER);
        }
        line.extend_from_slice(rest);
        if line.len() > MAX_OBJECT {
            return Err(ApiError::Malformed("an object is too large".into()));
        }
    }
}

async fn deliver(line: &[u8], sink: &mut impl AsyncFnMut(RawEvent)) -> Result<String, ApiError> {
    #[derive(Deserialize)]
    struct WireEvent<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct WireObject {
        #[serde(default)]
        metadata: WireIdentity,
        code: Option<u16>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct WireIdentity {
        uid: String,
        resource_version: String,
    }
    let event: WireEvent = serde_json::from_slice(line)?;
    let json = event.object.get().as_bytes();
    let object: WireObject = serde_json::from_slice(json)?;
    match event.r#type {
        "ADDED" | "MODIFIED" => sink(RawEvent::Present(json)).await,
        "DELETED" => {
            let uid = &object.metadata.uid;
            sink(RawEvent::Absent { uid, json }).await
        }
        "BOOKMARK" => {}
        _ => {
            return Err(ApiError::from_response(
                object.code.unwrap_or(500),
                json,
                None,
            ));
        }
    }
    Ok(object.metadata.resource_version)
}
