//! The real Argo Workflows controller, whose outcomes a hold must not change.

use std::{fs, path::PathBuf, process::Command};

use harness::{Daemon, Process, TestEnv, Value, json, now, pods, run, until, until_within};

use crate::WAIT_FOR_A;

struct Argo {
    env: TestEnv,
    agent: Daemon,
    programs: PathBuf,
    _controller: Process,
}

impl Argo {
    fn start() -> Self {
        let env = TestEnv::with_node();
        let [programs, crds] = ["ARGO", "ARGO_CRDS"].map(|name| {
            PathBuf::from(
                std::env::var_os(format!("PODHOLD_TEST_{name}")).expect("see CONTRIBUTING.md"),
            )
        });
        // With etcd 3.4, a watch that names no version, as Argo's does, would end at once and miss brief changes.
        env.cluster
            .add_api_server_flag("--feature-gates=WatchList=false");
        let workspace = &env.cluster.workspace;
        let namespace = &env.namespace;
        let setup = format!(
            "kubectl create -k {}
            kubectl -n {namespace} create configmap workflow-controller-configmap
            kubectl -n {namespace} create role executor --verb=create,patch --resource=workflowtaskresults.argoproj.io
            kubectl -n {namespace} create rolebinding executor --role=executor --serviceaccount={namespace}:default",
            crds.display()
        );
        env.cluster.shell(&setup).ok();
        env.wait_for_crds();
        fs::create_dir_all(workspace.path("argoexec/bin")).unwrap();
        fs::copy(
            programs.join("argoexec"),
            workspace.path("argoexec/bin/argoexec"),
        )
        .unwrap();
        env.cluster.node.as_ref().unwrap().load_image(
            "localhost/argoexec:test",
            &workspace.path("argoexec"),
            &["argoexec"],
        );

        let mut controller = Command::new(programs.join("workflow-controller"));
        controller
            .env_clear()
            .env("KUBECONFIG", env.cluster.kubeconfig("admin"));
        controller.envs([
            ("LEADER_ELECTION_DISABLE", "true"),
            ("KUBE_FEATURE_WatchListClient", "false"),
        ]);
        controller.args([
            "--namespace",
            namespace,
            "--executor-image=localhost/argoexec:test",
        ]);
        Self {
            _controller: workspace.spawn("argo", &mut controller),
            agent: env.agent(WAIT_FOR_A),
            programs,
            env,
        }
    }

    fn path(&self, name: &str) -> String {
        format!(
            "/apis/argoproj.io/v1alpha1/namespaces/{}/workflows/{name}",
            self.env.namespace
        )
    }

    fn submit(&self, name: &str, script: &str, template: Value, spec: Value) {
        let main = pods::merge(
            json!({"name": "main", "container": pods::container("main", script)}),
            template,
        );
        let spec = pods::merge(json!({"entrypoint": "main", "templates": [main]}), spec);
        let workflow = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name}, "spec": spec});
        self.env
            .api
            .post(self.path("").trim_end_matches('/'), &workflow)
            .ok();
    }

    fn outcome(&self, name: &str) -> String {
        let phase = || {
            self.env.api.get(&self.path(name)).ok()["status"]["phase"]
                .as_str()
                .map(String::from)
        };
        until_within(180, "the workflow ends", || {
            phase().filter(|phase| phase != "Running" && phase != "Pending")
        })
    }

    /// Returns once Argo shows the workflow's step in this phase, and has had time for its last look at it.
    fn wait_until_at_rest(&self, name: &str, phase: &str) {
        let nodes = || self.env.api.get(&self.path(name)).ok()["status"]["nodes"].take();
        let has_phase = |node: &Value| node["type"] == "Pod" && node["phase"] == phase;
        until("Argo shows the step", || {
            nodes()
                .as_object()
                .is_some_and(|nodes| nodes.values().any(has_phase))
        });
        let shown = now();
        until("Argo has come to rest", || now() > shown + 25.0);
    }

    /// Ends the old pod's hold once Argo has asked for its name, and waits until a new pod has run.
    fn runs_again_after_hold(&self, name: &str, old_uid: &str) {
        let pod = self.env.wait_for(name, "is deleted", |pod| {
            !pod["metadata"]["deletionTimestamp"].is_null()
        });
        assert!(pods::is_held(&pod));
        self.wait_until_at_rest(name, "Pending");
        self.agent.ack("a", old_uid).ok();
        let is_new = |pod: Value| pods::uid(&pod) != old_uid && pods::has_stopped(&pod);
        until("a new pod has run", || {
            self.env.find(name).is_some_and(is_new)
        });
    }
}

#[test]
#[cfg_attr(not(has_argo), ignore = "needs root and PODHOLD_TEST_ARGO")]
fn a_drained_step_is_retried_on_error_while_its_pod_is_held() {
    let argo = Argo::start();
    let names = (0..6).map(|number| format!("drained-{number}"));
    let retry = json!({"retryStrategy": {"limit": 1, "retryPolicy": "OnError"}});
    for name in names.clone() {
        argo.submit(
            &name,
            "[ {{retries}} = 1 ] || { echo begun; sleep 9999; }",
            retry.clone(),
            json!({}),
        );
    }
    let all = || argo.env.api.items(&argo.env.collection("pods"));
    let has_begun = |pod: &Value| {
        argo.env
            .kubectl(&[
                "logs",
                pod["metadata"]["name"].as_str().unwrap(),
                "-c",
                "main",
            ])
            .stdout
            .contains("begun")
    };
    let first = until("each step runs", || {
        Some(all()).filter(|all| all.len() == 6 && all.iter().all(has_begun))
    });
    argo.wait_until_at_rest("drained-5", "Running");
    for name in first
        .iter()
        .map(|pod| pod["metadata"]["name"].as_str().unwrap())
    {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        argo.env
            .api
            .post(&format!("{}/eviction", argo.env.path(name)), &eviction)
            .ok();
    }
    assert_eq!(
        names.map(|name| argo.outcome(&name)).collect::<Vec<_>>(),
        ["Succeeded"; 6]
    );
    assert_eq!(all().iter().filter(|pod| pods::is_held(pod)).count(), 12);
}

#[test]
#[cfg_attr(not(has_argo), ignore = "needs root and PODHOLD_TEST_ARGO")]
fn a_workflow_that_is_retried_or_made_again_runs_once_the_hold_has_ended() {
    let argo = Argo::start();
    let pod_gc = json!({"podGC": {"strategy": "OnPodCompletion"}});
    argo.submit("remade", "true", json!({}), json!({}));
    argo.submit("retried", "false", json!({}), json!({}));
    argo.submit("collected", "false", json!({}), pod_gc);
    for (name, outcome) in [
        ("remade", "Succeeded"),
        ("retried", "Failed"),
        ("collected", "Failed"),
    ] {
        assert_eq!(argo.outcome(name), outcome);
        let old = argo.env.get(name);
        if name == "remade" {
            argo.env.kubectl(&["delete", "workflow", name]).ok();
            argo.submit(name, "true", json!({}), json!({}));
        } else {
            let mut retry = Command::new(argo.programs.join("argo"));
            retry
                .env_clear()
                .env("KUBECONFIG", argo.env.cluster.kubeconfig("admin"));
            run(retry.args(["retry", "--namespace", &argo.env.namespace, name])).ok();
        }
        argo.runs_again_after_hold(name, pods::uid(&old));
        assert_eq!(argo.outcome(name), outcome);
    }
}
