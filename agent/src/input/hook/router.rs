//! Sends each request to its route.

use std::{net::SocketAddr, sync::Arc};

use hyper::{Method, StatusCode};
use tokio::sync::watch;

use super::{
    absence::NodePods,
    acks::AcksRoute,
    auth::{Auth, bearer_token},
    contacts::Contacts,
    error::HookError,
    holds::HoldsRoute,
    records::{RECORDS_PATH, RecordsRoute},
};
use crate::{
    api::client::Api,
    config::schema::Config,
    input::{
        engine_handle::EngineHandle,
        server::{Handler, HttpRequest, HttpResponse, respond},
        tokens::{Caller, Tokens},
    },
    telemetry::{
        labels::{CodeLabel, Route},
        metrics::Metrics,
    },
};

pub const MAX_CONNECTIONS: usize = 256;
const OPENAPI: &str = include_str!("../../../openapi.yaml");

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
            holds: HoldsRoute::new(auth.clone(), engine.clone(), positions),
            records: RecordsRoute::new(auth, engine, api.clone()),
            metrics: api.metrics.clone(),
        }
    }
}

impl Handler for Hook {
    async fn handle(&self, request: HttpRequest, peer: SocketAddr) -> HttpResponse {
        let caller = Caller { token: bearer_token(&request), address: peer.ip() };
        let (route, result) = match (request.uri().path(), request.method()) {
            ("/v1/acks", &Method::POST) => (Route::Acks, self.acks.post(request, &caller).await),
            ("/v1/acks", _) => (Route::Acks, Err(HookError::WrongMethod("POST"))),
            ("/v1/holds", &Method::GET) => (Route::Holds, self.holds.get(&request, &caller).await),
            ("/v1/holds", _) => (Route::Holds, Err(HookError::WrongMethod("GET"))),
            (path, &Method::POST) if path.starts_with(RECORDS_PATH) => {
                (Route::Records, self.records.post(request, &caller).await)
            }
            (path, _) if path.starts_with(RECORDS_PATH) => (Route::Records, Err(HookError::WrongMethod("POST"))),
            ("/openapi.yaml", &Method::GET) => (Route::Other, Ok(respond(StatusCode::OK, "application/yaml", OPENAPI))),
            _ => (Route::Other, Err(HookError::NoSuchRoute)),
        };
        let response = result.unwrap_or_else(HookError::into_response);
        self.metrics.hook_requests.with((route, CodeLabel(response.status().as_u16()))).inc();
        response
    }
}
