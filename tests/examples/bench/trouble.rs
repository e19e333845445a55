//! What stalled clients, a silent connection and huge pods cost.

use std::time::Duration;

use harness::{Http, Relay, TestEnv, in_parallel, json, now, pods};

use crate::measure::{Percentiles, WAIT_FOR_A, peak_mib, show};

pub fn run() {
    let env = TestEnv::alone();
    stalled_clients(&env);
    silent_connection(&env);
    huge_labels(&env);
    wordy_pods(&TestEnv::alone());
}

fn stalled_clients(env: &TestEnv) {
    let agent = env.agent(WAIT_FOR_A);
    let uid = env.create_held("job", json!({}));
    let time = |request: &dyn Fn() -> u16| {
        let _stalled = agent.stall_connections();
        let started = now();
        assert_eq!(request(), 200);
        now() - started
    };
    let health = || Http::new(agent.probes.base.clone()).get("/healthz").status;
    let ack = || {
        Http::new(agent.hook.base.clone())
            .post("/v1/acks", &json!({"consumer": "a", "uid": uid}))
            .status
    };
    show(
        "/healthz behind 100 stalled connections",
        Percentiles::of((0..10).map(|_| time(&health))).to_string(),
    );
    show(
        "an acknowledgement behind 300",
        Percentiles::of((0..10).map(|_| time(&ack))).to_string(),
    );
}

fn silent_connection(env: &TestEnv) {
    let relay = Relay::start(&env.cluster);
    let agent = env
        .unstarted_agent(WAIT_FOR_A)
        .env("KUBECONFIG", &relay.kubeconfig)
        .start();
    let blind_for = |number| {
        agent.wait_for_metric("watch_up", 1);
        env.wait_until_idle();
        // Until the agent no longer expects its own write on the watch.
        std::thread::sleep(Duration::from_secs(1));
        relay.silence_open_connections();
        let started = now();
        env.create_held(&format!("unnoticed-{number}"), json!({}));
        now() - started
    };
    show(
        "silence to a new pod held, for an idle agent",
        Percentiles::of((0..4).map(blind_for)).to_string(),
    );
}

fn huge_labels(env: &TestEnv) {
    let mut sweeper = env.sweeper("30s", "pending: [{match: {labelSelector: app=etl}}]");
    let before = sweeper.metric("tracked_pods") as usize;
    let pod =
        json!({"metadata": {"labels": pods::many_labels(1_000_000)}, "spec": {"nodeName": ""}});
    in_parallel(500, 2, |number| {
        drop(env.create(&format!("huge-{number}"), pod.clone()))
    });
    sweeper.wait_for_metric("tracked_pods", before + 500);
    let watched = peak_mib(sweeper.process().id());
    sweeper.restart();
    let listed = peak_mib(sweeper.process().id());
    show(
        "sweeper at 500 Pending pods with 1 MB of labels each",
        format!("{watched:.1} MiB; from a list {listed:.1} MiB"),
    );
}

fn wordy_pods(env: &TestEnv) {
    const PODS: usize = 4000;
    in_parallel(PODS, 4, |number| {
        drop(env.create(&format!("wordy-{number}"), pods::wordy()))
    });
    let mut sweeper = env.sweeper("30s", "");
    sweeper.wait_for_metric("tracked_pods", PODS);
    show(
        "sweeper at 4,000 Pending pods with 46 KB of text each",
        format!("{:.1} MiB", peak_mib(sweeper.process().id())),
    );
}
