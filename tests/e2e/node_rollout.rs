use std::process::Command;

use harness::{Scene, Value, json, locate, pods, repository, run, snippet, until, until_within};

fn create_token_secrets(scene: &Scene) {
    scene.kubectl(&["create", "namespace", "podhold"]).ok();
    for namespace in ["podhold", &scene.namespace] {
        let secret = json!({"metadata": {"name": "tokens"}, "stringData": {"a": "token-a", "b": "token-b"}});
        scene.api.post(&format!("/api/v1/namespaces/{namespace}/secrets"), &secret).ok();
    }
}

fn values_with_consumers() -> Value {
    let consumers =
        json!({"a": {"tokenFile": "/etc/podhold/tokens/a"}, "b": {"tokenFile": "/etc/podhold/tokens/b"}, "local": {}});
    let hold = json!([{"match": {"ownerKinds": ["Job"]}, "waitFor": ["a", "b"], "ackTimeout": "9m"}]);
    json!({"tokens": {"existingSecret": "tokens"}, "sweeper": {"slack": "2s"}, "config": {"consumers": consumers, "hold": hold}})
}

/// Acknowledges from another pod, with consumer `token`'s token, and returns what that pod printed.
fn acknowledge_from_a_pod(scene: &Scene, host: &str, consumer: &str, token: &str, uid: &str) -> String {
    let ack = json!({"consumer": consumer, "uid": uid});
    let script = format!(
        "timeout 10 wget -qO- --header \"Authorization: Bearer $TOKEN\" --post-data '{ack}' http://{host}:9740/v1/acks || true"
    );
    let mut container = pods::container("main", &script);
    container["env"] = json!([
        {"name": "NODE_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "tokens", "key": token}}},
    ]);
    let name = scene.cluster.workspace.unique("consumer");
    scene.create(&name, json!({"spec": {"containers": [container]}}));
    scene.wait_for_phase(&name, "Succeeded");
    scene.kubectl(&["logs", &name]).ok()
}

fn held_job(scene: &Scene, name: &str, pod: Value) -> (String, String) {
    let name = scene.create_job(name, json!({"backoffLimit": 0}), pod);
    let uid = pods::uid(&scene.wait_for(&name, "is held", pods::is_held)).into();
    (name, uid)
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_chart_installs_rolls_drains_sweeps_and_uninstalls() {
    let scene = Scene::with_node();
    let cluster = &scene.cluster;

    // Kubernetes takes over a minute to notice a deleted Node, so that begins first.
    let lost = Scene { node: "lost-node".into(), ..Scene::on(cluster) };
    scene.api.post("/api/v1/nodes", &json!({"metadata": {"name": lost.node}})).ok();
    let lost_agent = lost.agent("hold: [{delay: 1s}]");
    lost.create_held("stranded", json!({}));
    drop(lost_agent);
    scene.api.delete("/api/v1/nodes/lost-node").ok();

    cluster.load_podhold_image();
    create_token_secrets(&scene);
    assert!(cluster.helm_install(values_with_consumers()).ok().contains("kubectl create job"));

    let (job, uid) = held_job(&scene, "first", json!({}));
    scene.wait_for_phase(&job, "Succeeded");
    scene.delete(&job);
    assert!(acknowledge_from_a_pod(&scene, "$NODE_ADDRESS", "local", "a", &uid).contains("401"));
    assert!(acknowledge_from_a_pod(&scene, "$NODE_ADDRESS", "a", "a", &uid).contains("stored"));

    let status = [
        "--namespace=podhold",
        "exec",
        "deploy/podhold-sweeper",
        "--",
        "/podhold",
        "status",
        "-n",
        &scene.namespace,
        &job,
        "-ojson",
    ];
    let (before, old_agent) = (scene.kubectl(&status).ok(), cluster.agent_pod());
    scene.kubectl(&["--namespace=podhold", "rollout", "restart", "daemonset/podhold-agent"]).ok();
    cluster.wait_for_rollout();
    assert_ne!(pods::uid(&cluster.agent_pod()), pods::uid(&old_agent));
    assert!(before.contains("\"deadline\": \"") && scene.kubectl(&status).ok() == before, "{before}");
    assert!(acknowledge_from_a_pod(&scene, "$NODE_ADDRESS", "b", "b", &uid).contains("stored"));
    scene.wait_until_gone(&job);

    until_within(180, "the pod on the deleted Node is swept", || lost.find("stranded").is_none());
    until("the sweeper says so", || {
        scene.kubectl(&["--namespace=podhold", "logs", "deploy/podhold-sweeper"]).ok().contains("outcome=\"swept\"")
    });

    let soon = pods::annotated(json!({"podhold.io/ack-timeout": "3s"}));
    let (drained, _) = held_job(&scene, "drained", pods::merge(pods::running("sleep 9999"), soon));
    scene.wait_for_phase(&drained, "Running");
    scene.kubectl(&["drain", &scene.node, "--ignore-daemonsets", "--force", "--timeout=90s"]).ok();
    scene.wait_for_event(&drained, "HoldExpired");
    scene.kubectl(&["uncordon", &scene.node]).ok();

    let (deleted, _) = held_job(&scene, "deleted", json!({}));
    scene.delete(&deleted);
    held_job(&scene, "running", pods::running("sleep 9999"));
    assert!(cluster.held_pods() >= 2);
    run(cluster.tool("helm").args(["uninstall", "--namespace=podhold", "podhold"])).ok();
    assert_eq!(cluster.held_pods(), 0);
    let left = || {
        scene
            .kubectl(&[
                "get",
                "clusterroles,validatingadmissionpolicies,pods",
                "-A",
                "-l",
                "app.kubernetes.io/name=podhold",
                "-oname",
            ])
            .ok()
    };
    until("nothing of podhold is left", || left().is_empty());
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn on_the_pod_network_it_is_reached_by_its_service_and_removed_the_gitops_way() {
    let scene = Scene::with_node();
    let cluster = &scene.cluster;
    let mut proxy = cluster.node.as_ref().unwrap().command(locate("kube-proxy"));
    proxy.arg("--kubeconfig").arg(cluster.kubeconfig("admin")).args([
        "--masquerade-all",
        "--hostname-override",
        &scene.node,
    ]);
    // It must leave the machine's connection tracking alone, and the API server's address, which needs no proxy here.
    proxy.args([
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--oom-score-adj=0",
    ]);
    let unproxied = json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "none"}}});
    scene.api.merge("/api/v1/namespaces/default/services/kubernetes", &unproxied).ok();
    let _proxy = cluster.workspace.spawn("kube-proxy", &mut proxy);

    cluster.load_podhold_image();
    create_token_secrets(&scene);
    let values = pods::merge(values_with_consumers(), json!({"agent": {"hostNetwork": false}}));
    cluster.helm_install(values.clone()).ok();
    let service = scene.api.get("/api/v1/namespaces/podhold/services/podhold-agent").ok()["spec"].take();
    assert_eq!(service["internalTrafficPolicy"], "Local");
    let (_, uid) = held_job(&scene, "finished", json!({}));
    let address = service["clusterIP"].as_str().unwrap();
    until("the Service answers", || acknowledge_from_a_pod(&scene, address, "a", "a", &uid).contains("stored"));

    held_job(&scene, "running", pods::running("sleep 9999"));
    let agent = cluster.agent_pod();
    cluster.helm_install(pods::merge(values, json!({"config": {"limits": {"maxHold": "0s"}}}))).ok();
    until("every finalizer is off", || cluster.held_pods() == 0);
    assert_eq!(
        cluster.agent_pod()["status"]["containerStatuses"],
        agent["status"]["containerStatuses"],
        "it did not restart"
    );
    run(cluster.tool("helm").args(["uninstall", "--no-hooks", "--namespace=podhold", "podhold"])).ok();
    assert_eq!(cluster.held_pods(), 0);
}

#[test]
fn the_manifest_applies_and_the_documented_rescue_removes_only_podholds_finalizer() {
    let scene = Scene::alone();
    let kubectl = |verb: &str| {
        run(scene.cluster.tool("kubectl").args([verb, "--wait=false", "-k"]).arg(repository().join("daemonset"))).ok()
    };
    kubectl("apply");
    let agent = scene.agent("hold: [{}]");
    scene.create_held("running", json!({"metadata": {"finalizers": ["example.com/other"]}}));
    scene.create_held("deleted", json!({}));
    scene.finish("deleted");
    scene.delete("deleted");
    drop(agent);
    kubectl("delete");

    let path = format!("{}:{}", locate("kubectl").parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut rescue = Command::new("sh");
    rescue
        .env("PATH", path)
        .env("KUBECONFIG", scene.cluster.kubeconfig("admin"))
        .env("HOME", scene.cluster.workspace.folder());
    run(rescue.args(["-ec", &snippet("docs/install.md", "Rescue with kubectl", 0)])).ok();
    assert_eq!(scene.get("running")["metadata"]["finalizers"], json!(["example.com/other"]));
    assert!(scene.find("deleted").is_none());
}
