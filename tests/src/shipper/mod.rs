//! A log shipper on the real node. It runs beside a pod that mounts the log folders, as its own pod would.

mod collector;
mod fluent_bit;
mod fluentd;
mod played;
mod rsyslog;
mod vector;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

pub use fluent_bit::{CHECKPOINT, TAIL_TABLE, install_fluent_bit};
pub use played::{PlayedKind, PlayedSettings, PlayedTailer};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    Backend, Cluster, NODE, NODE_ADDRESS, Process, TestEnv, pods, run, until, yaml, yaml_documents,
};

pub const TOKEN: &str = "t0ken";

enum Program {
    /// With what it logs once it has started.
    Real {
        command: Box<Command>,
        greeting: &'static str,
        process: Option<Process>,
    },
    Played(PlayedTailer),
}

pub struct Shipper {
    env: TestEnv,
    program: Program,
    pub backend: Backend,
    pod: Value,
    starts: usize,
}

/// A pod that podhold takes for a shipper's.
pub fn shipper_pod() -> Value {
    let mut container = pods::container("main", "trap exit TERM; sleep 9999 & wait");
    container["volumeMounts"] = json!([{"name": "logs", "mountPath": "/var/log"}]);
    json!({"spec": {"containers": [container], "volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]}})
}

fn variable(name: &str) -> PathBuf {
    std::env::var_os(name)
        .unwrap_or_else(|| panic!("{name} is not set; see CONTRIBUTING.md"))
        .into()
}

fn default_values(chart: &Path) -> Value {
    yaml(&fs::read_to_string(chart.join("values.yaml")).unwrap())
}

/// Returns the files of the chart's ConfigMaps. Each of `values` is laid over the one before.
fn render(cluster: &Cluster, chart: &Path, values: &[Value]) -> Vec<(String, String)> {
    let mut helm = cluster.tool("helm");
    helm.args(["template", chart.file_name().unwrap().to_str().unwrap()])
        .arg(chart);
    for values in values {
        helm.arg("--values").arg(
            cluster
                .workspace
                .write(&cluster.workspace.unique("values"), values.to_string()),
        );
    }
    let objects = yaml_documents(&run(&mut helm).ok());
    let maps = objects
        .iter()
        .filter(|object| object["kind"] == "ConfigMap");
    let files = maps.flat_map(|map| map["data"].as_object().into_iter().flatten());
    files
        .map(|(name, text)| (name.clone(), text.as_str().unwrap().into()))
        .collect()
}

impl Shipper {
    /// With the files and variables that its pod would have.
    fn real(
        cluster: &Arc<Cluster>,
        backend: Backend,
        pod: Value,
        program: PathBuf,
        args: &[&str],
        greeting: &'static str,
    ) -> Self {
        let node = cluster.node.as_ref().unwrap();
        let account = node.path("/run/secrets/kubernetes.io/serviceaccount");
        fs::create_dir_all(&account).unwrap();
        fs::copy(
            cluster.workspace.path("apiserver.crt"),
            account.join("ca.crt"),
        )
        .unwrap();
        fs::write(account.join("token"), cluster.token("admin")).unwrap();
        fs::write(account.join("namespace"), "default").unwrap();
        let hosts = cluster.workspace.write(
            "hosts",
            format!("127.0.0.1 localhost\n{NODE_ADDRESS} kubernetes.default.svc\n"),
        );
        let mut command = node.command("unshare");
        command
            .args([
                "--mount-proc",
                "sh",
                "-c",
                r#"mount --bind "$0" /etc/hosts && exec "$@""#,
            ])
            .arg(hosts);
        command.arg(program).args(args).env_clear().envs([
            ("PATH", std::env::var("PATH").unwrap().as_str()),
            ("KUBERNETES_SERVICE_HOST", NODE_ADDRESS),
            ("KUBERNETES_SERVICE_PORT", "443"),
            ("K8S_NODE_NAME", NODE),
            ("VECTOR_SELF_NODE_NAME", NODE),
            ("PODHOLD_HOST", NODE_ADDRESS),
            ("PODHOLD_TOKEN", TOKEN),
        ]);
        Self::new(
            cluster,
            backend,
            pod,
            Program::Real {
                command: command.into(),
                greeting,
                process: None,
            },
        )
    }

    pub fn played(cluster: &Arc<Cluster>, settings: PlayedSettings) -> Self {
        let node = cluster.node.as_ref().unwrap();
        let backend = Backend::start();
        Self::new(
            cluster,
            backend.clone(),
            shipper_pod(),
            Program::Played(PlayedTailer::new(node.path("/var/log"), backend, settings)),
        )
    }

    fn new(cluster: &Arc<Cluster>, backend: Backend, pod: Value, program: Program) -> Self {
        let mut shipper = Self {
            env: TestEnv::on(cluster),
            program,
            backend,
            pod,
            starts: 0,
        };
        shipper.start();
        shipper
    }

    /// In a new pod, as after a rollout.
    pub fn start(&mut self) {
        self.starts += 1;
        self.env.create(&self.pod_name(), self.pod.clone());
        self.env.wait_for_phase(&self.pod_name(), "Running");
        match &mut self.program {
            Program::Played(tailer) => tailer.start(),
            Program::Real {
                command,
                greeting,
                process,
            } => {
                let process = process.insert(self.env.cluster.workspace.spawn("shipper", command));
                until("the shipper has started", || {
                    process.assert_running();
                    process.log().contains(*greeting)
                });
            }
        }
    }

    pub fn stop(&mut self) {
        match &mut self.program {
            Program::Played(tailer) => tailer.stop(),
            Program::Real { process, .. } => _ = process.as_mut().unwrap().terminate(),
        }
        self.env.force_delete(&self.pod_name());
    }

    fn pod_name(&self) -> String {
        format!("shipper-{}", self.starts)
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        match &self.program {
            Program::Played(tailer) => tailer.set_paused(is_frozen),
            Program::Real { .. } => self.process().signal(if is_frozen {
                Signal::STOP
            } else {
                Signal::CONT
            }),
        }
    }

    pub fn process(&self) -> &Process {
        let Program::Real {
            process: Some(process),
            ..
        } = &self.program
        else {
            panic!("it is no process")
        };
        process
    }
}

impl Drop for Shipper {
    fn drop(&mut self) {
        if std::thread::panicking() && matches!(self.program, Program::Real { .. }) {
            eprintln!("--- the shipper's log ---\n{}", self.process().tail());
        }
    }
}
