//! The real Fluent Bit, Fluentd and Vector, with the chart and the values that docs/shippers.md gives.

use std::{
    net::TcpListener,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread::sleep,
    time::Duration,
};

use harness::{
    Backend, NODE_ADDRESS, TestEnv, Value, in_parallel, json, pods, say,
    shipper::{Setup, Shipper, TOKEN},
    snippet, until, until_within,
    workload::{DeleteRunning, Workload},
    yaml,
};

const FLUENTD_CHECKPOINT: &str = "{format: fluentd, path: /var/log/fluentd-containers.log.pos}";

fn install(heading: &str, overlay: Value) -> TestEnv {
    let env = TestEnv::with_node();
    env.cluster.load_podhold_image();
    env.kubectl(&["create", "namespace", "podhold"]).ok();
    let secret = json!({"metadata": {"name": "podhold-tokens"}, "stringData": {"shipper": TOKEN}});
    env.api.post("/api/v1/namespaces/podhold/secrets", &secret).ok();
    let values = pods::merge(yaml(&snippet("docs/shippers.md", heading, 0)), json!({"holdAtCreation": true}));
    env.cluster.helm_install(pods::merge(values, overlay)).ok();
    env.cluster.wait_for_hold_policy(true);
    env
}

fn consumer(name: &str, spec: Value) -> Value {
    json!({"config": {"consumers": {name: spec}}})
}

/// Runs the pods, and `faults` beside them, which gets a function that waits until so many pods have been deleted.
fn run(env: &TestEnv, backend: &Backend, count: usize, allows_repeats: bool, faults: impl FnOnce(&dyn Fn(usize))) {
    let (workload, done) = (Workload::new(env, DeleteRunning::OnceLinked), AtomicUsize::new(0));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            in_parallel(count, 3, |number| {
                workload.run_pod(number);
                done.fetch_add(1, Relaxed);
            })
        });
        faults(&|pods| until_within(600, "more pods have run", || done.load(Relaxed) >= pods));
    });
    assert_all_arrive(env, &workload, backend, allows_repeats);
}

fn assert_all_arrive(env: &TestEnv, workload: &Workload, backend: &Backend, allows_repeats: bool) {
    workload.wait_until_gone();
    let (mut last, perfect) = (workload.tally(backend), workload.perfect());
    until("the shipper has emptied its buffer", || {
        sleep(Duration::from_secs(12));
        std::mem::replace(&mut last, workload.tally(backend)) == last
    });
    say(&format!("{} lines: {last:?}", perfect.arrived));
    assert_eq!((last.arrived, last.with_metadata), (perfect.arrived, perfect.with_metadata));
    assert!(allows_repeats || last.twice == 0, "{last:?}");
    let expired = env.api.items(&format!("{}?fieldSelector=reason=HoldExpired", env.collection("events")));
    assert_eq!(expired.iter().map(|event| &event["message"]).collect::<Vec<_>>(), [&Value::Null; 0]);
}

fn restart(shipper: &mut Shipper) {
    shipper.process.terminate();
    sleep(Duration::from_secs(15));
    shipper.start_again();
}

#[test]
#[cfg_attr(not(has_fluent_bit), ignore = "needs root and PODHOLD_TEST_FLUENT_BIT")]
fn fluent_bits_checkpoint_loses_and_repeats_no_line_through_a_restart_a_rollout_and_an_outage() {
    let (env, backend) = (install("Checkpoints", json!({})), Backend::start());
    let mut fluent_bit = Shipper::fluent_bit(&env.cluster, &backend, Setup::Checkpoint, "Refresh_Interval 5");
    run(&env, &backend, 200, false, |after| {
        after(20);
        restart(&mut fluent_bit);
        after(60);
        env.kubectl(&["--namespace=podhold", "rollout", "restart", "daemonset/podhold-agent"]).ok();
        env.cluster.wait_for_rollout();
        after(90);
        backend.set_down(true);
        // More than Mem_Buf_Limit, so that Fluent Bit pauses with files open.
        let noisy = TestEnv::on(&env.cluster);
        noisy.create("noisy", pods::running("while true; do seq 4000; sleep 1; done"));
        until("Fluent Bit pauses", || fluent_bit.process.log().contains("paused"));
        noisy.delete("noisy");
        sleep(Duration::from_secs(60));
        backend.set_down(false);
    });
}

#[test]
#[cfg_attr(not(has_fluentd), ignore = "needs root and PODHOLD_TEST_FLUENTD")]
fn fluentds_checkpoint_loses_and_repeats_no_line() {
    let env = install("Checkpoints", consumer("logs", json!({"checkpoint": yaml(FLUENTD_CHECKPOINT)})));
    let backend = Backend::start();
    let _fluentd = Shipper::fluentd(&env.cluster, &backend, Setup::Checkpoint, "");
    run(&env, &backend, 200, false, |_| {});
}

#[test]
#[cfg_attr(not(has_fluent_bit), ignore = "needs root and PODHOLD_TEST_FLUENT_BIT")]
fn fluent_bits_records_recipe_keeps_the_users_output_and_loses_no_line_in_a_restart() {
    let (env, backend) = (install("Records", json!({})), Backend::start());
    let mut fluent_bit = Shipper::fluent_bit(&env.cluster, &backend, Setup::Records, "Refresh_Interval 1");
    run(&env, &backend, 40, true, |after| {
        after(10);
        restart(&mut fluent_bit);
    });
}

#[test]
#[cfg_attr(not(has_fluentd), ignore = "needs root and PODHOLD_TEST_FLUENTD")]
fn fluentds_records_recipe_keeps_the_users_output_and_loses_no_line_in_a_restart() {
    let env = install("Records", consumer("shipper", json!({"recordFormat": "fluentd"})));
    let backend = Backend::start();
    let mut fluentd = Shipper::fluentd(&env.cluster, &backend, Setup::Records, "refresh_interval 1s");
    run(&env, &backend, 40, true, |after| {
        after(10);
        restart(&mut fluentd);
    });
}

fn install_for_vector() -> TestEnv {
    install("Records", yaml(&snippet("docs/shippers.md", "Records from Vector", 1)))
}

#[test]
#[cfg_attr(not(has_vector), ignore = "needs root and PODHOLD_TEST_VECTOR")]
fn vectors_records_recipe_keeps_the_users_output_and_loses_no_finished_pods_line_in_a_restart() {
    let (env, backend) = (install_for_vector(), Backend::start());
    let mut vector = Shipper::vector(&env.cluster, &backend);
    let workload = Workload::new(&env, DeleteRunning::OnceFound(&backend));
    in_parallel(40, 3, |number| workload.run_pod(number));
    workload.wait_until_gone();
    vector.process.terminate();
    in_parallel(10, 3, |number| workload.run_pod(40 + 2 * number));
    vector.start_again();
    assert_all_arrive(&env, &workload, &backend, false);
}

#[test]
#[cfg_attr(not(has_vector), ignore = "needs root and PODHOLD_TEST_VECTOR")]
fn vector_goes_on_shipping_while_the_agent_does_not_answer() {
    let (env, backend) = (TestEnv::with_node(), Backend::start());
    let _silent_agent = TcpListener::bind((NODE_ADDRESS, 9740)).unwrap();
    let _vector = Shipper::vector(&env.cluster, &backend);
    // Several times what the recipe's buffer takes, in logs too short to be rotated.
    for number in 0..12 {
        env.create(&format!("pod-{number}"), pods::running("seq 5000"));
    }
    until_within(180, "every line has arrived", || backend.line_count() == 12 * 5000);
}

/// Each of these is a pod's whole script, and ends in a line that a shipper joins, repairs, holds back or might skip.
const ODD_ENDINGS: [(&str, &str); 9] = [
    ("long", "echo a; head -c 100000 /dev/zero | tr '\\0' x; echo"),
    ("one-fragment", "head -c 16384 /dev/zero | tr '\\0' x; echo"),
    ("no-newline", "printf 'a\\nb'"),
    ("no-newline-twice", "printf a; printf b >&2"),
    ("empty", "echo a; echo"),
    ("not-utf8", "printf 'a\\n\\377 b\\n'"),
    ("json", r#"echo '{"time": "2001-01-01T00:00:00Z", "timestamp": 1, "file": "x", "stream": "y"}'"#),
    ("streams", "seq 2000; echo oops >&2; seq 3"),
    ("silent", "true"),
];

/// The pods of `ODD_ENDINGS` whose hold ran to its deadline.
fn unacknowledged_endings(env: &TestEnv) -> Vec<&'static str> {
    let annotations = pods::annotated(json!({"podhold.io/ack-timeout": "70s"}));
    for (name, script) in ODD_ENDINGS {
        env.create_held(
            name,
            pods::merge(pods::merge(pods::running(script), pods::of_workflow()), annotations.clone()),
        );
    }
    let names = ODD_ENDINGS.into_iter().map(|(name, _)| name);
    names.filter(|name| env.wait_for_release(name)["outcome"] != "acked").collect()
}

#[test]
#[cfg_attr(not(has_fluent_bit), ignore = "needs root and PODHOLD_TEST_FLUENT_BIT")]
fn fluent_bits_records_prove_odd_last_lines() {
    let (env, backend) = (install("Records", json!({})), Backend::start());
    let _fluent_bit = Shipper::fluent_bit(&env.cluster, &backend, Setup::Records, "Refresh_Interval 1");
    assert_eq!(unacknowledged_endings(&env), [""; 0]);
}

#[test]
#[cfg_attr(not(has_fluentd), ignore = "needs root and PODHOLD_TEST_FLUENTD")]
fn fluentds_records_prove_odd_last_lines() {
    let env = install("Records", consumer("shipper", json!({"recordFormat": "fluentd"})));
    let _fluentd = Shipper::fluentd(&env.cluster, &Backend::start(), Setup::Records, "refresh_interval 1s");
    assert_eq!(unacknowledged_endings(&env), [""; 0]);
}

#[test]
#[cfg_attr(not(has_vector), ignore = "needs root and PODHOLD_TEST_VECTOR")]
fn vectors_records_prove_odd_last_lines() {
    let env = install_for_vector();
    let _vector = Shipper::vector(&env.cluster, &Backend::start());
    assert_eq!(unacknowledged_endings(&env), [""; 0]);
}
