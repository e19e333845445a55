use harness::{TestEnv, Value, json, pods, until};

use crate::node::holds::mounting;

/// Pods that a real kubelet cannot start: name, spec, cause, and a part of the kubelet's message.
pub fn broken_pods() -> [(&'static str, Value, &'static str, &'static str); 5] {
    let main = |overlay: Value| json!({"containers": [pods::merge(pods::container("main", "sleep 9999"), overlay)]});
    let secret = json!({"env": [{"name": "X", "valueFrom": {"secretKeyRef": {"name": "late", "key": "x"}}}]});
    let volume = json!({"volumes": [{"name": "v", "configMap": {"name": "absent"}}], "containers": [mounting()]});
    [
        (
            "bad-name",
            main(json!({"image": "Bad::Name"})),
            "InvalidImage",
            "Bad::Name",
        ),
        (
            "bad-pull",
            main(json!({"image": "127.0.0.1:1/absent:1", "imagePullPolicy": "Always"})),
            "ImagePull",
            "127.0.0.1:1/absent",
        ),
        (
            "no-secret",
            main(secret),
            "ContainerConfig",
            "secret \"late\" not found",
        ),
        (
            "no-volume",
            volume,
            "Volume",
            "configmap \"absent\" not found",
        ),
        (
            "bad-init",
            json!({"restartPolicy": "OnFailure", "initContainers": [pods::container("setup", "exit 3")]}),
            "InitFailing",
            "setup",
        ),
    ]
}

pub fn take_network_away(env: &TestEnv) {
    env.cluster.node.as_ref().unwrap().set_network(false);
    until("the node has no network", || {
        env.api
            .get(&format!("/api/v1/nodes/{}", env.node))
            .text
            .contains("NetworkPluginNotReady")
    });
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn each_kind_of_stuck_pod_is_flagged_with_its_cause() {
    let env = TestEnv::with_node();
    let _agent = env.agent("pending: [{timeout: 3s}]");
    let assert_flagged = |name: &str, cause: &str, words: &str| {
        let pod = env.wait_for(name, &format!("is flagged {cause}"), |pod| {
            pods::stuck(pod) == Some(cause)
        });
        let condition = pods::condition(&pod, "podhold.io/Stuck").unwrap();
        assert!(
            condition["reason"] == cause && condition["message"].as_str().unwrap().contains(words),
            "{condition}"
        );
        let names_it = |event: &Value| event["message"].as_str().unwrap().starts_with(cause);
        until("an Event names the cause", || {
            env.events(name, "StuckPending").iter().any(names_it)
        });
    };
    env.create(
        "long-init",
        json!({"spec": {"initContainers": [pods::container("setup", "sleep 9999")]}}),
    );
    env.wait_for("long-init", "runs its init container", |pod| {
        pod["status"]["initContainerStatuses"][0]["state"]["running"].is_object()
    });
    for (name, spec, ..) in broken_pods() {
        env.create(name, json!({"spec": spec}));
    }
    for (name, _, cause, words) in broken_pods() {
        assert_flagged(name, cause, words);
    }
    assert_eq!(pods::stuck(&env.get("long-init")), None);

    env.api
        .post(
            &env.collection("secrets"),
            &json!({"metadata": {"name": "late"}, "stringData": {"x": "1"}}),
        )
        .ok();
    env.wait_for("no-secret", "starts and is unflagged", |pod| {
        pods::phase(pod) == "Running" && pods::stuck(pod).is_none()
    });

    take_network_away(&env);
    env.create("no-network", json!({}));
    assert_flagged("no-network", "Network", "network");
}
