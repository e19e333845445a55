//! A log backend that takes JSON lines or OTLP's JSON over HTTP, and can be down.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Backend {
    pub port: u16,
    is_down: Arc<AtomicBool>,
    bodies: Arc<Mutex<Vec<String>>>,
    /// Counted as they come, so that a benchmark that waits for lines does not slow the shipper that sends them.
    lines: Arc<AtomicUsize>,
    /// For a shipper that appends its records to a file instead.
    pub file: Option<PathBuf>,
}

impl Backend {
    pub fn start() -> Self {
        Self::on("127.0.0.1")
    }

    pub fn on(address: &str) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let backend = Self {
            port,
            is_down: Arc::default(),
            bodies: Arc::default(),
            lines: Arc::default(),
            file: None,
        };
        let server = backend.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve(&stream));
            }
        });
        backend
    }

    pub fn file(path: PathBuf) -> Self {
        Self {
            file: Some(path),
            ..Self::start()
        }
    }

    pub fn add(&self, lines: String) {
        let count = lines.lines().count();
        self.bodies
            .lock()
            .unwrap()
            .extend((count > 0).then_some(lines));
        self.lines.fetch_add(count, Relaxed);
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    pub fn line_count(&self) -> usize {
        self.lines.load(Relaxed)
    }

    /// Forgets what has arrived, and returns its size.
    pub fn clear(&self) -> usize {
        self.lines.store(0, Relaxed);
        self.bodies
            .lock()
            .unwrap()
            .drain(..)
            .map(|body| body.len())
            .sum()
    }

    fn with_text<T>(&self, each: impl FnOnce(&[String]) -> T) -> T {
        match &self.file {
            Some(path) => each(&[std::fs::read_to_string(path).unwrap_or_default()]),
            None => each(&self.bodies.lock().unwrap()),
        }
    }

    pub fn has_text(&self, text: &str) -> bool {
        self.with_text(|bodies| bodies.iter().any(|body| body.contains(text)))
    }

    /// Returns the records that have `text` in them.
    pub fn records(&self, text: &str) -> Vec<Value> {
        self.with_text(|bodies| {
            let lines = bodies
                .iter()
                .flat_map(|body| body.split_inclusive('\n'))
                .filter(|line| line.contains(text));
            // A file's last line may be half written.
            lines
                .filter_map(|line| serde_json::from_str(line).ok())
                .collect()
        })
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let head = (&mut reader)
                .lines()
                .map_while(|line| line.ok().filter(|line| !line.is_empty()));
            let length = head
                .filter_map(|line| {
                    line.to_lowercase()
                        .strip_prefix("content-length: ")?
                        .parse()
                        .ok()
                })
                .last();
            let mut body = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)?];
            reader.read_exact(&mut body)?;
            let status = if self.is_down.load(Relaxed) { 503 } else { 200 };
            if status == 200 {
                let is_otlp = body.starts_with(b"{\"resourceLogs\"");
                self.add(if is_otlp {
                    from_otlp(&serde_json::from_slice(&body)?)
                } else {
                    String::from_utf8_lossy(&body).into()
                });
            }
            stream.write_all(
                format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").as_bytes(),
            )?;
        }
    }
}

/// Under the names that the Fluent shippers use. The UID comes from the log's path, and the node from the lookup.
fn from_otlp(request: &Value) -> String {
    let items = |value: &Value, key: &str| value[key].as_array().cloned().unwrap_or_default();
    let mut lines = String::new();
    for logs in items(request, "resourceLogs") {
        let attributes = items(&logs["resource"], "attributes");
        let attribute = |key: &str| {
            let pair = attributes.iter().find(|pair| pair["key"] == key);
            pair.map_or(Value::Null, |pair| pair["value"]["stringValue"].clone())
        };
        for record in items(&logs, "scopeLogs")
            .iter()
            .flat_map(|scope| items(scope, "logRecords"))
        {
            let kubernetes =
                json!({"pod_id": attribute("k8s.pod.uid"), "host": attribute("k8s.node.name")});
            lines += &format!(
                "{}\n",
                json!({"log": record["body"]["stringValue"], "kubernetes": kubernetes})
            );
        }
    }
    lines
}
