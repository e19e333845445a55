//! Installs the Helm chart, with an image made from the binary under test.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{Cluster, RunOutput, binary, pods, repository, run, until};

pub const IMAGE: &str = "localhost/podhold";

impl Cluster {
    /// Quicker than the Dockerfile, which has a test of its own.
    pub fn load_podhold_image(&self) {
        self.load_program_image(&format!("{IMAGE}:0.1.0"), &binary(), "/podhold");
    }

    /// Makes an image of one of this machine's programs, at `path`, and of the libraries that it needs.
    pub fn load_program_image(&self, image: &str, program: &Path, path: &str) {
        let rootfs = self.workspace.path(&self.workspace.unique("image"));
        let add = |file: &Path, path: &str| {
            let copy = rootfs.join(path.trim_start_matches('/'));
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        };
        let libraries = run(std::process::Command::new("ldd").arg(program)).stdout;
        for library in libraries.split_whitespace() {
            if library.starts_with('/') {
                add(Path::new(library), library);
            }
        }
        add(program, path);
        let node = self.node.as_ref().unwrap();
        node.load_image(image, &rootfs, &[path]);
    }

    /// Installs or upgrades the release `podhold`. With a node, waits until it runs.
    pub fn helm_install(&self, values: Value) -> RunOutput {
        let values = pods::merge(
            json!({"image": {"repository": IMAGE, "pullPolicy": "Never"}, "agent": {"minReadySeconds": 0}}),
            values,
        );
        let mut helm = self.tool("helm");
        helm.args([
            "upgrade",
            "--install",
            "--create-namespace",
            "--namespace=podhold",
            "podhold",
        ]);
        helm.arg(repository().join("daemonset/chart"))
            .arg("--values")
            .arg(self.workspace.write("values.json", values.to_string()));
        // With no kubelet the hook's Job would never run.
        let output = run(helm.args(self.node.is_none().then_some("--no-hooks")));
        if self.node.is_some() && output.code == Some(0) {
            self.wait_for_rollout();
        }
        output
    }

    pub fn wait_for_rollout(&self) {
        for workload in ["daemonset/podhold-agent", "deployment/podhold-sweeper"] {
            let status = run(self.tool("kubectl").args([
                "--namespace=podhold",
                "rollout",
                "status",
                "--timeout=120s",
                workload,
            ]));
            let describe = || {
                run(self
                    .tool("kubectl")
                    .args(["--namespace=podhold", "describe", "pods"]))
                .stdout
            };
            assert_eq!(status.code, Some(0), "{}", describe());
        }
    }

    /// Returns once the policy of `holdAtCreation` does or does not act.
    pub fn wait_for_hold_policy(&self, is_active: bool) {
        let probe = json!({"metadata": {"name": "podhold-probe"}});
        until("the policy has taken effect", || {
            let answer = self
                .api
                .post("/api/v1/namespaces/default/configmaps?dryRun=All", &probe);
            answer.status == 201 && pods::is_held(&answer.json()) == is_active
        });
    }

    pub fn agent_pod(&self) -> Value {
        until("there is one agent", || {
            let mut agents = self.api.items(
                "/api/v1/namespaces/podhold/pods?labelSelector=app.kubernetes.io/component=agent",
            );
            agents.pop().filter(|_| agents.is_empty())
        })
    }

    pub fn held_pods(&self) -> usize {
        self.api
            .items("/api/v1/pods")
            .iter()
            .filter(|pod| pods::is_held(pod))
            .count()
    }
}
