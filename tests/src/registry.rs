//! An image registry on loopback with one image, which fails or stalls on request.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use crate::{Workspace, run, until_within};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Clone, Copy, PartialEq)]
pub enum RegistryState {
    Down,
    /// It will hold back the layer.
    Slow,
    /// A pull waits for the layer.
    Stalling,
    Up,
}

pub struct Registry {
    /// Its only program is `/busybox`.
    pub image: String,
    state: Mutex<RegistryState>,
    /// The layer, the configuration and the manifest, each with its digest.
    blobs: [(String, Vec<u8>); 3],
}

impl Registry {
    pub fn start(workspace: &Workspace) -> Arc<Self> {
        let blob = |name: &str| {
            let sum = run(Command::new("sha256sum").arg(workspace.path(name))).ok();
            (
                format!("sha256:{}", &sum[..64]),
                fs::read(workspace.path(name)).unwrap(),
            )
        };
        let json_blob = |name: &str, content: Value| {
            workspace.write(name, content.to_string());
            blob(name)
        };
        let describe = |kind: &str, (digest, bytes): &(String, Vec<u8>)| json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len()});
        run(Command::new("tar")
            .arg("-cf")
            .arg(workspace.path("layer"))
            .args(["-C", "/bin", "busybox"]))
        .ok();
        let layer = blob("layer");
        let architecture = if cfg!(target_arch = "aarch64") {
            "arm64"
        } else {
            "amd64"
        };
        let rootfs = json!({"type": "layers", "diff_ids": [layer.0]});
        let config = json_blob(
            "image-config",
            json!({"os": "linux", "architecture": architecture, "rootfs": rootfs}),
        );
        let manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST_TYPE,
            "config": describe("config.v1+json", &config), "layers": [describe("layer.v1.tar", &layer)],
        });

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let image = format!("{}/big:1", listener.local_addr().unwrap());
        let blobs = [layer, config, json_blob("image-manifest", manifest)];
        let registry = Arc::new(Self {
            image,
            state: Mutex::new(RegistryState::Down),
            blobs,
        });
        let server = registry.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.answer(&stream));
            }
        });
        registry
    }

    pub fn state(&self) -> RegistryState {
        *self.state.lock().unwrap()
    }

    pub fn set_state(&self, state: RegistryState) {
        *self.state.lock().unwrap() = state;
    }

    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        // A client may try TLS first, and goes on with plain HTTP once it gets an answer in that.
        if self.state() == RegistryState::Down
            || !reader
                .fill_buf()?
                .first()
                .is_some_and(u8::is_ascii_uppercase)
        {
            reader.fill_buf()?;
            return stream
                .write_all(b"HTTP/1.1 503 X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        }
        let head: Vec<_> = reader
            .lines()
            .map_while(|line| line.ok().filter(|line| !line.is_empty()))
            .collect();
        let index = self
            .blobs
            .iter()
            .position(|(digest, _)| head[0].contains(digest))
            .unwrap_or(2);
        if index == 0 && self.state() != RegistryState::Up {
            self.set_state(RegistryState::Stalling);
            until_within(600, "the test lets the layer go", || {
                self.state() == RegistryState::Up
            });
        }
        let (digest, bytes) = &self.blobs[index];
        let fields = format!(
            "Content-Type: {MANIFEST_TYPE}\r\nDocker-Content-Digest: {digest}\r\nConnection: close"
        );
        stream.write_all(
            format!(
                "HTTP/1.1 200 X\r\n{fields}\r\nContent-Length: {}\r\n\r\n",
                bytes.len()
            )
            .as_bytes(),
        )?;
        stream.write_all(if head[0].starts_with("HEAD") {
            &[]
        } else {
            bytes
        })
    }
}
