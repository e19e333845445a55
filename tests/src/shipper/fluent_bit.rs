//! Fluent Bit, with the lines that the manual adds.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{PAGE, Setup, Shipper, default_values, render, variable};
use crate::{Backend, Cluster, snippet};

/// The columns of Fluent Bit's table that podhold reads, for the tests that play Fluent Bit.
pub const TAIL_TABLE: &str =
    "CREATE TABLE in_tail_files (id INTEGER PRIMARY KEY, name TEXT, offset INTEGER, inode INTEGER)";

/// The first section of a Fluent Bit setting, with more lines.
fn first_section(setting: &Value, lines: &str) -> String {
    let section = setting.as_str().unwrap().split("\n\n").next().unwrap().trim_end();
    format!("{section}\n{}", lines.lines().map(|line| format!("    {line}\n")).collect::<String>())
}

impl Shipper {
    /// `tail` has more lines for its input.
    pub fn fluent_bit(cluster: &Arc<Cluster>, backend: &Backend, setup: Setup, tail: &str) -> Self {
        Self::fluent_bit_with(cluster, backend, setup, tail, &[])
    }

    /// `changes` replace pieces of the finished configuration.
    pub fn fluent_bit_with(
        cluster: &Arc<Cluster>,
        backend: &Backend,
        setup: Setup,
        tail: &str,
        changes: &[(&str, &str)],
    ) -> Self {
        let chart = variable("PODHOLD_TEST_FLUENT_CHARTS").join("fluent-bit");
        let documented = |index| snippet(PAGE, "Fluent Bit's settings", index);
        let include = if setup == Setup::Records { snippet(PAGE, "Records from Fluent Bit", 0) } else { String::new() };
        let defaults = &default_values(&chart)["config"];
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
        let folder = cluster.workspace.unique("fluent-bit");
        let path = cluster.workspace.path(&folder);
        cluster.workspace.write(&format!("{folder}/parsers.conf"), "");
        for (name, mut text) in render(cluster, &chart, &json!({"config": config}), setup) {
            for (from, to) in changes.iter().filter(|_| name == "fluent-bit.conf") {
                assert!(text.contains(from), "{name} has no {from}");
                text = text.replace(from, to);
            }
            let text = text.replace("/fluent-bit/etc", path.to_str().unwrap());
            cluster.workspace.write(&format!("{folder}/conf/{name}"), text);
        }
        let config = format!("--config={}", path.join("conf/fluent-bit.conf").display());
        Self::start(cluster, variable("PODHOLD_TEST_FLUENT_BIT"), &[&config], "stream processor started")
    }
}
