//! A TCP relay to the API server, like a load balancer that can lose its connections without a word.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{Cluster, json};

pub struct Relay {
    pub kubeconfig: PathBuf,
    silences: Arc<AtomicUsize>,
}

impl Relay {
    pub fn start(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let access = json!({
            "server": format!("https://{}", listener.local_addr().unwrap()),
            "certificate-authority": cluster.workspace.path("apiserver.crt"),
        });
        let kubeconfig = cluster.write_kubeconfig(
            &cluster.workspace.unique("relay"),
            access,
            &cluster.token("podhold"),
        );
        let upstream = cluster.api.base.replace("https://", "");
        let silences = Arc::new(AtomicUsize::new(0));
        let relay = Self {
            kubeconfig,
            silences: silences.clone(),
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().map(Arc::new) {
                let server = Arc::new(TcpStream::connect(&upstream).unwrap());
                let before = silences.load(Relaxed);
                for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                    let silences = silences.clone();
                    std::thread::spawn(move || {
                        pass_on(&from, &to, || silences.load(Relaxed) > before)
                    });
                }
            }
        });
        relay
    }

    /// The connections that are open pass no more bytes, and do not close.
    pub fn silence_open_connections(&self) {
        self.silences.fetch_add(1, Relaxed);
    }
}

fn pass_on(
    mut from: &TcpStream,
    mut to: &TcpStream,
    is_silent: impl Fn() -> bool,
) -> io::Result<()> {
    let mut chunk = vec![0; 1 << 16];
    loop {
        match (from.read(&mut chunk)?, is_silent()) {
            (0, true) => return Ok(()),
            (0, false) => return to.shutdown(Shutdown::Write),
            (_, true) => {}
            (length, false) => to.write_all(&chunk[..length])?,
        }
    }
}
