//! The real agent, with a played kubelet and a played tailer on a real disk.

use std::{fs, os::unix::fs::symlink, time::Duration};

use crate::log_root::{Log, LogRoot};
use crate::shipper::{PlayedKind, PlayedSettings, PlayedTailer, shipper_pod};
use crate::{Backend, Daemon, json, now, pods, timestamp, until};

pub struct PlayedNode {
    pub root: LogRoot,
    pub agent: Daemon,
    pub tailer: PlayedTailer,
    pub backend: Backend,
    kind: PlayedKind,
}

impl PlayedNode {
    /// The tailer scans only at its start, and when it is told to.
    pub fn new(config: &str, kind: PlayedKind) -> Self {
        Self::on(LogRoot::new(), config, kind)
    }

    pub fn on(root: LogRoot, config: &str, kind: PlayedKind) -> Self {
        let backend = Backend::start();
        let settings = PlayedSettings {
            scan_every: Duration::from_secs(9999),
            kind,
        };
        let tailer = PlayedTailer::new(root.files.folder().into(), backend.clone(), settings);
        tailer.start();
        root.env.create("shipper", shipper_pod());
        let state = json!({"running": {"startedAt": timestamp(now() - 3600.0)}});
        root.env.set_status(
            "shipper",
            json!({"phase": "Running", "containerStatuses": [pods::container_status("main", state)]}),
        );
        let agent = root.agent(config);
        until("there is a probe", || !root.own_links("probe").is_empty());
        tailer.scan_now();
        if kind != PlayedKind::PodList {
            agent.wait_for_metric("log_shipper_present", 1);
        }
        Self {
            root,
            agent,
            tailer,
            backend,
            kind,
        }
    }

    pub fn start(&self, name: &str, container: &str, lines: usize) -> Log {
        self.root.env.create_held(
            name,
            pods::merge(
                pods::of_workflow(),
                json!({"spec": {"containers": [pods::container(container, "true")]}}),
            ),
        );
        let log = self.root.log(name, container, 0);
        symlink(&log.path, self.root.link(name, &log)).unwrap();
        for line in 0..lines {
            self.root.print(&log, "stdout F", &format!("{name}:{line}"));
        }
        self.root.env.set_status(name, log.pod_running());
        self.root.wait_until_linked(&log, 0);
        log
    }

    /// As the kubelet does with a pod that is deleted while it runs.
    pub fn kill(&self, name: &str, log: &Log) {
        self.root.env.delete(name);
        self.root.remove_pod_folder(log);
        fs::remove_file(self.root.link(name, log)).unwrap();
        self.root.env.set_status(name, log.pod_succeeded());
        self.root.env.force_delete(name);
    }

    /// Only a probe that the tailer has not yet found shows podhold whether a log was opened by a scan.
    pub fn wait_for_fresh_probe(&self) {
        until("there is a probe that the tailer has not found", || {
            self.root.own_links("probe").len() == 2
        });
    }

    pub fn scan_once_offered(&self, name: &str, offers: usize) {
        until("it is offered", || {
            self.root.own_links(name).len() == offers
        });
        // A real shipper would scan again, and so end the doubt.
        if self.kind == PlayedKind::FluentBit {
            self.wait_for_fresh_probe();
        }
        self.tailer.scan_now();
    }

    #[track_caller]
    pub fn assert_account(&self, result: &str, count: usize) {
        self.agent.wait_for_metric(
            &format!(
                "logs_total{{namespace=\"{}\",result=\"{result}\"}}",
                self.root.env.namespace
            ),
            count,
        );
    }

    #[track_caller]
    pub fn assert_arrived_once(&self, name: &str, lines: usize) {
        let mut arrived: Vec<_> = self
            .backend
            .records(&format!("{name}:"))
            .iter()
            .map(|record| record["log"].to_string())
            .collect();
        let total = arrived.len();
        arrived.sort();
        arrived.dedup();
        assert_eq!((arrived.len(), total), (lines, lines));
    }
}
