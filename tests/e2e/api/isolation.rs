//! One namespace's pods take nothing from the others.

use harness::{TestEnv, in_parallel, json, pods, until, until_within};

use crate::{WAIT_FOR_A, api::limits::with_memory_cap};

fn neighbour(env: &TestEnv) -> TestEnv {
    TestEnv {
        node: env.node.clone(),
        ..TestEnv::on(&env.cluster)
    }
}

fn create_unbound(env: &TestEnv, count: usize) {
    in_parallel(count, 8, |number| {
        drop(env.create(&format!("pod-{number}"), json!({"spec": {"nodeName": ""}})))
    });
}

/// Returns once the sweeper has released a pod that has no agent.
fn sweep_one(env: &TestEnv, name: &str) {
    env.create(name, json!({"metadata": {"finalizers": [pods::FINALIZER]}}));
    env.finish(name);
    env.delete(name);
    env.wait_until_gone(name);
}

#[test]
fn a_namespace_that_refuses_every_write_has_no_effect_on_another() {
    let refusing = TestEnv::shared();
    let env = neighbour(&refusing);
    let agent = env.agent(WAIT_FOR_A);
    let held: Vec<_> = (0..25)
        .map(|number| refusing.create_held(&format!("held-{number}"), json!({})))
        .collect();
    refusing.refuse_writes_unless("false");
    for (number, uid) in held.iter().enumerate() {
        refusing.create(&format!("new-{number}"), json!({}));
        refusing.finish(&format!("held-{number}"));
        assert_eq!(agent.ack("a", uid).status, 503);
    }
    until("each has been refused, and some again", || {
        agent.metric("api_errors_total") > 55.0
    });

    // Retries go at eight a second, so a pod that waited behind them would see the errors pile up.
    let refused_before = agent.metric("api_errors_total");
    for name in (0..10).map(|number| format!("pod-{number}")) {
        let uid = env.create_held(&name, json!({}));
        env.finish(&name);
        env.delete(&name);
        agent.wait_until_offered("a", &uid);
        assert_eq!(agent.ack("a", &uid).ok()["code"], "stored");
    }
    assert!(agent.metric("api_errors_total") - refused_before < 10.0 * 25.0);
    assert_eq!(env.writes().len(), 20);
}

#[test]
fn refused_flags_do_not_hold_up_a_sweep() {
    let env = TestEnv::alone();
    env.refuse_writes_unless("!('podhold.io/stuck' in object.metadata.?labels.orValue({}))");
    create_unbound(&env, 300);
    let sweeper = env.sweeper("0s", "pending: [{timeout: 0s}]");
    until("each flag has been refused", || {
        sweeper.metric("api_errors_total") >= 300.0
    });
    let refused_before = sweeper.metric("api_errors_total");
    sweep_one(&neighbour(&env), "abandoned");
    assert!(
        sweeper.metric("api_errors_total") - refused_before < 150.0,
        "it waited for the flags' retries"
    );
}

#[test]
fn five_thousand_flags_each_get_their_event_and_hold_up_no_sweep() {
    const PODS: usize = 5000;
    let env = TestEnv::alone();
    create_unbound(&env, PODS);
    let sweeper = env.sweeper(
        "0s",
        &format!(
            "pending: [{{match: {{namespaces: [{}]}}, timeout: 0s}}]",
            env.namespace
        ),
    );
    sweep_one(&neighbour(&env), "abandoned");
    assert!(
        sweeper.metric("pending_actions_total") < PODS as f64,
        "it waited for the flags"
    );
    until_within(600, "every Event is sent", || {
        let flags = sweeper.metric("pending_actions_total");
        let events = sweeper.metric("api_requests_total{verb=\"create\"}");
        assert!(
            flags <= events + 40.0,
            "{flags} flags ran ahead of {events} Events"
        );
        events >= PODS as f64
    });
    assert_eq!(
        (
            env.api.items(&env.collection("events")).len(),
            sweeper.metric("dropped_events_total")
        ),
        (PODS, 0.0)
    );
}

#[test]
fn a_pending_action_takes_the_next_turn_from_a_backlog_of_ttl_deletes() {
    let env = TestEnv::shared();
    for name in (0..30).map(|number| format!("pod-{number}")) {
        env.create(&name, json!({}));
        env.finish(&name);
    }
    let agent = env.agent(
        "ttl: [{afterSuccess: 0s}]\npending: [{causes: {InvalidImage: {timeout: 0s, action: fail}}}]\n\
         limits: {removalsPerMinute: 1}",
    );
    agent.wait_for_metric("ttl_deletions_total", 1);
    env.create("stuck", json!({}));
    env.set_status("stuck", pods::waiting("InvalidImageName", "bad"));
    agent.wait_for_metric("pending_actions_total{action=\"fail\"", 1);
    assert_eq!(agent.metric("ttl_deletions_total"), 1.0);
}

#[test]
fn a_webhook_that_hangs_for_some_pods_does_not_hold_up_their_neighbours() {
    let env = TestEnv::shared();
    let never_answers = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = json!({
        "name": "hang.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://{}/", never_answers.local_addr().unwrap())},
        "objectSelector": {"matchLabels": {"hang": env.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]}],
    });
    let configuration = json!({"metadata": {"name": env.namespace}, "webhooks": [webhook]});
    env.api
        .post(
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
            &configuration,
        )
        .ok();
    for number in 0..40 {
        env.create(
            &format!("hangs-{number}"),
            json!({"metadata": {"labels": {"hang": env.namespace}}}),
        );
    }
    let agent = env.agent(WAIT_FOR_A);
    env.create_held("early", json!({}));
    assert!(
        agent.metric("api_errors_total") < 30.0,
        "it waited for the others to time out"
    );
    until("each has timed out", || {
        agent.metric("api_errors_total") >= 30.0
    });
    assert_eq!(
        agent.ack("a", &env.create_held("late", json!({}))).ok()["code"],
        "stored"
    );
}

#[test]
fn no_text_that_a_pods_author_writes_takes_the_sweepers_memory() {
    const PODS: usize = 800;
    let env = TestEnv::alone();
    in_parallel(PODS, 4, |number| {
        drop(env.create(&format!("pod-{number}"), pods::wordy()))
    });
    // Kept as they are, the notes alone would take more than the cap.
    let sweeper = with_memory_cap(env.unstarted_sweeper("30s", ""), 24).start();
    sweeper.wait_for_metric("tracked_pods", PODS);
    let other = neighbour(&env);
    other.create(
        "typo",
        json!({"metadata": {"annotations": {"podhold.io/dealy": "1s"}}, "spec": {"nodeName": ""}}),
    );
    other.wait_for_event("typo", "AnnotationIgnored");
}
