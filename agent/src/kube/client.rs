//! The connection to the API server: one try for each request, a bound on each wait, and a count of both.

use std::time::{Duration, Instant};
use std::{cell::RefCell, rc::Rc, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{DATE, HeaderValue, RETRY_AFTER, USER_AGENT};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess, GetParams};
use kube::{Config, client::Body};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{sync::Notify, time::timeout};

use super::error::{ApiError, root_cause};
use super::kubeconfig::{self, ClusterChoice};
use super::{clock::Clock, connection::new_client, list_items::ListItems};
use crate::pod::{PodRef, sanitize};
use crate::telemetry::Metrics;

/// The answer must begin within this. An overloaded API server queues a request for 15 s, and only then answers 429.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Each part of the answer must arrive within this.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A large list is built whole before its first byte is sent.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// etcd takes objects of 1.5 MiB, but as JSON one can be many times as large.
pub const MAX_OBJECT: usize = 64 << 20;
const EXEC_BUFFER: usize = 256 << 10;

pub type BuiltRequest = Result<hyper::Request<Vec<u8>>, kube::core::request::Error>;

struct Connections {
    client: kube::Client,
    made_at: Instant,
}

impl From<kube::Client> for Connections {
    fn from(client: kube::Client) -> Self {
        Self {
            client,
            made_at: Instant::now(),
        }
    }
}

#[derive(Clone)]
pub struct Api {
    connections: Rc<RefCell<Connections>>,
    config: Rc<Config>,
    server: Rc<str>,
    /// Known only in the cluster.
    own_namespace: Option<Rc<str>>,
    /// Known only outside it.
    context: Option<Rc<str>>,
    /// A request got no answer, so the watches may be dead too.
    pub connection_lost: Rc<Notify>,
    /// A request that is still under way is on a connection that has been given up.
    pub reconnected: Rc<Notify>,
    pub clock: Rc<Clock>,
    pub metrics: Arc<Metrics>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next_page: String,
}

/// `group` is as in the URL, such as `api/v1` or `apis/batch/v1`.
pub fn collection(group: &str, namespace: Option<&str>, resource: &str) -> kube::core::Request {
    let scope = namespace
        .map(|name| format!("namespaces/{name}/"))
        .unwrap_or_default();
    kube::core::Request::new(format!("/{group}/{scope}{resource}"))
}

pub fn pod_collection(namespace: Option<&str>) -> kube::core::Request {
    collection("api/v1", namespace, "pods")
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Patch,
    Delete,
}

impl Api {
    pub async fn connect(command: &str, choice: &ClusterChoice) -> Result<Self, String> {
        // Fails only if one is installed already.
        #[allow(deprecated, reason = "aws-lc is a far larger dependency")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (mut config, context) = kubeconfig::load(choice).await?;
        // kube would retry for minutes inside one call, hiding an outage from the scheduler and from callers.
        config.default_retry = false;
        let agent = format!("podhold/{} ({command})", env!("CARGO_PKG_VERSION"));
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_str(&agent).expect("ASCII")));
        let url = &config.cluster_url;
        let server = format!(
            "{}:{}",
            url.host().unwrap_or_default(),
            url.port_u16().unwrap_or(443)
        )
        .into();
        let own_namespace = context
            .is_none()
            .then(|| config.default_namespace.as_str().into());
        let client =
            new_client(&config).map_err(|error| kubeconfig::credentials_error(&config, &*error))?;
        Ok(Self {
            connections: Rc::new(RefCell::new(client.into())),
            config: Rc::new(config),
            server,
            own_namespace,
            context: context.map(Into::into),
            connection_lost: Rc::default(),
            reconnected: Rc::default(),
            clock: Rc::new(Clock::new()),
            metrics: Arc::new(Metrics::new()),
        })
    }

    /// Names the cluster for a person.
    pub fn describe(&self) -> String {
        match &self.context {
            Some(context) => format!("context {} ({})", sanitize(context, 300), self.server),
            None => format!("this pod's cluster ({})", self.server),
        }
    }

    pub fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// Whatever silenced one connection has often silenced the idle ones too, and each would cost a whole wait.
    /// Returns false if the connections are younger than the silence, and so have been through this already.
    pub fn reconnect(&self, silence: Duration) -> bool {
        let is_due = self.connections.borrow().made_at.elapsed() >= silence;
        if is_due && let Ok(client) = new_client(&self.config) {
            self.connections.replace(client.into());
            self.reconnected.notify_waiters();
        }
        is_due
    }

    pub fn own_namespace(&self) -> Option<&str> {
        self.own_namespace.as_deref()
    }

    /// Returns the body of a successful answer, unread.
    pub async fn open(&self, verb: Verb, request: BuiltRequest) -> Result<Body, ApiError> {
        let started = Instant::now();
        let result = self.exchange(verb, request).await;
        self.metrics.api_requests.with([verb.into()]).inc();
        self.metrics
            .api_duration
            .with([verb.into()])
            .observe(started.elapsed().as_secs_f64());
        if let Err(error) = &result {
            self.metrics
                .api_errors
                .with([verb.into(), &error.code().to_string()])
                .inc();
        }
        result
    }

    async fn exchange(&self, verb: Verb, request: BuiltRequest) -> Result<Body, ApiError> {
        let time_limit = if matches!(verb, Verb::List) {
            LIST_TIMEOUT
        } else {
            REQUEST_TIMEOUT
        };
        let request = request.map_err(|error| ApiError::Malformed(error.to_string()))?;
        let client = self.connections.borrow().client.clone();
        let sent = Instant::now();
        let response = timeout(time_limit, client.send(request.map(Body::from))).await;
        let response = response
            .map_err(|_| self.timed_out(time_limit))?
            .map_err(|error| self.unreachable(&error))?;
        let header = |name| {
            response
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        if response.status().is_success() {
            // An error may be a proxy's, with that proxy's time.
            let parse_date = |date| {
                jiff::fmt::rfc2822::DateTimeParser::new()
                    .parse_timestamp(date)
                    .ok()
            };
            if let Some(date) = header(DATE).and_then(parse_date) {
                self.clock.observe_date(date.into(), sent, Instant::now());
            }
            return Ok(response.into_body());
        }
        let retry_after = header(RETRY_AFTER)
            .and_then(|seconds| seconds.parse().ok())
            .map(Duration::from_secs);
        let code = response.status().as_u16();
        Err(ApiError::from_response(
            code,
            &self.read(response.into_body()).await?,
            retry_after,
        ))
    }

    /// Runs a command in a container, with pipes to its standard input and output.
    pub async fn exec(
        &self,
        pod: &PodRef,
        container: &str,
        command: Vec<String>,
    ) -> Result<AttachedProcess, ApiError> {
        let client = self.connections.borrow().client.clone();
        let pods = kube::Api::<Pod>::namespaced(client, &pod.namespace);
        let params = AttachParams::default()
            .container(container)
            .stdin(true)
            .stderr(false)
            .max_stdout_buf_size(EXEC_BUFFER);
        let started = pods.exec(&pod.name, command, &params).await;
        started.map_err(|error| match error {
            kube::Error::Api(status) => {
                ApiError::from_response(status.code, status.message.as_bytes(), None)
            }
            error => self.unreachable(&error),
        })
    }

    pub async fn call(&self, verb: Verb, request: BuiltRequest) -> Result<Bytes, ApiError> {
        self.read(self.open(verb, request).await?).await
    }

    pub async fn get_path(&self, path: &str) -> Result<Bytes, ApiError> {
        let request = hyper::Request::get(path)
            .body(vec![])
            .map_err(kube::core::request::Error::BuildRequest);
        self.call(Verb::Get, request).await
    }

    /// `None` only if the API server says that this object is missing. A 404 for the whole kind is an error.
    pub async fn get<T: DeserializeOwned>(
        &self,
        collection: &kube::core::Request,
        name: &str,
    ) -> Result<Option<T>, ApiError> {
        let resource = collection.url_path.rsplit('/').next().unwrap_or_default();
        match self
            .call(Verb::Get, collection.get(name, &GetParams::default()))
            .await
        {
            Ok(json) => Ok(Some(serde_json::from_slice(&json)?)),
            Err(error) if error.is_not_found(resource) || error.is_not_found("namespaces") => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn read(&self, body: Body) -> Result<Bytes, ApiError> {
        let collected = timeout(READ_TIMEOUT, Limited::new(body, MAX_OBJECT).collect())
            .await
            .map_err(|_| self.timed_out(READ_TIMEOUT))?;
        Ok(collected
            .map_err(|error| self.unreachable(&*error))?
            .to_bytes())
    }

    pub async fn next_chunk(&self, body: &mut Body) -> Result<Option<Bytes>, ApiError> {
        let frame = body
            .frame()
            .await
            .transpose()
            .map_err(|error| self.unreachable(&error))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Hands over a list's items as they arrive, so that the list is never in memory whole.
    pub async fn list(
        &self,
        request: BuiltRequest,
        mut each: impl AsyncFnMut(&[u8]),
    ) -> Result<ListMeta, ApiError> {
        #[derive(Deserialize)]
        struct ListEnvelope {
            metadata: ListMeta,
        }
        let mut body = self.open(Verb::List, request).await?;
        let mut items = ListItems::default();
        while let Some(chunk) = timeout(READ_TIMEOUT, self.next_chunk(&mut body))
            .await
            .map_err(|_| self.timed_out(READ_TIMEOUT))??
        {
            let mut rest = &chunk[..];
            while let Some(item) = items.next(&mut rest) {
                each(item).await;
            }
            if items.buffered() > MAX_OBJECT {
                return Err(ApiError::Malformed("an object is too large".into()));
            }
        }
        Ok(serde_json::from_slice::<ListEnvelope>(items.envelope())?.metadata)
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> ApiError {
        ApiError::Unreachable {
            server: self.server.to_string(),
            cause: root_cause(error),
        }
    }

    /// Drops the connections and reopens the watches, unless that was done during the wait.
    pub fn timed_out(&self, waited: Duration) -> ApiError {
        if self.reconnect(waited) {
            self.connection_lost.notify_waiters();
        }
        ApiError::Unreachable {
            server: self.server.to_string(),
            cause: format!("no answer in {}s", waited.as_secs()),
        }
    }
}
