//! The sweeper tells of the logs that went with their node, and of no others.

use harness::log_root::LogRoot;
use harness::shipper::PlayedKind;
use harness::{Daemon, PlayedNode, TestEnv, Value, json, pods, until};

const CONFIG: &str =
    "hold: [{match: {ownerKinds: [Workflow]}, waitFor: [log-shippers], ackTimeout: 8s}]";

fn registered_node(env: TestEnv) -> PlayedNode {
    let object = json!({"metadata": {"name": env.node}});
    env.api.post("/api/v1/nodes", &object).ok();
    PlayedNode::on(LogRoot::on(env), CONFIG, PlayedKind::FluentBit)
}

fn finish_job(node: &PlayedNode) {
    let log = node.start("job", "main", 10);
    node.root.env.set_status("job", log.pod_succeeded());
}

/// As Kubernetes does with the pods of a node that has gone.
fn orphan_job(node: &mut PlayedNode) {
    node.agent.kill();
    node.root.env.force_delete("job");
}

fn remove(node: &mut PlayedNode) {
    let env = &node.root.env;
    env.api.delete(&format!("/api/v1/nodes/{}", env.node)).ok();
    orphan_job(node);
}

fn lost_count(sweeper: &Daemon, env: &TestEnv) -> f64 {
    let namespace = &env.namespace;
    sweeper.metric(&format!(
        "logs_total{{namespace=\"{namespace}\",result=\"lost\"}}"
    ))
}

#[test]
fn a_log_that_waited_on_a_removed_node_is_lost_and_one_on_a_node_that_stays_is_not() {
    let mut gone = registered_node(TestEnv::with_all_pods());
    let mut stays = registered_node(TestEnv::on(&gone.root.env.cluster));
    let sweepers = [0, 1].map(|_| gone.root.env.sweeper("0s", CONFIG));
    finish_job(&stays);
    orphan_job(&mut stays);
    finish_job(&gone);
    remove(&mut gone);

    let env = &gone.root.env;
    env.wait_until_gone("job");
    let message = env.wait_for_event("job", "LogsLost");
    let start = format!(
        "The log of container main in pod {}/job (owner Workflow/w) went with node {}:",
        env.namespace, env.node
    );
    assert!(message.starts_with(&start), "{message}");
    let lines = until("a sweeper logs it", || {
        let lines: Vec<Value> = (sweepers.iter())
            .flat_map(|sweeper| sweeper.logged("logs are lost"))
            .collect();
        (!lines.is_empty()).then_some(lines)
    });
    let facts: Vec<_> = lines
        .iter()
        .map(|line| [&line["reason"], &line["node"]])
        .collect();
    assert_eq!(json!(facts), json!([["nodeGone", env.node]]));
    let counts = sweepers.iter().map(|sweeper| lost_count(sweeper, env));
    assert_eq!(counts.sum::<f64>(), 1.0);

    let other = &stays.root.env;
    other.wait_for_event("job", "HoldExpired");
    assert!(other.events("job", "LogsLost").is_empty());
    assert!(
        sweepers
            .iter()
            .all(|sweeper| lost_count(sweeper, other) == 0.0)
    );
}

#[test]
fn a_log_that_was_read_before_its_node_went_gets_no_warning() {
    let env = TestEnv::with_all_pods();
    // The delay makes the hold outlast its shipper's acknowledgement.
    let config = "hold: [{match: {ownerKinds: [Workflow]}, waitFor: [log-shippers], ackTimeout: 15s, delay: 15s}]";
    let mut node = registered_node(env);
    node.agent.reconfigure(config);
    let sweeper = node.root.env.sweeper("0s", config);
    finish_job(&node);
    node.tailer.scan_now();
    node.root.env.wait_for("job", "has been read", |pod| {
        !pods::state(pod, "Acked.log-shippers").is_null()
    });
    remove(&mut node);

    let env = &node.root.env;
    sweeper.wait_for_metric("releases_total{outcome=\"swept\"}", 1);
    env.wait_until_gone("job");
    assert_eq!(lost_count(&sweeper, env), 0.0);
    let warnings = format!("{}?fieldSelector=type=Warning", env.collection("events"));
    assert_eq!(env.api.items(&warnings), Vec::<Value>::new());
}
