//! An HTTP server with a bound on connections, header size and idle time.

use std::{convert::Infallible, net::SocketAddr, pin::pin, rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{StatusCode, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use super::connections::{Awaiting, Connection, ConnectionLimit, MAX_STALL};

/// A request's headers must arrive within this, the idle time before them included.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the headers, and each connection's memory.
const BUFFER: usize = 64 * 1024;
/// A connection that finds the queue full waits a second for its next try.
const BACKLOG: u32 = 4096;
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(600);
/// Longer than the longest request, so that only a client that does not read is cut off.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(90);

pub type HttpRequest = hyper::Request<BoxBody<Bytes, hyper::Error>>;
pub type HttpResponse = hyper::Response<Full<Bytes>>;

pub trait Handler: 'static {
    async fn handle(&self, request: HttpRequest, peer: SocketAddr) -> HttpResponse;
}

pub fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> HttpResponse {
    let mut response = HttpResponse::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Returns the address too: port 0 leaves the choice to the system.
pub fn listen(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr), String> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
    };
    let bound: std::io::Result<_> = bind();
    bound
        .map(|(address, listener)| (listener, address))
        .map_err(|error| format!("cannot listen on {address} ({flag}): {error}"))
}

pub async fn serve(listener: TcpListener, max_connections: usize, handler: impl Handler) {
    let limit = Rc::new(ConnectionLimit::new(max_connections));
    let handler = Rc::new(handler);
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Running out of file descriptors would otherwise make this loop spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = limit.admit().await;
        let limit = limit.clone();
        let handler = handler.clone();
        spawn_local(async move {
            tokio::select! {
                biased;
                () = serve_connection(stream, peer, &*handler, &limit, &connection) => {}
                () = connection.evicted.notified() => {}
            }
        });
    }
}

/// Goes along with a request's body, which a handler drops once it has read it.
struct BodyGuard(Arc<Connection>);

impl Drop for BodyGuard {
    fn drop(&mut self) {
        self.0.set(Awaiting::Nothing);
    }
}

async fn serve_connection(
    stream: TcpStream,
    peer: SocketAddr,
    handler: &impl Handler,
    limit: &ConnectionLimit,
    connection: &Arc<Connection>,
) {
    let _ = stream.set_nodelay(true);
    let opened = Instant::now();
    let service = service_fn(|request: hyper::Request<Incoming>| async move {
        let has_body = !request.body().is_end_stream();
        connection.set(if has_body {
            Awaiting::Body
        } else {
            Awaiting::Nothing
        });
        let guard = BodyGuard(connection.clone());
        let keep_guard = move |error| {
            let _ = &guard;
            error
        };
        let mut response = handler
            .handle(request.map(|body| body.map_err(keep_guard).boxed()), peer)
            .await;
        connection.set(Awaiting::Request);
        // hyper closes a connection whose request was refused before its body had come.
        let is_refused = has_body && response.status().is_client_error();
        // Said in an answer, since closing a busy connection unannounced can cut off its next request.
        if is_refused || opened.elapsed() > MAX_STALL && limit.is_full() {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(BUFFER)
        .max_header_size(BUFFER);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(MAX_CONNECTION_AGE, serving.as_mut()).await.is_err() {
        serving.as_mut().graceful_shutdown();
        let _ = timeout(SHUTDOWN_TIMEOUT, serving).await;
    }
}

pub fn respond_json(status: StatusCode, body: &impl Serialize) -> HttpResponse {
    let mut bytes = serde_json::to_vec(body).expect("plain data serializes");
    bytes.push(b'\n');
    respond(status, "application/json", bytes)
}
