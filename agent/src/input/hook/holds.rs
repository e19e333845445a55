//! `GET /v1/holds`.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
    time::Duration,
};

use hyper::StatusCode;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use super::{auth::Auth, error::HookError};
use crate::{
    decide::engine::{AnnotationsResult, HoldItem, HoldsPage},
    input::{
        engine_handle::EngineHandle,
        server::{HttpRequest, HttpResponse, respond_json},
        tokens::Caller,
    },
    model::{duration, state::Consumer, text::quoted, time::Time},
};

const MAX_POLLERS: usize = 64;
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_ITEMS: usize = 100;
/// A page ends early once it is this large, or has spent this long fetching annotations.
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

#[derive(Serialize)]
struct HoldJson<'a> {
    uid: &'a str,
    namespace: &'a str,
    name: &'a str,
    phase: &'a str,
    labels: BTreeMap<&'a str, &'a str>,
    annotations: &'a RawValue,
    containers: Vec<ContainerJson<'a>>,
    deadline: Time,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ContainerJson<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    restart_count: u32,
}

pub struct HoldsRoute {
    auth: Auth,
    engine: EngineHandle,
    positions: watch::Receiver<u64>,
    /// Tells this process's cursors from an earlier one's.
    epoch: u32,
    /// Each poll under way holds a clone of its consumer's.
    pollers: RefCell<HashMap<Consumer, Rc<()>>>,
}

impl HoldsRoute {
    pub fn new(auth: Auth, engine: EngineHandle, positions: watch::Receiver<u64>) -> Self {
        Self { auth, engine, positions, epoch: fastrand::u32(..), pollers: RefCell::default() }
    }

    pub async fn get(&self, request: &HttpRequest, caller: &Caller) -> Result<HttpResponse, HookError> {
        let HoldsQuery { consumer, mut after, wait, limit } = self.query(request.uri().query().unwrap_or_default())?;
        let consumer = self.auth.authorize(caller, &consumer)?;
        let _permit = self.admit(&consumer).ok_or(HookError::Unavailable("too many callers are waiting"))?;
        let wait_until = Instant::now() + wait;
        let mut positions = self.positions.clone();
        loop {
            positions.mark_unchanged();
            let consumer = consumer.clone();
            let found = self
                .engine
                .query(move |engine, now| engine.is_ready().then(|| engine.holds(&consumer, after, limit, now)));
            let (items, next) = self.render(found.await.flatten().ok_or(HookError::NotReady)?).await?;
            after = next;
            if !items.is_empty() || !matches!(timeout_at(wait_until, positions.changed()).await, Ok(Ok(()))) {
                return Ok(respond_json(
                    StatusCode::OK,
                    &HoldsResponse { items, next: format!("{:x}-{next}", self.epoch) },
                ));
            }
        }
    }

    /// A consumer's only poll is always let in, however many the others have.
    fn admit(&self, consumer: &Consumer) -> Option<Rc<()>> {
        let mut pollers = self.pollers.borrow_mut();
        pollers.retain(|_, polls| Rc::strong_count(polls) > 1);
        let is_full = pollers.values().map(|polls| Rc::strong_count(polls) - 1).sum::<usize>() >= MAX_POLLERS;
        if is_full && pollers.contains_key(consumer) {
            None
        } else {
            Some(pollers.entry(consumer.clone()).or_default().clone())
        }
    }

    fn query(&self, text: &str) -> Result<HoldsQuery, HookError> {
        let mut query = HoldsQuery { consumer: String::new(), after: 0, wait: Duration::ZERO, limit: MAX_ITEMS };
        for (key, value) in form_urlencoded::parse(text.as_bytes()).filter(|(_, value)| !value.is_empty()) {
            let bad = |why: &str| HookError::Malformed(format!("query parameter {}: {why}", quoted(&key)));
            match &*key {
                "consumer" => query.consumer = value.into_owned(),
                "after" => {
                    query.after =
                        self.position(&value).ok_or_else(|| bad("not a cursor from an earlier answer's \"next\""))?
                }
                "wait" => query.wait = duration::parse(&value).map_err(|why| bad(&why))?.min(MAX_WAIT),
                "limit" => {
                    query.limit =
                        value.parse().ok().filter(|limit| *limit > 0).ok_or_else(|| bad("not a positive number"))?
                }
                _ => return Err(bad("unknown; expected consumer, after, wait or limit")),
            }
        }
        if query.consumer.is_empty() {
            return Err(HookError::Malformed("query parameter \"consumer\" is missing".into()));
        }
        Ok(HoldsQuery { limit: query.limit.min(MAX_ITEMS), ..query })
    }

    /// An earlier process's cursor starts from the beginning: better twice than never.
    fn position(&self, cursor: &str) -> Option<u64> {
        let (epoch, position) = cursor.split_once('-')?;
        let (epoch, position) = (u32::from_str_radix(epoch, 16).ok()?, position.parse().ok()?);
        Some(if epoch == self.epoch { position } else { 0 })
    }

    async fn render(&self, page: HoldsPage) -> Result<(Vec<Box<RawValue>>, u64), HookError> {
        let (mut items, mut bytes, started) = (Vec::new(), 0, Instant::now());
        for HoldItem { position, mut pod, deadline } in page.items {
            if !items.is_empty() && (bytes > FULL_PAGE || started.elapsed() > FETCH_TIME) {
                return Ok((items, position - 1));
            }
            if pod.annotations.is_none() {
                pod.annotations = match timeout(FETCH_TIMEOUT, self.engine.fetch_annotations(pod.id.uid.clone())).await
                {
                    Ok(AnnotationsResult::Found(json, labels)) => {
                        pod.labels = labels;
                        Some(json)
                    }
                    Ok(AnnotationsResult::Gone) => None,
                    _ => return Err(HookError::Unavailable("cannot read a pod's annotations")),
                };
            }
            let Some(annotations) = pod.annotations.as_deref().and_then(|json| serde_json::from_str(json).ok()) else {
                continue;
            };
            let containers = pod.containers.iter().map(|c| ContainerJson {
                name: &c.name,
                id: c.id.as_deref(),
                restart_count: c.restarts,
            });
            let item = HoldJson {
                uid: &pod.id.uid,
                namespace: &pod.id.namespace,
                name: &pod.id.name,
                phase: pod.phase.into_str(),
                labels: pod.labels.iter().collect(),
                annotations,
                containers: containers.collect(),
                deadline,
            };
            let item = to_raw_value(&item).expect("plain data serializes");
            bytes += item.get().len();
            items.push(item);
        }
        Ok((items, page.next))
    }
}
