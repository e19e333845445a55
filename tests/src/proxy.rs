//! An HTTP proxy to the API server that fails on request.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::{Cluster, Http, json};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ProxyMode {
    #[default]
    Forward,
    /// Every new request gets this status; 429 with `Retry-After: 1`.
    Refuse(u16),
    /// Every new request gets a 429 after 15 s, as in a full queue of API Priority and Fairness.
    Overloaded,
    /// Only patches to pods whose names begin with `refused` get it.
    RefuseSome(u16),
    /// The next patch gets a 500, and then all is forwarded.
    FailOnePatch,
    /// Watches end, and new ones are told that their version is too old.
    Expire,
    /// Writes go through, and the connection closes before the answer.
    LoseReplies,
}

pub struct RefusedRequest {
    pub at: Instant,
    pub method: String,
    /// Its path and body.
    pub content: Vec<u8>,
}

#[derive(Default)]
struct ProxyState {
    mode: ProxyMode,
    /// Connections from before this never pass another byte, and never close.
    silent_before: Option<Instant>,
    /// Since the mode changed.
    refused: Vec<RefusedRequest>,
}

#[derive(Clone)]
pub struct Proxy {
    url: String,
    upstream: Http,
    state: Arc<Mutex<ProxyState>>,
}

impl Proxy {
    pub fn start(upstream: Http) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            upstream,
            state: Arc::default(),
        };
        let server = proxy.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve_connection(&stream));
            }
        });
        proxy
    }

    /// Leads the user `podhold` through this proxy.
    pub fn kubeconfig(&self, cluster: &Cluster) -> PathBuf {
        let name = cluster.workspace.unique("proxy");
        cluster.write_kubeconfig(
            &name,
            json!({"server": self.url}),
            &cluster.token("podhold"),
        )
    }

    /// Returns the requests that the previous behaviour refused.
    pub fn set_mode(&self, mode: ProxyMode) -> Vec<RefusedRequest> {
        let mut state = self.state.lock().unwrap();
        state.mode = mode;
        std::mem::take(&mut state.refused)
    }

    pub fn silence_open_connections(&self) {
        self.state.lock().unwrap().silent_before = Some(Instant::now());
    }

    /// In a silence, returns an error only once the client has given up.
    fn mode(&self, mut stream: &TcpStream, opened: Instant) -> io::Result<ProxyMode> {
        let state = self.state.lock().unwrap();
        if state.silent_before.is_none_or(|before| opened > before) {
            return Ok(state.mode);
        }
        drop(state);
        io::copy(&mut stream, &mut io::sink()).and(Err(io::ErrorKind::TimedOut.into()))
    }

    fn serve_connection(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let opened = Instant::now();
        let mut reader = BufReader::new(stream);
        loop {
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(|line| line.ok().filter(|line| !line.is_empty()))
                .collect();
            let [method, path, _] = head
                .first()
                .map(|line| line.split(' ').collect::<Vec<_>>())
                .unwrap_or_default()[..]
            else {
                return Ok(());
            };
            let (lengths, headers): (Vec<_>, Vec<_>) = head[1..]
                .iter()
                .filter_map(|line| line.split_once(": "))
                .partition(|(name, _)| *name == "content-length");
            let mut body = vec![
                0;
                lengths
                    .first()
                    .map_or(0, |(_, length)| length.parse().unwrap())
            ];
            reader.read_exact(&mut body)?;

            let mode = self.mode(stream, opened)?;
            let is_watch = path.contains("watch=");
            let note_refused = || {
                let content = [path.as_bytes(), &body].concat();
                self.state.lock().unwrap().refused.push(RefusedRequest {
                    at: Instant::now(),
                    method: method.into(),
                    content,
                });
            };
            let refusal = |code: u16| {
                Some((
                    code,
                    format!(r#"{{"kind": "Status", "code": {code}, "message": "injected"}}"#),
                ))
            };
            let injected = match mode {
                ProxyMode::Refuse(code) => refusal(code),
                ProxyMode::Overloaded => refusal(429),
                ProxyMode::RefuseSome(code)
                    if method == "PATCH" && path.contains("/pods/refused") =>
                {
                    refusal(code)
                }
                ProxyMode::FailOnePatch if method == "PATCH" => {
                    self.set_mode(ProxyMode::Forward);
                    refusal(500)
                }
                ProxyMode::Expire if is_watch => Some((
                    200,
                    "{\"type\": \"ERROR\", \"object\": {\"kind\": \"Status\", \"code\": 410}}\n"
                        .into(),
                )),
                _ => None,
            };
            if let Some((code, text)) = injected {
                note_refused();
                std::thread::sleep(Duration::from_secs(if mode == ProxyMode::Overloaded {
                    15
                } else {
                    0
                }));
                let retry_after = if code == 429 {
                    "Retry-After: 1\r\n"
                } else {
                    ""
                };
                stream.write_all(
                    format!(
                        "HTTP/1.1 {code} X\r\n{retry_after}Content-Length: {}\r\n\r\n{text}",
                        text.len()
                    )
                    .as_bytes(),
                )?;
                continue;
            }
            let response = self
                .upstream
                .open(method, path, &headers, &body)
                .map_err(io::Error::other)?;
            if mode == ProxyMode::LoseReplies && method != "GET" {
                note_refused();
                return Ok(());
            }
            let passed = ["date", "retry-after"].into_iter().filter_map(|name| {
                Some(format!(
                    "{name}: {}\r\n",
                    response.headers().get(name)?.to_str().ok()?
                ))
            });
            let mut pending = format!(
                "HTTP/1.1 {} X\r\n{}Transfer-Encoding: chunked\r\n\r\n",
                response.status().as_u16(),
                passed.collect::<String>()
            )
            .into_bytes();
            let mut source = response.into_body().into_reader();
            let mut chunk = vec![0; 1 << 16];
            let mut length = 1;
            loop {
                if self.mode(stream, opened)? == ProxyMode::Expire && is_watch {
                    return Ok(());
                }
                stream.write_all(&pending)?;
                if length == 0 {
                    break;
                }
                length = source.read(&mut chunk)?;
                pending = [
                    format!("{length:x}\r\n").as_bytes(),
                    &chunk[..length],
                    b"\r\n",
                ]
                .concat();
            }
        }
    }
}
