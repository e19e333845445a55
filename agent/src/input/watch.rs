//! Lists a collection and then follows it, for as long as the process lives.
//!
//! kube's watcher buffers each page whole, does not back off while lists fail, and takes five minutes
//! to notice a dead connection. On every node of a large cluster each of those matters.

use std::{pin::pin, time::Duration};

use kube::api::{ListParams, VersionMatch, WatchParams};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use crate::{
    api::{Api, ApiError, Built, MAX_OBJECT},
    decide::duration::doubled,
};

/// The API server sends a bookmark about once a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
/// How soon the watch must deliver something once podhold's own write has given it cause.
const ECHO: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// For errors that need a person, such as a missing right.
const LAST_RETRY_WHEN_REFUSED: Duration = Duration::from_secs(30);
const REPEAT_COMPLAINT: Duration = Duration::from_secs(600);

pub struct Feed {
    /// For logs and metrics.
    pub name: &'static str,
    pub collection: kube::core::Request,
    pub fields: Option<String>,
    pub metadata_only: bool,
    /// The newest resourceVersion that this process has written to the collection.
    pub written: Option<watch::Receiver<u64>>,
    /// What to say, once, if the cluster has no such collection.
    pub if_missing: Option<&'static str>,
}

impl Feed {
    fn watch_request(&self, version: &str) -> Built {
        let params = WatchParams { field_selector: self.fields.clone(), ..WatchParams::default() };
        let params = params.timeout(fastrand::u32(240..290));
        if self.metadata_only {
            self.collection.watch_metadata(&params, version)
        } else {
            self.collection.watch(&params, version)
        }
    }
}

pub enum Change<'a> {
    ListStarted { rewound: bool },
    Present(&'a [u8]),
    Absent(&'a [u8]),
    ListDone,
    Healthy(bool),
}

enum Next {
    /// From the API server's cache, which has an index by node; etcd would scan every pod.
    ListAny,
    ListSince(String),
    /// The API server has not reached a version that it gave out before.
    ListRewound,
    Watch(String),
}

pub async fn follow(api: &Api, mut feed: Feed, mut sink: impl AsyncFnMut(Change)) {
    let (up, lists) = (api.metrics.watch_up.of(feed.name), api.metrics.watch_lists.of(feed.name));
    let mut next = Next::ListAny;
    let mut failures = 0_u32;
    let mut complained: Option<(u16, Instant)> = None;
    loop {
        let started = Instant::now();
        let mut has_delivered = false;
        let result = match &mut next {
            Next::Watch(version) => match api.open("watch", feed.watch_request(version)).await {
                Ok(body) => {
                    up.set(1);
                    if complained.take().is_some() {
                        info!(watch = feed.name, "watching again");
                    }
                    sink(Change::Healthy(true)).await;
                    let resumed_at = version.clone();
                    let result = stream(api, body, version, &mut feed.written, &mut sink).await;
                    has_delivered = *version != resumed_at;
                    result
                }
                Err(error) => Err(error),
            },
            listing => match list(api, &feed, listing, &mut sink).await {
                Ok(version) => {
                    lists.inc();
                    next = Next::Watch(version);
                    continue;
                }
                Err(error) => Err(error),
            },
        };
        // A watch that ends at once, even cleanly, must not be reopened in a tight loop.
        let lasted = matches!(next, Next::Watch(_)) && up.get() == 1 && started.elapsed() > Duration::from_secs(2);
        failures = if lasted || has_delivered { 0 } else { failures.saturating_add(1) };
        let error = result.err();
        if lasted && error.is_none() {
            continue;
        }
        up.set(0);
        sink(Change::Healthy(false)).await;
        match (&error, &next) {
            (Some(error), _) if error.blames("ResourceVersionTooLarge") => next = Next::ListRewound,
            (Some(error), Next::Watch(version)) if matches!(error, ApiError::Malformed(_)) || error.code() == 410 => {
                next = Next::ListSince(version.clone());
            }
            (Some(error), _) if error.code() == 404 && feed.if_missing.is_some() => {
                if complained.replace((404, Instant::now())).is_none_or(|(code, _)| code != 404) {
                    warn!(watch = feed.name, "{}", feed.if_missing.unwrap_or_default());
                }
                next = Next::ListAny;
            }
            (Some(error), _)
                if complained.is_none_or(|(code, at)| code != error.code() || at.elapsed() > REPEAT_COMPLAINT) =>
            {
                complained = Some((error.code(), Instant::now()));
                warn!(watch = feed.name, "{error}; will keep trying");
            }
            _ => {}
        }
        sleep(pause(failures, error.as_ref())).await;
    }
}

fn pause(failures: u32, error: Option<&ApiError>) -> Duration {
    let refused = error.is_some_and(|error| matches!(error.code(), 401 | 403 | 404));
    let backoff = doubled(FIRST_RETRY, failures, if refused { LAST_RETRY_WHEN_REFUSED } else { LAST_RETRY });
    let asked = error.and_then(ApiError::retry_after).unwrap_or_default().min(Duration::from_secs(60));
    asked + backoff.mul_f64(0.25 + 0.75 * fastrand::f64())
}

async fn list(api: &Api, feed: &Feed, next: &Next, sink: &mut impl AsyncFnMut(Change)) -> Result<String, ApiError> {
    let params = ListParams { field_selector: feed.fields.clone(), ..ListParams::default() };
    let params = match next {
        Next::ListAny => params.match_any(),
        Next::ListSince(version) => params.at(version).matching(VersionMatch::NotOlderThan),
        _ => params,
    };
    let request =
        if feed.metadata_only { feed.collection.list_metadata(&params) } else { feed.collection.list(&params) };
    sink(Change::ListStarted { rewound: matches!(next, Next::ListRewound) }).await;
    let meta = api.list(request, async |item| sink(Change::Present(item)).await).await?;
    sink(Change::ListDone).await;
    Ok(meta.resource_version)
}

/// Returns when the watch ends, with `version` where the next one must resume.
async fn stream(
    api: &Api,
    mut body: kube::client::Body,
    version: &mut String,
    written: &mut Option<watch::Receiver<u64>>,
    sink: &mut impl AsyncFnMut(Change),
) -> Result<(), ApiError> {
    let mut line = Vec::new();
    // Only a write made during this watch counts, or one that no watch will ever show would renew it for ever.
    let settled = written.as_ref().map_or(0, |written| *written.borrow());
    let mut went_silent = pin!(api.went_silent.notified());
    loop {
        let delivered = version.parse().unwrap_or(u64::MAX).max(settled);
        let missing_echo = async {
            let written = written.as_mut()?;
            while *written.borrow_and_update() <= delivered {
                written.changed().await.ok()?;
            }
            sleep(ECHO).await;
            Some(())
        };
        let chunk = tokio::select! {
            biased;
            chunk = api.next_chunk(&mut body) => chunk?,
            () = sleep(LONGEST_SILENCE) => {
                api.reconnect(LONGEST_SILENCE);
                // A watch from a version that a restored etcd has not reached is silent too, and only a list tells.
                return Err(ApiError::answered(410, b"the watch fell silent", None));
            }
            () = &mut went_silent => None,
            Some(()) = missing_echo => {
                api.reconnect(ECHO);
                None
            }
        };
        let Some(chunk) = chunk else { return Ok(()) };
        let mut rest = &chunk[..];
        while let Some(end) = memchr::memchr(b'\n', rest) {
            line.extend_from_slice(&rest[..end]);
            rest = &rest[end + 1..];
            *version = deliver(&line, sink).await?;
            line.clear();
        }
        line.extend_from_slice(rest);
        if line.len() > MAX_OBJECT {
            return Err(ApiError::Malformed("an object is too large".into()));
        }
    }
}

async fn deliver(line: &[u8], sink: &mut impl AsyncFnMut(Change)) -> Result<String, ApiError> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Object {
        #[serde(default)]
        metadata: crate::api::ListMeta,
        code: Option<u16>,
    }
    let event: Event = serde_json::from_slice(line)?;
    let json = event.object.get().as_bytes();
    let object: Object = serde_json::from_slice(json)?;
    match event.r#type {
        "ADDED" | "MODIFIED" => sink(Change::Present(json)).await,
        "DELETED" => sink(Change::Absent(json)).await,
        "BOOKMARK" => {}
        _ => return Err(ApiError::answered(object.code.unwrap_or(500), json, None)),
    }
    Ok(object.metadata.resource_version)
}
