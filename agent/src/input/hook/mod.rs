//! The HTTP hook that consumers call. `agent/openapi.yaml` describes it.

mod acks;
mod body;
mod holds;
mod records;
mod refusal;

use std::{net::SocketAddr, sync::Arc};

use hyper::{Method, StatusCode, header::AUTHORIZATION};
use refusal::Refusal;
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

use super::{
    mailbox::Mailbox,
    tokens::{Caller, Tokens},
};
use crate::{
    api::Api,
    decide::{config::Config, state::Consumer},
    server::{Handler, Request, Response, respond},
};

pub const MAX_CONNECTIONS: usize = 256;
const OPENAPI: &str = include_str!("../../../openapi.yaml");

pub struct Hook {
    api: Api,
    mailbox: Mailbox,
    config: watch::Receiver<Arc<Config>>,
    tokens: Tokens,
    /// Moves when a stopped pod begins to wait.
    positions: watch::Receiver<u64>,
    /// Tells this process's cursors from an earlier one's.
    epoch: u32,
    ack_bytes: Arc<Semaphore>,
    intake: records::Intake,
    pollers: Semaphore,
}

impl Hook {
    pub fn new(
        api: Api,
        mailbox: Mailbox,
        config: watch::Receiver<Arc<Config>>,
        tokens: Tokens,
        positions: watch::Receiver<u64>,
    ) -> Self {
        Self {
            api,
            mailbox,
            config,
            tokens,
            positions,
            epoch: fastrand::u32(..),
            ack_bytes: Arc::new(Semaphore::new(acks::MAX_BYTES_AT_ONCE)),
            intake: records::Intake::new(),
            pollers: Semaphore::new(holds::MAX_POLLERS),
        }
    }

    fn authorize(&self, caller: &Caller, name: &str) -> Result<Consumer, Refusal> {
        let config = self.config.borrow();
        let consumer = match config.consumer(name) {
            Ok((consumer, _)) => consumer,
            Err(message) => {
                // The message lists the consumers, which is no business of a stranger's.
                self.refuse_strangers(caller)?;
                return Err(Refusal::UnknownConsumer(message));
            }
        };
        self.tokens.check(caller, consumer, &config).map_err(Refusal::Unauthorized)?;
        Ok(consumer.clone())
    }

    fn refuse_strangers(&self, caller: &Caller) -> Result<(), Refusal> {
        let config = self.config.borrow();
        let is_a_consumer =
            config.consumers.keys().any(|consumer| self.tokens.check(caller, consumer, &config).is_ok());
        if is_a_consumer || caller.address.to_canonical().is_loopback() {
            return Ok(());
        }
        Err(Refusal::Unauthorized(
            "a caller that is not on loopback must send a token from its consumer's tokenFile".into(),
        ))
    }
}

impl Handler for Hook {
    async fn handle(&self, request: Request, peer: SocketAddr) -> Response {
        let caller = Caller { token: bearer_token(&request), address: peer.ip() };
        let (route, result) = match (request.uri().path(), request.method()) {
            ("/v1/acks", &Method::POST) => ("acks", self.acks(request, &caller).await),
            ("/v1/acks", _) => ("acks", Err(Refusal::WrongMethod("POST"))),
            ("/v1/holds", &Method::GET) => ("holds", self.holds(&request, &caller).await),
            ("/v1/holds", _) => ("holds", Err(Refusal::WrongMethod("GET"))),
            (path, &Method::POST) if path.starts_with(records::ROUTE) => {
                ("records", self.records(request, &caller).await)
            }
            (path, _) if path.starts_with(records::ROUTE) => ("records", Err(Refusal::WrongMethod("POST"))),
            ("/openapi.yaml", &Method::GET) => ("other", Ok(respond(StatusCode::OK, "application/yaml", OPENAPI))),
            _ => ("other", Err(Refusal::NoSuchRoute)),
        };
        let response = result.unwrap_or_else(Refusal::into_response);
        self.api.metrics.hook_request(route, response.status().as_u16());
        response
    }
}

fn bearer_token(request: &Request) -> Option<Vec<u8>> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii().to_vec())
}

fn json(status: StatusCode, body: &impl Serialize) -> Response {
    let mut bytes = serde_json::to_vec(body).expect("plain data serializes");
    bytes.push(b'\n');
    respond(status, "application/json", bytes)
}
