use harness::{TestEnv, json, pods};

#[test]
fn holds_with_no_agent_are_swept_by_their_stored_terms_and_not_before() {
    let env = TestEnv::with_all_pods();
    let agent = env.agent("consumers: {a: , b: }\nhold: [{waitFor: [a, b], ackTimeout: 3s}]");
    let other = json!({"metadata": {"finalizers": ["example.com/other"]}});
    agent
        .ack("a", &env.create_held("finished", other.clone()))
        .ok();
    env.create_held("never-stops", other);
    env.create_held("not-deleted", json!({}));
    env.create_held(
        "long-terms",
        pods::annotated(json!({"podhold.io/delay": "9m"})),
    );
    drop(agent);

    // Its own rules would hold nothing, and two at once must do no harm.
    let sweepers = [env.sweeper("2s", ""), env.sweeper("2s", "")];
    let stopped = env.finish("finished");
    env.finish("not-deleted");
    env.finish("long-terms");
    for name in &["finished", "never-stops", "long-terms"] {
        env.delete(name);
    }

    let release = env.wait_for_release("finished");
    assert!(env.last_write_time("finished") >= stopped + 3.0 + 2.0);
    assert_eq!(
        (&release["outcome"], &release["missing"]),
        (&json!("swept"), &json!(["b"]))
    );
    assert_eq!(
        env.wait_for_release("never-stops")["missing"],
        json!(["a", "b"])
    );
    assert_eq!(
        env.get("finished")["metadata"]["finalizers"],
        json!(["example.com/other"])
    );
    assert!(
        env.wait_for_event("finished", "HoldExpired")
            .ends_with("from b")
    );
    let missed = |sweeper: &harness::Daemon| sweeper.metric("missed_acks_total{consumer=\"b\"}");
    harness::until("both are counted", || {
        sweepers.iter().map(missed).sum::<f64>() >= 2.0
    });
    assert!(pods::is_held(&env.get("not-deleted")) && pods::is_held(&env.get("long-terms")));

    env.delete("not-deleted");
    env.wait_until_gone("not-deleted");
    sweepers[0].reconfigure("limits: {maxHold: 0s}");
    env.wait_until_gone("long-terms");
}

#[test]
fn finalizers_that_no_agent_has_seen_are_swept() {
    let env = TestEnv::with_all_pods();
    let sweeper = env.sweeper("1s", "hold: [{delay: 9m}]");
    let from_template = |overlay| {
        pods::merge(
            json!({"metadata": {"finalizers": [pods::FINALIZER]}}),
            overlay,
        )
    };
    env.create(
        "never-bound",
        from_template(json!({"spec": {"nodeName": ""}})),
    );
    env.create(
        "unselected",
        from_template(pods::annotated(json!({"podhold.io/skip": "hold"}))),
    );
    env.create(
        "selected",
        from_template(pods::annotated(json!({"podhold.io/delay": "4s"}))),
    );
    env.create(
        "no-stop-time",
        from_template(pods::annotated(json!({"podhold.io/delay": "1s"}))),
    );
    for number in 0..20 {
        env.create(&format!("bystander-{number}"), json!({}));
        env.finish(&format!("bystander-{number}"));
    }
    env.finish("unselected");
    env.set_status("no-stop-time", json!({"phase": "Failed"}));
    let stopped = env.finish("selected");

    let names = ["never-bound", "unselected", "no-stop-time", "selected"];
    for name in &names {
        env.delete(name);
    }
    for name in &names {
        env.wait_until_gone(name);
    }
    assert!(env.last_write_time("selected") >= stopped + 4.0 + 1.0);
    sweeper.wait_for_metric("releases_total{outcome=\"swept\"}", 4);
    sweeper.wait_for_metric("tracked_pods", 0);
}

#[test]
fn a_sweeper_with_a_bad_file_says_so_and_still_ends_holds_by_their_stored_terms() {
    let env = TestEnv::with_all_pods();
    let agent = env.agent("hold: [{delay: 3s}]");
    env.create_held("job", json!({}));
    drop(agent);
    let sweeper = env.sweeper("0s", "hold: [{ackTimout: 1m}]");
    sweeper.wait_for_log("ackTimout: unknown key", 1);
    assert_eq!(sweeper.metric("config_valid"), 0.0);
    let stopped = env.finish("job");
    env.delete("job");
    env.wait_until_gone("job");
    assert!(env.last_write_time("job") >= stopped + 3.0);
    sweeper.reconfigure("");
    sweeper.wait_for_metric("config_valid", 1);
}
