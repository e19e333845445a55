//! Builds the HTTP client. kube's own would not notice a connection that dies without a word.

use std::time::Duration;

use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use hyper_util::{client::legacy::Builder, client::legacy::connect::HttpConnector};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

/// A silent connection is probed after this long, and given up after as long again. A probe is no API request.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// Bounds the memory of a watch that delivers faster than the loop takes it.
const STREAM_WINDOW: u32 = 64 << 10;
/// A list is read item by item, so hyper's 400 KB would be of no use.
const READ_BUFFER: usize = 64 << 10;

pub fn new_client(config: &Config) -> Result<Client, BoxError> {
    // kube offers no way to set keep-alive under its tunnels.
    if config.proxy_url.is_some() {
        return Ok(Client::try_from(config.clone())?);
    }
    let tls = config.rustls_client_config()?;
    let pool = |http2: bool| -> Result<_, BoxError> {
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls.clone())
            .https_or_http();
        if let Some(name) = &config.tls_server_name {
            https = https
                .with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
        }
        let connector = match http2 {
            true => https.enable_all_versions().wrap_connector(tcp_connector()),
            false => https.enable_http1().wrap_connector(tcp_connector()),
        };
        Ok(Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(READ_BUFFER)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .http2_keep_alive_timeout(KEEP_ALIVE)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .build(connector))
    };
    // A request costs the API server least on HTTP/1. A watch needs HTTP/2, whose pings go all the way to the API
    // server: a load balancer answers TCP's probes itself.
    let requests = pool(false)?;
    let watches = pool(true)?;
    let send = move |request: hyper::Request<Body>| {
        let is_watch = request
            .uri()
            .query()
            .is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        if is_watch {
            watches.request(request)
        } else {
            requests.request(request)
        }
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(send);
    Ok(Client::new(service, config.default_namespace.clone()))
}

fn tcp_connector() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEP_ALIVE));
    tcp.set_keepalive_interval(Some(Duration::from_secs(1)));
    tcp.set_keepalive_retries(Some(KEEP_ALIVE.as_secs() as u32));
    tcp
}
