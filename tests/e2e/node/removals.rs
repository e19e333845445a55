use harness::{PlayedOwner, TestEnv, Value, blocks, json, pods, until, until_within, yaml};

use crate::node::pending::{broken_pods, take_network_away};

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn every_kind_of_stuck_pod_fails_and_stays_failed() {
    let env = TestEnv::with_node();
    let [_, bad_image, _] = blocks("docs/workloads.md", "Failing stuck pods");
    let agent = env.agent(&bad_image);
    // A registry that takes the connection and never answers.
    let registry = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/slow:1", registry.local_addr().unwrap());
    let since = env.api.get(&env.collection("pods")).ok()["metadata"]["resourceVersion"].take();
    env.create(
        "slow-pull",
        json!({"spec": {"containers": [{"name": "main", "image": image}]}}),
    );
    for (name, spec, ..) in broken_pods() {
        env.create(
            name,
            pods::merge(pods::of_workflow(), json!({"spec": spec})),
        );
    }
    env.wait_for_phase("bad-name", "Failed");
    until("the pull has begun", || {
        !env.events("slow-pull", "Pulling").is_empty()
    });
    agent.wait_for_metric("pending_actions_total{action=\"fail\"", 1);
    assert_eq!(
        agent.metric("pending_actions_total"),
        2.0,
        "one flag and one fail"
    );
    drop(registry);
    env.delete("slow-pull");

    agent.reconfigure("pending: [{timeout: 2s, action: fail}]");
    for (name, _, cause, _) in broken_pods() {
        let pod = until_within(240, "it fails", || {
            Some(env.get(name)).filter(|pod| pods::phase(pod) == "Failed")
        });
        assert!(
            pod["status"]["message"].is_string() && pods::stuck(&pod) == Some(cause),
            "{pod}"
        );
    }
    env.cluster.node.as_ref().unwrap().restart_kubelet();
    env.create("last", json!({}));
    let mut failed = std::collections::BTreeSet::new();
    let history = env.api.watch(&format!(
        "{}?watch=1&timeoutSeconds=90&resourceVersion={}",
        env.collection("pods"),
        since.as_str().unwrap()
    ));
    let last = history.map(|mut event| event["object"].take()).find(|pod| {
        if pods::phase(pod) == "Failed" {
            failed.insert(pods::uid(pod).to_owned());
        }
        assert!(
            !failed.contains(pods::uid(pod)) || pods::phase(pod) == "Failed",
            "came back: {pod}"
        );
        pod["metadata"]["name"] == "last" && pods::phase(pod) == "Succeeded"
    });
    assert!(last.is_some() && failed.len() >= 5);
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn pods_on_a_node_with_no_network_make_way_for_their_owners_next_try() {
    let env = TestEnv::with_node();
    let for_web = "pending:\n  - {match: {ownerKinds: [ReplicaSet]}, causes: {Network: {timeout: 10s, action: delete}}}";
    let [_, _, no_network] = blocks("docs/workloads.md", "Failing stuck pods");
    let config = no_network.replace("pending:", for_web);
    take_network_away(&env);
    let template = env.manifest(
        "",
        json!({"metadata": {"name": null, "labels": {"app": "web"}}, "spec": {"restartPolicy": "Always"}}),
    );
    let set = json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}});
    env.api
        .post(
            &format!("/apis/apps/v1/namespaces/{}/replicasets", env.namespace),
            &set,
        )
        .ok();
    let job = json!({"metadata": {"name": "etl"}, "spec": {"template": env.manifest("", json!({"metadata": null}))}});
    env.api
        .post(
            &format!("/apis/batch/v1/namespaces/{}/jobs", env.namespace),
            &job,
        )
        .ok();
    let labelled = |selector: &str| {
        env.api.items(&format!(
            "{}?labelSelector={selector}",
            env.collection("pods")
        ))
    };
    let first_web = until("the ReplicaSet has a pod", || labelled("app=web").pop());

    let sweeper = env.sweeper("1s", &config);
    let is_failed =
        |pod: &Value| pods::phase(pod) == "Failed" && pods::stuck(pod) == Some("Network");
    until("the sweeper has failed the Job's pod", || {
        labelled("job-name=etl").iter().any(is_failed)
    });
    until("the web pod is replaced", || {
        labelled("app=web")
            .iter()
            .any(|pod| pods::uid(pod) != pods::uid(&first_web))
    });
    let names_the_rule = |line: &Value| line["cause"] == "Network" && line["rule"] == "pending[0]";
    until("the delete is logged", || {
        sweeper
            .logged("deleted: it was stuck")
            .iter()
            .any(names_the_rule)
    });
    drop(sweeper);

    let agent = env.agent(&config);
    until("the agent does the same", || {
        agent.metric("pending_actions_total{action=\"fail\"") >= 1.0
    });
    env.cluster.node.as_ref().unwrap().set_network(true);
    env.kubectl(&[
        "wait",
        "--for=condition=Complete",
        "--timeout=120s",
        "job/etl",
    ])
    .ok();
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn with_the_charts_rights_ttl_keeps_a_jobs_counts_right_and_waits_for_a_task_run_and_a_bad_image_fails()
 {
    let env = TestEnv::with_node();
    env.cluster.load_podhold_image();
    let [_, bad_image, _] = blocks("docs/workloads.md", "Failing stuck pods");
    let config = pods::merge(
        yaml(&bad_image),
        json!({"hold": [{"delay": "1ms"}], "ttl": [{"match": {"ownerKinds": ["Job", "TaskRun"]}, "afterCompletion": "0s"}]}),
    );
    env.cluster.helm_install(json!({"config": config})).ok();
    env.create(
        "bad-name",
        pods::merge(pods::of_workflow(), json!({"spec": broken_pods()[0].1})),
    );
    let task = PlayedOwner::create(&env, "tekton.dev/v1", "TaskRun", "task");
    env.create("task-pod", pods::owned_by(&task.object));
    env.wait_for_phase("task-pod", "Succeeded");

    let spec = json!({"completions": 8, "parallelism": 8, "completionMode": "Indexed", "backoffLimitPerIndex": 0});
    env.create_job(
        "mixed",
        spec,
        pods::running("[ $JOB_COMPLETION_INDEX -ge 3 ]"),
    );
    env.kubectl(&[
        "wait",
        "--for=condition=Failed",
        "--timeout=120s",
        "job/mixed",
    ])
    .ok();
    until("its pods are deleted", || {
        env.api
            .items(&format!(
                "{}?labelSelector=job-name=mixed",
                env.collection("pods")
            ))
            .is_empty()
    });
    assert_eq!(
        env.kubectl(&[
            "get",
            "job/mixed",
            "-ojsonpath={.status.succeeded} {.status.failed}"
        ])
        .ok(),
        "5 3"
    );
    env.wait_for_phase("bad-name", "Failed");
    assert!(env.get("task-pod")["metadata"]["deletionTimestamp"].is_null());
    task.set_condition("Succeeded", "True");
    env.wait_until_gone("task-pod");
}
