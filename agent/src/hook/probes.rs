//! `/metrics`, `/healthz` and `/readyz`. Each asks the loop, so a loop that hangs fails them.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use hyper::{Method, StatusCode, header::ACCEPT};
use tokio::time::timeout;

use super::server::{Handler, HttpRequest, HttpResponse, respond};
use crate::engine::EngineHandle;
use crate::telemetry::{Metrics, classic_format};

pub const MAX_PROBE_CONNECTIONS: usize = 64;
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Probes {
    pub engine: EngineHandle,
    pub metrics: Arc<Metrics>,
}

fn text(status: StatusCode, body: &'static str) -> HttpResponse {
    respond(status, "text/plain; charset=utf-8", body)
}

impl Probes {
    async fn answer(&self, request: &HttpRequest) -> Option<HttpResponse> {
        Some(match request.uri().path() {
            "/healthz" => {
                self.engine
                    .query(|_, _| text(StatusCode::OK, "ok\n"))
                    .await?
            }
            "/readyz" if self.engine.query(|engine, _| engine.is_ready()).await? => {
                text(StatusCode::OK, "ok\n")
            }
            "/readyz" => text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the first list of pods is not in yet\n",
            ),
            "/metrics" => {
                let metrics = self.metrics.clone();
                self.engine
                    .query(move |engine, now| engine.set_gauges(&metrics, now))
                    .await?;
                let body = self.metrics.open_metrics();
                let accept = request
                    .headers()
                    .get(ACCEPT)
                    .and_then(|value| value.to_str().ok())
                    .unwrap_or_default();
                if accept.contains("application/openmetrics-text") {
                    respond(
                        StatusCode::OK,
                        "application/openmetrics-text; version=1.0.0; charset=utf-8",
                        body,
                    )
                } else {
                    respond(
                        StatusCode::OK,
                        "text/plain; version=0.0.4; charset=utf-8",
                        classic_format(&body),
                    )
                }
            }
            _ => text(
                StatusCode::NOT_FOUND,
                "this port serves /metrics, /healthz and /readyz\n",
            ),
        })
    }
}

impl Handler for Probes {
    async fn handle(&self, request: HttpRequest, _: SocketAddr) -> HttpResponse {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(
                StatusCode::METHOD_NOT_ALLOWED,
                "this port serves GET only; the hook is on --listen\n",
            );
        }
        let answer = timeout(PROBE_TIMEOUT, self.answer(&request))
            .await
            .ok()
            .flatten();
        answer.unwrap_or_else(|| {
            text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the main loop does not answer\n",
            )
        })
    }
}
