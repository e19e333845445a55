//! `GET /v1/holds`.

use std::{collections::BTreeMap, time::Duration};

use hyper::StatusCode;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::{Instant, timeout_at};

use super::{Hook, Refusal, json};
use crate::{
    decide::{
        duration,
        engine::{HoldItem, HoldsPage},
        text::{Word, quoted},
        time::Time,
    },
    input::{pods, tokens::Caller},
    server::{Request, Response},
};

pub const MAX_POLLERS: usize = 64;
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_ITEMS: usize = 100;
/// A page ends early once it is this large, or has spent this long fetching annotations.
const FULL_PAGE: usize = 256 * 1024;
const FETCH_TIME: Duration = Duration::from_secs(1);

struct Query {
    consumer: String,
    after: u64,
    wait: Duration,
    limit: usize,
}

#[derive(Serialize)]
struct Page {
    items: Vec<Box<RawValue>>,
    next: String,
}

#[derive(Serialize)]
struct Item<'a> {
    uid: &'a str,
    namespace: &'a str,
    name: &'a str,
    phase: &'a str,
    labels: BTreeMap<&'a str, &'a str>,
    annotations: &'a RawValue,
    containers: Vec<Container<'a>>,
    deadline: Time,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Container<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    restart_count: u32,
}

impl Hook {
    pub(super) async fn holds(&self, request: &Request, caller: &Caller) -> Result<Response, Refusal> {
        let Query { consumer, mut after, wait, limit } = self.query(request.uri().query().unwrap_or_default())?;
        let consumer = self.authorize(caller, &consumer)?;
        let _place = self.pollers.try_acquire().map_err(|_| Refusal::Unavailable("too many callers are waiting"))?;
        let give_up = Instant::now() + wait;
        let mut positions = self.positions.clone();
        loop {
            positions.mark_unchanged();
            let consumer = consumer.clone();
            let found = self
                .mailbox
                .ask(move |engine, now| engine.is_ready().then(|| engine.holds(&consumer, after, limit, now)));
            let (items, next) = self.render(found.await.flatten().ok_or(Refusal::NotReady)?).await?;
            after = next;
            if !items.is_empty() || !matches!(timeout_at(give_up, positions.changed()).await, Ok(Ok(()))) {
                return Ok(json(StatusCode::OK, &Page { items, next: format!("{:x}-{next}", self.epoch) }));
            }
        }
    }

    fn query(&self, text: &str) -> Result<Query, Refusal> {
        let mut query = Query { consumer: String::new(), after: 0, wait: Duration::ZERO, limit: MAX_ITEMS };
        for (key, value) in form_urlencoded::parse(text.as_bytes()).filter(|(_, value)| !value.is_empty()) {
            let bad = |why: &str| Refusal::Malformed(format!("query parameter {}: {why}", quoted(&key)));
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
            return Err(Refusal::Malformed("query parameter \"consumer\" is missing".into()));
        }
        Ok(Query { limit: query.limit.min(MAX_ITEMS), ..query })
    }

    /// An earlier process's cursor starts from the beginning: better twice than never.
    fn position(&self, cursor: &str) -> Option<u64> {
        let (epoch, position) = cursor.split_once('-')?;
        let (epoch, position) = (u32::from_str_radix(epoch, 16).ok()?, position.parse().ok()?);
        Some(if epoch == self.epoch { position } else { 0 })
    }

    async fn render(&self, page: HoldsPage) -> Result<(Vec<Box<RawValue>>, u64), Refusal> {
        let (mut items, mut bytes, started) = (Vec::new(), 0, Instant::now());
        for HoldItem { position, mut pod, deadline } in page.items {
            if !items.is_empty() && (bytes > FULL_PAGE || started.elapsed() > FETCH_TIME) {
                return Ok((items, position - 1));
            }
            if pod.annotations.is_none() {
                let fresh = pods::refresh(&self.api, &pod.id).await;
                pod.annotations = fresh
                    .map_err(|_| Refusal::Unavailable("cannot read a pod's annotations"))?
                    .and_then(|pod| pod.annotations);
            }
            let Some(annotations) = pod.annotations.as_deref().and_then(|json| serde_json::from_str(json).ok()) else {
                continue;
            };
            let containers = pod.containers.iter().map(|c| Container {
                name: &c.name,
                id: c.id.as_deref(),
                restart_count: c.restarts,
            });
            let item = Item {
                uid: &pod.id.uid,
                namespace: &pod.id.namespace,
                name: &pod.id.name,
                phase: pod.phase.word(),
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
