//! A folder in which a test plays the kubelet's and the runtime's part with log files.

use std::{
    cell::Cell,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use crate::{Daemon, TestEnv, Value, Workspace, json, now, pods, until};

pub struct LogRoot {
    pub env: TestEnv,
    pub files: Workspace,
    last_nanosecond: Cell<i128>,
}

/// One run of one container.
pub struct Log {
    pub uid: String,
    pub container: String,
    pub restart: u32,
    pub id: String,
    pub path: PathBuf,
}

/// What the program printed into this log, if it exists.
pub fn texts(path: &Path) -> Option<Vec<String>> {
    Some(
        fs::read_to_string(path)
            .ok()?
            .lines()
            .map(|line| line.splitn(4, ' ').nth(3).unwrap().into())
            .collect(),
    )
}

impl LogRoot {
    #[expect(clippy::new_without_default, reason = "it starts a cluster")]
    pub fn new() -> Self {
        Self::on(TestEnv::shared())
    }

    pub fn on(env: TestEnv) -> Self {
        let files = Workspace::default();
        for folder in &["containers", "pods"] {
            fs::create_dir(files.path(folder)).unwrap();
        }
        Self {
            env,
            files,
            last_nanosecond: Cell::new((now() * 1e9) as i128),
        }
    }

    pub fn agent(&self, config: &str) -> Daemon {
        self.env
            .unstarted_agent(config)
            .env("PODHOLD_LOG_ROOT", self.files.folder())
            .env("PODHOLD_LOG_SOCKET", self.socket())
            .start()
    }

    pub fn socket(&self) -> PathBuf {
        self.env
            .cluster
            .workspace
            .path(&format!("{}.sock", self.env.namespace))
    }

    pub fn log(&self, pod: &str, container: &str, restart: u32) -> Log {
        let log = Log::unwritten(self, pod, container, restart);
        fs::create_dir_all(log.path.parent().unwrap())
            .and_then(|()| fs::write(&log.path, ""))
            .unwrap();
        log
    }

    /// Appends a line, and returns the record that Fluent Bit would send for it.
    pub fn print(&self, log: &Log, stream_and_tag: &str, text: &str) -> Value {
        self.last_nanosecond
            .set(self.last_nanosecond.get().max((now() * 1e9) as i128) + 1001);
        let time = jiff::Timestamp::from_nanosecond(self.last_nanosecond.get()).unwrap();
        let mut file = fs::OpenOptions::new()
            .append(true)
            .create(true)
            .open(&log.path)
            .unwrap();
        writeln!(file, "{time} {stream_and_tag} {text}").unwrap();
        let kubernetes =
            json!({"pod_id": log.uid, "container_name": log.container, "docker_id": log.id});
        json!({"time": time.to_string(), "stream": &stream_and_tag[..6], "log": text, "kubernetes": kubernetes})
    }

    /// A running pod with one line in a log that podhold has linked, and that line's record.
    pub fn kept_pod(&self, name: &str) -> (Log, Value) {
        self.env.create_held(name, json!({}));
        let log = self.log(name, "main", 0);
        let record = self.print(&log, "stdout F", name);
        self.env.set_status(name, log.pod_running());
        self.wait_until_linked(&log, 0);
        (log, record)
    }

    /// Returns the pod's folder in podhold's.
    pub fn kept_folder(&self, log: &Log) -> PathBuf {
        let name = log.path.ancestors().nth(2).unwrap().file_name().unwrap();
        self.files.path("podhold").join(name)
    }

    pub fn kept_path(&self, log: &Log, number: u32) -> PathBuf {
        self.kept_folder(log)
            .join(format!("{}/{}.{number}.kept", log.container, log.restart))
    }

    pub fn wait_until_linked(&self, log: &Log, number: u32) {
        until("the log is linked", || self.kept_path(log, number).exists());
    }

    /// Returns podhold's links in `containers/` that have `part` in their names.
    pub fn own_links(&self, part: &str) -> Vec<PathBuf> {
        let links = fs::read_dir(self.files.path("containers"))
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        let is_own =
            |link: &PathBuf| fs::read_link(link).is_ok_and(|target| target.starts_with(".podhold"));
        links
            .filter(is_own)
            .filter(|link| link.file_name().unwrap().to_string_lossy().contains(part))
            .collect()
    }

    /// Returns the pods' folders in podhold's.
    pub fn kept_pods(&self) -> Vec<String> {
        let names = fs::read_dir(self.files.path("podhold"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        names
            .filter_map(|name| name.into_string().ok())
            .filter(|name| name.contains('_'))
            .collect()
    }

    /// Where the kubelet links it.
    pub fn link(&self, pod: &str, log: &Log) -> PathBuf {
        self.files.path(&format!(
            "containers/{pod}_{}_{}-{}.log",
            self.env.namespace, log.container, log.id
        ))
    }

    pub fn remove_pod_folder(&self, log: &Log) {
        fs::remove_dir_all(log.path.ancestors().nth(2).unwrap()).unwrap();
    }
}

impl Log {
    pub fn unwritten(root: &LogRoot, pod: &str, container: &str, restart: u32) -> Self {
        let uid = pods::uid(&root.env.get(pod)).to_owned();
        let path = root.files.path(&format!(
            "pods/{}_{pod}_{uid}/{container}/{restart}.log",
            root.env.namespace
        ));
        Self {
            uid,
            container: container.into(),
            restart,
            id: format!("{:032x}", fastrand::u128(..)).repeat(2),
            path,
        }
    }

    pub fn status(&self, state: Value) -> Value {
        pods::merge(
            pods::container_status(&self.container, state),
            json!({"containerID": format!("containerd://{}", self.id), "restartCount": self.restart}),
        )
    }

    pub fn ended(&self) -> Value {
        self.status(pods::terminated(0, now()))
    }

    pub fn ended_after(&self, crashed: &Self) -> Value {
        let last_state = json!({"terminated": {"exitCode": 1, "containerID": format!("containerd://{}", crashed.id)}});
        pods::merge(self.ended(), json!({"lastState": last_state}))
    }

    pub fn pod_succeeded(&self) -> Value {
        json!({"phase": "Succeeded", "containerStatuses": [self.ended()]})
    }

    pub fn pod_running(&self) -> Value {
        json!({"phase": "Running", "containerStatuses": [self.status(json!({"running": {}}))]})
    }
}
