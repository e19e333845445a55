//! Fluentd, as its chart sets it up, but with no metrics.

use std::sync::Arc;

use serde_json::json;

use super::{Shipper, default_values, render, variable};
use crate::{Backend, Cluster};

impl Shipper {
    /// `changes` replace pieces of its source.
    pub fn fluentd(cluster: &Arc<Cluster>, changes: &[(&str, &str)]) -> Self {
        let chart = variable("PODHOLD_TEST_FLUENT_CHARTS").join("fluentd");
        let backend = Backend::start();
        let mut files = default_values(&chart)["fileConfigs"].take();
        let mut source = files["01_sources.conf"]
            .as_str()
            .unwrap()
            .split("# expose metrics")
            .next()
            .unwrap()
            .to_owned();
        for (from, to) in changes {
            assert!(source.contains(from), "the source has no {from}");
            source = source.replace(from, to);
        }
        files["01_sources.conf"] = source.into();
        files["03_dispatch.conf"] = "".into();
        files["04_outputs.conf"] = format!(
            "<label @DISPATCH>\n<match **>\n@type http\nendpoint http://127.0.0.1:{}/\n<buffer>\nflush_interval 1s\n\
             retry_max_interval 5s\n</buffer>\n</match>\n</label>",
            backend.port
        )
        .into();
        for (name, text) in render(
            cluster,
            &chart,
            &[json!({"fileConfigs": files, "dashboards": {"enabled": false}})],
        ) {
            let folder = if name.starts_with('0') {
                "fluentd.d/config.d"
            } else {
                "fluentd.d"
            };
            cluster.workspace.write(&format!("{folder}/{name}"), text);
        }
        let config = cluster.workspace.path("fluentd.d/fluent.conf");
        let args = ["--no-supervisor", "-c", config.to_str().unwrap()];
        Self::real(
            cluster,
            backend,
            super::shipper_pod(),
            variable("PODHOLD_TEST_FLUENTD"),
            &args,
            "fluentd worker is now running",
        )
    }
}
