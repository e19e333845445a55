//! The OpenTelemetry Collector, with the file receiver and the metadata lookup that its chart gives it.

use std::{fs, sync::Arc};

use serde_json::json;

use super::{Shipper, render, variable};
use crate::{Backend, Cluster, yaml};

impl Shipper {
    /// It has no queue, as when its queue is full, so an outage of the backend stops the receiver at once.
    pub fn collector(cluster: &Arc<Cluster>, has_checkpoint: bool) -> Self {
        let presets = json!({
        "logsCollection": {"enabled": true, "storeCheckpoints": has_checkpoint},
        "kubernetesAttributes": {"enabled": true},
        });
        let values =
            json!({"mode": "daemonset", "image": {"repository": "collector"}, "presets": presets});
        let files = render(
            cluster,
            &variable("PODHOLD_TEST_COLLECTOR_CHART"),
            &[values],
        );
        let of_chart = yaml(&files.iter().find(|(name, _)| name == "relay").unwrap().1);
        let receiver = of_chart["receivers"]
            .as_object()
            .unwrap()
            .iter()
            .find(|(name, _)| name.starts_with("file"))
            .unwrap();
        let processors = of_chart["processors"].as_object().unwrap();
        let lookup = processors
            .iter()
            .find(|(name, _)| name.starts_with("k8s"))
            .unwrap();
        let backend = Backend::start();
        let storage = cluster.workspace.path(&cluster.workspace.unique("storage"));
        fs::create_dir(&storage).unwrap();
        let exporter = json!({
            "endpoint": format!("http://127.0.0.1:{}", backend.port),
            "encoding": "json",
            "compression": "none",
            "sending_queue": {"enabled": false},
            "retry_on_failure": {"max_interval": "5s"},
        });
        let config = json!({
            "extensions": {"file_storage": {"directory": storage}},
            "receivers": {receiver.0: receiver.1},
            "processors": {lookup.0: lookup.1},
            "exporters": {"otlp_http": exporter},
            "service": {
                "extensions": ["file_storage"],
                "telemetry": {"metrics": {"level": "none"}},
                "pipelines": {"logs": {"receivers": [receiver.0], "processors": [lookup.0], "exporters": ["otlp_http"]}},
            },
        });
        let config = cluster
            .workspace
            .write(&cluster.workspace.unique("collector"), config.to_string());
        let config = format!("--config=file:{}", config.display());
        let mut pod = super::shipper_pod();
        if has_checkpoint {
            // As in its chart. No container mounts it here, so the machine needs no such folder.
            let storage = json!({"name": "storage", "hostPath": {"path": "/var/lib/otelcol"}});
            pod["spec"]["volumes"].as_array_mut().unwrap().push(storage);
        }
        Self::real(
            cluster,
            backend,
            pod,
            variable("PODHOLD_TEST_COLLECTOR"),
            &[&config],
            "Everything is ready",
        )
    }
}
