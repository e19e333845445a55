//! `GET /v1/holds`.

use std::{cell::RefCell, collections::HashMap, rc::Rc, time::Duration};

use hyper::StatusCode;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::server::{HttpRequest, HttpResponse, respond_json};
use super::{auth::Auth, error::HookError, tokens::Caller};
use crate::engine::{Details, EngineHandle, HoldItem, HoldsPage, Snapshot, read_pod};
use crate::kube::Api;
use crate::pod::{Consumer, Container, PodRef, Time, duration, quoted};

const MAX_POLLERS: usize = 64;
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_ITEMS: usize = 100;
/// A page ends early once it is this large, or has spent this long fetching details.
const FULL_PAGE: usize = 256 * 1024;
const FETCH_TIME: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

struct HoldsQuery {
    consumer: String,
    after: u64,
    wait: Duration,
    limit: usize,
}

#[derive(Serialize)]
struct HoldsResponse {
    items: Vec<Box<RawValue>>,
    next: String,
}

pub struct HoldsRoute {
    auth: Auth,
    engine: EngineHandle,
    api: Api,
    /// One pod is read at a time, and none before the time that a `Retry-After` has named.
    fetching: Mutex<Instant>,
    positions: watch::Receiver<u64>,
    /// Tells this process's cursors from an earlier one's.
    epoch: u32,
    /// Each poll under way holds a clone of its consumer's.
    pollers: RefCell<HashMap<Consumer, Rc<()>>>,
}

impl HoldsRoute {
    pub fn new(
        auth: Auth,
        engine: EngineHandle,
        api: Api,
        positions: watch::Receiver<u64>,
    ) -> Self {
        let fetching = Mutex::new(Instant::now());
        Self {
            auth,
            engine,
            api,
            fetching,
            positions,
            epoch: fastrand::u32(..),
            pollers: RefCell::default(),
        }
    }

    pub async fn get(
        &self,
        request: &HttpRequest,
        caller: &Caller,
    ) -> Result<HttpResponse, HookError> {
        let HoldsQuery {
            consumer,
            mut after,
            wait,
            limit,
        } = self.query(request.uri().query().unwrap_or_default())?;
        let consumer = self.auth.authorize(caller, &consumer)?;
        let _permit = self
            .admit(&consumer)
            .ok_or(HookError::Unavailable("too many callers are waiting"))?;
        let wait_until = Instant::now() + wait;
        let mut positions = self.positions.clone();
        loop {
            positions.mark_unchanged();
            let consumer = consumer.clone();
            let found = self.engine.query(move |engine, now| {
                engine
                    .is_ready()
                    .then(|| engine.holds(&consumer, after, limit, now))
            });
            let (items, next) = self
                .render(found.await.flatten().ok_or(HookError::NotReady)?)
                .await?;
            after = next;
            if !items.is_empty()
                || !matches!(
                    timeout_at(wait_until, positions.changed()).await,
                    Ok(Ok(()))
                )
            {
                return Ok(respond_json(
                    StatusCode::OK,
                    &HoldsResponse {
                        items,
                        next: format!("{:x}-{next}", self.epoch),
                    },
                ));
            }
        }
    }

    /// A consumer's only poll is always let in, however many the others have.
    fn admit(&self, consumer: &Consumer) -> Option<Rc<()>> {
        let mut pollers = self.pollers.borrow_mut();
        pollers.retain(|_, polls| Rc::strong_count(polls) > 1);
        let is_full = pollers
            .values()
            .map(|polls| Rc::strong_count(polls) - 1)
            .sum::<usize>()
            >= MAX_POLLERS;
        if is_full && pollers.contains_key(consumer) {
            None
        } else {
            Some(pollers.entry(consumer.clone()).or_default().clone())
        }
    }

    fn query(&self, text: &str) -> Result<HoldsQuery, HookError> {
        let mut query = HoldsQuery {
            consumer: String::new(),
            after: 0,
            wait: Duration::ZERO,
            limit: MAX_ITEMS,
        };
        for (key, value) in
            form_urlencoded::parse(text.as_bytes()).filter(|(_, value)| !value.is_empty())
        {
            let bad = |why: &str| {
                HookError::Malformed(format!("query parameter {}: {why}", quoted(&key)))
            };
            match &*key {
                "consumer" => query.consumer = value.into_owned(),
                "after" => {
                    query.after = self
                        .position(&value)
                        .ok_or_else(|| bad("not a cursor from an earlier answer's \"next\""))?
                }
                "wait" => {
                    query.wait = duration::parse(&value)
                        .map_err(|why| bad(&why))?
                        .min(MAX_WAIT)
                }
                "limit" => {
                    query.limit = value
                        .parse()
                        .ok()
                        .filter(|limit| *limit > 0)
                        .ok_or_else(|| bad("not a positive number"))?
                }
                _ => return Err(bad("unknown; expected consumer, after, wait or limit")),
            }
        }
        if query.consumer.is_empty() {
            return Err(HookError::Malformed(
                "query parameter \"consumer\" is missing".into(),
            ));
        }
        Ok(HoldsQuery {
            limit: query.limit.min(MAX_ITEMS),
            ..query
        })
    }

    /// An earlier process's cursor starts from the beginning: better twice than never.
    fn position(&self, cursor: &str) -> Option<u64> {
        let (epoch, position) = cursor.split_once('-')?;
        let epoch = u32::from_str_radix(epoch, 16).ok()?;
        let position = position.parse().ok()?;
        Some(if epoch == self.epoch { position } else { 0 })
    }

    async fn render(&self, page: HoldsPage) -> Result<(Vec<Box<RawValue>>, u64), HookError> {
        let mut items = Vec::new();
        let mut bytes = 0;
        let started = Instant::now();
        for HoldItem {
            position,
            pod,
            stopped,
            deadline,
        } in page.items
        {
            if !items.is_empty() && (bytes > FULL_PAGE || started.elapsed() > FETCH_TIME) {
                return Ok((items, position - 1));
            }
            let whole = if pod.details.is_some() {
                Some(pod)
            } else {
                self.fetch(&pod.id).await?
            };
            if let Some(item) = whole.map(|pod| to_item(&pod, stopped, deadline)) {
                bytes += item.get().len();
                items.push(item);
            }
        }
        Ok((items, page.next))
    }

    /// Reads a pod whose details the engine had no room for. `None` if the pod is gone.
    async fn fetch(&self, pod: &PodRef) -> Result<Option<Snapshot>, HookError> {
        let read = async {
            let mut paused_until = self.fetching.lock().await;
            if Instant::now() < *paused_until {
                return None;
            }
            let result = read_pod(&self.api, pod).await;
            result
                .map_err(|error| {
                    *paused_until = Instant::now() + error.retry_after().unwrap_or_default()
                })
                .ok()
        };
        timeout(FETCH_TIMEOUT, read)
            .await
            .ok()
            .flatten()
            .ok_or(HookError::Unavailable("cannot read a pod's annotations"))
    }
}

fn to_item(pod: &Snapshot, stopped: Option<Time>, deadline: Time) -> Box<RawValue> {
    let Details {
        annotations,
        owner,
        exits,
    } = pod
        .details
        .as_deref()
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default();
    let container = |container: &Container| {
        let mut json = json!({"name": container.name, "restartCount": container.restarts});
        if let Some(id) = &container.id {
            json["id"] = json!(id);
        }
        if let Some((exit_code, message)) = exits.get(&*container.name) {
            json["exitCode"] = json!(exit_code);
            json["terminationMessage"] = json!(message);
        }
        json
    };
    let item = json!({
        "uid": pod.id.uid,
        "namespace": pod.id.namespace,
        "name": pod.id.name,
        "phase": pod.phase.into_str(),
        "labels": pod.labels.iter().collect::<Value>(),
        "annotations": annotations,
        "owner": owner,
        "containers": pod.containers.iter().map(container).collect::<Value>(),
        "stoppedAt": stopped,
        "deadline": deadline,
    });
    to_raw_value(&item).expect("plain data serializes")
}
