//! A log backend that takes JSON lines over HTTP, and can be down.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use serde_json::Value;

#[derive(Clone)]
pub struct Backend {
    pub port: u16,
    is_down: Arc<AtomicBool>,
    bodies: Arc<Mutex<Vec<String>>>,
    /// Counted as they come, so that a benchmark that waits for lines does not slow the shipper that sends them.
    lines: Arc<AtomicUsize>,
}

impl Backend {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let backend = Self { port, is_down: Arc::default(), bodies: Arc::default(), lines: Arc::default() };
        let server = backend.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve(&stream));
            }
        });
        backend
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
        self.bodies.lock().unwrap().drain(..).map(|body| body.len()).sum()
    }

    pub fn has_text(&self, text: &str) -> bool {
        self.bodies.lock().unwrap().iter().any(|body| body.contains(text))
    }

    pub fn records(&self) -> Vec<Value> {
        let bodies = self.bodies.lock().unwrap();
        bodies.iter().flat_map(|body| body.lines()).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let head = (&mut reader).lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
            let length =
                head.filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()).last();
            let mut body = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)?];
            reader.read_exact(&mut body)?;
            let status = if self.is_down.load(Relaxed) { 503 } else { 200 };
            if status == 200 {
                let text = String::from_utf8_lossy(&body).into_owned();
                let lines = text.lines().count();
                self.bodies.lock().unwrap().push(text);
                self.lines.fetch_add(lines, Relaxed);
            }
            stream.write_all(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").as_bytes())?;
        }
    }
}
