//! An overloaded API server queues a request for 15 s, and only then answers 429.

use harness::{
    Http, TestEnv, json, pods,
    proxy::{Proxy, ProxyMode},
    until,
};

use crate::WAIT_FOR_A;

#[test]
fn podhold_waits_for_a_late_429_and_then_backs_off() {
    let env = TestEnv::shared();
    let proxy = Proxy::start(Http::new(env.api.base.clone()));
    let agent = env.unstarted_agent(WAIT_FOR_A).env("KUBECONFIG", proxy.kubeconfig(&env.cluster)).start();
    agent.wait_for_metric("watch_up", 1);
    proxy.set_mode(ProxyMode::Overloaded);
    (0..6).for_each(|number| _ = env.create(&format!("pod-{number}"), json!({})));
    assert_eq!(agent.ack("a", "of-no-pod").status, 503);
    agent.wait_for_metric("api_errors_total{verb=\"list\",code=\"429\"}", 1);
    until("each write has seen its 429", || agent.metric("api_errors_total{verb=\"patch\",code=\"429\"}") >= 6.0);

    let queued = proxy.set_mode(ProxyMode::Forward);
    assert!(queued.len() <= 6 + 1 + 1, "{} requests: more than the writes, the list and a probe", queued.len());
    (0..6).for_each(|number| _ = env.wait_for(&format!("pod-{number}"), "is held", pods::is_held));
    assert_eq!(agent.metric("api_requests_total{verb=\"watch\"}"), 1.0, "it reconnected");
    assert_eq!(agent.metric("api_errors_total{verb=\"patch\",code=\"0\"}"), 0.0);
}
