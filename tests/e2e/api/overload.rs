//! An overloaded API server answers 429, and may first queue the request for 15 s.

use harness::{
    Http, TestEnv, json, now, pods,
    proxy::{Proxy, ProxyMode},
    until,
};

use crate::WAIT_FOR_A;

#[test]
fn podhold_waits_for_a_late_429_and_then_backs_off() {
    let env = TestEnv::shared();
    let proxy = Proxy::start(Http::new(env.api.base.clone()));
    let agent = env
        .unstarted_agent(WAIT_FOR_A)
        .env("KUBECONFIG", proxy.kubeconfig(&env.cluster))
        .start();
    agent.wait_for_metric("watch_up", 1);
    proxy.set_mode(ProxyMode::Overloaded);
    for number in 0..6 {
        env.create(&format!("pod-{number}"), json!({}));
    }
    assert_eq!(agent.ack("a", "of-no-pod").status, 503);
    agent.wait_for_metric("api_errors_total{verb=\"list\",code=\"429\"}", 1);
    until("each write has seen its 429", || {
        agent.metric("api_errors_total{verb=\"patch\",code=\"429\"}") >= 6.0
    });

    let queued = proxy.set_mode(ProxyMode::Forward);
    assert!(
        queued.len() <= 6 + 1 + 1,
        "{} requests: more than the writes, the list and a probe",
        queued.len()
    );
    for number in 0..6 {
        env.wait_for(&format!("pod-{number}"), "is held", pods::is_held);
    }
    assert_eq!(
        agent.metric("api_requests_total{verb=\"watch\"}"),
        1.0,
        "it reconnected"
    );
    assert_eq!(
        agent.metric("api_errors_total{verb=\"patch\",code=\"0\"}"),
        0.0
    );
}

#[test]
fn the_hook_honours_retry_after_when_it_reads_a_pod_for_a_consumer() {
    let env = TestEnv::shared();
    let proxy = Proxy::start(Http::new(env.api.base.clone()));
    let agent = env
        .unstarted_agent(WAIT_FOR_A)
        .env("KUBECONFIG", proxy.kubeconfig(&env.cluster))
        .start();
    // The agent has no room for the last pod's annotations.
    for number in 0..11 {
        env.create_held(
            &format!("pod-{number}"),
            pods::annotated(json!({"large": "x".repeat(200_000)})),
        );
    }
    env.finish("pod-10");
    env.wait_until_idle();

    proxy.set_mode(ProxyMode::Refuse(429));
    let started = now();
    for _ in 0..30 {
        assert_eq!(agent.hook.get("/v1/holds?consumer=a").status, 503);
    }
    let reads = proxy.set_mode(ProxyMode::Forward).len();
    let seconds = now() - started;
    assert!(
        reads >= 1 && reads as f64 <= 1.0 + seconds,
        "{reads} reads in {seconds} s"
    );
    until("the pod is listed", || {
        agent
            .hook
            .get("/v1/holds?consumer=a")
            .text
            .contains("pod-10")
    });
}
