//! Sends each request to its route.

use std::{net::SocketAddr, sync::Arc};

use hyper::{Method, StatusCode};
use tokio::sync::watch;

use super::auth::{Auth, bearer_token};
use super::records::{RECORDS_PATH, RecordsRoute};
use super::server::{Handler, HttpRequest, HttpResponse, respond};
use super::tokens::{Caller, Tokens};
use super::{absence::NodePods, acks::AcksRoute, contacts::Contacts, error::HookError, holds::HoldsRoute};
use crate::{config::Config, engine::EngineHandle, kube::Api, telemetry::Metrics};

pub const MAX_HOOK_CONNECTIONS: usize = 256;
const OPENAPI: &str = include_str!("../../openapi.yaml");

pub struct Hook {
    acks: AcksRoute,
    holds: HoldsRoute,
    records: RecordsRoute,
    metrics: Arc<Metrics>,
}

impl Hook {
    /// `positions` moves when a stopped pod begins to wait.
    pub fn new(
        api: &Api,
        node: String,
        engine: EngineHandle,
        config: watch::Receiver<Arc<Config>>,
        tokens: Tokens,
        positions: watch::Receiver<u64>,
    ) -> Self {
        let auth = Auth { config, tokens, contacts: Contacts::new(engine.clone()).into() };
        Self {
            acks: AcksRoute::new(auth.clone(), engine.clone(), NodePods::new(api.clone(), node)),
            holds: HoldsRoute::new(auth.clone(), engine.clone(), api.clone(), positions),
            records: RecordsRoute::new(auth, engine, api.clone()),
            metrics: api.metrics.clone(),
        }
    }
}

impl Handler for Hook {
    async fn handle(&self, request: HttpRequest, peer: SocketAddr) -> HttpResponse {
        let caller = Caller { token: bearer_token(&request), address: peer.ip() };
        let (route, result) = match (request.uri().path(), request.method()) {
            ("/v1/acks", &Method::POST) => ("acks", self.acks.post(request, &caller).await),
            ("/v1/acks", _) => ("acks", Err(HookError::WrongMethod("POST"))),
            ("/v1/holds", &Method::GET) => ("holds", self.holds.get(&request, &caller).await),
            ("/v1/holds", _) => ("holds", Err(HookError::WrongMethod("GET"))),
            (path, &Method::POST) if path.starts_with(RECORDS_PATH) => {
                ("records", self.records.post(request, &caller).await)
            }
            (path, _) if path.starts_with(RECORDS_PATH) => ("records", Err(HookError::WrongMethod("POST"))),
            ("/openapi.yaml", &Method::GET) => ("other", Ok(respond(StatusCode::OK, "application/yaml", OPENAPI))),
            _ => ("other", Err(HookError::NoSuchRoute)),
        };
        let response = result.unwrap_or_else(HookError::into_response);
        self.metrics.hook_requests.with([route, response.status().as_str()]).inc();
        response
    }
}
