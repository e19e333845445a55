//! `podhold check` finds each fault of a real install.

use harness::{
    Http, NODE_ADDRESS, TestEnv, Value, json, podhold, pods, run, shipper::shipper_pod, until,
};

fn check(env: &TestEnv) -> (Option<i32>, Vec<Value>) {
    let output = env.podhold(&["check", "-o", "json"]);
    (
        output.code,
        serde_json::from_str::<Value>(&output.stdout).unwrap()["checks"]
            .as_array()
            .unwrap()
            .clone(),
    )
}

#[track_caller]
fn wait_for_failure(env: &TestEnv, name: &str, words: &str) {
    until(&format!("{name} fails with {words:?}"), || {
        let (code, findings) = check(env);
        let is_it = |finding: &Value| {
            finding["check"] == name
                && finding["result"] == "failed"
                && finding["message"].as_str().unwrap().contains(words)
        };
        findings
            .iter()
            .any(|finding| is_it(finding) && finding["fix"].is_string())
            && code == Some(1)
    });
}

fn mount(env: &TestEnv, workload: &str, volume: Value) {
    let patch = json!({"spec": {"template": {"spec": {"volumes": [volume]}}}});
    env.kubectl(&[
        "--namespace=podhold",
        "patch",
        workload,
        "--patch",
        &patch.to_string(),
    ])
    .ok();
}

/// The faults share one install, since an install takes longer than any of them.
#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn check_finds_each_fault_and_status_names_the_rate_limit() {
    let env = TestEnv::with_node();
    let kubectl = |args: &str| {
        env.cluster
            .shell(&format!("kubectl -n podhold {args}"))
            .ok()
    };
    wait_for_failure(&env, "install", "no agent and no sweeper");
    env.cluster.shell("kubectl create namespace podhold").ok();
    kubectl("create secret generic tokens --from-literal=a=right");
    env.cluster.load_podhold_image();
    let config = json!({
        "consumers": {
            "a": {"tokenFile": "/etc/podhold/tokens/a"},
            "cache": {"label": "cached"},
            "logs": {"checkpoint": {"format": "fluent-bit", "path": "/var/log/typo.db"}},
        },
        "hold": [
            {"match": {"labelSelector": "shipped"}, "waitFor": ["logs"], "ackTimeout": "9m"},
            {"match": {"labelSelector": "hasty"}, "waitFor": ["cache"], "ackTimeout": "3s"},
        ],
        "ttl": [{"match": {"labelSelector": "tidy"}, "afterSuccess": "0s"}],
        "pending": [{"match": {"labelSelector": "stuck"}, "timeout": "1s"}],
        "limits": {"removalsPerMinute": 1},
    });
    let values = json!({"config": config, "tokens": {"existingSecret": "tokens"}, "configCheck": {"enabled": false}});
    env.cluster.helm_install(values).ok();
    until("all is well", || {
        env.podhold(&["check"])
            .stdout
            .ends_with("podhold is working.\n")
    });
    let helm_test = || {
        env.cluster
            .shell("helm test --logs --namespace podhold podhold")
    };
    assert!(
        helm_test()
            .ok()
            .split_once("POD LOGS: podhold-test")
            .unwrap()
            .1
            .contains("podhold is working.")
    );

    for name in ["first", "second"] {
        env.create(name, json!({"metadata": {"labels": {"tidy": ""}}}));
    }
    until("status names the rate limit", || {
        let explained = |name| env.podhold(&["status", "-n", &env.namespace, name]).stdout;
        ["first", "second"]
            .iter()
            .any(|name| explained(name).contains("waits for the rate limit"))
    });

    let unplaceable = json!({"nodeName": null, "nodeSelector": {"none": "such"}});
    env.create(
        "stuck",
        json!({"metadata": {"labels": {"stuck": ""}}, "spec": unplaceable}),
    );
    let check_in = |namespace: &str| env.podhold(&["check", "-n", namespace]).stdout;
    let stuck = format!(
        "1 pod stuck in Pending: {}/stuck (Unschedulable)",
        env.namespace
    );
    until(&stuck, || check_in(&env.namespace).contains(&stuck));
    assert!(check_in("podhold").contains(&stuck));
    assert!(check_in("default").contains("no pod is stuck in Pending"));

    // The latest pod is not the only one that counts.
    for (name, labels) in [
        ("missed", json!({"hasty": ""})),
        ("cached", json!({"hasty": "", "cached": "yes"})),
    ] {
        env.create(name, json!({"metadata": {"labels": labels}}));
        env.wait_for(name, "is released", |pod| {
            !pods::state(pod, "Released").is_null()
        });
    }
    wait_for_failure(
        &env,
        "consumers",
        "cache missed 1 of 2 holds in the last 15 minutes, on test-node",
    );
    assert!(
        env.podhold(&["check"])
            .stdout
            .contains("gives these pods the label cached")
    );
    let wait_for_shipper = |words: &str| {
        let line = format!("{}/fluent-bit {words}", env.namespace);
        until(&line, || env.podhold(&["check"]).stdout.contains(&line));
    };
    let never_ends = pods::container("init", "trap exit TERM; sleep 9999 & wait");
    env.create(
        "fluent-bit",
        pods::merge(
            shipper_pod(),
            json!({"spec": {"initContainers": [never_ends]}}),
        ),
    );
    wait_for_shipper("is not running on test-node");
    kubectl(&format!(
        "delete pod --namespace {} fluent-bit",
        env.namespace
    ));
    env.create("fluent-bit", shipper_pod());
    wait_for_shipper(
        "on 1 node: it mounts the log folders, and has not been seen to read a log yet",
    );
    kubectl(&format!(
        "delete pod --namespace {} fluent-bit",
        env.namespace
    ));
    let wait_for_words =
        |words: &str| until(words, || env.podhold(&["check"]).stdout.contains(words));
    wait_for_words("no log shipper on test-node");

    // As with Docker, whose logs are links into its own folder.
    let uid = env.create("linked", pods::running("echo hello; sleep 9999"));
    env.wait_for_phase("linked", "Running");
    let node = env.cluster.node.as_ref().unwrap();
    let log = node.path(&format!(
        "/var/log/pods/{}_linked_{uid}/main/0.log",
        env.namespace
    ));
    std::fs::remove_file(&log).unwrap();
    std::os::unix::fs::symlink("/var/lib/docker/containers/0-json.log", &log).unwrap();
    env.edit("linked", json!({"annotations": {"podhold.io/delay": "0s"}}));
    wait_for_words(
        "some logs on test-node could not be opened, so they were not kept and count as unknown: they are symbolic links",
    );
    env.create("fluent-bit", shipper_pod());
    kubectl("create configmap older --from-literal=config.yaml={}");
    mount(
        &env,
        "deployment/podhold-sweeper",
        json!({"name": "config", "configMap": {"name": "older"}}),
    );
    until("the process that is behind is named", || {
        env.podhold(&["check"])
            .stdout
            .contains("an older configuration still runs in 1 of 2 pods: podhold-sweeper-")
    });

    let hook = Http::new(format!("http://{NODE_ADDRESS}:9740"));
    let ack = json!({"consumer": "a", "uid": "u"});
    assert_eq!(hook.with_token("wrong").post("/v1/acks", &ack).status, 401);
    wait_for_failure(
        &env,
        "consumers",
        "the requests of a are refused on test-node",
    );
    assert_eq!(helm_test().code, Some(1));
    env.create(
        "job",
        pods::merge(
            pods::running("echo hello"),
            json!({"metadata": {"labels": {"shipped": ""}}}),
        ),
    );
    wait_for_failure(&env, "consumers", "the checkpoint of logs cannot be read: ");

    let check_with = |account: &str, resources: &str, expected_unchecked: &[&str]| {
        let rights = format!("--resource={resources} --verb=get,list");
        let output = run(podhold(&env.cluster.account(account, &rights)).arg("check")).stdout;
        let unchecked: Vec<_> = output
            .lines()
            .filter_map(|line| line.strip_prefix("unchecked")?.split_whitespace().next())
            .collect();
        assert_eq!(unchecked, expected_unchecked, "{output}");
        output
    };
    check_with(
        "pods-only",
        "pods",
        &[
            "nodes",
            "metrics",
            "configuration",
            "consumers",
            "autoscaler",
        ],
    );
    let limited = check_with(
        "reader",
        "pods,events",
        &["nodes", "metrics", "configuration", "autoscaler"],
    );
    assert!(limited.contains("typo.db"), "{limited}");

    kubectl(r#"patch configmap podhold-config -p '{"data": {"config.yaml": "holds: []"}}'"#);
    wait_for_failure(&env, "configuration", "did you mean hold?");
    until("the agent's own word is enough", || {
        let scraper = env
            .cluster
            .account("scraper", "--resource=pods,pods/proxy --verb=get,list");
        run(podhold(&scraper).arg("check"))
            .stdout
            .contains("the latest reload failed in podhold-")
    });
    kubectl("set env daemonset/podhold-agent PODHOLD_DRY_RUN=true");
    wait_for_failure(&env, "dry-run", "a dry run is on");
    wait_for_failure(&env, "agents", "has crashed, with exit code 1: ");
    mount(
        &env,
        "daemonset/podhold-agent",
        json!({"name": "tokens", "secret": {"secretName": "typo", "optional": false}}),
    );
    kubectl("delete pod -l app.kubernetes.io/component=agent");
    wait_for_failure(&env, "agents", "secret \"typo\" not found");
    kubectl("scale deployment/podhold-sweeper --replicas=0");
    wait_for_failure(&env, "sweeper", "there is no sweeper");
}
