//! `POST /v1/acks`.

use std::time::Duration;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{Hook, Refusal, body, json};
use crate::{
    decide::{
        engine::AckResult,
        text::{plain, quoted},
    },
    input::tokens::Caller,
    server::{Request, Response},
};

const MAX_BODY: usize = 256 * 1024;
const MAX_ITEMS: usize = 1000;
/// Of all requests together.
pub const MAX_BYTES_AT_ONCE: usize = 2 << 20;
const STORE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ack {
    consumer: String,
    uid: String,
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
    fn new(uid: Option<String>, result: Result<&'static str, Refusal>) -> Self {
        let (status, code) = result.as_ref().map_or_else(Refusal::status_and_code, |code| (StatusCode::OK, *code));
        Self { uid, status: status.as_u16(), code, error: result.err().map(|refusal| refusal.to_string()) }
    }
}

type Submitted = Result<oneshot::Receiver<AckResult>, Refusal>;

impl Hook {
    pub(super) async fn acks(&self, request: Request, caller: &Caller) -> Result<Response, Refusal> {
        self.refuse_strangers(caller)?;
        let read = body::read(request, MAX_BODY, &self.ack_bytes, Vec::new(), Vec::extend_from_slice).await?;
        let (bytes, _share) = read.ok_or(Refusal::Unavailable("too many acknowledgements are under way"))?;
        let deadline = Instant::now() + STORE_TIMEOUT;

        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if !text.starts_with(b"[") {
            let (uid, submitted) = self.submit(text, caller).await;
            let code = outcome(submitted, deadline).await?;
            return Ok(json(StatusCode::OK, &ItemResult::new(uid, Ok(code))));
        }
        let items: Vec<&RawValue> = serde_json::from_slice(text).map_err(malformed)?;
        if items.len() > MAX_ITEMS {
            return Err(Refusal::TooLarge(format!(
                "{} acknowledgements; send at most {MAX_ITEMS} at once",
                items.len()
            )));
        }
        if self.mailbox.ask(|engine, _| engine.is_ready()).await != Some(true) {
            return Err(Refusal::NotReady);
        }
        let mut submissions = Vec::with_capacity(items.len());
        for item in items {
            submissions.push(self.submit(item.get().as_bytes(), caller).await);
        }
        let mut results = Vec::with_capacity(submissions.len());
        for (uid, submitted) in submissions {
            results.push(ItemResult::new(uid, outcome(submitted, deadline).await));
        }
        Ok(json(StatusCode::OK, &results))
    }

    async fn submit(&self, item: &[u8], caller: &Caller) -> (Option<String>, Submitted) {
        let Ack { consumer, uid } = match parse(item) {
            Ok(ack) => ack,
            Err(refusal) => return (None, Err(refusal)),
        };
        match self.authorize(caller, &consumer) {
            Ok(consumer) => {
                (Some(uid.clone()), Ok(self.mailbox.acknowledge(consumer, uid.to_ascii_lowercase().into()).await))
            }
            Err(refusal) => (Some(uid), Err(refusal)),
        }
    }
}

fn parse(item: &[u8]) -> Result<Ack, Refusal> {
    if !item.starts_with(b"{") {
        return Err(malformed("it is not a JSON object"));
    }
    let ack: Ack = serde_json::from_slice(item).map_err(malformed)?;
    if !(1..=64).contains(&ack.uid.len()) || !ack.uid.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Refusal::Malformed(format!("uid {} is not a pod's metadata.uid", quoted(&ack.uid))));
    }
    Ok(ack)
}

fn malformed(cause: impl ToString) -> Refusal {
    Refusal::Malformed(format!(
        r#"expected {{"consumer": "...", "uid": "..."}} or an array of those: {}"#,
        plain(&cause.to_string(), 200)
    ))
}

async fn outcome(submitted: Submitted, deadline: Instant) -> Result<&'static str, Refusal> {
    match timeout_at(deadline, submitted?).await {
        Ok(Ok(AckResult::Stored)) => Ok("stored"),
        Ok(Ok(AckResult::NothingToStore)) => Ok("nothing_to_store"),
        Ok(Ok(AckResult::NoSuchPod)) => Err(Refusal::NoSuchPod),
        Ok(Ok(AckResult::NotReady)) => Err(Refusal::NotReady),
        _ => Err(Refusal::Unavailable("the API server has not stored the acknowledgement yet")),
    }
}
