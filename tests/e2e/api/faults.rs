use harness::{
    Http, TestEnv,
    faults::{self, KINDS},
    json,
    proxy::Proxy,
};

#[test]
#[cfg_attr(not(has_faketime), ignore = "needs libfaketime")]
fn the_promises_hold_through_one_fault_of_each_kind() {
    let report = faults::run(1, 300, KINDS, None);
    assert!(report.violations.is_empty(), "{report:#?}");
    for what in [
        "holds ended under a wrong clock",
        "pods deleted by TTL",
        "acknowledgements answered 200",
        faults::TIMED_REQUESTS,
    ] {
        assert!(
            report.counts.get(what) >= Some(&10),
            "too few {what} to prove anything: {report:#?}"
        );
    }
    let had_a_kubelet = report
        .counts
        .contains_key("holds ended under the real kubelet");
    assert_eq!(
        report.faults.len(),
        KINDS - usize::from(!had_a_kubelet),
        "{report:#?}"
    );
}

#[test]
fn one_silent_connection_is_enough_to_give_up_on_the_others() {
    let env = TestEnv::shared();
    // Held all at once as the agent starts, which leaves it with many idle connections.
    let uids: Vec<_> = (0..16)
        .map(|number| env.create(&format!("pod-{number}"), json!({})))
        .collect();
    let proxy = Proxy::start(Http::new(env.api.base.clone()));
    let agent = env
        .unstarted_agent(crate::WAIT_FOR_A)
        .env("KUBECONFIG", proxy.kubeconfig(&env.cluster))
        .start();
    agent.wait_for_metric("api_requests_total{verb=\"patch\"}", uids.len());
    // The write that lets a pod go has no new version for the watch to owe.
    env.finish("pod-0");
    env.delete("pod-0");
    env.wait_until_idle();

    proxy.silence_open_connections();
    agent.ack("a", &uids[0]);
    env.create_held("after", json!({}));
    assert_eq!(
        agent.metric("watch_lists_total"),
        1.0,
        "the watch was not left to its own timeout"
    );
    // The answer to the last write before the silence may have been cut off too.
    assert!(
        (1.0..=2.0).contains(&agent.metric("api_errors_total")),
        "{}",
        agent.log()
    );
}
