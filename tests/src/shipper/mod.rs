//! A real log shipper on the node, configured by its makers' chart and by docs/shippers.md.

mod fluent_bit;
mod fluentd;
mod vector;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

pub use fluent_bit::TAIL_TABLE;
use serde_json::Value;

use crate::{Cluster, NODE, NODE_ADDRESS, Process, repository, run, until, yaml, yaml_documents};

const PAGE: &str = "docs/shippers.md";
pub const TOKEN: &str = "t0ken";

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Checkpoint,
    Records,
}

pub struct Shipper {
    cluster: Arc<Cluster>,
    command: Command,
    /// What it logs once it has started.
    greeting: &'static str,
    pub process: Process,
}

fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set; see docs/testing.md")).into()
}

fn default_values(chart: &Path) -> Value {
    yaml(&fs::read_to_string(chart.join("values.yaml")).unwrap())
}

/// The files of the ConfigMaps, with the user's values first and podhold's recipe on top.
fn render(cluster: &Cluster, chart: &Path, values: &Value, setup: Setup) -> Vec<(String, String)> {
    let name = chart.file_name().unwrap().to_str().unwrap();
    let mut helm = cluster.tool("helm");
    helm.args(["template", name]).arg(chart).arg("--values").arg(cluster.workspace.write(name, values.to_string()));
    if setup == Setup::Records {
        helm.arg("--values").arg(repository().join(format!("daemonset/shippers/{name}.yaml")));
    }
    let objects = yaml_documents(&run(helm.args(["--set", "dashboards.enabled=false"])).ok());
    let maps = objects.iter().filter(|object| object["kind"] == "ConfigMap");
    let files = maps.flat_map(|map| map["data"].as_object().into_iter().flatten());
    files.map(|(name, text)| (name.clone(), text.as_str().unwrap().into())).collect()
}

impl Shipper {
    /// With the files and variables that its pod would have.
    fn start(cluster: &Arc<Cluster>, program: PathBuf, args: &[&str], greeting: &'static str) -> Self {
        let node = cluster.node.as_ref().unwrap();
        let account = node.path("/run/secrets/kubernetes.io/serviceaccount");
        fs::create_dir_all(&account).unwrap();
        fs::copy(cluster.workspace.path("apiserver.crt"), account.join("ca.crt")).unwrap();
        fs::write(account.join("token"), cluster.token("admin")).unwrap();
        fs::write(account.join("namespace"), "default").unwrap();
        let hosts =
            cluster.workspace.write("hosts", format!("127.0.0.1 localhost\n{NODE_ADDRESS} kubernetes.default.svc\n"));
        let mut command = node.command("unshare");
        command.args(["--mount-proc", "sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#]).arg(hosts);
        command.arg(program).args(args).env_clear().envs([
            ("PATH", std::env::var("PATH").unwrap().as_str()),
            ("KUBERNETES_SERVICE_HOST", NODE_ADDRESS),
            ("KUBERNETES_SERVICE_PORT", "443"),
            ("K8S_NODE_NAME", NODE),
            ("VECTOR_SELF_NODE_NAME", NODE),
            ("PODHOLD_HOST", NODE_ADDRESS),
            ("PODHOLD_TOKEN", TOKEN),
        ]);
        let process = cluster.workspace.spawn("shipper", &mut command);
        let mut shipper = Self { cluster: cluster.clone(), command, greeting, process };
        shipper.wait_until_started();
        shipper
    }

    /// After `process.terminate()`.
    pub fn start_again(&mut self) {
        self.process = self.cluster.workspace.spawn("shipper", &mut self.command);
        self.wait_until_started();
    }

    fn wait_until_started(&mut self) {
        until("the shipper has started", || {
            self.process.assert_running();
            self.process.log().contains(self.greeting)
        });
    }
}

impl Drop for Shipper {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the shipper's log ---\n{}", self.process.tail());
        }
    }
}
