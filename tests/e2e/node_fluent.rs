//! The real Fluent Bit and Fluentd, with the chart and the values that docs/shippers.md gives.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread::sleep,
    time::Duration,
};

use harness::{
    Backend, TestEnv, Value,
    fluent::{Setup, Shipper, TOKEN},
    in_parallel, json, pods, say, snippet, until, until_within,
    workload::Workload,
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
    let (workload, done) = (Workload::new(env, true), AtomicUsize::new(0));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            in_parallel(count, 3, |number| {
                workload.run_pod(number);
                done.fetch_add(1, Relaxed);
            })
        });
        faults(&|pods| until_within(600, "more pods have run", || done.load(Relaxed) >= pods));
    });
    workload.wait_until_gone();
    let (mut last, perfect) = (workload.tally(backend), workload.perfect());
    until("the shipper has emptied its buffer", || {
        sleep(Duration::from_secs(12));
        std::mem::replace(&mut last, workload.tally(backend)) == last
    });
    say(&format!("{count} pods: {last:?}"));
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
