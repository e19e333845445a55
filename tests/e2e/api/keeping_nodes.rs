//! The agent keeps its node from a played Karpenter while logs wait, and at no other time.

use std::{os::unix::fs::symlink, time::Duration};

use harness::log_root::{Log, LogRoot};
use harness::shipper::{PlayedKind, PlayedSettings, PlayedTailer, shipper_pod};
use harness::{
    Backend, DO_NOT_DISRUPT, Daemon, PlayedKarpenter, PlayedNode, TestEnv, Value,
    blocks_disruption_until, json, now, pods, timestamp, until,
};
use rustix::process::Signal;

use crate::chart::rendering::{find, render};

const OWN_POD: &str = "agent";

fn config(ack_timeout: &str) -> String {
    format!(
        "hold: [{{match: {{ownerKinds: [Workflow]}}, waitFor: [log-shippers], ackTimeout: {ack_timeout}}}]"
    )
}

fn with_karpenter() -> LogRoot {
    let root = LogRoot::new();
    PlayedKarpenter::install(&root.env);
    root
}

/// Plays the DaemonSet and the kubelet, and tells the agent which pod is its own.
fn give_own_pod(env: &TestEnv, agent: &mut Daemon, annotations: Value) {
    let labels = json!({"app.kubernetes.io/name": "podhold"});
    let metadata = json!({"metadata": {"labels": labels, "annotations": annotations}});
    let uid = env.create(OWN_POD, pods::merge(pods::of_daemon_set("agent"), metadata));
    let start = json!({"startTime": timestamp(now())});
    env.set_status(OWN_POD, pods::merge(pods::started(), start));
    agent.command.env("PODHOLD_POD_UID", uid);
}

/// Its agent has no pod, as with `agent.keepNode: false`.
fn unkept_node(root: LogRoot, config: &str) -> PlayedNode {
    let node = PlayedNode::on(root, config, PlayedKind::FluentBit);
    let owner = pods::of_daemon_set("shipper")["metadata"].take();
    node.root.env.edit("shipper", owner);
    node
}

fn kept_node(root: LogRoot, config: &str) -> PlayedNode {
    let mut node = unkept_node(root, config);
    give_own_pod(&node.root.env, &mut node.agent, json!({}));
    node.agent.restart();
    node
}

fn finish(node: &PlayedNode, name: &str, log: &Log) {
    node.root.env.set_status(name, log.pod_succeeded());
}

fn stop_of(env: &TestEnv, name: &str) -> f64 {
    let pod = env.get(name);
    harness::seconds_of(&pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"])
}

/// The agent may move a time by 3 s, for a node's clock, and a duration has whole seconds.
#[track_caller]
fn wait_until_kept_until(env: &TestEnv, deadline: f64) {
    env.wait_for(OWN_POD, "keeps the node until the deadline", |pod| {
        blocks_disruption_until(pod).is_some_and(|until| (until - deadline).abs() <= 4.0)
    });
}

fn writes_to_own_pod(env: &TestEnv) -> usize {
    let is_to_own_pod = |write: &&String| write.ends_with(&format!("pods {OWN_POD}"));
    env.writes().iter().filter(is_to_own_pod).count()
}

#[test]
fn a_node_whose_last_job_ends_before_the_scan_stays_until_every_line_has_arrived() {
    let node = kept_node(with_karpenter(), &config("9m"));
    let twin = unkept_node(with_karpenter(), &config("9m"));
    let [karpenter, twins_karpenter] = [&node, &twin].map(|node| {
        let log = node.start("job", "main", 10);
        let karpenter = PlayedKarpenter::when_empty(&node.root.env);
        finish(node, "job", &log);
        karpenter
    });
    twins_karpenter.wait_for_removal();
    twin.assert_arrived_once("job", 0);
    assert!(!karpenter.has_taken_node());

    let env = &node.root.env;
    wait_until_kept_until(env, stop_of(env, "job") + 540.0);
    node.tailer.scan_now();
    let scanned_at = now();
    let removed_at = karpenter.wait_for_removal();
    node.assert_arrived_once("job", 10);
    assert!(removed_at < scanned_at + 45.0);
    assert_eq!(writes_to_own_pod(env), 2);
    let kept_for = node.agent.metric("node_kept_seconds_total");
    assert!(kept_for >= 5.0 && kept_for <= removed_at - stop_of(env, "job"));
    assert_eq!(twin.agent.metric("node_kept_seconds_total"), 0.0);
}

/// Its Job has ended, and neither its agent nor its shipper has started.
fn new_node(ack_timeout: &str) -> (LogRoot, Daemon) {
    let root = with_karpenter();
    let env = &root.env;
    let mut agent = env
        .unstarted_agent(&config(ack_timeout))
        .env("PODHOLD_LOG_ROOT", root.files.folder());
    let chart = render(json!({}));
    let template = &find(&chart, "DaemonSet", "podhold-agent")["spec"]["template"];
    give_own_pod(env, &mut agent, template["metadata"]["annotations"].clone());
    let mut shipper = pods::merge(shipper_pod(), pods::of_daemon_set("shipper"));
    shipper["spec"]["containers"][0]["image"] = "127.0.0.1:1/fluent-bit".into();
    env.create("shipper", shipper);
    env.create("job", pods::of_workflow());
    let log = root.log("job", "main", 0);
    symlink(&log.path, root.link("job", &log)).unwrap();
    for line in 0..10 {
        root.print(&log, "stdout F", &format!("job:{line}"));
    }
    env.set_status("job", log.pod_succeeded());
    (root, agent)
}

/// It begins at the end of each log that is there.
fn start_shipper(root: &LogRoot) -> (PlayedTailer, Backend) {
    let backend = Backend::start();
    let settings = PlayedSettings {
        scan_every: Duration::from_secs(1),
        kind: PlayedKind::FluentBit,
    };
    let tailer = PlayedTailer::new(root.files.folder().into(), backend.clone(), settings);
    let state = json!({"running": {"startedAt": timestamp(now())}});
    let statuses = [pods::container_status("main", state)];
    root.env.set_status(
        "shipper",
        json!({"phase": "Running", "containerStatuses": statuses}),
    );
    tailer.start();
    (tailer, backend)
}

#[track_caller]
fn assert_goes_after_its_lines(karpenter: PlayedKarpenter, backend: &Backend) {
    until("the lines arrive", || backend.line_count() >= 10);
    let arrived_at = now();
    assert!(!karpenter.has_taken_node());
    assert!(karpenter.wait_for_removal() < arrived_at + 45.0);
    assert_eq!(backend.records("job:").len(), 10);
}

#[test]
fn a_new_node_whose_job_ends_before_its_agent_and_its_shipper_start_stays_too() {
    let (root, agent) = new_node("18s");
    let env = &root.env;
    let karpenter = PlayedKarpenter::when_empty(env);
    let by_template = blocks_disruption_until(&env.get(OWN_POD)).unwrap();
    assert!(now() < by_template && by_template <= now() + 60.0);

    let _agent = agent.start();
    // The shipper starts only after the hold has ended.
    env.wait_for_release("job");
    env.wait_for(
        OWN_POD,
        "keeps the node past the template's minute",
        |pod| blocks_disruption_until(pod).is_some_and(|until| until > by_template),
    );
    let (_tailer, backend) = start_shipper(&root);
    assert_goes_after_its_lines(karpenter, &backend);
}

#[test]
fn a_new_node_stays_for_a_log_that_its_shipper_has_skipped_before_its_agent_started() {
    let (root, agent) = new_node("2m");
    let karpenter = PlayedKarpenter::when_empty(&root.env);
    let (_tailer, backend) = start_shipper(&root);
    let _agent = agent.start();
    assert_goes_after_its_lines(karpenter, &backend);
}

#[test]
fn an_agent_that_freezes_or_dies_keeps_its_node_only_until_the_deadline() {
    let halt = |signal: Signal| {
        let mut node = kept_node(with_karpenter(), &config("10s"));
        let log = node.start("job", "main", 10);
        let karpenter = PlayedKarpenter::when_empty(&node.root.env);
        finish(&node, "job", &log);
        let deadline = stop_of(&node.root.env, "job") + 10.0;
        wait_until_kept_until(&node.root.env, deadline);
        node.agent.process().signal(signal);
        (node, karpenter)
    };
    for (node, karpenter) in [Signal::STOP, Signal::KILL].map(halt) {
        let env = &node.root.env;
        assert!(karpenter.wait_for_removal() > stop_of(env, "job") + 10.0);
        assert!(pods::is_held(&env.get("job")));
        assert_eq!(writes_to_own_pod(env), 1);
    }
}

#[test]
fn a_busy_node_costs_no_write_until_its_last_pod_stops() {
    let node = kept_node(with_karpenter(), &config("9m"));
    let env = &node.root.env;
    let long = node.start("long", "main", 1);
    let short = node.start("short", "main", 1);
    finish(&node, "short", &short);
    node.tailer.scan_now();
    assert_eq!(env.wait_for_release("short")["outcome"], "acked");
    assert_eq!(writes_to_own_pod(env), 0);

    let last = node.start("last", "main", 1);
    finish(&node, "long", &long);
    finish(&node, "last", &last);
    wait_until_kept_until(env, stop_of(env, "last") + 540.0);
}

#[test]
fn jobs_that_end_without_pause_keep_a_drifted_node_for_less_than_max_hold() {
    let config = format!("{}\nlimits: {{maxHold: 55s}}", config("8s"));
    let node = kept_node(with_karpenter(), &config);
    let env = &node.root.env;
    let log = node.start("run-0", "main", 1);
    finish(&node, "run-0", &log);
    let began_at = stop_of(env, "run-0");
    wait_until_kept_until(env, began_at + 8.0);

    // As with a CronJob each minute and a longer wait, a new hold begins before the last has ended.
    let karpenter = PlayedKarpenter::when_drifted(env);
    let mut runs = 1;
    until("the node is replaced", || {
        if now() >= began_at + 3.0 * f64::from(runs) {
            let name = format!("run-{runs}");
            finish(&node, &name, &node.start(&name, "main", 1));
            runs += 1;
        }
        karpenter.has_taken_node()
    });
    assert!(karpenter.wait_for_removal() <= began_at + 55.0);
    assert!(pods::is_held(&env.get(&format!("run-{}", runs - 1))));
}

/// Lets a hold wait for its whole time, in which the agent looks several times.
fn assert_no_write_during_a_hold(env: &TestEnv, agent: &Daemon, log: &Log) {
    env.set_status("job", log.pod_succeeded());
    agent.wait_for_metric("releases_total", 1);
    assert!(now() >= stop_of(env, "job") + 3.0);
    assert_eq!(writes_to_own_pod(env), 0);
    assert_eq!(agent.metric("node_kept_seconds_total"), 0.0);
}

#[test]
fn without_karpenter_no_node_is_kept() {
    let node = kept_node(LogRoot::on(TestEnv::with_all_pods()), &config("3s"));
    let log = node.start("job", "main", 1);
    assert_no_write_during_a_hold(&node.root.env, &node.agent, &log);
}

#[test]
fn a_dry_run_keeps_no_node() {
    let config = "consumers: {shipper: {recordFormat: fluent-bit}}\n\
                  hold: [{match: {ownerKinds: [Workflow]}, waitFor: [shipper], ackTimeout: 3s}]";
    let mut node = kept_node(with_karpenter(), config);
    let log = node.start("job", "main", 1);
    node.agent.command.env("PODHOLD_DRY_RUN", "true");
    node.agent.restart();
    assert_no_write_during_a_hold(&node.root.env, &node.agent, &log);
}

#[test]
fn a_node_with_no_shipper_is_not_kept() {
    let root = with_karpenter();
    let config = "hold: [{waitFor: [log-shippers], delay: 3s}]";
    let mut agent = root.agent(config);
    give_own_pod(&root.env, &mut agent, json!({}));
    agent.restart();
    let (log, _) = root.kept_pod("job");
    assert_no_write_during_a_hold(&root.env, &agent, &log);
}

#[test]
fn a_users_own_annotation_stays_as_it_is() {
    let mut node = unkept_node(with_karpenter(), &config("3s"));
    give_own_pod(
        &node.root.env,
        &mut node.agent,
        json!({DO_NOT_DISRUPT: "true"}),
    );
    node.agent.restart();
    let log = node.start("job", "main", 1);
    assert_no_write_during_a_hold(&node.root.env, &node.agent, &log);
}
