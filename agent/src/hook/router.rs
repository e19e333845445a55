//! Sends each request to its route.

use std::{net::SocketAddr, sync::Arc};

use hyper::{Method, StatusCode};
use tokio::sync::watch;

use super::acks::{AckStore, AcksRoute};
use super::auth::{Auth, bearer_token};
use super::records::{RECORDS_PATH, RecordsRoute};
use super::server::{Handler, HttpRequest, HttpResponse, respond};
use super::{absence::NodePods, central::CentralAcks, error::HookError, holds::HoldsRoute};
use crate::{engine::EngineHandle, kube::Api, telemetry::Metrics};

pub const MAX_HOOK_CONNECTIONS: usize = 256;
const OPENAPI: &str = include_str!("../../openapi.yaml");

pub struct Hook {
    auth: Auth,
    acks: AcksRoute,
    /// The sweeper has neither.
    of_node: Option<(HoldsRoute, RecordsRoute)>,
    metrics: Arc<Metrics>,
}

impl Hook {
    /// `positions` moves when a stopped pod begins to wait.
    pub fn of_agent(
        api: &Api,
        auth: Auth,
        node: String,
        engine: EngineHandle,
        positions: watch::Receiver<u64>,
    ) -> Self {
        let acks = AcksRoute::new(
            auth.clone(),
            AckStore::Agent(engine.clone(), NodePods::new(api.clone(), node).into()),
        );
        let holds = HoldsRoute::new(auth.clone(), engine.clone(), api.clone(), positions);
        let records = RecordsRoute::new(auth.clone(), engine, api.clone());
        Self {
            auth,
            acks,
            of_node: Some((holds, records)),
            metrics: api.metrics.clone(),
        }
    }

    pub fn of_sweeper(api: &Api, auth: Auth, dry_run: bool) -> Self {
        let store =
            AckStore::Central(CentralAcks::new(api.clone(), auth.config.clone(), dry_run).into());
        Self {
            acks: AcksRoute::new(auth.clone(), store),
            auth,
            of_node: None,
            metrics: api.metrics.clone(),
        }
    }

    async fn answer(
        &self,
        route: &str,
        request: HttpRequest,
        peer: SocketAddr,
    ) -> Result<HttpResponse, HookError> {
        let caller = self.auth.caller(bearer_token(&request), peer.ip());
        match (route, request.method(), &self.of_node) {
            ("acks", &Method::POST, _) => self.acks.post(request, &caller.await?).await,
            ("holds" | "records", _, None) => Err(HookError::OnlyOnAgents),
            ("holds", &Method::GET, Some((holds, _))) => holds.get(&request, &caller.await?).await,
            ("records", &Method::POST, Some((_, records))) => {
                records.post(request, &caller.await?).await
            }
            ("acks" | "records", ..) => Err(HookError::WrongMethod("POST")),
            ("holds", ..) => Err(HookError::WrongMethod("GET")),
            (_, &Method::GET, _) if request.uri().path() == "/openapi.yaml" => {
                Ok(respond(StatusCode::OK, "application/yaml", OPENAPI))
            }
            _ => Err(HookError::NoSuchRoute),
        }
    }
}

impl Handler for Hook {
    async fn handle(&self, request: HttpRequest, peer: SocketAddr) -> HttpResponse {
        let route = match request.uri().path() {
            "/v1/acks" => "acks",
            "/v1/holds" => "holds",
            path if path.starts_with(RECORDS_PATH) => "records",
            _ => "other",
        };
        let response = self
            .answer(route, request, peer)
            .await
            .unwrap_or_else(HookError::into_response);
        self.metrics
            .hook_requests
            .with([route, response.status().as_str()])
            .inc();
        response
    }
}
