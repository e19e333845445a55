//! The values that fit the chart to a platform. Every node-tier cluster limits the critical classes as GKE does.

use harness::{TestEnv, Value, json, now, pods, timestamp, until};

use crate::chart::rendering::{find, render};

fn pod_spec<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    &find(objects, kind, name)["spec"]["template"]["spec"]
}

#[test]
fn labels_a_digest_a_log_level_and_volumes_reach_every_place_and_change_no_selector() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let own = json!({
        "podLabels": {"tier": "007", "app.kubernetes.io/component": "forged"},
        "extraVolumes": [{"name": "more", "emptyDir": {}}], "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
    });
    let on = json!({"enabled": true, "labels": {"team": "monitoring"}});
    let plain = render(json!({}));
    let objects = render(json!({
        "image": {"digest": digest}, "logLevel": "debug", "commonLabels": {"team": "a", "app.kubernetes.io/name": "forged"},
        "agent": own, "sweeper": own, "monitoring": {"podMonitor": on},
    }));
    for object in &objects {
        let templates = [object, &object["spec"]["template"]]
            .into_iter()
            .filter(|part| part["metadata"].is_object());
        for labels in templates.map(|part| &part["metadata"]["labels"]) {
            assert_eq!(
                labels["team"],
                if object["kind"] == "PodMonitor" {
                    "monitoring"
                } else {
                    "a"
                },
                "{object}"
            );
            assert!(!labels.to_string().contains("forged"), "{object}");
        }
        let image = object["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
        assert!(image.is_none_or(|image| image.ends_with(&format!("@{digest}"))));
    }
    for (kind, name) in [
        ("DaemonSet", "podhold-agent"),
        ("Deployment", "podhold-sweeper"),
    ] {
        let spec = &find(&objects, kind, name)["spec"];
        let pod = pod_spec(&objects, kind, name);
        assert_eq!(
            spec["selector"],
            find(&plain, kind, name)["spec"]["selector"]
        );
        assert_eq!(spec["template"]["metadata"]["labels"]["tier"], "007");
        let has = |list: &Value, item: &Value| list.as_array().unwrap().contains(item);
        assert!(
            has(&pod["volumes"], &own["extraVolumes"][0])
                && has(
                    &pod["containers"][0]["volumeMounts"],
                    &own["extraVolumeMounts"][0]
                )
        );
        assert!(has(
            &pod["containers"][0]["env"],
            &json!({"name": "PODHOLD_LOG_LEVEL", "value": "debug"})
        ));
    }
}

#[test]
fn the_openshift_example_changes_the_selinux_type_and_nothing_else() {
    let security = |values: Value| {
        pod_spec(&render(values), "DaemonSet", "podhold-agent")["containers"][0]["securityContext"]
            .clone()
    };
    let [example, _] = harness::blocks("docs/install.md", "Platforms");
    let expected =
        json!({"runAsUser": 0, "runAsNonRoot": false, "seLinuxOptions": {"type": "spc_t"}});
    assert_eq!(
        security(harness::yaml(&example)),
        pods::merge(security(json!({})), expected)
    );
}

#[test]
fn the_quota_and_the_budget_are_there_only_where_they_are_of_use() {
    let has =
        |kind: &str, values: Value| render(values).iter().any(|object| object["kind"] == kind);
    let unprioritized = json!({"priorityClassName": ""});
    assert!(
        has("ResourceQuota", json!({}))
            && !has(
                "ResourceQuota",
                json!({"priorityQuota": {"enabled": false}})
            )
    );
    assert!(!has(
        "ResourceQuota",
        json!({"agent": unprioritized, "sweeper": unprioritized})
    ));
    assert!(
        has("PodDisruptionBudget", json!({"sweeper": {"replicas": 2}}))
            && !has("PodDisruptionBudget", json!({}))
    );
}

#[test]
fn values_from_before_a_default_existed_still_keep_agents_off_virtual_nodes() {
    let affinity =
        |values: Value| pod_spec(&render(values), "DaemonSet", "podhold-agent")["affinity"].clone();
    assert_eq!(
        affinity(json!({"agent": {"excludedNodes": null}})),
        affinity(json!({}))
    );
}

#[test]
fn agents_avoid_virtual_nodes_and_a_rollout_stops_at_one_that_does_not_stay_ready() {
    let env = TestEnv::alone();
    env.cluster.start_controller_manager("daemonset");
    let nodes = [
        ("a", json!({"pool": "x"})),
        ("b", json!({"pool": "y"})),
        ("c", json!({"pool": "z"})),
        (
            "fargate",
            json!({"pool": "x", "eks.amazonaws.com/compute-type": "fargate"}),
        ),
        ("virtual", json!({"pool": "y", "type": "virtual-kubelet"})),
    ];
    for (name, labels) in nodes {
        let labels = pods::merge(labels, json!({"kubernetes.io/os": "linux"}));
        env.api
            .post(
                "/api/v1/nodes",
                &json!({"metadata": {"name": name, "labels": labels}}),
            )
            .ok();
    }
    let terms = ["x", "y"].map(
        |pool| json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]}),
    );
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let values = json!({"agent": {"affinity": affinity, "minReadySeconds": 600}, "sweeper": {"replicas": 2}});
    env.cluster.helm_install(values.clone()).ok();
    let status = || {
        env.api
            .get("/apis/apps/v1/namespaces/podhold/daemonsets/podhold-agent")
            .ok()["status"]
            .take()
    };
    let make_ready = |since: f64| {
        let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": timestamp(since)}]});
        for pod in env
            .api
            .items("/api/v1/namespaces/podhold/pods?fieldSelector=status.phase=Pending")
        {
            let name = pod["metadata"]["name"].as_str().unwrap();
            env.api.patch(
                &format!("/api/v1/namespaces/podhold/pods/{name}/status"),
                &json!({"status": ready}),
            );
        }
        status()
    };
    until("two agents are available", || {
        make_ready(now() - 3600.0)["numberAvailable"] == 2
    });
    assert_eq!(status()["desiredNumberScheduled"], 2);

    env.cluster
        .helm_install(pods::merge(values, json!({"logLevel": "debug"})))
        .ok();
    let rolling = until("a new agent is ready", || {
        Some(make_ready(now())).filter(|status| {
            status["observedGeneration"] == 2
                && status["numberReady"] == 2
                && status["numberAvailable"] != 2
        })
    });
    assert_eq!(
        (
            &rolling["updatedNumberScheduled"],
            &rolling["numberAvailable"]
        ),
        (&json!(1), &json!(1))
    );
    assert_eq!(
        find(&render(json!({})), "DaemonSet", "podhold-agent")["spec"]["minReadySeconds"],
        10
    );
}
