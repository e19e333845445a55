//! Deadlines are on the API server's clock, and a consumer gets its full wait.

use harness::{Daemon, TestEnv, json, now, pods, seconds_of};

const NINETY_SECONDS: &str = "consumers: {a: }\nhold: [{waitFor: [a], ackTimeout: 90s}]";

/// Reports a stop that is dated `offset` from now, and checks that the wait counts from now.
fn assert_full_wait(env: &TestEnv, agent: &Daemon, offset: f64) -> f64 {
    let before = now().floor();
    env.set_status("job", pods::finished("Succeeded", before + offset));
    let deadline = seconds_of(&agent.holds("consumer=a&wait=60s")["items"][0]["deadline"]);
    assert!(
        (before..=now()).contains(&(deadline - 90.0)),
        "offset {offset}: a wait of {}",
        deadline - before
    );
    deadline
}

#[test]
#[cfg_attr(not(has_faketime), ignore = "needs libfaketime")]
fn a_node_whose_clock_is_wrong_shortens_and_lengthens_no_hold() {
    for (at_start, offset) in [
        (120.0, 120.0),
        (-120.0, -120.0),
        (0.0, 120.0),
        (0.0, -120.0),
    ] {
        let env = TestEnv::shared();
        let set_clock = |offset: f64| {
            env.cluster
                .workspace
                .write(&env.namespace, format!("{offset:+}"))
        };
        let mut agent = env
            .unstarted_agent(NINETY_SECONDS)
            .with_clock(&set_clock(at_start))
            .start();
        env.create_held("job", json!({}));
        set_clock(offset);
        let deadline = assert_full_wait(&env, &agent, offset);
        env.wait_for("job", "has its stop stored", |pod| {
            !pods::state(pod, "Stopped").is_null()
        });
        agent.restart();
        assert_eq!(
            seconds_of(&agent.holds("consumer=a")["items"][0]["deadline"]),
            deadline
        );

        env.create_held(
            "short",
            pods::annotated(json!({"podhold.io/ack-timeout": "2s"})),
        );
        let stopped = now().floor();
        env.set_status("short", pods::finished("Succeeded", stopped + offset));
        env.wait_for_release("short");
        assert!(env.last_write_time("short") >= stopped + 2.0 && pods::is_held(&env.get("job")));
    }
}

#[test]
#[cfg_attr(not(has_faketime), ignore = "needs libfaketime")]
fn a_sweeper_whose_clock_is_ahead_waits_for_a_pod_whose_clock_was_behind() {
    let env = TestEnv::with_all_pods();
    let agent = env.agent("hold: [{delay: 4s}]");
    env.create_held("job", json!({}));
    drop(agent);
    let _sweeper = env
        .unstarted_sweeper("0s", "")
        .with_clock(&env.cluster.workspace.write("clock", "+120"))
        .start();
    let stopped = now().floor();
    env.set_status("job", pods::finished("Succeeded", stopped - 120.0));
    env.delete("job");
    env.wait_until_gone("job");
    assert!(env.last_write_time("job") >= stopped + 4.0);
}

#[test]
fn a_stop_that_is_reported_after_an_outage_gets_its_full_wait() {
    let env = TestEnv::alone();
    let agent = env.agent(NINETY_SECONDS);
    env.create_held("job", json!({}));
    env.cluster.restart_api_server();
    assert_full_wait(&env, &agent, -600.0);
    assert!(pods::is_held(&env.get("job")));
}

#[test]
fn max_hold_bounds_the_hold_of_a_pod_that_is_deleted_by_force_under_a_dead_kubelet() {
    let env = TestEnv::with_all_pods();
    let config = "hold: [{}]\nlimits: {maxHold: 3s}";
    let agent = env.agent(config);
    for name in ["by-agent", "by-sweeper"] {
        env.create_held(
            name,
            json!({"spec": {"terminationGracePeriodSeconds": 86_400}}),
        );
    }
    env.force_delete("by-agent");
    env.wait_until_gone("by-agent");
    drop(agent);
    let _sweeper = env.sweeper("1s", config);
    env.force_delete("by-sweeper");
    env.wait_until_gone("by-sweeper");
}
