//! The real Fluent Bit, Fluentd, OpenTelemetry Collector and Vector, as their makers' charts set them up.

use std::{net::TcpListener, thread::sleep, time::Duration};

use harness::{
    Backend, NODE_ADDRESS, TestEnv, Value, blocks, in_parallel, json, pods, say,
    shipper::{CHECKPOINT, Shipper, TOKEN},
    until, until_within,
    workload::{DeleteRunning, Workload},
    yaml,
};

use super::log_stories::{LINES_A_SECOND, Stories, install, install_on};

const EXCLUDE: &str = "Exclude_Path *_sidecar-*.log";

fn install_with_ttl() -> TestEnv {
    install(
        json!({"config": {"ttl": [{"match": {"labelSelector": "tidy"}, "afterSuccess": "0s"}]}}),
    )
}

fn freeze(stories: &Stories, is_frozen: bool) {
    stories.shipper.set_frozen(is_frozen);
}

/// Its backend is down, and a noisy pod takes it past `Mem_Buf_Limit`.
fn pause_fluent_bit(stories: &Stories, is_paused: bool) {
    stories.shipper.backend.set_down(is_paused);
    if is_paused {
        let noisy = TestEnv::on(&stories.env.cluster);
        noisy.create(
            "noisy",
            pods::running("while true; do seq 4000; sleep 1; done"),
        );
        until_within(200, "Fluent Bit pauses", || {
            stories.shipper.process().log().contains("paused")
        });
        noisy.delete("noisy");
    }
}

fn with_fluent_bit(tail: &str) {
    let env = install_with_ttl();
    let shipper = Shipper::fluent_bit(&env.cluster, &format!("{tail}\n{EXCLUDE}"), &[]);
    let mut stories = Stories::new(env, shipper);
    stories.rotated_seven_times();
    stories.killed_by_a_deadline_or_evicted();
    stories.already_tailed();
    stories.written_while_the_shipper_restarts();
    stories.the_agent_restarts_and_another_pod_mounts_the_logs();
    let (own, twins) = stories.the_shipper_is_rolled_twice();
    let allowed = if tail == CHECKPOINT {
        twins.repeated
    } else {
        2 * 2 * LINES_A_SECOND
    };
    assert!(
        own.missing == 0 && own.repeated <= allowed,
        "{own:?} {twins:?}"
    );
    stories.a_bare_pod_is_killed_before_the_scan();
    if tail == CHECKPOINT {
        stories.the_shipper_restarts_while_its_backend_is_down();
    }
    stories.with_an_excluded_sidecar();
    stories.with_no_newline(40);
    stories.a_swarm(30);
    stories.killed_during_an_outage(pause_fluent_bit);
    stories.read_after_the_pod_and_the_agent_have_gone(75);
}

#[test]
#[cfg_attr(not(has_fluent_bit), ignore = "needs root and PODHOLD_TEST_FLUENT_BIT")]
fn fluent_bit_as_it_comes() {
    with_fluent_bit("");
}

#[test]
#[cfg_attr(not(has_fluent_bit), ignore = "needs root and PODHOLD_TEST_FLUENT_BIT")]
fn fluent_bit_with_a_checkpoint() {
    with_fluent_bit(CHECKPOINT);
}

fn with_fluentd(changes: &[(&str, &str)], has_checkpoint: bool) {
    let env = install(json!({}));
    let shipper = Shipper::fluentd(&env.cluster, changes);
    let mut stories = Stories::new(env, shipper);
    stories.rotated_seven_times();
    stories.killed_by_a_deadline_or_evicted();
    stories.already_tailed();
    stories.killed_during_an_outage(freeze);
    // With no pos_file it reads every log again at each start.
    stories.allows_repeats = !has_checkpoint;
    stories.written_while_the_shipper_restarts();
    stories.read_after_the_pod_and_the_agent_have_gone(15);
}

#[test]
#[cfg_attr(not(has_fluentd), ignore = "needs root and PODHOLD_TEST_FLUENTD")]
fn fluentd_as_it_comes() {
    with_fluentd(&[], true);
}

#[test]
#[cfg_attr(not(has_fluentd), ignore = "needs root and PODHOLD_TEST_FLUENTD")]
fn fluentd_with_no_checkpoint() {
    with_fluentd(
        &[("pos_file /var/log/fluentd-containers.log.pos", "")],
        false,
    );
}

/// The Collector stops once it has read a few batches that it can't send.
fn pause_collector(stories: &Stories, is_down: bool) {
    stories.shipper.backend.set_down(is_down);
    if is_down {
        let noisy = TestEnv::on(&stories.env.cluster);
        noisy.create(
            "noisy",
            pods::running("for n in $(seq 20); do seq 200; sleep 0.3; done"),
        );
        noisy.wait_for_phase("noisy", "Succeeded");
    }
}

fn with_collector(has_checkpoint: bool) {
    let env = TestEnv::with_node();
    if !has_checkpoint {
        env.cluster
            .node
            .as_ref()
            .unwrap()
            .give_pods_their_own_file_system();
    }
    install_on(&env, json!({}));
    let shipper = Shipper::collector(&env.cluster, has_checkpoint);
    let mut stories = Stories::new(env, shipper);
    stories.shows_skips = false;
    stories.rotated_seven_times();
    stories.killed_by_a_deadline_or_evicted();
    stories.already_tailed();
    stories.killed_during_an_outage(pause_collector);
    stories.a_job_prints_twice_its_storage_limit(pause_collector);
    stories.the_agent_restarts_and_another_pod_mounts_the_logs();
    let (own, twins) = stories.the_shipper_is_rolled_twice();
    assert!(own.repeated <= twins.repeated, "{own:?} {twins:?}");
    stories.read_after_the_pod_and_the_agent_have_gone(15);
    stories.seems_to_resume = has_checkpoint;
    stories.written_while_the_shipper_restarts();
}

#[test]
#[cfg_attr(not(has_vector), ignore = "needs root and PODHOLD_TEST_VECTOR")]
fn vector_as_it_comes() {
    let env = install(json!({}));
    let shipper = Shipper::vector(&env.cluster, false);
    let mut stories = Stories::new(env, shipper);
    stories.shows_skips = false;
    stories.killed_by_a_deadline_or_evicted();
    stories.already_tailed();
    stories.rotated_seven_times();
    stories.killed_during_an_outage(freeze);
    stories.the_agent_restarts_and_another_pod_mounts_the_logs();
    let (own, twins) = stories.the_shipper_is_rolled_twice();
    assert!(
        own.missing == 0 && own.repeated <= twins.repeated + LINES_A_SECOND,
        "{own:?} {twins:?}"
    );
    stories.written_while_the_shipper_restarts();
}

#[test]
#[cfg_attr(not(has_collector), ignore = "needs root and PODHOLD_TEST_COLLECTOR")]
fn the_collector_as_it_comes() {
    with_collector(false);
}

#[test]
#[cfg_attr(not(has_collector), ignore = "needs root and PODHOLD_TEST_COLLECTOR")]
fn the_collector_with_a_checkpoint() {
    with_collector(true);
}

fn install_for_vector() -> TestEnv {
    let env = TestEnv::with_node();
    env.cluster.load_podhold_image();
    env.kubectl(&["create", "namespace", "podhold"]).ok();
    let secret = json!({"metadata": {"name": "podhold-tokens"}, "stringData": {"shipper": TOKEN}});
    env.api
        .post("/api/v1/namespaces/podhold/secrets", &secret)
        .ok();
    let [values, _] = blocks("docs/logs.md", "Records");
    env.cluster
        .helm_install(pods::merge(yaml(&values), json!({"holdAtCreation": true})))
        .ok();
    env.cluster.wait_for_hold_policy(true);
    env
}

fn assert_all_arrive(env: &TestEnv, workload: &Workload, backend: &Backend) {
    workload.wait_until_gone();
    let mut last = workload.tally(backend);
    let perfect = workload.perfect();
    until("the shipper has emptied its buffer", || {
        sleep(Duration::from_secs(12));
        std::mem::replace(&mut last, workload.tally(backend)) == last
    });
    say(&format!("{} lines: {last:?}", perfect.arrived));
    assert_eq!(last, perfect);
    let expired = env.api.items(&format!(
        "{}?fieldSelector=reason=HoldExpired",
        env.collection("events")
    ));
    assert_eq!(
        expired
            .iter()
            .map(|event| &event["message"])
            .collect::<Vec<_>>(),
        [&Value::Null; 0]
    );
}

#[test]
#[cfg_attr(not(has_vector), ignore = "needs root and PODHOLD_TEST_VECTOR")]
fn vectors_records_recipe_keeps_the_users_output_and_loses_no_finished_pods_line_in_a_restart() {
    let env = install_for_vector();
    let mut vector = Shipper::vector(&env.cluster, true);
    let backend = vector.backend.clone();
    let workload = Workload::new(&env, DeleteRunning::OnceFound(&backend));
    in_parallel(40, 3, |number| workload.run_pod(number));
    workload.wait_until_gone();
    vector.stop();
    in_parallel(10, 3, |number| workload.run_pod(40 + 2 * number));
    vector.start();
    assert_all_arrive(&env, &workload, &backend);
}

#[test]
#[cfg_attr(not(has_vector), ignore = "needs root and PODHOLD_TEST_VECTOR")]
fn vector_goes_on_shipping_while_the_agent_does_not_answer() {
    let env = TestEnv::with_node();
    let _silent_agent = TcpListener::bind((NODE_ADDRESS, 9740)).unwrap();
    let vector = Shipper::vector(&env.cluster, true);
    // Several times what the recipe's buffer takes, in logs too short to be rotated.
    for number in 0..12 {
        env.create(&format!("pod-{number}"), pods::running("seq 5000"));
    }
    until_within(180, "every line has arrived", || {
        vector.backend.line_count() == 12 * 5000
    });
}

/// Each of these is a pod's whole script, and ends in a line that a shipper joins, repairs, holds back or might skip.
const ODD_ENDINGS: [(&str, &str); 9] = [
    (
        "long",
        "echo a; head -c 100000 /dev/zero | tr '\\0' x; echo",
    ),
    ("one-fragment", "head -c 16384 /dev/zero | tr '\\0' x; echo"),
    ("no-newline", "printf 'a\\nb'"),
    ("no-newline-twice", "printf a; printf b >&2"),
    ("empty", "echo a; echo"),
    ("not-utf8", "printf 'a\\n\\377 b\\n'"),
    (
        "json",
        r#"echo '{"time": "2001-01-01T00:00:00Z", "timestamp": 1, "file": "x", "stream": "y"}'"#,
    ),
    ("streams", "seq 2000; echo oops >&2; seq 3"),
    ("silent", "true"),
];

/// The pods of `ODD_ENDINGS` whose hold ran to its deadline.
fn unacknowledged_endings(env: &TestEnv) -> Vec<&'static str> {
    let annotations = pods::annotated(json!({"podhold.io/ack-timeout": "70s"}));
    for (name, script) in ODD_ENDINGS {
        env.create_held(
            name,
            pods::merge(
                pods::merge(pods::running(script), pods::of_workflow()),
                annotations.clone(),
            ),
        );
    }
    let names = ODD_ENDINGS.into_iter().map(|(name, _)| name);
    names
        .filter(|name| env.wait_for_release(name)["outcome"] != "acked")
        .collect()
}

#[test]
#[cfg_attr(not(has_vector), ignore = "needs root and PODHOLD_TEST_VECTOR")]
fn vectors_records_prove_odd_last_lines() {
    let env = install_for_vector();
    let _vector = Shipper::vector(&env.cluster, true);
    assert_eq!(unacknowledged_endings(&env), [""; 0]);
}
