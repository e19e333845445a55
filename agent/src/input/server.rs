//! An HTTP server with a bound on connections, header size and idle time.

use std::{cell::Cell, convert::Infallible, net::SocketAddr, pin::pin, rc::Rc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    StatusCode,
    body::Incoming,
    header::{CONNECTION, CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Notify, Semaphore},
    task::spawn_local,
    time::{Instant, sleep, sleep_until, timeout},
};

/// For a request's headers, which includes the idle time before it.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the headers, and each connection's memory.
const BUFFER: usize = 64 * 1024;
/// At the limit, a connection that is this old may be closed to make room.
const MIN_CONNECTION_AGE: Duration = Duration::from_millis(500);
/// A connection that finds the queue full waits a second for its next try.
const BACKLOG: u32 = 4096;
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(600);
/// Longer than the longest request, so that only a client that does not read is cut off.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(90);

pub type HttpRequest = hyper::Request<Incoming>;
pub type HttpResponse = hyper::Response<Full<Bytes>>;

pub trait Handler: 'static {
    async fn handle(&self, request: HttpRequest, peer: SocketAddr) -> HttpResponse;
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> HttpResponse {
    let mut response = HttpResponse::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Returns the address too: port 0 leaves the choice to the system.
pub fn listen(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr), String> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
    };
    let bound: std::io::Result<_> = bind();
    bound
        .map(|(address, listener)| (listener, address))
        .map_err(|error| format!("cannot listen on {address} ({flag}): {error}"))
}

struct ConnectionLimit {
    permits: Semaphore,
    crowded: Notify,
}

impl ConnectionLimit {
    fn is_full(&self) -> bool {
        self.permits.available_permits() == 0
    }
}

pub async fn serve(listener: TcpListener, max_connections: usize, handler: impl Handler) {
    let shared =
        Rc::new((ConnectionLimit { permits: Semaphore::new(max_connections), crowded: Notify::new() }, handler));
    let (limit, _) = &*shared;
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Such as running out of file descriptors, which would otherwise spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Idle connections make room, so that they can't lock out a caller with something to say.
        while limit.is_full() {
            limit.crowded.notify_waiters();
            let _ = timeout(Duration::from_millis(50), limit.permits.acquire()).await;
        }
        limit.permits.forget_permits(1);
        let shared = shared.clone();
        spawn_local(async move {
            let (limit, handler) = &*shared;
            serve_connection(stream, peer, handler, limit).await;
            limit.permits.add_permits(1);
        });
    }
}

async fn serve_connection(stream: TcpStream, peer: SocketAddr, handler: &impl Handler, limit: &ConnectionLimit) {
    let _ = stream.set_nodelay(true);
    let opened = Instant::now();
    let last_used = &Cell::new(opened);
    let service = service_fn(|request| async move {
        last_used.set(Instant::now());
        let mut response = handler.handle(request, peer).await;
        last_used.set(Instant::now());
        // Said in an answer, since closing a busy connection unannounced can cut off its next request.
        if limit.is_full() && opened.elapsed() > MIN_CONNECTION_AGE {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER).max_header_size(BUFFER);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let should_close = timeout(MAX_CONNECTION_AGE, async {
        while last_used.get().elapsed() < MIN_CONNECTION_AGE {
            sleep_until(last_used.get() + MIN_CONNECTION_AGE).await;
            limit.crowded.notified().await;
        }
    });
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = should_close => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(SHUTDOWN_TIMEOUT, connection).await;
}

pub fn respond_json(status: StatusCode, body: &impl Serialize) -> HttpResponse {
    let mut bytes = serde_json::to_vec(body).expect("plain data serializes");
    bytes.push(b'\n');
    respond(status, "application/json", bytes)
}
