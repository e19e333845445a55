//! The real Fluent Bit and Fluentd on the node, configured by their makers' charts and by docs/shippers.md.

use std::{fs, path::PathBuf, process::Command, sync::Arc};

use serde_json::{Value, json};

use crate::{Backend, Cluster, NODE, NODE_ADDRESS, Process, repository, run, snippet, until, yaml, yaml_documents};

const PAGE: &str = "docs/shippers.md";
/// The columns of Fluent Bit's table that podhold reads, for the tests that play Fluent Bit.
pub const TAIL_TABLE: &str =
    "CREATE TABLE in_tail_files (id INTEGER PRIMARY KEY, name TEXT, offset INTEGER, inode INTEGER)";
pub const TOKEN: &str = "t0ken";

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    /// The chart's own settings, with only the output changed.
    Stock,
    Checkpoint,
    Records,
}

pub struct Shipper {
    cluster: Arc<Cluster>,
    command: Command,
    pub process: Process,
}

fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set; see docs/testing.md")).into()
}

fn chart(name: &str) -> PathBuf {
    variable("PODHOLD_TEST_FLUENT_CHARTS").join(name)
}

fn default_values(name: &str) -> Value {
    yaml(&fs::read_to_string(chart(name).join("values.yaml")).unwrap())
}

/// The files of the ConfigMaps, with the user's values first and podhold's recipe on top.
fn render(cluster: &Cluster, name: &str, values: &Value, setup: Setup) -> Vec<(String, String)> {
    let mut helm = cluster.tool("helm");
    helm.args(["template", name])
        .arg(chart(name))
        .arg("--values")
        .arg(cluster.workspace.write(name, values.to_string()));
    if setup == Setup::Records {
        helm.arg("--values").arg(repository().join(format!("daemonset/shippers/{name}.yaml")));
    }
    let objects = yaml_documents(&run(helm.args(["--set", "dashboards.enabled=false"])).ok());
    let maps = objects.iter().filter(|object| object["kind"] == "ConfigMap");
    let files = maps.flat_map(|map| map["data"].as_object().into_iter().flatten());
    files.map(|(name, text)| (name.clone(), text.as_str().unwrap().into())).collect()
}

/// The first section of a Fluent Bit setting, with more lines.
fn first_section(setting: &Value, lines: &str) -> String {
    let section = setting.as_str().unwrap().split("\n\n").next().unwrap().trim_end();
    format!("{section}\n{}", lines.lines().map(|line| format!("    {line}\n")).collect::<String>())
}

impl Shipper {
    /// `tail` has more lines for its input.
    pub fn fluent_bit(cluster: &Arc<Cluster>, backend: &Backend, setup: Setup, tail: &str) -> Self {
        let documented =
            |index| if setup == Setup::Stock { String::new() } else { snippet(PAGE, "Fluent Bit's settings", index) };
        let include = if setup == Setup::Records { snippet(PAGE, "Records from Fluent Bit", 0) } else { String::new() };
        let defaults = &default_values("fluent-bit")["config"];
        let output = format!(
            "[OUTPUT]\n    Name http\n    Match kube.*\n    Host 127.0.0.1\n    Port {}\n    Format json_lines\n    \
             Retry_Limit False\n    Log_Level error\n",
            backend.port
        );
        let config = json!({
            // Without a cap, a retry after a long outage can wait half an hour.
            "service": first_section(&defaults["service"], "scheduler.cap 10"),
            "inputs": first_section(&defaults["inputs"], &(documented(0) + tail)),
            "filters": include + &first_section(&defaults["filters"], &documented(1)),
            "outputs": output,
        });
        let folder = cluster.workspace.path("fluent-bit.d");
        cluster.workspace.write("fluent-bit.d/parsers.conf", "");
        for (name, text) in render(cluster, "fluent-bit", &json!({"config": config}), setup) {
            let text = text.replace("/fluent-bit/etc", folder.to_str().unwrap());
            cluster.workspace.write(&format!("fluent-bit.d/conf/{name}"), text);
        }
        let config = format!("--config={}", folder.join("conf/fluent-bit.conf").display());
        Self::start(cluster, variable("PODHOLD_TEST_FLUENT_BIT"), &[&config])
    }

    pub fn fluentd(cluster: &Arc<Cluster>, backend: &Backend, setup: Setup, tail: &str) -> Self {
        let mut files = default_values("fluentd")["fileConfigs"].take();
        let mut change = |file: &str, from: &str, to: &str| {
            assert!(files[file].as_str().unwrap().contains(from), "{file} has no {from}");
            files[file] = files[file].as_str().unwrap().replace(from, to).into();
        };
        let documented =
            if setup == Setup::Checkpoint { snippet(PAGE, "Fluentd's settings", 0) } else { String::new() };
        change("01_sources.conf", "@type tail\n", &format!("@type tail\n{documented}{tail}\n"));
        for row in fs::read_to_string(repository().join(PAGE)).unwrap().lines().filter(|_| setup == Setup::Records) {
            if let [_, file, _, from, _, to, ..] = row.split('`').collect::<Vec<_>>()[..]
                && file.ends_with(".conf")
            {
                change(file, from, to);
            }
        }
        files["04_outputs.conf"] = format!(
            "<label @OUTPUT>\n<match **>\n@type http\nendpoint http://127.0.0.1:{}/\n<buffer>\nflush_interval 1s\n\
             </buffer>\n</match>\n</label>",
            backend.port
        )
        .into();
        for (name, text) in render(cluster, "fluentd", &json!({"fileConfigs": files}), setup) {
            let folder = if name.starts_with('0') { "fluentd.d/config.d" } else { "fluentd.d" };
            cluster.workspace.write(&format!("{folder}/{name}"), text);
        }
        let config = cluster.workspace.path("fluentd.d/fluent.conf");
        Self::start(cluster, variable("PODHOLD_TEST_FLUENTD"), &["--no-supervisor", "-c", config.to_str().unwrap()])
    }

    /// With the files and variables that its pod would have.
    fn start(cluster: &Arc<Cluster>, program: PathBuf, args: &[&str]) -> Self {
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
            ("PODHOLD_HOST", NODE_ADDRESS),
            ("PODHOLD_TOKEN", TOKEN),
        ]);
        let process = cluster.workspace.spawn("shipper", &mut command);
        let mut shipper = Self { cluster: cluster.clone(), command, process };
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
            // Each chart opens a port for its probes.
            [2020, 24231].into_iter().any(|port| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok())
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
