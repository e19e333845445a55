//! Fluent Bit, as its chart sets it up.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Shipper, default_values, render, variable};
use crate::{Backend, Cluster};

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

impl Shipper {
    /// `tail` has more lines for its input, and `changes` replace pieces of the finished configuration.
    pub fn fluent_bit(cluster: &Arc<Cluster>, tail: &str, changes: &[(&str, &str)]) -> Self {
        let chart = variable("PODHOLD_TEST_FLUENT_CHARTS").join("fluent-bit");
        let backend = Backend::start();
        let defaults = &default_values(&chart)["config"];
        let output = format!(
            "[OUTPUT]\n    Name http\n    Match kube.*\n    Host 127.0.0.1\n    Port {}\n    Format json_lines\n    \
             Retry_Limit False\n    Log_Level error\n",
            backend.port
        );
        let config = json!({
            // Without a cap, a retry after a long outage can wait half an hour.
            "service": first_section(&defaults["service"], "scheduler.cap 10"),
            "inputs": first_section(&defaults["inputs"], tail),
            "filters": first_section(&defaults["filters"], ""),
            "outputs": output,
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
