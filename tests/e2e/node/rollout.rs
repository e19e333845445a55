use harness::{
    TestEnv, Value, blocks, json, locate, pods, repository, run, until, until_within, yaml,
};

fn create_token_secrets(env: &TestEnv) {
    env.kubectl(&["create", "namespace", "podhold"]).ok();
    for namespace in ["podhold", &env.namespace] {
        let secret =
            json!({"metadata": {"name": "tokens"}, "stringData": {"a": "token-a", "b": "token-b"}});
        env.api
            .post(&format!("/api/v1/namespaces/{namespace}/secrets"), &secret)
            .ok();
    }
}

fn values_with_consumers() -> Value {
    let consumers = json!({"a": {"tokenFile": "/etc/podhold/tokens/a"}, "b": {"tokenFile": "/etc/podhold/tokens/b"}});
    let hold =
        json!([{"match": {"ownerKinds": ["Job"]}, "waitFor": ["a", "b"], "ackTimeout": "9m"}]);
    json!({"tokens": {"existingSecret": "tokens"}, "sweeper": {"slack": "2s"}, "config": {"consumers": consumers, "hold": hold}})
}

/// Acknowledges from another pod, with consumer `token`'s token, and returns what that pod printed.
fn acknowledge_from_a_pod(
    env: &TestEnv,
    host: &str,
    consumer: &str,
    token: &str,
    uid: &str,
) -> String {
    let ack = json!({"consumer": consumer, "uid": uid});
    let script = format!(
        "timeout 10 wget -qO- --header \"Authorization: Bearer $TOKEN\" --post-data '{ack}' http://{host}:9740/v1/acks || true"
    );
    let mut container = pods::container("main", &script);
    container["env"] = json!([
        {"name": "NODE_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "tokens", "key": token}}},
    ]);
    let name = env.cluster.workspace.unique("consumer");
    env.create(&name, json!({"spec": {"containers": [container]}}));
    env.wait_for_phase(&name, "Succeeded");
    env.kubectl(&["logs", &name]).ok()
}

/// From a pod with the manual's projected token, through the Service. The test node has no DNS.
fn acknowledge_centrally(env: &TestEnv, ack: &Value) {
    let service = env
        .api
        .get("/api/v1/namespaces/podhold/services/podhold")
        .ok();
    let script = format!(
        "until wget -qO- --header \"Authorization: Bearer $(cat /var/run/secrets/podhold/token)\" --post-data '{ack}' \
         http://{}:9740/v1/acks; do sleep 1; done",
        service["spec"]["clusterIP"].as_str().unwrap()
    );
    let [_, spec] = blocks("docs/hook.md", "Tokens");
    let mut spec = yaml(&spec);
    let container = pods::merge(
        spec["containers"][0].take(),
        pods::container("main", &script),
    );
    env.create(
        "central",
        json!({"spec": {"containers": [container], "volumes": spec["volumes"]}}),
    );
    env.wait_for_phase("central", "Succeeded");
}

fn held_job(env: &TestEnv, name: &str, pod: Value) -> (String, String) {
    let name = env.create_job(name, json!({"backoffLimit": 0}), pod);
    let uid = pods::uid(&env.wait_for(&name, "is held", pods::is_held)).into();
    (name, uid)
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_chart_installs_rolls_drains_sweeps_and_uninstalls() {
    let env = TestEnv::with_node();
    let cluster = &env.cluster;

    // Kubernetes takes over a minute to notice a deleted Node, so that begins first.
    let lost = TestEnv {
        node: "lost-node".into(),
        ..TestEnv::on(cluster)
    };
    env.api
        .post("/api/v1/nodes", &json!({"metadata": {"name": lost.node}}))
        .ok();
    let lost_agent = lost.agent("hold: [{delay: 1s}]");
    lost.create_held("stranded", json!({}));
    drop(lost_agent);
    env.api.delete("/api/v1/nodes/lost-node").ok();

    cluster.load_podhold_image();
    create_token_secrets(&env);
    assert!(
        cluster
            .helm_install(values_with_consumers())
            .ok()
            .contains("reason=LogsLost")
    );

    let (job, uid) = held_job(&env, "first", json!({}));
    env.wait_for_phase(&job, "Succeeded");
    env.delete(&job);
    assert!(acknowledge_from_a_pod(&env, "$NODE_ADDRESS", "b", "a", &uid).contains("401"));
    assert!(acknowledge_from_a_pod(&env, "$NODE_ADDRESS", "a", "a", &uid).contains("stored"));

    let status = [
        "--namespace=podhold",
        "exec",
        "deploy/podhold-sweeper",
        "--",
        "/podhold",
        "status",
        "-n",
        &env.namespace,
        &job,
        "-ojson",
    ];
    let read_hold = || {
        let mut shown: Value = serde_json::from_str(&env.kubectl(&status).ok()).unwrap();
        // It is not stored. Each agent says in an Event, after ten seconds, what it has heard of the consumer.
        shown["problems"].take();
        shown
    };
    let before = read_hold();
    let old_agent = cluster.agent_pod();
    env.kubectl(&[
        "--namespace=podhold",
        "rollout",
        "restart",
        "daemonset/podhold-agent",
    ])
    .ok();
    cluster.wait_for_rollout();
    assert_ne!(pods::uid(&cluster.agent_pod()), pods::uid(&old_agent));
    assert!(before["deadline"].is_string(), "{before}");
    assert_eq!(read_hold(), before);
    assert!(acknowledge_from_a_pod(&env, "$NODE_ADDRESS", "b", "b", &uid).contains("stored"));
    env.wait_until_gone(&job);

    until_within(180, "the pod on the deleted Node is swept", || {
        lost.find("stranded").is_none()
    });
    until("the sweeper says so", || {
        env.kubectl(&["--namespace=podhold", "logs", "deploy/podhold-sweeper"])
            .ok()
            .contains("outcome=\"swept\"")
    });

    let soon = pods::annotated(json!({"podhold.io/ack-timeout": "3s"}));
    let (drained, _) = held_job(
        &env,
        "drained",
        pods::merge(pods::running("sleep 9999"), soon),
    );
    env.wait_for_phase(&drained, "Running");
    env.kubectl(&[
        "drain",
        &env.node,
        "--ignore-daemonsets",
        "--force",
        "--timeout=90s",
    ])
    .ok();
    env.wait_for_event(&drained, "HoldExpired");
    env.kubectl(&["uncordon", &env.node]).ok();

    let (deleted, _) = held_job(&env, "deleted", json!({}));
    env.delete(&deleted);
    held_job(&env, "running", pods::running("sleep 9999"));
    assert!(cluster.held_pods() >= 2);
    env.cluster
        .shell("helm test --namespace podhold podhold || true")
        .ok();
    env.api
        .get("/api/v1/namespaces/podhold/pods/podhold-test")
        .ok();
    run(cluster
        .tool("helm")
        .args(["uninstall", "--namespace=podhold", "podhold"]))
    .ok();
    assert_eq!(cluster.held_pods(), 0);
    let left = || {
        env.kubectl(&[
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
    let env = TestEnv::with_node();
    let cluster = &env.cluster;
    let mut proxy = cluster.node.as_ref().unwrap().command(locate("kube-proxy"));
    proxy
        .arg("--kubeconfig")
        .arg(cluster.kubeconfig("admin"))
        .args(["--masquerade-all", "--hostname-override", &env.node]);
    // It must leave the machine's connection tracking alone, and the API server's address, which needs no proxy here.
    proxy.args([
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--oom-score-adj=0",
    ]);
    let unproxied =
        json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "none"}}});
    env.api
        .merge("/api/v1/namespaces/default/services/kubernetes", &unproxied)
        .ok();
    let _proxy = cluster.workspace.spawn("kube-proxy", &mut proxy);

    cluster.load_podhold_image();
    create_token_secrets(&env);
    let by_account =
        json!({"b": {"tokenFile": null, "serviceAccount": format!("{}/default", env.namespace)}});
    let values = json!({"agent": {"hostNetwork": false}, "config": {"consumers": by_account}});
    let values = pods::merge(values_with_consumers(), values);
    cluster.helm_install(values.clone()).ok();
    let service = env
        .api
        .get("/api/v1/namespaces/podhold/services/podhold-agent")
        .ok()["spec"]
        .take();
    assert_eq!(service["internalTrafficPolicy"], "Local");
    let (finished, uid) = held_job(&env, "finished", json!({}));
    let address = service["clusterIP"].as_str().unwrap();
    until("the Service answers", || {
        acknowledge_from_a_pod(&env, address, "a", "a", &uid).contains("stored")
    });
    acknowledge_centrally(
        &env,
        &json!({"consumer": "b", "namespace": env.namespace, "name": finished, "uid": uid}),
    );
    assert_eq!(env.wait_for_release(&finished)["outcome"], "acked");

    held_job(&env, "running", pods::running("sleep 9999"));
    let agent = cluster.agent_pod();
    cluster
        .helm_install(pods::merge(
            values,
            json!({"config": {"limits": {"maxHold": "0s"}}}),
        ))
        .ok();
    until("every finalizer is off", || cluster.held_pods() == 0);
    assert_eq!(
        cluster.agent_pod()["status"]["containerStatuses"],
        agent["status"]["containerStatuses"],
        "it did not restart"
    );
    run(cluster
        .tool("helm")
        .args(["uninstall", "--no-hooks", "--namespace=podhold", "podhold"]))
    .ok();
    assert_eq!(cluster.held_pods(), 0);
}

#[test]
fn the_manifest_applies_and_the_documented_rescue_removes_only_podholds_finalizer() {
    let env = TestEnv::alone();
    let kubectl = |verb: &str| {
        run(env
            .cluster
            .tool("kubectl")
            .args([verb, "--wait=false", "-k"])
            .arg(repository().join("daemonset")))
        .ok()
    };
    kubectl("apply");
    let agent = env.agent("hold: [{}]");
    env.create_held(
        "running",
        json!({"metadata": {"finalizers": ["example.com/other"]}}),
    );
    env.create_held("deleted", json!({}));
    env.finish("deleted");
    env.delete("deleted");
    drop(agent);
    kubectl("delete");

    let [_, rescue] = blocks("docs/install.md", "Rescue with kubectl");
    env.cluster.shell(&rescue).ok();
    assert_eq!(
        env.get("running")["metadata"]["finalizers"],
        json!(["example.com/other"])
    );
    assert!(env.find("deleted").is_none());
}
