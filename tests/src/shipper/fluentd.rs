//! Fluentd, with the changes that the manual asks for.

use std::{fs, sync::Arc};

use serde_json::json;

use super::{PAGE, Setup, Shipper, default_values, render, variable};
use crate::{Backend, Cluster, repository, snippet};

impl Shipper {
    /// `tail` has more lines for its source.
    pub fn fluentd(cluster: &Arc<Cluster>, backend: &Backend, setup: Setup, tail: &str) -> Self {
        let chart = variable("PODHOLD_TEST_FLUENT_CHARTS").join("fluentd");
        let mut files = default_values(&chart)["fileConfigs"].take();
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
        for (name, text) in render(cluster, &chart, &json!({"fileConfigs": files}), setup) {
            let folder = if name.starts_with('0') { "fluentd.d/config.d" } else { "fluentd.d" };
            cluster.workspace.write(&format!("{folder}/{name}"), text);
        }
        let config = cluster.workspace.path("fluentd.d/fluent.conf");
        let args = ["--no-supervisor", "-c", config.to_str().unwrap()];
        Self::start(cluster, variable("PODHOLD_TEST_FLUENTD"), &args, "fluentd worker is now running")
    }
}
