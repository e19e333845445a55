//! `POST /v1/acks`.

use std::{rc::Rc, sync::Arc, time::Duration};

use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::server::{HttpRequest, HttpResponse, respond_json};
use super::{
    absence::NodePods, auth::Auth, body, central::CentralAcks, error::HookError, tokens::Caller,
};
use crate::engine::{AckResult, EngineHandle};
use crate::pod::{Consumer, PodRef, Uid, labels, quoted, sanitize};

const MAX_BODY: usize = 256 * 1024;
const MAX_ITEMS: usize = 1000;
/// The bodies of all requests together may take this much.
const MAX_BYTES_AT_ONCE: usize = 2 << 20;
const STORE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ack {
    consumer: String,
    uid: String,
    /// Only the sweeper needs these two.
    namespace: Option<String>,
    name: Option<String>,
}

#[derive(Serialize)]
struct ItemResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<String>,
    status: u16,
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl ItemResult {
    fn new(uid: Option<String>, result: Result<&'static str, HookError>) -> Self {
        let (status, code) = result
            .as_ref()
            .map_or_else(HookError::status_and_code, |code| (StatusCode::OK, *code));
        Self {
            uid,
            status: status.as_u16(),
            code,
            error: result.err().map(|error| error.to_string()),
        }
    }
}

struct OpenAck {
    consumer: Consumer,
    uid: Uid,
    answer: oneshot::Receiver<AckResult>,
}

type Submitted = Result<OpenAck, HookError>;

pub enum AckStore {
    Agent(EngineHandle, Box<NodePods>),
    Central(Rc<CentralAcks>),
}

pub struct AcksRoute {
    auth: Auth,
    store: AckStore,
    body_bytes: Arc<Semaphore>,
}

impl AcksRoute {
    pub fn new(auth: Auth, store: AckStore) -> Self {
        Self {
            auth,
            store,
            body_bytes: Arc::new(Semaphore::new(MAX_BYTES_AT_ONCE)),
        }
    }

    pub async fn post(
        &self,
        request: HttpRequest,
        caller: &Caller,
    ) -> Result<HttpResponse, HookError> {
        if self.auth.config.borrow().is_fallback {
            return Err(HookError::Unavailable(
                "the sweeper has no valid configuration",
            ));
        }
        self.auth.require_known_caller(caller)?;
        let read = body::read(
            request,
            MAX_BODY,
            &self.body_bytes,
            Vec::new(),
            Vec::extend_from_slice,
        )
        .await?;
        let (bytes, _share) = read.ok_or(HookError::Unavailable(
            "too many acknowledgements are under way",
        ))?;
        let received = Instant::now();

        let text = bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&bytes)
            .trim_ascii();
        if !text.starts_with(b"[") {
            let (uid, submitted) = self.submit(text, caller).await;
            let code = self.outcome(submitted, received).await?;
            return Ok(respond_json(
                StatusCode::OK,
                &ItemResult::new(uid, Ok(code)),
            ));
        }
        let items: Vec<&RawValue> = serde_json::from_slice(text).map_err(malformed)?;
        if items.len() > MAX_ITEMS {
            return Err(HookError::TooLarge(format!(
                "{} acknowledgements; send at most {MAX_ITEMS} at once",
                items.len()
            )));
        }
        if let AckStore::Agent(engine, _) = &self.store
            && !engine.is_ready().await
        {
            return Err(HookError::NotReady);
        }
        let mut submissions = Vec::with_capacity(items.len());
        for item in items {
            submissions.push(self.submit(item.get().as_bytes(), caller).await);
        }
        let mut results = Vec::with_capacity(submissions.len());
        for (uid, submitted) in submissions {
            results.push(ItemResult::new(
                uid,
                self.outcome(submitted, received).await,
            ));
        }
        Ok(respond_json(StatusCode::OK, &results))
    }

    async fn submit(&self, item: &[u8], caller: &Caller) -> (Option<String>, Submitted) {
        let Ack {
            consumer,
            uid,
            namespace,
            name,
        } = match parse(item) {
            Ok(ack) => ack,
            Err(error) => return (None, Err(error)),
        };
        let consumer = match self.auth.authorize(caller, &consumer) {
            Ok(consumer) => consumer,
            Err(error) => return (Some(uid), Err(error)),
        };
        let known_as = Uid::from(uid.to_ascii_lowercase());
        let namespace = namespace.filter(|text| labels::is_dns_label(text));
        let answer = match (
            &self.store,
            namespace,
            name.filter(|text| labels::is_dns_name(text)),
        ) {
            (AckStore::Agent(engine, _), ..) => {
                engine.acknowledge(consumer.clone(), known_as.clone()).await
            }
            (AckStore::Central(central), Some(namespace), Some(name)) => {
                let uid = known_as.clone();
                let namespace = namespace.into();
                let name = name.into();
                central.clone().submit(
                    consumer.clone(),
                    PodRef {
                        uid,
                        namespace,
                        name,
                        resource_version: 0,
                        static_uid: None,
                    },
                )
            }
            (AckStore::Central(_), ..) => {
                let why = r#"the sweeper needs the pod's "namespace" and "name", exactly as in its metadata"#;
                return (Some(uid), Err(HookError::Malformed(why.into())));
            }
        };
        (
            Some(uid),
            Ok(OpenAck {
                consumer,
                uid: known_as,
                answer,
            }),
        )
    }

    async fn outcome(
        &self,
        submitted: Submitted,
        received: Instant,
    ) -> Result<&'static str, HookError> {
        match timeout_at(received + STORE_TIMEOUT, self.result(submitted?, received))
            .await
            .ok()
            .flatten()
        {
            Some(AckResult::Stored) => Ok("stored"),
            Some(AckResult::NothingToStore) => Ok("nothing_to_store"),
            Some(AckResult::NoSuchPod) => Err(HookError::NoSuchPod(match self.store {
                AckStore::Agent(..) => {
                    "no pod with this UID is on this node; do not retry. For another node's pod, call podhold's Service"
                }
                AckStore::Central(_) => "no pod has this namespace, name and UID; do not retry",
            })),
            Some(AckResult::NotReady) => Err(HookError::NotReady),
            Some(AckResult::NotSeen) => Err(HookError::Unavailable(
                "the agent has not seen this pod yet",
            )),
            _ => Err(HookError::Unavailable(
                "the API server has not stored the acknowledgement yet",
            )),
        }
    }

    async fn result(
        &self,
        OpenAck {
            consumer,
            uid,
            answer,
        }: OpenAck,
        received: Instant,
    ) -> Option<AckResult> {
        let result = answer.await.ok()?;
        let (AckResult::NotSeen, AckStore::Agent(engine, node_pods)) = (result, &self.store) else {
            return Some(result);
        };
        match node_pods.contains(&uid, received).await {
            Some(false) => Some(AckResult::NoSuchPod),
            // The watch has usually caught up by now.
            Some(true) => engine.acknowledge(consumer, uid).await.await.ok(),
            None => Some(AckResult::NotSeen),
        }
    }
}

fn parse(item: &[u8]) -> Result<Ack, HookError> {
    if !item.starts_with(b"{") {
        return Err(malformed("it is not a JSON object"));
    }
    let ack: Ack = serde_json::from_slice(item).map_err(malformed)?;
    if !(1..=64).contains(&ack.uid.len())
        || !ack
            .uid
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        return Err(HookError::Malformed(format!(
            "uid {} is not a pod's metadata.uid",
            quoted(&ack.uid)
        )));
    }
    Ok(ack)
}

fn malformed(cause: impl ToString) -> HookError {
    HookError::Malformed(format!(
        r#"expected {{"consumer": "...", "uid": "..."}} or an array of those: {}"#,
        sanitize(&cause.to_string(), 200)
    ))
}
