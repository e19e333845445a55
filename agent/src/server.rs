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
/// When all places are taken, a connection makes room once it has had its place for this long.
const TURN: Duration = Duration::from_millis(500);
/// A connection that finds the queue full waits a second for its next try.
const BACKLOG: u32 = 4096;
const LIFETIME: Duration = Duration::from_secs(600);
/// Longer than the longest request, so that only a client that does not read is cut off.
const LAST_REQUEST: Duration = Duration::from_secs(90);

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

pub trait Handler: 'static {
    async fn handle(&self, request: Request, peer: SocketAddr) -> Response;
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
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

struct Room {
    places: Semaphore,
    crowded: Notify,
}

impl Room {
    fn is_full(&self) -> bool {
        self.places.available_permits() == 0
    }
}

pub async fn serve(listener: TcpListener, max_connections: usize, handler: impl Handler) {
    let shared = Rc::new((Room { places: Semaphore::new(max_connections), crowded: Notify::new() }, handler));
    let (room, _) = &*shared;
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Such as running out of file descriptors, which would otherwise spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Idle connections make room, so that they can't lock out a caller with something to say.
        while room.is_full() {
            room.crowded.notify_waiters();
            let _ = timeout(Duration::from_millis(50), room.places.acquire()).await;
        }
        room.places.forget_permits(1);
        let shared = shared.clone();
        spawn_local(async move {
            let (room, handler) = &*shared;
            converse(stream, peer, handler, room).await;
            room.places.add_permits(1);
        });
    }
}

async fn converse(stream: TcpStream, peer: SocketAddr, handler: &impl Handler, room: &Room) {
    let _ = stream.set_nodelay(true);
    let opened = Instant::now();
    let last_used = &Cell::new(opened);
    let service = service_fn(|request| async move {
        last_used.set(Instant::now());
        let mut response = handler.handle(request, peer).await;
        last_used.set(Instant::now());
        // Said in an answer, since closing a busy connection unannounced can cut off its next request.
        if room.is_full() && opened.elapsed() > TURN {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER).max_header_size(BUFFER);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let time_to_go = timeout(LIFETIME, async {
        while last_used.get().elapsed() < TURN {
            sleep_until(last_used.get() + TURN).await;
            room.crowded.notified().await;
        }
    });
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = time_to_go => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(LAST_REQUEST, connection).await;
}
