//! Runs the real `podhold` binary.

use std::{
    io::Write,
    iter::repeat_n,
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use serde_json::{Value, json};

use crate::{
    Cluster, Http, HttpResponse, NODE, Process, metrics, tools::debian_packages, until,
    until_within,
};

/// `PODHOLD_TEST_BINARY`, or the one that cargo built beside the running program.
pub fn binary() -> PathBuf {
    let beside = || {
        std::env::current_exe()
            .unwrap()
            .ancestors()
            .nth(2)
            .unwrap()
            .join("podhold")
    };
    let path = std::env::var_os("PODHOLD_TEST_BINARY").map_or_else(beside, PathBuf::from);
    assert!(
        path.exists(),
        "{} is not built; run the tests with tests/run",
        path.display()
    );
    path
}

pub fn podhold(kubeconfig: &Path) -> Command {
    let mut command = Command::new(binary());
    command.env_clear().env("KUBECONFIG", kubeconfig);
    command
}

/// An agent or a sweeper. Set `command` up further before [`Self::start`].
pub struct Daemon {
    pub command: Command,
    pub hook: Http,
    pub probes: Http,
    process: Option<Process>,
    config_name: String,
    cluster: Arc<Cluster>,
}

impl Daemon {
    pub fn new(cluster: &Arc<Cluster>, args: &[&str], config: &str) -> Self {
        let config_name = cluster.workspace.unique("config");
        let mut command = cluster
            .node
            .as_ref()
            .map_or_else(|| Command::new(binary()), |node| node.command(binary()));
        command
            .args(args)
            .env("KUBECONFIG", cluster.kubeconfig("podhold"));
        command.env(
            "PODHOLD_CONFIG",
            cluster.workspace.write(&config_name, config),
        );
        command.envs([
            ("PODHOLD_LISTEN", "127.0.0.1:0"),
            ("PODHOLD_METRICS_LISTEN", "127.0.0.1:0"),
            ("PODHOLD_LOG_FORMAT", "json"),
        ]);
        // Only one agent may use a log root, and none the machine's own.
        if !args.contains(&NODE) {
            let root = cluster.workspace.path(&format!("{config_name}-logs"));
            std::fs::create_dir_all(root.join("pods")).unwrap();
            command.env("PODHOLD_LOG_ROOT", root);
        }
        let nowhere = Http::new(String::new());
        Self {
            command,
            hook: nowhere.clone(),
            probes: nowhere,
            process: None,
            config_name,
            cluster: cluster.clone(),
        }
    }

    pub fn env(mut self, key: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.command.env(key, value);
        self
    }

    /// Its clock is off by what the file says, such as `+120`, and follows changes of the file.
    pub fn with_clock(self, offset_file: &Path) -> Self {
        debian_packages(&["libfaketime"]);
        self.env(
            "LD_PRELOAD",
            format!(
                "/usr/lib/{}-linux-gnu/faketime/libfaketime.so.1",
                std::env::consts::ARCH
            ),
        )
        .env("FAKETIME_TIMESTAMP_FILE", offset_file)
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("FAKETIME_DISABLE_SHM", "1")
    }

    pub fn start(mut self) -> Self {
        self.restart();
        self
    }

    /// With `kill -9`, if it is running.
    pub fn restart(&mut self) {
        self.launch();
        self.wait_until_ready();
    }

    pub fn wait_until_ready(&self) {
        // A debug build takes some CPU-seconds to list thousands of pods, and shares the cores with other tests.
        until_within(300, "podhold is ready", || {
            self.probes.get("/readyz").status == 200
        });
    }

    /// Returns once it listens, whether or not it is ready.
    pub fn launch(&mut self) {
        self.kill();
        self.process = Some(self.cluster.workspace.spawn("podhold", &mut self.command));
        let started = until("podhold has started", || {
            self.process().assert_running();
            self.logged("started").pop()
        });
        let client = |key: &str| {
            Http::new(format!(
                "http://{}",
                started[key].as_str().unwrap_or_default()
            ))
        };
        self.hook = client("hook");
        self.probes = client("metrics");
    }

    pub fn kill(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill();
        }
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("it was started")
    }

    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// The lines so far whose message contains `text`. Another thread writes them, so they can lag behind what they tell.
    pub fn logged(&self, text: &str) -> Vec<Value> {
        let has_text = |line: &Value| {
            line["message"]
                .as_str()
                .is_some_and(|message| message.contains(text))
        };
        self.log()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .filter(has_text)
            .collect()
    }

    /// Waits for `count` such lines, and fails if there are more.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str, count: usize) -> Vec<Value> {
        let enough = || Some(self.logged(text)).filter(|lines| lines.len() >= count);
        let lines = until(&format!("{count} lines say {text:?}"), enough);
        assert_eq!(lines.len(), count, "{lines:?}");
        lines
    }

    pub fn write_config(&self, config: &str) {
        self.cluster.workspace.write(&self.config_name, config);
    }

    /// Returns once the new file has been taken or refused.
    pub fn reconfigure(&self, config: &str) {
        let before = self.metric("config_reloads_total");
        self.write_config(config);
        until("the file is read", || {
            self.metric("config_reloads_total") > before
        });
    }

    /// The sum of the series that begin with `podhold_` and then `series`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        metrics::sum(&self.probes, series)
    }

    /// A write is counted once it is answered, which can be after its effect shows on the pod.
    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, value: usize) {
        until(&format!("{series} is {value}"), || {
            self.metric(series) == value as f64
        });
    }

    pub fn ack(&self, consumer: &str, uid: &str) -> HttpResponse {
        self.hook
            .post("/v1/acks", &json!({"consumer": consumer, "uid": uid}))
    }

    /// Opens more connections than either port keeps, and sends one byte on each.
    pub fn stall_connections(&self) -> Vec<TcpStream> {
        let stall = |client: &Http| {
            let mut stream = TcpStream::connect(client.base.trim_start_matches("http://")).unwrap();
            stream.write_all(b"G").unwrap();
            stream
        };
        repeat_n(&self.hook, 300)
            .chain(repeat_n(&self.probes, 100))
            .map(stall)
            .collect()
    }

    pub fn holds(&self, query: &str) -> Value {
        self.hook.get(&format!("/v1/holds?{query}")).ok()
    }

    /// Returns once the agent has seen the pod stop. An earlier acknowledgement costs a write of its own.
    pub fn wait_until_offered(&self, consumer: &str, uid: &str) {
        until("the hook offers the pod", || {
            self.holds(&format!("consumer={consumer}"))
                .to_string()
                .contains(uid)
        });
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Some(process) = self.process.as_ref()
        {
            eprintln!("--- podhold's log ---\n{}", process.tail());
        }
    }
}
