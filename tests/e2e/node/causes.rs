//! With a real kubelet and scheduler: stuck pods whose status misleads, and healthy ones that look stuck.

use harness::{NODE, Registry, RegistryState, TestEnv, Value, json, pods, until};

const CONFIG: &str = "pending:
  - {match: {labelSelector: unarmed}, skip: true}
  - {match: {labelSelector: app=web}, timeout: 5m, causes: {InvalidImage: {timeout: 0s, action: fail}}}
  - {timeout: 3s, action: fail}";

/// The cases share one node, since starting one takes longer than any of them.
#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_cause_is_right_and_no_healthy_pod_is_failed() {
    let first = TestEnv::with_node();
    let _daemons = (first.agent(CONFIG), first.sweeper("1s", CONFIG));
    let cases: [fn(&TestEnv); 5] = [
        replica_set,
        second_pull,
        device_claim,
        volume_claims,
        sidecar_probe,
    ];
    std::thread::scope(|threads| {
        for case in cases {
            let env = TestEnv::on(&first.cluster);
            threads.spawn(move || case(&env));
        }
    });
}

fn unbound(spec: Value) -> Value {
    json!({"spec": pods::merge(spec, json!({"nodeName": ""}))})
}

#[track_caller]
fn wait_until_failed(env: &TestEnv, name: &str, cause: &str, words: &str) {
    let pod = env.wait_for(name, "is being failed", |pod| {
        pods::phase(pod) == "Failed" || pod["spec"]["activeDeadlineSeconds"] == 1
    });
    assert!(
        pods::stuck(&pod) == Some(cause) && pods::stuck_message(&pod).contains(words),
        "{pod}"
    );
    assert_eq!(
        pods::stuck(&env.wait_for_phase(name, "Failed")),
        Some(cause)
    );
}

fn replica_set(env: &TestEnv) {
    env.kubectl(&[
        "create",
        "deployment",
        "web",
        "--replicas=3",
        "--image=localhost/Bad/web:1",
    ])
    .ok();
    let all = || env.api.items(&env.collection("pods"));
    let is_spared = |pod: &&Value| {
        pods::stuck(pod) == Some("InvalidImage")
            && pods::stuck_message(pod).contains("not failed: its owner")
    };
    until("three pods are flagged", || {
        all().iter().filter(is_spared).count() == 3
    });
    env.wait_until_idle();
    assert!(
        all().len() == 3
            && all()
                .iter()
                .all(|pod| pod["spec"]["activeDeadlineSeconds"].is_null())
    );
}

fn second_pull(env: &TestEnv) {
    let registry = Registry::start(&env.cluster.workspace);
    let container =
        json!({"name": "main", "image": registry.image, "command": ["/busybox", "true"]});
    env.create(
        "big",
        json!({"metadata": {"labels": {"unarmed": ""}}, "spec": {"containers": [container]}}),
    );
    let shows_error = |pod: &Value| {
        pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]
            .as_str()
            .is_some_and(|reason| reason.contains("ImagePull"))
    };
    env.wait_for("big", "has failed to pull", shows_error);
    registry.set_state(RegistryState::Slow);
    until("the next pull is under way", || {
        registry.state() == RegistryState::Stalling
            && env.events("big", "Pulling")[0]["count"].as_u64()
                > env.events("big", "Failed")[0]["count"].as_u64()
    });

    env.edit("big", json!({"labels": {"unarmed": null}}));
    let pod = env.wait_for("big", "is flagged", |pod| pods::stuck(pod).is_some());
    assert!(
        shows_error(&pod)
            && pods::stuck(&pod) == Some("Slow")
            && pods::stuck_message(&pod).starts_with("Pulling"),
        "{pod}"
    );
    env.wait_until_idle();
    registry.set_state(RegistryState::Up);
    let pod = env.wait_for("big", "ends unflagged", |pod| {
        pods::has_stopped(pod) && pods::stuck(pod).is_none()
    });
    assert_eq!(pods::phase(&pod), "Succeeded");
}

fn device_claim(env: &TestEnv) {
    const API: &str = "/apis/resource.k8s.io/v1";
    if env.api.get(API).status == 404 {
        return harness::say("Before Kubernetes 1.34 the cause Device is not tried.");
    }
    let pool = json!({"name": "p", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": "gpu.example.com", "nodeName": NODE, "pool": pool, "devices": [{"name": "g0"}]});
    let claim =
        json!({"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu"}}]}});
    let claims = format!("namespaces/{}/resourceclaims", env.namespace);
    for (resource, spec) in [
        ("deviceclasses", json!({})),
        ("resourceslices", slice),
        (&claims, claim),
    ] {
        env.api
            .post(
                &format!("{API}/{resource}"),
                &json!({"metadata": {"name": "gpu"}, "spec": spec}),
            )
            .ok();
    }
    let container = pods::merge(
        pods::container("main", "true"),
        json!({"resources": {"claims": [{"name": "g"}]}}),
    );
    env.create(
        "train",
        unbound(json!({"resourceClaims": [{"name": "g", "resourceClaimName": "gpu"}], "containers": [container]})),
    );
    env.create(
        "no-template",
        unbound(json!({"resourceClaims": [{"name": "g", "resourceClaimTemplateName": "absent"}]})),
    );
    wait_until_failed(env, "train", "Device", "gpu.example.com");
    wait_until_failed(env, "no-template", "Device", "absent");
}

fn volume_claims(env: &TestEnv) {
    let too_big = pods::merge(
        pods::container("main", "true"),
        json!({"resources": {"requests": {"cpu": "999"}}}),
    );
    let cases = [
        (
            "no-driver",
            "disk.example.com",
            json!({}),
            "Volume",
            "\"no-driver\" waits for",
        ),
        (
            "no-disk",
            "kubernetes.io/no-provisioner",
            json!({}),
            "Volume",
            "persistent volumes to bind",
        ),
        (
            "no-room",
            "disk.example.com",
            json!({"containers": [too_big]}),
            "Unschedulable",
            "Insufficient cpu",
        ),
    ];
    for (name, provisioner, spec, ..) in &cases {
        let class = json!({"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
        env.api
            .post("/apis/storage.k8s.io/v1/storageclasses", &class)
            .ok();
        let claim = json!({"storageClassName": name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        env.api
            .post(
                &env.collection("persistentvolumeclaims"),
                &json!({"metadata": {"name": name}, "spec": claim}),
            )
            .ok();
        let volumes =
            json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]});
        env.create(name, unbound(pods::merge(volumes, spec.clone())));
    }
    for (name, .., cause, words) in &cases {
        wait_until_failed(env, name, cause, words);
    }
}

fn sidecar_probe(env: &TestEnv) {
    let sidecar = |failure_threshold: u32| {
        let command = ["sh", "-c", "echo no certificate yet; false"];
        let probe = json!({"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": failure_threshold});
        let container = pods::container("proxy", "trap 'exit 0' TERM; sleep 9999 & wait");
        json!({"spec": {"initContainers": [pods::merge(container, json!({"restartPolicy": "Always", "startupProbe": probe}))]}})
    };
    env.create("patient", sidecar(9999));
    env.create("killed", sidecar(4));
    wait_until_failed(env, "killed", "InitFailing", "no certificate yet");
    env.wait_for("patient", "is not flagged in its first try", |pod| {
        pods::stuck(pod).is_none()
    });
    assert!(env.get("patient")["spec"]["activeDeadlineSeconds"].is_null());
}
