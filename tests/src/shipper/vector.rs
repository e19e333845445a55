//! Vector, with a user's own source and sink.

use std::{fs, sync::Arc};

use serde_json::json;

use super::{Shipper, render, variable};
use crate::{Backend, Cluster, repository, yaml};

impl Shipper {
    /// With the recipe it sends podhold its records, and scans often. Otherwise its source is as its chart sets it.
    pub fn vector(cluster: &Arc<Cluster>, has_recipe: bool) -> Self {
        let data = cluster.workspace.path("vector-data");
        let backend = Backend::start();
        fs::create_dir(&data).unwrap();
        // Under the names that the Fluent shippers use, so that one tally reads them all.
        let rename = ".log = del(.message)\n.kubernetes.pod_id = .kubernetes.pod_uid\n\
                      .kubernetes.host = .kubernetes.pod_node_name";
        let values = json!({"role": "Agent", "customConfig": {
            "data_dir": data,
            "sources": {"kubernetes_logs": {"type": "kubernetes_logs"}},
            "transforms": {"rename": {"type": "remap", "inputs": ["kubernetes_logs"], "source": rename}},
            "sinks": {"backend": {
                "type": "http",
                "inputs": ["rename"],
                "uri": format!("http://127.0.0.1:{}/", backend.port),
                "encoding": {"codec": "json"},
                "framing": {"method": "newline_delimited"},
            }},
        }});
        let recipe =
            yaml(&fs::read_to_string(repository().join("daemonset/shippers/vector.yaml")).unwrap());
        let scan = json!({"customConfig": {"sources": {"kubernetes_logs": {"glob_minimum_cooldown_ms": 500}}}});
        let values = if has_recipe {
            vec![values, scan, recipe]
        } else {
            vec![values]
        };
        for (name, text) in render(cluster, &variable("PODHOLD_TEST_VECTOR_CHART"), &values) {
            cluster.workspace.write(&format!("vector.d/{name}"), text);
        }
        let config = format!(
            "--config-dir={}",
            cluster.workspace.path("vector.d").display()
        );
        Self::real(
            cluster,
            backend,
            super::shipper_pod(),
            variable("PODHOLD_TEST_VECTOR"),
            &[&config],
            "Vector has started",
        )
    }
}
