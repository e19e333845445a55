use harness::{TestEnv, json, now, pods, until};

use crate::{WAIT_FOR_A, WAIT_FOR_BOTH};

#[test]
fn the_usual_pod_costs_two_writes_and_no_event() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let uid = env.create_held("job", json!({}));
    env.finish("job");
    env.delete("job");
    agent.holds("consumer=a&wait=30s");
    assert!(pods::is_held(&env.get("job")));

    assert_eq!(agent.ack("a", &uid).ok()["code"], "stored");
    assert!(env.find("job").is_none());
    env.wait_until_idle();
    assert_eq!(env.writes(), ["patch pods job"; 2]);
    for series in [
        "releases_total{outcome=\"acked\"}",
        "acks_total{consumer=\"a\"}",
        "hold_duration_seconds_count",
    ] {
        agent.wait_for_metric(series, 1);
    }
    let own = env
        .cluster
        .audit()
        .into_iter()
        .filter(|entry| entry["objectRef"]["namespace"] == *env.namespace);
    assert!(
        own.into_iter()
            .all(|entry| entry["userAgent"].as_str().unwrap().starts_with("podhold/"))
    );
}

#[test]
fn a_deleted_pod_that_outlives_its_release_shows_the_acknowledgement_and_the_mark() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let other_finalizer = json!({"metadata": {"finalizers": ["example.com/other"]}});
    let long_grace = json!({"spec": {"terminationGracePeriodSeconds": 600}});
    let kept = env.create_held("kept", other_finalizer);
    env.finish("kept");
    env.delete("kept");
    let graceful = env.create_held("graceful", long_grace);
    env.delete("graceful");
    env.finish("graceful");
    agent.wait_for_metric("waiting_pods", 2);

    for (name, uid) in [("kept", kept), ("graceful", graceful)] {
        assert_eq!(agent.ack("a", &uid).ok()["code"], "stored");
        assert_eq!(env.wait_for_release(name)["outcome"], "acked");
        assert_eq!(pods::state(&env.get(name), "Acked.a")["uid"], uid);
    }
}

#[test]
fn a_delay_ends_the_hold_for_good_and_spares_other_finalizers() {
    let env = TestEnv::shared();
    let mut agent = env.agent("hold: [{delay: 3s}]");
    env.create_held(
        "job",
        json!({"metadata": {"finalizers": ["example.com/other"]}}),
    );
    let stopped = env.finish("job");
    assert_eq!(env.wait_for_release("job")["outcome"], "delay");
    assert!(env.last_write_time("job") >= stopped + 3.0);

    agent.write_config("hold: [{delay: 10m}]");
    agent.restart();
    env.wait_until_idle();
    assert_eq!(
        env.get("job")["metadata"]["finalizers"],
        json!(["example.com/other"])
    );
}

#[test]
fn an_expired_hold_names_who_was_missing() {
    let env = TestEnv::shared();
    let agent = env.agent("consumers: {a: , b: }\nhold: [{waitFor: [a, b], ackTimeout: 2s}]");
    agent.ack("a", &env.create_held("job", json!({}))).ok();
    env.finish("job");
    let release = env.wait_for_release("job");
    assert_eq!(
        (&release["outcome"], &release["missing"]),
        (&json!("expired"), &json!(["b"]))
    );
    assert!(env.wait_for_event("job", "HoldExpired").ends_with("from b"));
    assert_eq!(
        (
            agent.metric("missed_acks_total{consumer=\"b\"}"),
            agent.metric("missed_acks_total")
        ),
        (1.0, 1.0)
    );
}

#[test]
fn pods_that_need_no_hold_get_no_write() {
    let env = TestEnv::shared();
    env.create("long-finished", json!({}));
    env.set_status("long-finished", pods::finished("Succeeded", now() - 3600.0));
    let agent = env.agent(WAIT_FOR_A);
    env.create("elsewhere", json!({"spec": {"nodeName": "another-node"}}));
    env.create(
        "mirror",
        pods::annotated(json!({"kubernetes.io/config.mirror": "x"})),
    );
    env.create(
        "own",
        json!({"metadata": {"labels": {"app.kubernetes.io/name": "podhold"}}}),
    );
    env.create(
        "opted-out",
        pods::annotated(json!({"podhold.io/skip": "hold"})),
    );
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
    env.create("db-0", json!({"metadata": {"ownerReferences": [owner]}}));
    env.wait_until_idle();
    assert_eq!((env.writes(), agent.metric("held_pods")), (vec![], 0.0));
}

#[test]
fn a_stripped_finalizer_comes_back() {
    let env = TestEnv::shared();
    let _agent = env.agent(WAIT_FOR_A);
    env.create_held("job", json!({}));
    env.edit("job", json!({"finalizers": ["example.com/other"]}));
    let pod = env.wait_for("job", "is held again", pods::is_held);
    assert_eq!(pod["metadata"]["finalizers"].as_array().unwrap().len(), 2);
}

#[test]
fn an_agent_backs_off_from_one_that_keeps_stripping_its_finalizer_and_says_so() {
    let env = TestEnv::shared();
    let holding = env.agent(WAIT_FOR_A);
    let _stripping = env.agent("");
    env.create("job", json!({}));
    assert!(
        env.wait_for_event("job", "FinalizerStripped")
            .contains("a second podhold")
    );
    holding.wait_for_metric("holds_total", 4);
    holding.wait_for_log("keeps being stripped", 1);
    assert_eq!(holding.metric("stripped_pods_total"), 1.0);
    assert!(env.writes().len() <= 10, "{:?}", env.writes());
}

#[test]
fn state_copied_to_a_successor_means_nothing() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let first = env.create_held("job", json!({}));
    env.finish("job");
    agent.ack("a", &first).ok();
    env.wait_for_release("job");
    let copied = env.get("job")["status"]["conditions"].clone();
    env.delete("job");

    // As a backup tool does that restores the status too.
    env.create_held("job", json!({}));
    env.set_status("job", json!({"conditions": copied}));
    env.finish("job");
    assert_eq!(
        agent.holds("consumer=a&wait=30s")["items"][0]["name"],
        "job"
    );
    assert_eq!(agent.ack("a", &first).status, 404);
    assert!(pods::is_held(&env.get("job")));
}

#[test]
fn a_finalizer_from_a_template_is_adopted_or_removed() {
    let env = TestEnv::shared();
    let from_template =
        |app: &str| json!({"metadata": {"finalizers": [pods::FINALIZER], "labels": {"app": app}}});
    env.create("selected", from_template("etl"));
    env.finish("selected");
    env.delete("selected");
    env.create("unselected", from_template("web"));
    let agent =
        env.agent("consumers: {a: }\nhold: [{match: {labelSelector: app=etl}, waitFor: [a]}]");
    env.wait_for_release("unselected");
    let pod = env.wait_for("selected", "has terms", |pod| {
        pods::state(pod, "Hold")["waitFor"] == json!(["a"])
    });
    agent.ack("a", pods::uid(&pod)).ok();
    env.wait_until_gone("selected");
}

#[test]
fn a_deleted_pod_that_never_reports_a_stop_is_released() {
    let env = TestEnv::shared();
    let _agent = env.agent("hold: [{delay: 1s}]");
    env.create_held("job", json!({"spec": {"terminationGracePeriodSeconds": 2}}));
    env.delete("job");
    let deletion = harness::seconds_of(&env.get("job")["metadata"]["deletionTimestamp"]);
    env.wait_for_release("job");
    assert!(env.last_write_time("job") >= deletion + 3.0);
}

#[test]
fn a_stop_with_no_time_is_stored_so_that_a_restart_keeps_the_deadline() {
    let env = TestEnv::shared();
    let mut agent = env.agent(WAIT_FOR_A);
    env.create_held("rejected", json!({}));
    env.set_status("rejected", json!({"phase": "Failed", "reason": "OutOfcpu"}));
    env.wait_for("rejected", "has a stop time", |pod| {
        !pods::state(pod, "Stopped").is_null()
    });
    let deadline = agent.holds("consumer=a")["items"][0]["deadline"].clone();
    assert!(deadline.is_string());
    agent.restart();
    assert_eq!(agent.holds("consumer=a")["items"][0]["deadline"], deadline);
}

#[test]
fn a_pod_that_is_already_going_is_counted_as_missed() {
    let env = TestEnv::shared();
    env.create(
        "job",
        json!({"spec": {"terminationGracePeriodSeconds": 600}}),
    );
    env.delete("job");
    env.agent(WAIT_FOR_A)
        .wait_for_metric("missed_pods_total", 1);
    assert_eq!(env.writes(), [""; 0]);
}

#[test]
fn an_outage_refuses_acknowledgements_and_loses_none() {
    let env = TestEnv::alone();
    let agent = env.agent(WAIT_FOR_BOTH);
    let uid = env.create_held("job", json!({}));
    env.finish("job");
    agent.ack("a", &uid).ok();

    env.cluster.stop_api_server();
    let refused = agent.ack("b", &uid);
    assert!(
        refused.status == 503 && refused.headers.contains_key("Retry-After"),
        "{refused:?}"
    );
    agent.wait_for_metric("watch_up", 0);
    assert_eq!(agent.probes.get("/healthz").status, 200);

    env.cluster.restart_api_server();
    until("the retry is stored", || agent.ack("b", &uid).status == 200);
    assert_eq!(env.wait_for_release("job")["outcome"], "acked");
    env.create_held("next", json!({}));
}

#[test]
fn a_dry_run_counts_everything_and_writes_only_to_end_real_holds() {
    let env = TestEnv::shared();
    let config = "hold: [{delay: 1s}]\npending: [{match: {labelSelector: stuck}, timeout: 0s}]";
    let real = env.agent(config);
    env.create_held("held-before", json!({}));
    drop(real);

    let agent = env
        .unstarted_agent(config)
        .env("PODHOLD_DRY_RUN", "true")
        .start();
    env.create("job", pods::annotated(json!({"podhold.io/delay": "soon"})));
    env.create("stuck", json!({"metadata": {"labels": {"stuck": ""}}}));
    env.finish("job");
    env.finish("held-before");
    agent.wait_for_metric("releases_total{outcome=\"delay\"}", 2);
    agent.wait_for_metric("pending_actions_total{action=\"flag\"", 1);
    assert!(!pods::is_held(&env.get("held-before")));
    assert_eq!(env.writes(), ["patch pods held-before"; 2]);
    agent.wait_for_log("released", 2);
    let held = agent.logged("held");
    assert!(
        !held.is_empty() && held.iter().all(|line| line["dry_run"] == true),
        "{held:?}"
    );
}

#[test]
fn a_pod_with_no_room_for_another_condition_is_still_released() {
    let env = TestEnv::alone();
    let agent = env.agent(WAIT_FOR_A);
    let uid = env.create_held("full", json!({}));
    env.finish("full");
    let fits = |bytes: usize| {
        let filler =
            json!({"type": "example.com/Filler", "status": "True", "message": "x".repeat(bytes)});
        env.api
            .patch(
                &format!("{}/status", env.path("full")),
                &json!({"status": {"conditions": [filler]}}),
            )
            .status
            == 200
    };
    (4..22).rev().fold(0, |bytes, power| {
        if fits(bytes + (1 << power)) {
            bytes + (1 << power)
        } else {
            bytes
        }
    });
    agent.ack("a", &uid);
    assert_eq!(env.wait_for_release("full"), json!(null));
}
