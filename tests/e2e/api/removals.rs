use harness::{TestEnv, Value, blocks, json, now, pods, until, yaml};

const CACHE_ID: &str = "pipelines.kubeflow.org/cache_id";
const COMPLETED: &str = "workflows.argoproj.io/completed";

#[test]
fn a_kubeflow_pod_goes_once_it_is_cached_and_argo_has_read_it() {
    let env = TestEnv::shared();
    let [config] = blocks("docs/workloads.md", "Kubeflow's cache-server");
    let agent = env.agent(&config);
    let label = |name: &str, labels: Value| env.edit(name, json!({"labels": labels}));
    for name in ["cached", "unread", "failed", "overwritten"] {
        env.create_held(
            name,
            pods::merge(
                pods::of_workflow(),
                json!({"metadata": {"labels": {CACHE_ID: "", COMPLETED: "false"}}}),
            ),
        );
    }
    label("overwritten", json!({CACHE_ID: "7"}));
    label("overwritten", json!({CACHE_ID: ""}));
    for name in ["cached", "unread", "overwritten"] {
        env.finish(name);
    }
    env.set_status("failed", pods::finished("Failed", now()));
    for name in &["cached", "failed", "overwritten"] {
        label(name, json!({COMPLETED: "true"}));
    }
    label("unread", json!({CACHE_ID: "8"}));

    env.wait_until_gone("overwritten");
    assert_eq!(env.wait_for_release("failed")["outcome"], "acked");
    assert_eq!(env.wait_for_release("unread")["outcome"], "acked");
    env.wait_until_idle();
    assert!(pods::is_held(&env.get("cached")) && env.find("unread").is_some());

    label("cached", json!({CACHE_ID: "9"}));
    label("unread", json!({COMPLETED: "true"}));
    for name in &["cached", "unread"] {
        env.wait_until_gone(name);
    }
    agent.wait_for_metric("ttl_deletions_total{outcome=\"succeeded\"", 3);
    assert!(
        env.find("failed").is_some()
            && agent
                .wait_for_log("TTL has passed", 3)
                .iter()
                .all(|line| line["rule"] == "kubeflow")
    );
}

#[test]
fn five_seconds_after_completion_by_annotation_or_by_rule() {
    let [annotation, hold, ttl] = blocks("docs/workloads.md", "Five seconds after completion");
    let cases = [
        (String::new(), yaml(&annotation), true),
        (hold, json!({}), true),
        (ttl, pods::of_workflow(), false),
    ];
    std::thread::scope(|threads| {
        for (config, pod, is_deleted_by_its_owner) in cases {
            threads.spawn(move || {
                let env = TestEnv::shared();
                let _agent = env.agent(&config);
                env.create("job", pod);
                env.wait_until_idle();
                let stopped = env.finish("job");
                if is_deleted_by_its_owner {
                    env.delete("job");
                }
                env.wait_until_gone("job");
                assert!(env.last_write_time("job") >= stopped + 5.0);
            });
        }
    });
}

#[test]
fn a_templates_ttl_goes_by_outcome_and_a_bad_or_forbidden_one_deletes_nothing() {
    let [config, template] = blocks("docs/workloads.md", "TTL by outcome, in a template");
    let env = TestEnv::shared();
    let forbidding = TestEnv::shared();
    let agent = env.agent(&config);
    let _forbidding_agent = forbidding.agent("");
    let template = yaml(&template);
    forbidding.create("succeeded", template.clone());
    env.create("succeeded", template.clone());
    env.create("failed", template.clone());
    env.create(
        "bad",
        pods::merge(
            template,
            pods::annotated(json!({"podhold.io/ttl-after-failure": "nevr"})),
        ),
    );
    forbidding.set_status("succeeded", pods::finished("Succeeded", now() - 60.0));
    env.set_status("bad", pods::finished("Succeeded", now() - 60.0));
    env.set_status("failed", pods::finished("Failed", now() - 60.0));
    let stopped = env.finish("succeeded");

    env.wait_until_gone("succeeded");
    assert!(env.last_write_time("succeeded") >= stopped + 2.0);
    assert!(
        env.wait_for_event("bad", "AnnotationIgnored")
            .contains("\"nevr\" is not a duration")
    );
    forbidding.wait_until_idle();
    assert!(
        env.find("failed").is_some()
            && env.find("bad").is_some()
            && forbidding.find("succeeded").is_some()
    );
    let ignored = until("an annotation is refused", || {
        forbidding.events("succeeded", "AnnotationIgnored").pop()
    });
    assert!(
        ignored["message"]
            .as_str()
            .unwrap()
            .contains("does not list ttl")
    );
    assert_eq!(
        until("the delete is logged", || agent
            .logged("TTL has passed")
            .pop())["rule"],
        "annotation"
    );
}

#[test]
fn removals_keep_to_their_limit_and_a_dry_run_shows_the_same_ones() {
    let env = TestEnv::shared();
    let config = "ttl: [{afterSuccess: 0s}]\npending: [{timeout: never, causes: {InvalidImage: {timeout: 0s, action: delete}}}]";
    env.create(
        "stuck",
        json!({"spec": {"terminationGracePeriodSeconds": 0}}),
    );
    env.set_status("stuck", pods::waiting("InvalidImageName", "bad"));
    for name in ["a", "b", "c"] {
        env.create(name, json!({}));
        env.finish(name);
    }
    let decisions = |agent: &harness::Daemon| {
        agent.wait_for_metric("ttl_deletions_total", 3);
        agent.wait_for_metric("pending_actions_total", 2);
        let mut lines: Vec<_> = agent
            .wait_for_log("deleted:", 4)
            .iter()
            .map(|line| format!("{} {}", line["pod"], line["rule"]))
            .collect();
        lines.sort();
        lines
    };
    let dry_run = decisions(
        &env.unstarted_agent(config)
            .env("PODHOLD_DRY_RUN", "true")
            .start(),
    );
    assert_eq!(env.writes(), [""; 0]);

    let agent = env.agent(&format!("{config}\nlimits: {{removalsPerMinute: 1}}"));
    agent.wait_for_metric("waiting_removals", 3);
    env.wait_until_idle();
    assert_eq!(env.api.items(&env.collection("pods")).len(), 3);
    agent.reconfigure(config);
    assert_eq!(decisions(&agent), dry_run);
    assert_eq!(env.api.items(&env.collection("pods")).len(), 0);
}

fn wait_until_failed(env: &TestEnv, name: &str, cause: &str, words: &str) {
    let pod = env.wait_for_phase(name, "Failed");
    let message = pod["status"]["message"].as_str().unwrap();
    assert!(
        pods::stuck(&pod) == Some(cause) && message.contains(cause) && message.contains(words),
        "{pod}"
    );
    let names_it = |event: &Value| event["message"].as_str().unwrap().starts_with(cause);
    until("an Event names the cause", || {
        env.events(name, "StuckPending").iter().any(names_it)
    });
}

#[test]
fn the_sweeper_fails_pods_that_get_no_node() {
    let env = TestEnv::alone();
    env.cluster.start_controllers();
    env.api
        .post("/api/v1/nodes", &json!({"metadata": {"name": "tiny"}}))
        .ok();
    let [optional_step, _, no_volume] = blocks("docs/workloads.md", "Failing stuck pods");
    let sweeper = env.sweeper("30s", &no_volume);
    let unbound = |overlay| {
        pods::merge(
            pods::merge(pods::of_workflow(), json!({"spec": {"nodeName": ""}})),
            overlay,
        )
    };
    let optional = json!({"metadata": {"labels": {"optional": "true"}}});
    env.create("required", unbound(json!({})));
    env.create(
        "gated",
        unbound(pods::merge(
            optional.clone(),
            json!({"spec": {"schedulingGates": [{"name": "queue"}]}}),
        )),
    );
    env.create(
        "no-claim",
        unbound(json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]}})),
    );
    env.create("optional", unbound(optional));

    wait_until_failed(&env, "no-claim", "Volume", "\"absent\" not found");
    sweeper.reconfigure(&optional_step);
    wait_until_failed(&env, "optional", "Unschedulable", "nodes are available");
    assert!(
        ["required", "gated"]
            .iter()
            .all(|name| pods::phase(&env.get(name)) == "Pending"
                && pods::stuck(&env.get(name)).is_none())
    );
    sweeper.wait_for_metric("pending_actions_total{action=\"fail\"", 2);

    let ungated = now();
    env.api
        .merge(
            &env.path("gated"),
            &json!({"spec": {"schedulingGates": null}}),
        )
        .ok();
    sweeper.reconfigure(&format!(
        "{optional_step}ttl: [{{match: {{labelSelector: '!optional'}}, afterFailure: 1s}}]"
    ));
    env.wait_until_gone("no-claim");
    env.wait_for_phase("gated", "Failed");
    assert!(env.last_write_time("gated") >= ungated + 10.0);
}

#[test]
fn with_no_agent_and_no_kubelet_the_sweeper_flags_unflags_and_fails() {
    let env = TestEnv::with_all_pods();
    let sweeper = env.sweeper(
        "1s",
        "pending: [{timeout: 0s, causes: {InvalidImage: {action: fail}}}]",
    );
    for name in ["starts", "doomed"] {
        env.create(name, json!({}));
        env.wait_for(name, "is flagged", |pod| pods::stuck(pod) == Some("Slow"));
    }
    sweeper.wait_for_metric("stuck_pods", 2);
    env.set_status("starts", pods::started());
    env.set_status("doomed", pods::waiting("InvalidImageName", "no such name"));
    env.wait_for("starts", "is unflagged", |pod| pods::stuck(pod).is_none());
    wait_until_failed(&env, "doomed", "InvalidImage", "no such name");
    sweeper.wait_for_metric("tracked_pods", 0);
    sweeper.wait_for_metric("pending_actions_total{action=\"fail\"", 1);
}
