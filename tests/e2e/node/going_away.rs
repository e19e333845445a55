//! The chart on a real node that is drained as Karpenter does it, and what the commands say of nodes that go.

use std::time::Duration;

use harness::shipper::{PlayedKind, PlayedSettings, PlayedTailer, shipper_pod};
use harness::{
    Backend, DO_NOT_DISRUPT, PlayedKarpenter, TestEnv, Value, blocks, json, now, pods, until, yaml,
};

use super::log_stories::{install, metric};

const LINES: usize = 10;

/// Takes values of Fluent Bit's chart.
fn start_shipper_pod(env: &TestEnv, name: &str, values: &Value) {
    let mut pod = shipper_pod();
    pod["spec"]["containers"][0]["lifecycle"] = values["lifecycle"].clone();
    pod["spec"]["terminationGracePeriodSeconds"] = values["terminationGracePeriodSeconds"].clone();
    env.create(name, pod);
    env.wait_for_phase(name, "Running");
}

/// It scans only when it is told to.
fn start_tailer(env: &TestEnv) -> (PlayedTailer, Backend) {
    let backend = Backend::start();
    let settings = PlayedSettings {
        kind: PlayedKind::FluentBit,
        scan_every: Duration::from_secs(9999),
    };
    let logs = env.cluster.node.as_ref().unwrap().path("/var/log");
    let tailer = PlayedTailer::new(logs, backend.clone(), settings);
    tailer.start();
    (tailer, backend)
}

fn evict(env: &TestEnv, name: &str) {
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    let path = format!("{}/eviction", env.path(name));
    env.api.post(&path, &eviction).ok();
}

#[track_caller]
fn wait_for_finding(env: &TestEnv, result: &str, words: &str) {
    until(&format!("check says {words:?}"), || {
        let output = env.podhold(&["check"]).stdout;
        let is_it = |line: &str| line.starts_with(result) && line.contains(words);
        output.lines().any(is_it)
    });
}

fn show_karpenter_version(env: &TestEnv, version: &str) {
    let name = format!("karpenter-{version}");
    let image = format!("127.0.0.1:1/karpenter/controller:{version}");
    let labels = json!({"app.kubernetes.io/name": "karpenter"});
    let spec =
        json!({"nodeName": "elsewhere", "containers": [{"name": "controller", "image": image}]});
    env.create(&name, json!({"metadata": {"labels": labels}, "spec": spec}));
}

fn check_names_each_autoscaler_and_what_the_shipper_lacks(env: &TestEnv) {
    wait_for_finding(
        env,
        "ok",
        "found neither Karpenter nor the Cluster Autoscaler",
    );
    PlayedKarpenter::install(env);
    wait_for_finding(env, "ok", "Karpenter, of a version that no pod shows");
    show_karpenter_version(env, "1.15.2");
    wait_for_finding(env, "ok", "Karpenter 1.15.2; a node is kept");
    show_karpenter_version(env, "1.9.0");
    wait_for_finding(env, "warning", "Karpenter 1.9.0 ignores a duration");
    let stock = format!("{}/stock", env.namespace);
    wait_for_finding(env, "warning", &format!("Karpenter evicts {stock}"));
    wait_for_finding(env, "ok", "/hooked read for at most 70s");

    let status = json!({"metadata": {"name": "cluster-autoscaler-status"}});
    env.api.post(&env.collection("configmaps"), &status).ok();
    wait_for_finding(
        env,
        "warning",
        &format!("the Cluster Autoscaler evicts {stock}"),
    );
    let spared = json!({"cluster-autoscaler.kubernetes.io/enable-ds-eviction": "false"});
    env.edit("stock", json!({"annotations": spared}));
    wait_for_finding(env, "ok", &format!("the Cluster Autoscaler leaves {stock}"));
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn after_a_spot_notice_only_the_shipper_with_the_manuals_hook_gets_the_drained_jobs_lines() {
    let env = install(json!({"sweeper": {"slack": "1s"}}));
    let [values] = blocks("docs/logs.md", "Outlasting a drain");
    start_shipper_pod(&env, "hooked", &yaml(&values));
    start_shipper_pod(&env, "stock", &json!({}));
    let (hooked, backend) = start_tailer(&env);
    let (stock, stocks_backend) = start_tailer(&env);
    until("the agent has seen the shipper", || {
        stock.scan_now();
        hooked.scan_now();
        metric("log_shipper_present") == 1
    });
    check_names_each_autoscaler_and_what_the_shipper_lacks(&env);

    let last_words = format!("for n in $(seq {LINES}); do echo job:$n; done");
    let mut job = pods::running(&format!(
        "trap '{last_words}; exit' TERM; sleep 9999 & wait"
    ));
    job["spec"]["terminationGracePeriodSeconds"] = 30.into();
    let job = env.create_job("job", json!({"backoffLimit": 0}), job);
    env.wait_for_phase(&job, "Running");

    // Karpenter's order: the other pods, and once those have stopped the DaemonSets'.
    evict(&env, &job);
    let stopped = env.wait_for(&job, "has stopped", pods::has_stopped);
    evict(&env, "hooked");
    evict(&env, "stock");
    until("the stock shipper has stopped", || {
        env.find("stock").is_none_or(|pod| pods::has_stopped(&pod))
    });
    stock.stop();

    let annotation = || env.cluster.agent_pod()["metadata"]["annotations"][DO_NOT_DISRUPT].take();
    until("the policy has let the agent keep its node", || {
        annotation()
            .as_str()
            .is_some_and(|value| value.ends_with('s'))
    });
    until("the lines arrive", || {
        assert_eq!(pods::phase(&env.get("hooked")), "Running");
        hooked.scan_now();
        backend.records("job:").len() >= LINES
    });
    env.wait_until_gone(&job);
    assert_eq!(backend.records("job:").len(), LINES);
    assert_eq!(stocks_backend.records("job:").len(), 0);
    until("the node is free to go", || annotation().is_null());
    the_commands_show_a_log_that_went_with_its_node(&env, pods::state(&stopped, "Hold"));
}

fn the_commands_show_a_log_that_went_with_its_node(env: &TestEnv, mut terms: Value) {
    let held =
        json!({"metadata": {"finalizers": [pods::FINALIZER]}, "spec": {"nodeName": "removed"}});
    terms["uid"] = env
        .create("orphan", pods::merge(held, pods::of_workflow()))
        .into();
    terms["ackTimeout"] = "1s".into();
    let mut status = pods::finished("Succeeded", now());
    status["containerStatuses"][0]["containerID"] = "containerd://1".into();
    status["conditions"] =
        json!([{"type": "podhold.io/Hold", "status": "True", "message": terms.to_string()}]);
    env.set_status("orphan", status);
    env.force_delete("orphan");
    env.wait_for_event("orphan", "LogsLost");

    let list = ["logs", "--list", "-A", "--result", "lost", "-o", "json"];
    let lost: Value = serde_json::from_str(&env.podhold(&list).ok()).unwrap();
    let [log] = &lost["items"].as_array().unwrap()[..] else {
        panic!("{lost}")
    };
    assert_eq!(
        [&log["pod"], &log["node"], &log["lostBecause"]],
        ["orphan", "removed", "nodeGone"]
    );
    wait_for_finding(env, "", "1 lost");
}
