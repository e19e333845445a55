//! What podhold leaves for people to see, and how it behaves while a change of its configuration spreads.

use harness::{TestEnv, Value, json, pods, until};

use crate::WAIT_FOR_A;

fn stuck(env: &TestEnv, name: &str, team: &str) {
    env.create(name, json!({"metadata": {"labels": {"team": team}}}));
    env.set_status(name, pods::waiting("InvalidImageName", "no such name"));
}

#[track_caller]
fn removal(env: &TestEnv, name: &str, reason: &str) -> String {
    let event = until(&format!("{name} has an Event {reason}"), || {
        env.events(name, reason).pop()
    });
    assert_eq!(event["type"], "Normal");
    event["message"].as_str().unwrap().into()
}

#[test]
fn a_hold_adds_nothing_that_a_shipper_copies_and_shows_in_kubectl_describe() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let uid = env.create_held("job", json!({}));
    env.finish("job");
    agent.wait_until_offered("a", &uid);
    agent.ack("a", &uid).ok();
    env.wait_for_release("job");
    let metadata = &env.get("job")["metadata"];
    assert_eq!(
        (&metadata["annotations"], &metadata["labels"]),
        (&Value::Null, &Value::Null)
    );
    let described = env.kubectl(&["describe", "pod", "job"]).ok();
    assert!(
        ["Hold", "Acked.a", "Released"]
            .iter()
            .all(|fact| described.contains(&format!("podhold.io/{fact} ")))
    );
    assert_eq!(env.writes().len(), 2);
}

#[test]
fn a_consumer_gets_the_owner_the_stop_and_how_each_container_ended() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    env.create_held("step", pods::of_workflow());
    let mut status = pods::finished("Failed", harness::now().floor());
    let ended = &mut status["containerStatuses"][0]["state"]["terminated"];
    ended["message"] = "{\"rows\": 7}\n".into();
    let stopped = harness::seconds_of(&ended["finishedAt"]);
    env.set_status("step", status);
    let item = agent.holds("consumer=a&wait=30s")["items"][0].take();
    assert_eq!(
        item["owner"],
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": "w", "uid": "w"})
    );
    let container = json!({"name": "main", "restartCount": 0, "exitCode": 1, "terminationMessage": "{\"rows\": 7}\n"});
    assert_eq!(item["containers"], json!([container]));
    let [stopped_at, deadline] =
        ["stoppedAt", "deadline"].map(|key| harness::seconds_of(&item[key]));
    assert!(
        stopped_at >= stopped && (deadline - stopped_at - 600.0).abs() < 0.001,
        "{item}"
    );
}

#[test]
fn each_removal_is_an_event_with_its_rule_and_is_counted_by_rule() {
    let env = TestEnv::shared();
    let rule = |team: &str, more: &str| {
        format!("{{name: {team}, match: {{labelSelector: team={team}}}, {more}}}")
    };
    let pending = [
        ("red", "fail"),
        ("blue", "delete"),
        ("green", "fail, dryRun: true"),
        ("grey", "fail, dryRun: true"),
    ]
    .map(|(team, action)| rule(team, &format!("timeout: 0s, action: {action}")));
    let agent = env.agent(&format!(
        "hold: [{}]\nttl: [{}]\npending: [{}]",
        rule("held", "delay: 9m"),
        rule("tidy", "afterSuccess: 0s"),
        pending.join(", ")
    ));
    let of_team = |team: &str| json!({"metadata": {"labels": {"team": team}}});
    env.create_held("held", of_team("held"));
    for team in &["red", "blue", "green"] {
        stuck(&env, team, team);
    }
    env.create("tidy", of_team("tidy"));
    env.finish("tidy");

    let failed = removal(&env, "red", "StuckPodFailed");
    assert!(
        failed.starts_with("Failed by podhold (rule red): it was stuck in Pending. InvalidImage: "),
        "{failed}"
    );
    assert!(removal(&env, "blue", "StuckPodDeleted").starts_with("Deleted by podhold (rule blue)"));
    assert_eq!(
        removal(&env, "tidy", "TtlExpired"),
        "Deleted by podhold (rule tidy): its TTL had passed"
    );
    for series in [
        r#"holds_total{rule="held"}"#,
        r#"pending_actions_total{action="flag",rule="red"}"#,
        r#"pending_actions_total{action="fail",rule="red"}"#,
        r#"pending_actions_total{action="delete",rule="blue"}"#,
        r#"ttl_deletions_total{outcome="succeeded",rule="tidy"}"#,
        r#"dry_run_removals_total{action="fail",rule="green"}"#,
    ] {
        agent.wait_for_metric(series, 1);
    }
    assert!(
        agent
            .probes
            .get("/metrics")
            .text
            .contains("podhold_dry_run_removals_total{action=\"fail\",rule=\"grey\"} 0")
    );

    env.set_status(
        "red",
        json!({"phase": "Failed", "reason": "DeadlineExceeded"}),
    );
    let status = env.podhold(&["status", "-n", &env.namespace, "red", "tidy", "pod/held"]);
    assert!(
        status.stdout.contains(&failed) && status.stdout.contains("/held\n"),
        "{status:?}"
    );
    assert!(
        status.code == Some(1) && status.stderr.contains("Deleted by podhold (rule tidy)"),
        "{status:?}"
    );
    let both = env
        .podhold(&["status", "-n", &env.namespace, "red", "held", "-o", "json"])
        .ok();
    let items = &serde_json::from_str::<Value>(&both).unwrap()["items"];
    assert_eq!(
        (
            &items[0]["why"]["removal"]["message"],
            &items[1]["why"]["removal"]
        ),
        (&json!(failed), &Value::Null)
    );

    agent.reconfigure("");
    until("the old rules' series have gone", || {
        !agent.probes.get("/metrics").text.contains("rule=\"red\"")
    });
}

#[test]
fn a_ttl_sends_only_a_few_events_for_a_swarm() {
    let env = TestEnv::shared();
    for number in 0..30 {
        env.create(&format!("pod-{number}"), json!({}));
        env.finish(&format!("pod-{number}"));
    }
    let agent = env
        .agent("ttl: [{afterSuccess: 0s}]\npending: [{timeout: 0s, match: {labelSelector: team}}]");
    agent.wait_for_metric("ttl_deletions_total", 30);
    let events = || {
        env.api
            .items(&format!(
                "{}?fieldSelector=reason=TtlExpired",
                env.collection("events")
            ))
            .len()
    };
    until("the first few have theirs", || events() >= 5);
    // Events of different reasons take turns, so two more mean that none of the others still waits.
    for name in ["first", "second"] {
        stuck(&env, name, "a");
        until("it has an Event", || env.events(name, "StuckPending").pop());
    }
    assert_eq!(events(), 5);
}

const LENIENT: &str = "pending: [{match: {labelSelector: team=flagged}, timeout: 0s}]";
const STRICT: &str = "pending: [{match: {labelSelector: team}, timeout: 0s, action: fail}]";

fn was_failed(pod: &Value) -> bool {
    pod["spec"]["activeDeadlineSeconds"] == 1 || pods::phase(pod) == "Failed"
}

/// Returns once the sweeper has failed a new pod that has no node. It would have come to the others before.
fn wait_for_the_sweeper(env: &TestEnv) {
    env.create(
        "bare",
        json!({"metadata": {"labels": {"team": "a"}}, "spec": {"nodeName": ""}}),
    );
    env.set_status(
        "bare",
        json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}),
    );
    env.wait_for("bare", "is failed", was_failed);
}

#[test]
fn the_sweeper_leaves_a_ready_agents_pods_alone_whatever_its_own_rules_say() {
    let env = TestEnv::with_all_pods();
    let labels =
        json!({"app.kubernetes.io/name": "podhold", "app.kubernetes.io/component": "agent"});
    env.create("agent", json!({"metadata": {"labels": labels}}));
    let set_ready = |status: &str| {
        env.set_status(
            "agent",
            pods::merge(
                pods::started(),
                json!({"conditions": [{"type": "Ready", "status": status}]}),
            ),
        );
    };
    set_ready("True");
    for team in &["flagged", "spared"] {
        stuck(&env, team, team);
    }
    let mut agent = env.agent(LENIENT);
    env.wait_for_event("flagged", "StuckPending");

    let _sweeper = env.sweeper("0s", STRICT);
    wait_for_the_sweeper(&env);
    let patches = env
        .writes()
        .into_iter()
        .filter(|write| write.starts_with("patch") && !write.ends_with("bare"));
    assert_eq!(patches.collect::<Vec<_>>(), ["patch pods flagged"]);

    agent.kill();
    set_ready("False");
    for name in &["flagged", "spared"] {
        env.wait_for(name, "is failed", was_failed);
    }
}

#[test]
fn the_sweeper_waits_for_a_change_to_reach_the_agents_and_each_says_what_it_runs() {
    let env = TestEnv::with_all_pods();
    let agent = env.agent(LENIENT);
    let sweeper = env.sweeper("0s", LENIENT);
    stuck(&env, "spared", "spared");
    // The start of what sha256sum prints for the file.
    let hash = |text: &str| {
        let file = env.cluster.workspace.write("hashed", text);
        format!(
            "config_info{{hash=\"{}\"}}",
            &env.cluster
                .shell(&format!("sha256sum {}", file.display()))
                .ok()[..12]
        )
    };
    sweeper.reconfigure(STRICT);
    sweeper.wait_for_metric(&hash(STRICT), 1);
    assert_eq!(
        [agent.metric(&hash(LENIENT)), sweeper.metric("config_info")],
        [1.0; 2]
    );
    wait_for_the_sweeper(&env);
    assert!(
        env.writes().iter().all(|write| !write.contains("spared")),
        "{:?}",
        env.writes()
    );

    agent.reconfigure(STRICT);
    env.wait_for("spared", "is failed", was_failed);
}

#[test]
fn plan_merges_values_as_helm_does_and_shows_what_changes_against_the_install() {
    let env = TestEnv::alone();
    env.cluster
        .helm_install(json!({"config": {"limits": {"maxHold": "5m"}}}))
        .ok();
    let container = pods::container("podhold", "true");
    let spec = json!({"containers": [container], "volumes": [{"name": "config", "configMap": {"name": "podhold-config"}}]});
    let labels =
        json!({"app.kubernetes.io/name": "podhold", "app.kubernetes.io/component": "sweeper"});
    let own = env.manifest(
        "sweeper",
        json!({"metadata": {"labels": labels}, "spec": spec}),
    );
    env.api.post("/api/v1/namespaces/podhold/pods", &own).ok();
    for team in &["red", "blue", "other"] {
        stuck(&env, team, team);
    }

    let write = |name: &str, text: &str| {
        env.cluster
            .workspace
            .write(name, text)
            .display()
            .to_string()
    };
    let rule = |team: &str| {
        format!("{{name: {team}, match: {{labelSelector: team={team}}}, timeout: 2m}}")
    };
    let base = write(
        "base.yaml",
        "config:\n  limits: {maxHold: 5m, removalsPerMinute: 9}\n  pending: [{timeout: 1h}]",
    );
    let teams = format!(
        "config:\n  limits: {{maxHold: 8m}}\n  pending: [{}, {}]",
        rule("red"),
        rule("blue")
    );
    let teams = write("teams.yaml", &teams);
    let plan = env.podhold(&["plan", "-n", &env.namespace, "-f", &base, "-f", &teams]);
    assert!(
        plan.stderr
            .contains("teams.yaml:3:3: config.pending: it replaces the list of an earlier file"),
        "{plan:?}"
    );
    let text = plan.ok();
    for words in [
        "Changes against ConfigMap podhold/podhold-config:\n",
        "  ~ limits.maxHold: 5m -> 8m\n  + limits.removalsPerMinute: 9\n  ~ pending: [pending[0]] -> [red, blue]\n",
        "  + pending.red.timeout: 2m\n  - pending[0].timeout: 5m\n",
        "pending  pending[0]   (none)      1\n",
        "will no longer be flagged (1 of today's)",
    ] {
        assert!(text.contains(words), "{words}\n{text}");
    }
    assert!(!text.contains("hold.batch"), "{text}");

    let same = write("same.yaml", "config: {limits: {maxHold: 5m}}");
    let unchanged: Value =
        serde_json::from_str(&env.podhold(&["plan", "--values", &same, "-o", "json"]).ok())
            .unwrap();
    assert_eq!(
        (
            &unchanged["changes"]["settings"],
            &unchanged["changes"]["pods"]
        ),
        (&json!([]), &json!([]))
    );
    let twins = "config: {ttl: [{name: t, match: {namespaces: [a]}, afterSuccess: 0s}, {name: t, afterSuccess: 1h}]}";
    let text = env
        .podhold(&["plan", "-f", &write("twins.yaml", twins)])
        .ok();
    assert!(
        text.contains("+ ttl.t.afterSuccess: 0s") && text.contains("+ ttl[1].afterSuccess: 1h"),
        "{text}"
    );
    let _agent = env.agent(STRICT.replace("fail", "flag").as_str());
    for team in ["red", "blue", "other"] {
        env.wait_for(team, "is flagged", |pod| pods::stuck(pod).is_some());
    }
    let never = write("never.yaml", "config: {pending: [{timeout: never}]}");
    assert!(
        env.podhold(&["plan", "-f", &never])
            .ok()
            .contains("3 of the flagged pods will lose their flag")
    );

    let wrong = write("wrong.yaml", "\nconfig: {limits: {maxKeptBytes: much}}");
    let errors = env
        .podhold(&["check-config", "--values", &base, &wrong, &teams])
        .failed();
    assert!(
        errors.contains("wrong.yaml:2:") && errors.contains("config.limits.maxKeptBytes"),
        "{errors}"
    );
    assert!(
        env.podhold(&["check-config", &base, &teams])
            .failed()
            .contains("several files of Helm values")
    );
}
