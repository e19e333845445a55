//! Fluent Bit, as its chart sets it up.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Shipper, default_values, render, variable};
use crate::{Backend, Cluster, NODE_ADDRESS, run};

/// The line that gives it a checkpoint.
pub const CHECKPOINT: &str = "DB /var/log/flb_kube.db";
/// The columns of Fluent Bit's table that podhold reads, for the tests that play Fluent Bit.
pub const TAIL_TABLE: &str =
    "CREATE TABLE in_tail_files (id INTEGER PRIMARY KEY, name TEXT, offset INTEGER, inode INTEGER)";

/// The first section of a Fluent Bit setting, with more lines.
fn first_section(setting: &Value, lines: &str) -> String {
    let section = setting
        .as_str()
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap()
        .trim_end();
    format!(
        "{section}\n{}",
        lines
            .lines()
            .map(|line| format!("    {line}\n"))
            .collect::<String>()
    )
}

fn output(host: &str, backend: &Backend) -> String {
    format!(
        "[OUTPUT]\n    Name http\n    Match kube.*\n    Host {host}\n    Port {}\n    Format json_lines\n    \
         Retry_Limit False\n    Log_Level error\n",
        backend.port
    )
}

/// Installs its chart, so that it runs in a pod of its DaemonSet. Does not wait for that.
pub fn install_fluent_bit(cluster: &Cluster) -> Backend {
    let chart = variable("PODHOLD_TEST_FLUENT_CHARTS").join("fluent-bit");
    let program = variable("PODHOLD_TEST_FLUENT_BIT");
    cluster.load_program_image(
        "localhost/fluent-bit:test",
        &program,
        "/fluent-bit/bin/fluent-bit",
    );
    let backend = Backend::on(NODE_ADDRESS);
    let defaults = default_values(&chart);
    // The test node has no journal, no DNS and no machine ID, and the image has no parsers.conf.
    let service = defaults["config"]["service"].as_str().unwrap();
    let config = json!({
        "service": service.replace("Parsers_File /fluent-bit/etc/parsers.conf", ""),
        "inputs": first_section(&defaults["config"]["inputs"], ""),
        "outputs": output(NODE_ADDRESS, &backend),
    });
    let is_for_logs = |volume: &&Value| volume["name"] == "varlog";
    let for_logs = |key: &str| json!([defaults[key].as_array().unwrap().iter().find(is_for_logs)]);
    let values = json!({
        "image": {"repository": "localhost/fluent-bit", "tag": "test", "pullPolicy": "Never"},
        "hostAliases": [{"ip": NODE_ADDRESS, "hostnames": ["kubernetes.default.svc"]}],
        "daemonSetVolumes": for_logs("daemonSetVolumes"),
        "daemonSetVolumeMounts": for_logs("daemonSetVolumeMounts"),
        "config": config,
    });
    let file = cluster
        .workspace
        .write("fluent-bit.json", values.to_string());
    let mut helm = cluster.tool("helm");
    helm.args([
        "install",
        "--create-namespace",
        "--namespace=logging",
        "fluent-bit",
    ]);
    run(helm.arg(chart).arg("--values").arg(file)).ok();
    backend
}

impl Shipper {
    /// `tail` has more lines for its input, and `changes` replace pieces of the finished configuration.
    pub fn fluent_bit(cluster: &Arc<Cluster>, tail: &str, changes: &[(&str, &str)]) -> Self {
        let chart = variable("PODHOLD_TEST_FLUENT_CHARTS").join("fluent-bit");
        let backend = Backend::start();
        let defaults = &default_values(&chart)["config"];
        let config = json!({
            // Without a cap, a retry after a long outage can wait half an hour.
            "service": first_section(&defaults["service"], "scheduler.cap 10"),
            "inputs": first_section(&defaults["inputs"], tail),
            "filters": first_section(&defaults["filters"], ""),
            "outputs": output("127.0.0.1", &backend),
        });
        let folder = cluster.workspace.unique("fluent-bit");
        let path = cluster.workspace.path(&folder);
        cluster
            .workspace
            .write(&format!("{folder}/parsers.conf"), "");
        for (name, mut text) in render(
            cluster,
            &chart,
            &[json!({"config": config, "dashboards": {"enabled": false}})],
        ) {
            for (from, to) in changes.iter().filter(|_| name == "fluent-bit.conf") {
                assert!(text.contains(from), "{name} has no {from}");
                text = text.replace(from, to);
            }
            let text = text.replace("/fluent-bit/etc", path.to_str().unwrap());
            cluster
                .workspace
                .write(&format!("{folder}/conf/{name}"), text);
        }
        let config = format!("--config={}", path.join("conf/fluent-bit.conf").display());
        Self::real(
            cluster,
            backend,
            super::shipper_pod(),
            variable("PODHOLD_TEST_FLUENT_BIT"),
            &[&config],
            "stream processor started",
        )
    }
}
