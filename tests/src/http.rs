//! A blocking HTTP client, and the API server behind it.

use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

use serde_json::Value;
use ureq::{
    Agent, Body,
    http::{HeaderMap, Request, Response},
    tls::TlsConfig,
};

/// Status 0 stands for no answer, with the error as the text.
#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl HttpResponse {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(
            (200..300).contains(&self.status),
            "{} {}",
            self.status,
            self.text
        );
        self.json()
    }
}

#[derive(Clone)]
pub struct Http {
    agent: Agent,
    pub base: String,
    token: Option<String>,
}

impl Http {
    pub fn new(base: String) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .timeout_connect(Some(Duration::from_secs(10)))
            // The peer is a process that the harness has just started on this machine.
            .tls_config(tls());
        Self {
            agent: config.build().into(),
            base,
            token: None,
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: Some(token.into()),
            ..self.clone()
        }
    }

    pub fn open(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response<Body>, ureq::Error> {
        let bearer = self.token.as_ref().map(|token| format!("Bearer {token}"));
        let headers = headers
            .iter()
            .copied()
            .chain(bearer.as_deref().map(|bearer| ("Authorization", bearer)));
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base));
        let request = headers
            .fold(request, |request, (name, value)| {
                request.header(name, value)
            })
            .body(body)?;
        let limit = Duration::from_secs(if path.contains("watch=") { 3600 } else { 120 });
        self.agent.run(
            self.agent
                .configure_request(request)
                .timeout_global(Some(limit))
                .build(),
        )
    }

    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> HttpResponse {
        let answer = self
            .open(method, path, headers, body)
            .and_then(|mut response| {
                let text = String::from_utf8_lossy(
                    &response
                        .body_mut()
                        .with_config()
                        .limit(1 << 30)
                        .read_to_vec()?,
                )
                .into();
                Ok(HttpResponse {
                    status: response.status().as_u16(),
                    headers: response.headers().clone(),
                    text,
                })
            });
        answer.unwrap_or_else(|error| HttpResponse {
            status: 0,
            headers: HeaderMap::new(),
            text: error.to_string(),
        })
    }

    pub fn get(&self, path: &str) -> HttpResponse {
        self.send("GET", path, &[], &[])
    }

    pub fn post(&self, path: &str, body: &Value) -> HttpResponse {
        self.send(
            "POST",
            path,
            &[("Content-Type", "application/json")],
            body.to_string().as_bytes(),
        )
    }
}

#[derive(Clone)]
pub struct Api(pub Http);

impl std::ops::Deref for Api {
    type Target = Http;
    fn deref(&self) -> &Http {
        &self.0
    }
}

impl Api {
    pub fn patch(&self, path: &str, patch: &Value) -> HttpResponse {
        self.send(
            "PATCH",
            path,
            &[("Content-Type", "application/strategic-merge-patch+json")],
            patch.to_string().as_bytes(),
        )
    }

    pub fn merge(&self, path: &str, patch: &Value) -> HttpResponse {
        self.send(
            "PATCH",
            path,
            &[("Content-Type", "application/merge-patch+json")],
            patch.to_string().as_bytes(),
        )
    }

    pub fn delete(&self, path: &str) -> HttpResponse {
        self.send("DELETE", path, &[], &[])
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        let Value::Array(items) = self.get(path).ok()["items"].take() else {
            panic!("{path} is not a list")
        };
        items
    }

    /// Events until the connection ends. `path` has its query, with `watch=1`.
    pub fn watch(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let body = self
            .open("GET", path, &[], &[])
            .ok()
            .map(|response| BufReader::new(response.into_body().into_reader()));
        body.into_iter().flat_map(|body| {
            body.lines()
                .map_while(|line| serde_json::from_str(&line.ok()?).ok())
        })
    }
}

/// Each test cluster has a certificate of its own making.
fn tls() -> TlsConfig {
    #[allow(deprecated, reason = "aws-lc takes far longer to build")]
    let ring = rustls::crypto::ring::default_provider();
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(ring.into())
        .disable_verification(true)
        .build()
}
