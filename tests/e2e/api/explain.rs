//! `podhold status POD` names the one true reason. The rate limit needs an agent's metrics, so node/check.rs has that.

use harness::{PlayedOwner, TestEnv, Value, json, now, podhold, pods, run, until};

const CONFIG: &str = "
consumers: {a: }
hold:
  - {name: spared, match: {labelSelector: spared}, skip: true}
  - {name: batch, match: {labelSelector: batch}, waitFor: [a], ackTimeout: 10m}
ttl: [{name: tidy, match: {labelSelector: tidy}, afterSuccess: 0s}]
pending: [{name: strict, timeout: 1h, causes: {ImagePull: {timeout: 30m, action: fail}}}]
annotations: {allow: [hold, ttl]}";

/// A pod as the chart would run it, with the status that its kubelet would give it.
fn play_agent(env: &TestEnv, node: &str) {
    let labels =
        json!({"app.kubernetes.io/name": "podhold", "app.kubernetes.io/component": "agent"});
    let volumes = json!([{"name": "config", "configMap": {"name": "config"}}]);
    let spec = json!({"nodeName": node, "containers": [pods::container("podhold", "")], "volumes": volumes});
    env.api
        .post(
            &env.collection("configmaps"),
            &json!({"metadata": {"name": "config"}, "data": {"config.yaml": CONFIG}}),
        )
        .ok();
    env.create(
        "agent",
        json!({"metadata": {"labels": labels}, "spec": spec}),
    );
    let container = pods::merge(
        pods::container_status("podhold", json!({"running": {}})),
        json!({"ready": true}),
    );
    env.set_status(
        "agent",
        json!({"phase": "Running", "containerStatuses": [container]}),
    );
}

#[test]
fn status_names_the_true_reason() {
    let env = TestEnv::with_all_pods();
    let status = |args: &[&str]| {
        env.podhold(&[&["status", "-n", &env.namespace], args].concat())
            .ok()
    };
    let create = |name: &str, labels: &[&str], overlay: Value| {
        let labels: Value = labels.iter().map(|label| (*label, "")).collect();
        env.create(
            name,
            pods::merge(json!({"metadata": {"labels": labels}}), overlay),
        );
    };
    create("plain", &[], json!({}));
    assert!(
        status(&["plain"]).contains("Give --config FILE. (podhold has no pods in this cluster)")
    );
    let file = env.cluster.workspace.write("explain.yaml", CONFIG);
    assert!(
        status(&["plain", "--config", file.to_str().unwrap()])
            .contains("not held: no hold rule matches")
    );

    play_agent(&TestEnv::on(&env.cluster), &env.node);
    let agent = env.agent(&CONFIG.replace("{a: }", "{a: , gone: }"));
    let task = PlayedOwner::create(&env, "tekton.dev/v1", "TaskRun", "build");
    create("spared", &["spared", "batch"], json!({}));
    create(
        "mirror",
        &["batch"],
        pods::annotated(json!({"kubernetes.io/config.mirror": "x"})),
    );
    create(
        "elsewhere",
        &["batch"],
        json!({"spec": {"nodeName": "other"}}),
    );
    create("held", &["batch", "tidy"], json!({}));
    create(
        "orphan",
        &[],
        pods::annotated(json!({"podhold.io/wait-for": "gone"})),
    );
    create("owned", &["tidy"], pods::owned_by(&task.object));
    create(
        "missed",
        &["batch", "tidy"],
        pods::annotated(json!({"podhold.io/ack-timeout": "3s"})),
    );
    create(
        "typo",
        &["tidy"],
        pods::annotated(json!({"podhold.io/ttl-after-success": "soon"})),
    );
    create(
        "forbidden",
        &[],
        pods::annotated(json!({"podhold.io/pending-action": "fail"})),
    );
    create("pulling", &[], json!({}));
    env.set_status("pulling", pods::waiting("ErrImagePull", "no such image"));
    for name in ["held", "orphan", "missed"] {
        env.wait_for(name, "is held", pods::is_held);
    }
    for name in ["held", "orphan", "owned", "missed", "typo"] {
        env.finish(name);
    }
    env.wait_for_release("missed");
    drop(agent);

    let cases = [
        ("plain", "hold", "not held: no hold rule matches"),
        ("plain", "ttl", "none: no ttl rule matches"),
        ("spared", "hold", "exempt by rule spared"),
        ("mirror", "hold", "exempt, as mirror pods"),
        ("elsewhere", "hold", "no agent is ready on node other"),
        ("held", "hold", "held until every consumer has acknowledged"),
        ("held", "ttl", "waits for the hold to end"),
        (
            "orphan",
            "hold",
            "held for gone, which is no longer configured",
        ),
        (
            "owned",
            "ttl",
            "waits for its owner, TaskRun build, which has not finished",
        ),
        ("missed", "ttl", "waits for afterMissedAck"),
        ("typo", "ttl", "suspended, because an invalid annotation"),
        (
            "pulling",
            "pending",
            "(ImagePull: no such image), and will be failed in 2",
        ),
    ];
    let why =
        |name| serde_json::from_str::<Value>(&status(&[name, "-o", "json"])).unwrap()["why"].take();
    for (name, feature, reason) in cases {
        assert!(
            why(name)[feature]["message"]
                .as_str()
                .unwrap()
                .contains(reason),
            "{name}: {}",
            why(name)
        );
        assert!(status(&[name]).contains(reason), "{}", status(&[name]));
    }
    assert_eq!(
        (
            &why("held")["hold"]["source"],
            &why("pulling")["pending"]["source"]
        ),
        (&json!("rule batch"), &json!("rule strict"))
    );
    assert!(
        (1700.0..=1800.0)
            .contains(&(harness::seconds_of(&why("pulling")["pending"]["at"]) - now()))
    );
    assert!(
        status(&["forbidden"])
            .contains("podhold.io/pending-action: annotations.allow in podhold's configuration does not list pending")
    );

    let other = env.cluster.workspace.write("other.yaml", "hold: [{}]");
    assert!(
        status(&["plain", "--config", other.to_str().unwrap()])
            .contains("but this is not the installed configuration")
    );

    let reader = env
        .cluster
        .account("reader", "--resource=pods --verb=get,list");
    let limited = run(podhold(&reader).args(["status", "-n", &env.namespace, "held"])).ok();
    assert!(
        limited.contains("held until every consumer")
            && limited.contains("cannot read the installed one"),
        "{limited}"
    );
}

#[test]
fn check_finds_a_hold_that_its_agent_has_not_ended() {
    let env = TestEnv::with_all_pods();
    play_agent(&TestEnv::on(&env.cluster), &env.node);
    for (name, node) in [("overdue", env.node.as_str()), ("blocks-nothing", "other")] {
        let uid = env.create(
            name,
            json!({"metadata": {"finalizers": [pods::FINALIZER]}, "spec": {"nodeName": node}}),
        );
        let stopped = json!({"v": 1, "uid": uid, "at": harness::timestamp(now() - 3600.0)});
        env.edit(
            name,
            json!({"annotations": {"podhold.io/state.stopped": stopped.to_string()}}),
        );
        env.finish(name);
    }
    let output = env.podhold(&["check"]);
    assert!(
        output.code == Some(1)
            && output
                .stdout
                .contains(&format!("1 hold overdue: {}/overdue", env.namespace)),
        "{output:?}"
    );
}

#[test]
fn a_removal_that_keeps_being_refused_is_shown_on_the_pod_and_by_check_until_it_ends() {
    let env = TestEnv::with_all_pods();
    play_agent(&TestEnv::on(&env.cluster), &env.node);
    let rights = "--verb=get,list,watch,create,patch --resource=pods/status,events";
    let kubeconfig = env.cluster.account("agent", rights);
    let may_read = "kubectl create clusterrole read --verb=get,list,watch --resource=pods
        kubectl create clusterrolebinding read --clusterrole=read --serviceaccount=default:agent";
    env.cluster.shell(may_read).ok();
    let rules = "ttl: [{afterSuccess: 0s}]\npending: [{causes: {InvalidImage: {timeout: 0s, action: fail}}}]";
    let agent = env
        .unstarted_agent(rules)
        .env("KUBECONFIG", kubeconfig)
        .start();
    env.create("finished", json!({}));
    env.finish("finished");
    env.create("stuck", json!({}));
    env.set_status("stuck", pods::waiting("InvalidImageName", "bad"));
    let refusal = |name| pods::condition(&env.get(name), "podhold.io/Refused").cloned();
    for (name, reason, verb) in [
        ("finished", "Delete", "cannot delete"),
        ("stuck", "Fail", "cannot patch"),
    ] {
        let condition = until("the pod shows it", || refusal(name));
        assert!(
            condition["reason"] == reason && condition["message"].as_str().unwrap().contains(verb),
            "{condition}"
        );
        assert!(env.wait_for_event(name, "RemovalRefused").contains(verb));
        assert!(
            env.podhold(&["status", "-A"])
                .ok()
                .contains(&format!("{reason}Refused"))
        );
        let check = env.podhold(&["check"]);
        let names_it = |line: &str| {
            ["FAILED", "refusals", name, verb]
                .iter()
                .all(|word| line.contains(word))
        };
        assert!(
            check.code == Some(1) && check.stdout.lines().any(names_it),
            "{check:?}"
        );
    }
    agent.wait_for_metric("refused_pods", 2);

    env.set_status("stuck", pods::started());
    agent.reconfigure("ttl: [{afterSuccess: 1h}]");
    until("neither shows it", || {
        refusal("finished").or(refusal("stuck")).is_none()
    });
    assert!(
        !env.podhold(&["check"]).stdout.contains("refusals") && agent.metric("refused_pods") == 0.0
    );
}
