//! `/metrics`, `/healthz` and `/readyz`. Each asks the loop, so a loop that hangs fails them.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use hyper::{Method, StatusCode, header::ACCEPT};
use tokio::time::timeout;

use crate::{
    input::mailbox::Mailbox,
    metrics::{Metrics, classic_format},
    server::{Handler, Request, Response, respond},
};

pub const MAX_CONNECTIONS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Probes {
    pub mailbox: Mailbox,
    pub metrics: Rc<Metrics>,
}

fn text(status: StatusCode, body: &'static str) -> Response {
    respond(status, "text/plain; charset=utf-8", body)
}

impl Probes {
    async fn answer(&self, request: &Request) -> Option<Response> {
        Some(match request.uri().path() {
            "/healthz" => self.mailbox.ask(|_, _| text(StatusCode::OK, "ok\n")).await?,
            "/readyz" if self.mailbox.ask(|engine, _| engine.is_ready()).await? => text(StatusCode::OK, "ok\n"),
            "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "the first list of pods is not in yet\n"),
            "/metrics" => {
                let body = self.metrics.open_metrics(&self.mailbox.ask(|engine, now| engine.census(now)).await?);
                let accept = request.headers().get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
                if accept.contains("application/openmetrics-text") {
                    respond(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", body)
                } else {
                    respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", classic_format(&body))
                }
            }
            _ => text(StatusCode::NOT_FOUND, "this port serves /metrics, /healthz and /readyz\n"),
        })
    }
}

impl Handler for Probes {
    async fn handle(&self, request: Request, _: SocketAddr) -> Response {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "this port serves GET only; the hook is on --listen\n");
        }
        let answer = timeout(PATIENCE, self.answer(&request)).await.ok().flatten();
        answer.unwrap_or_else(|| text(StatusCode::SERVICE_UNAVAILABLE, "the main loop does not answer\n"))
    }
}
