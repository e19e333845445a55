//! Plays a kubelet's `exec`, so that `podhold logs` works without a node. Other reads go on to the real API server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket, handshake::derive_accept_key};

use crate::log_root::LogRoot;
use crate::{Api, RunOutput, json, podhold, pods, run};

const STDOUT: u8 = 1;

pub struct PlayedExec {
    kubeconfig: PathBuf,
    namespace: String,
}

impl PlayedExec {
    /// Makes a pod that stands for the root's agent. `program` runs in place of that pod's `/podhold`.
    pub fn start(root: &LogRoot, program: &Path) -> Self {
        let env = &root.env;
        let mut container = pods::container("podhold", "");
        container["args"] = json!([
            format!("--log-root={}", root.files.folder().display()),
            format!("--log-socket={}", root.socket().display()),
        ]);
        let labels =
            json!({"app.kubernetes.io/name": "podhold", "app.kubernetes.io/component": "agent"});
        env.create(
            "podhold-agent",
            json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}}),
        );
        let mut status = pods::container_status("podhold", json!({"running": {}}));
        status["ready"] = true.into();
        env.set_status(
            "podhold-agent",
            json!({"phase": "Running", "containerStatuses": [status]}),
        );

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let access = json!({"server": format!("http://{}", listener.local_addr().unwrap())});
        let api = env.api.clone();
        let program = program.to_owned();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let api = api.clone();
                let program = program.clone();
                thread::spawn(move || serve(stream, &api, &program));
            }
        });
        let name = env.cluster.workspace.unique("exec");
        Self {
            kubeconfig: env.cluster.write_kubeconfig(&name, access, "none"),
            namespace: env.namespace.clone(),
        }
    }

    /// Runs `podhold logs` in the root's namespace.
    pub fn logs(&self, args: &[&str]) -> RunOutput {
        run(podhold(&self.kubeconfig)
            .args(["logs", "-n", &self.namespace])
            .args(args))
    }
}

fn serve(mut stream: TcpStream, api: &Api, program: &Path) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
        return Ok(());
    };
    let Some(key) = head
        .iter()
        .find_map(|line| line.strip_prefix("sec-websocket-key: "))
    else {
        let answer = api.get(path);
        return write!(
            stream,
            "HTTP/1.1 {} -\r\nconnection: close\r\n\r\n{}",
            answer.status, answer.text
        );
    };
    write!(
        stream,
        "HTTP/1.1 101 -\r\nconnection: Upgrade\r\nupgrade: websocket\r\n\
         sec-websocket-protocol: v5.channel.k8s.io\r\nsec-websocket-accept: {}\r\n\r\n",
        derive_accept_key(key.as_bytes())
    )?;
    let query = form_urlencoded::parse(path.as_bytes());
    let args = query.filter(|(key, _)| key == "command").skip(1);
    let mut command = Command::new(program);
    command.args(args.map(|(_, arg)| arg.into_owned()));
    relay(stream, command)
}

/// Each message begins with the number of its stream.
fn relay(stream: TcpStream, mut command: Command) -> io::Result<()> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut stdin = child.stdin.take().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    let mut from_client = WebSocket::from_raw_socket(stream.try_clone()?, Role::Server, None);
    let mut to_client = WebSocket::from_raw_socket(stream, Role::Server, None);
    thread::spawn(move || {
        while let Ok(Message::Binary(bytes)) = from_client.read() {
            _ = stdin.write_all(&bytes[1..]);
        }
    });
    let mut buffer = [STDOUT; 32 << 10];
    while let Ok(length @ 1..) = stdout.read(&mut buffer[1..]) {
        _ = to_client.send(Message::binary(buffer[..=length].to_vec()));
    }
    _ = to_client.close(None);
    child.wait().map(drop)
}
