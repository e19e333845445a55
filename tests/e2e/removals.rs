use harness::{Scene, Value, json, now, pods, yaml};

use crate::example;

const CACHE_ID: &str = "pipelines.kubeflow.org/cache_id";
const COMPLETED: &str = "workflows.argoproj.io/completed";

#[test]
fn a_kubeflow_pod_goes_once_it_is_cached_and_argo_has_read_it() {
    let scene = Scene::shared();
    let agent = scene.agent(&example("Kubeflow's cache-server", 0));
    let label = |name: &str, labels: Value| scene.edit(name, json!({"labels": labels}));
    for name in ["cached", "unread", "failed", "overwritten"] {
        scene.create_held(name, json!({"metadata": {"labels": {CACHE_ID: "", COMPLETED: "false"}}}));
    }
    label("overwritten", json!({CACHE_ID: "7"}));
    label("overwritten", json!({CACHE_ID: ""}));
    for name in ["cached", "unread", "overwritten"] {
        scene.finish(name);
    }
    scene.set_status("failed", pods::finished("Failed", now()));
    ["cached", "failed", "overwritten"].iter().for_each(|name| label(name, json!({COMPLETED: "true"})));
    label("unread", json!({CACHE_ID: "8"}));

    scene.wait_until_gone("overwritten");
    assert_eq!(scene.wait_for_release("failed")["outcome"], "delay");
    assert_eq!(scene.wait_for_release("unread")["outcome"], "acked");
    scene.settle();
    assert!(pods::is_held(&scene.get("cached")) && scene.find("unread").is_some());

    label("cached", json!({CACHE_ID: "9"}));
    label("unread", json!({COMPLETED: "true"}));
    ["cached", "unread"].iter().for_each(|name| scene.wait_until_gone(name));
    agent.wait_for_metric("ttl_deletions_total{outcome=\"succeeded\"}", 3);
    assert!(
        scene.find("failed").is_some() && agent.logged("TTL has passed").iter().all(|line| line["rule"] == "kubeflow")
    );
}

#[test]
fn five_seconds_after_completion_by_annotation_or_by_rule() {
    let example = |index| example("Five seconds after completion", index);
    let cases =
        [(String::new(), yaml(&example(0)), true), (example(1), json!({}), true), (example(2), json!({}), false)];
    std::thread::scope(|threads| {
        for (config, pod, is_deleted_by_its_owner) in cases {
            threads.spawn(move || {
                let scene = Scene::shared();
                let _agent = scene.agent(&config);
                scene.create("job", pod);
                scene.settle();
                let stopped = scene.finish("job");
                if is_deleted_by_its_owner {
                    scene.delete("job");
                }
                scene.wait_until_gone("job");
                assert!(now() >= stopped + 5.0);
            });
        }
    });
}

#[test]
fn a_templates_ttl_goes_by_outcome_and_a_bad_or_forbidden_one_deletes_nothing() {
    let example = |index| example("TTL by outcome, in a template", index);
    let (scene, forbidding) = (Scene::shared(), Scene::shared());
    let (agent, _forbidding_agent) = (scene.agent(&example(0)), forbidding.agent(""));
    let template = yaml(&example(1));
    forbidding.create("succeeded", template.clone());
    scene.create("succeeded", template.clone());
    scene.create("failed", template.clone());
    scene.create("bad", pods::merge(template, pods::annotated(json!({"podhold.io/ttl-after-failure": "nevr"}))));
    forbidding.set_status("succeeded", pods::finished("Succeeded", now() - 60.0));
    scene.set_status("bad", pods::finished("Succeeded", now() - 60.0));
    scene.set_status("failed", pods::finished("Failed", now() - 60.0));
    let stopped = scene.finish("succeeded");

    scene.wait_until_gone("succeeded");
    assert!(now() >= stopped + 2.0);
    assert!(scene.wait_for_event("bad", "AnnotationIgnored").contains("\"nevr\" is not a duration"));
    forbidding.settle();
    assert!(scene.find("failed").is_some() && scene.find("bad").is_some() && forbidding.find("succeeded").is_some());
    assert!(
        forbidding.events("succeeded", "AnnotationIgnored")[0]["message"]
            .as_str()
            .unwrap()
            .contains("does not list ttl")
    );
    assert_eq!(agent.logged("TTL has passed")[0]["rule"], "annotation");
}

#[test]
fn removals_keep_to_their_limit_and_a_dry_run_shows_the_same_ones() {
    let scene = Scene::shared();
    let config =
        "ttl: [{afterSuccess: 0s}]\npending: [{timeout: never, causes: {InvalidImage: {timeout: 0s, action: delete}}}]";
    scene.create("stuck", json!({"spec": {"terminationGracePeriodSeconds": 0}}));
    scene.set_status("stuck", pods::waiting("InvalidImageName", "bad"));
    for name in ["a", "b", "c"] {
        scene.create(name, json!({}));
        scene.finish(name);
    }
    let decisions = |agent: &harness::Daemon| {
        agent.wait_for_metric("ttl_deletions_total", 3);
        agent.wait_for_metric("pending_actions_total", 2);
        let mut lines: Vec<_> =
            agent.logged("deleted:").iter().map(|line| format!("{} {}", line["pod"], line["rule"])).collect();
        lines.sort();
        lines
    };
    let pretended = decisions(&scene.unstarted_agent(config).env("PODHOLD_DRY_RUN", "true").start());
    assert_eq!(scene.writes(), [""; 0]);

    let agent = scene.agent(&format!("{config}\nlimits: {{removalsPerMinute: 1}}"));
    agent.wait_for_metric("waiting_removals", 3);
    scene.settle();
    assert_eq!(scene.api.items(&scene.collection("pods")).len(), 3);
    agent.reconfigure(config);
    assert_eq!(decisions(&agent), pretended);
    assert_eq!(scene.api.items(&scene.collection("pods")).len(), 0);
}

fn wait_until_failed(scene: &Scene, name: &str, cause: &str, words: &str) {
    let pod = scene.wait_for_phase(name, "Failed");
    let message = pod["status"]["message"].as_str().unwrap();
    assert!(pods::stuck(&pod) == Some(cause) && message.contains(cause) && message.contains(words), "{pod}");
    scene.wait_for_event(name, "StuckPending");
}

#[test]
fn the_sweeper_fails_pods_that_get_no_node() {
    let scene = Scene::alone();
    scene.cluster.start_controllers();
    scene.api.post("/api/v1/nodes", &json!({"metadata": {"name": "tiny"}})).ok();
    let sweeper = scene.sweeper("30s", &example("A claim that does not exist", 0));
    let unbound = |overlay| pods::merge(json!({"spec": {"nodeName": ""}}), overlay);
    let optional = json!({"metadata": {"labels": {"optional": "true"}}});
    scene.create("required", unbound(json!({})));
    scene.create(
        "gated",
        unbound(pods::merge(optional.clone(), json!({"spec": {"schedulingGates": [{"name": "queue"}]}}))),
    );
    scene.create(
        "no-claim",
        unbound(json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]}})),
    );
    scene.create("optional", unbound(optional));

    wait_until_failed(&scene, "no-claim", "Volume", "\"absent\" not found");
    let optional_step = example("An optional step that can't be scheduled", 0);
    sweeper.reconfigure(&optional_step);
    wait_until_failed(&scene, "optional", "Unschedulable", "nodes are available");
    assert!(
        ["required", "gated"]
            .iter()
            .all(|name| pods::phase(&scene.get(name)) == "Pending" && pods::stuck(&scene.get(name)).is_none())
    );
    sweeper.wait_for_metric("pending_actions_total{action=\"fail\"}", 2);

    let ungated = now();
    scene.api.merge(&scene.path("gated"), &json!({"spec": {"schedulingGates": null}})).ok();
    sweeper.reconfigure(&format!("{optional_step}ttl: [{{match: {{labelSelector: '!optional'}}, afterFailure: 1s}}]"));
    scene.wait_until_gone("no-claim");
    scene.wait_for_phase("gated", "Failed");
    assert!(now() >= ungated + 10.0);
}

#[test]
fn with_no_agent_and_no_kubelet_the_sweeper_flags_unflags_and_fails() {
    let scene = Scene::alone();
    let sweeper = scene.sweeper("1s", "pending: [{timeout: 0s, causes: {InvalidImage: {action: fail}}}]");
    for name in ["starts", "doomed"] {
        scene.create(name, json!({}));
        scene.wait_for(name, "is flagged", |pod| pods::stuck(pod) == Some("Slow"));
    }
    sweeper.wait_for_metric("stuck_pods", 2);
    scene.set_status("starts", pods::started());
    scene.set_status("doomed", pods::waiting("InvalidImageName", "no such name"));
    scene.wait_for("starts", "is unflagged", |pod| pods::stuck(pod).is_none());
    wait_until_failed(&scene, "doomed", "InvalidImage", "no such name");
    sweeper.wait_for_metric("tracked_pods", 0);
    assert_eq!(sweeper.metric("pending_actions_total{action=\"fail\"}"), 1.0);
}
