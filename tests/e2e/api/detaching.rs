//! A deleted pod that is held looks gone to its owner. The tests play Argo, Tekton, Airflow and Kubeflow's cache-server.

use harness::{Daemon, TestEnv, Value, blocks, json, now, pods, until};

use crate::WAIT_FOR_A;

const COMPLETED: &str = "workflows.argoproj.io/completed";
const NODE_ID: &str = "workflows.argoproj.io/node-id";
const ARGO_SEES: &str = "workflows.argoproj.io/completed%3Dfalse";
const TEKTON_SEES: &str = "app.kubernetes.io/managed-by%3Dtekton-pipelines";
const AIRFLOW_SEES: &str = "task_id%3Dload,already_checked!%3DTrue";

fn blocking(owner: Value) -> Value {
    let mut pod = owner;
    pod["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = true.into();
    pod
}

pub fn argo_step() -> Value {
    let marks =
        json!({"metadata": {"labels": {COMPLETED: "false"}, "annotations": {NODE_ID: "step"}}});
    pods::merge(blocking(pods::of_workflow()), marks)
}

pub fn tekton_task() -> Value {
    let owner = json!({"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": {"name": "t", "uid": "t"}});
    let labels =
        json!({"app.kubernetes.io/managed-by": "tekton-pipelines", "tekton.dev/taskRun": "t"});
    pods::merge(
        blocking(pods::owned_by(&owner)),
        json!({"metadata": {"labels": labels}}),
    )
}

pub fn airflow_worker() -> Value {
    json!({"metadata": {"labels": {"kubernetes_executor": "True", "airflow-worker": "7"}}})
}

pub fn spark_executor() -> Value {
    json!({"metadata": {"labels": {"spark-role": "executor", "spark-exec-id": "1"}}})
}

pub fn airflow_task() -> Value {
    json!({"metadata": {"labels": {"kubernetes_pod_operator": "True", "task_id": "load"}}})
}

fn selected(env: &TestEnv, selector: &str) -> String {
    format!("{}?labelSelector={selector}", env.collection("pods"))
}

fn blocks_an_owner(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|owner| owner["blockOwnerDeletion"] == true)
}

#[track_caller]
fn wait_until_detached(env: &TestEnv, name: &str, owner_sees: &str) {
    let is_seen = || {
        env.api
            .items(&selected(env, owner_sees))
            .iter()
            .any(|pod| pod["metadata"]["name"] == name)
    };
    until("its owner no longer sees it", || {
        !is_seen() && !blocks_an_owner(&env.get(name))
    });
    assert!(pods::is_held(&env.get(name)));
}

/// As Argo runs a step whose name is taken: it looks again only when its watch shows a change, and adopts a pod that
/// has the step's ID. `meanwhile` runs once it waits. Returns the UID of the pod that it ends up with.
fn play_argo(env: &TestEnv, name: &str, meanwhile: impl FnOnce()) -> String {
    let list = env.api.get(&selected(env, ARGO_SEES)).ok();
    let create = || {
        env.api
            .post(&env.collection("pods"), &env.manifest(name, argo_step()))
    };
    assert!(
        list["items"] == json!([]) && create().status == 409,
        "{list}"
    );
    meanwhile();
    let since = list["metadata"]["resourceVersion"].as_str().unwrap();
    let changes = env.api.watch(&format!(
        "{}&watch=1&timeoutSeconds=90&resourceVersion={since}",
        selected(env, ARGO_SEES)
    ));
    let own = changes.filter_map(|mut change| match change["type"].as_str() {
        Some("DELETED") => Some(create().ok()),
        _ => Some(change["object"].take())
            .filter(|pod| pod["metadata"]["annotations"][NODE_ID] == "step"),
    });
    own.map(|pod| pods::uid(&pod).to_owned())
        .next()
        .expect("the step hangs")
}

fn finished_and_deleted(env: &TestEnv, name: &str, pod: Value) -> String {
    let uid = env.create_held(name, pod);
    env.finish(name);
    env.delete(name);
    uid
}

#[test]
fn a_drained_step_vanishes_for_argo_at_the_moment_when_it_would_have_without_a_hold() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let slow = json!({"spec": {"terminationGracePeriodSeconds": 600}, "metadata": {"finalizers": ["example.com/other"]}});
    let uid = env.create_held("step", pods::merge(argo_step(), slow));
    env.set_status("step", pods::started());
    let is_still_attached = || {
        env.wait_until_idle();
        assert!(
            blocks_an_owner(&env.get("step"))
                && env.api.items(&selected(&env, ARGO_SEES)).len() == 1
        );
    };
    env.delete("step");
    is_still_attached();
    env.set_status("step", pods::finished("Failed", now()));
    env.force_delete("step");
    is_still_attached();

    env.edit("step", json!({"finalizers": [pods::FINALIZER]}));
    wait_until_detached(&env, "step", ARGO_SEES);
    assert_eq!(
        agent.holds("consumer=a")["items"][0]["uid"],
        *uid,
        "its consumers still get it"
    );
    agent.ack("a", &uid).ok();
    env.wait_until_gone("step");
}

#[test]
fn a_step_that_needs_a_held_pods_name_runs_once_the_hold_has_ended_whoever_ends_it() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    type EndHold = fn(&TestEnv, &Daemon, &str, &str);
    let by_ack: EndHold = |_, agent, _, uid| _ = agent.ack("a", uid).ok();
    let by_hand: EndHold =
        |env, _, name, _| _ = env.podhold(&["release", "-n", &env.namespace, name]).ok();
    // Argo has read a pod before `argo retry` deletes it, and has not if podGC or a Workflow's deletion does.
    for (name, was_read, end_hold) in [
        ("retried", true, by_ack),
        ("remade", false, by_ack),
        ("released", false, by_hand),
    ] {
        let marks = json!({"metadata": {"labels": {COMPLETED: was_read.to_string()}}});
        let old = finished_and_deleted(&env, name, pods::merge(argo_step(), marks));
        wait_until_detached(&env, name, ARGO_SEES);
        assert_ne!(
            play_argo(&env, name, || end_hold(&env, &agent, name, &old)),
            old,
            "{name}"
        );
        env.edit(name, json!({"labels": {COMPLETED: "true"}}));
    }
}

#[test]
fn tekton_and_airflow_do_not_find_a_deleted_pod_and_its_rule_still_holds_it() {
    let env = TestEnv::shared();
    let by_label =
        "match: {labelSelector: app.kubernetes.io/managed-by}, waitFor: [a], ackTimeout: 10m";
    let agent = env.agent(&format!(
        "consumers: {{a: }}\nhold: [{{{by_label}}}, {{delay: 10m}}]"
    ));
    let orphan = pods::merge(
        tekton_task(),
        json!({"metadata": {"ownerReferences": null}}),
    );
    for (name, pod, sees) in [
        ("task", tekton_task(), TEKTON_SEES),
        ("orphan", orphan, TEKTON_SEES),
        ("load", airflow_task(), AIRFLOW_SEES),
        ("watched", airflow_worker(), "airflow-worker"),
        (
            "adopted",
            airflow_worker(),
            "kubernetes_executor%3DTrue,airflow_executor_done!%3DTrue",
        ),
        (
            "executor",
            spark_executor(),
            "spark-role%3Dexecutor,spark-exec-inactive!%3Dtrue",
        ),
    ] {
        finished_and_deleted(&env, name, pod);
        wait_until_detached(&env, name, sees);
    }
    let helms = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}});
    finished_and_deleted(&env, "other", helms.clone());
    env.wait_until_idle();
    assert_eq!(
        env.get("other")["metadata"]["labels"],
        helms["metadata"]["labels"]
    );
    agent.wait_for_metric("waiting_pods", 3);
}

#[test]
fn the_cache_server_records_steps_that_pod_gc_has_deleted() {
    const CACHE_ID: &str = "pipelines.kubeflow.org/cache_id";
    let env = TestEnv::shared();
    let [config] = blocks("docs/workloads.md", "Kubeflow's cache-server");
    let agent = env.agent(&config);
    let step = pods::merge(argo_step(), json!({"metadata": {"labels": {CACHE_ID: ""}}}));
    for number in 0..5 {
        finished_and_deleted(&env, &format!("step-{number}"), step.clone());
    }
    until("no pod is left", || {
        for pod in env.api.items(&selected(
            &env,
            &format!("{COMPLETED}%3Dtrue,{CACHE_ID}%3D"),
        )) {
            env.edit(
                pod["metadata"]["name"].as_str().unwrap(),
                json!({"labels": {CACHE_ID: "1"}}),
            );
        }
        env.api.items(&env.collection("pods")).is_empty()
    });
    agent.wait_for_metric("releases_total{outcome=\"acked\"}", 5);
}

#[test]
fn a_pod_that_nobody_deletes_during_its_hold_costs_two_writes_and_a_dry_run_detaches_nothing() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    for (name, pod) in [
        ("argo", argo_step()),
        ("tekton", tekton_task()),
        ("airflow", airflow_task()),
    ] {
        let uid = env.create_held(name, pod);
        env.finish(name);
        agent.wait_until_offered("a", &uid);
        agent.ack("a", &uid).ok();
        env.delete(name);
        env.wait_until_gone(name);
    }
    env.create_held("kept", argo_step());
    drop(agent);
    env.finish("kept");
    env.delete("kept");
    let dry_run = env
        .unstarted_agent(WAIT_FOR_A)
        .env("PODHOLD_DRY_RUN", "true")
        .start();
    dry_run.ack("a", pods::uid(&env.get("kept"))).ok();
    env.wait_until_gone("kept");
    assert_eq!(env.writes().len(), 4 * 2, "{:?}", env.writes());
}

#[test]
fn with_no_agent_the_sweeper_detaches_long_before_its_slack_is_over_and_wakes_argo() {
    let env = TestEnv::with_all_pods();
    let config =
        "hold: [{match: {labelSelector: workflows.argoproj.io/completed=false}, delay: 10m}]";
    let sweeper = env.sweeper("1h", config);
    let old = finished_and_deleted(
        &env,
        "step",
        pods::merge(
            argo_step(),
            json!({"metadata": {"finalizers": [pods::FINALIZER]}}),
        ),
    );
    wait_until_detached(&env, "step", ARGO_SEES);
    assert_eq!(pods::state(&env.get("step"), "Hold")["delay"], "10m");
    drop(sweeper);
    let mut sweeper = env.unstarted_sweeper("0s", "limits: {maxHold: 0s}");
    assert_ne!(play_argo(&env, "step", || sweeper.restart()), old);
}

#[test]
fn a_refused_detaching_is_shown_and_keeps_no_pod_from_its_release() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    env.refuse_writes_unless("object.metadata.?labels == oldObject.metadata.?labels");
    let uid = finished_and_deleted(&env, "step", argo_step());
    assert!(
        env.wait_for_event("step", "DetachRefused")
            .contains("refused by the test")
    );
    let pod = env.wait_for("step", "shows it", |pod| {
        pods::condition(pod, "podhold.io/Refused").is_some()
    });
    assert!(
        pods::is_held(&pod) && !blocks_an_owner(&pod),
        "the part that is allowed was done"
    );
    // Now the write that wakes Argo is refused too.
    env.edit("step", json!({"labels": {COMPLETED: "true"}}));
    env.wait_for("step", "no longer shows it", |pod| {
        pods::condition(pod, "podhold.io/Refused").is_none()
    });
    agent.ack("a", &uid).ok();
    env.wait_until_gone("step");
}

#[test]
fn a_job_goes_and_can_run_again_while_its_pod_is_held() {
    let env = TestEnv::alone();
    env.cluster
        .start_controller_manager("job,garbagecollector,ttl-after-finished");
    let _agent = env.agent(WAIT_FOR_A);
    let job = |name: &str| format!("/apis/batch/v1/namespaces/{}/jobs/{name}", env.namespace);
    let start = |name: &str, spec: Value| {
        let pod = env.create_job(name, spec, json!({}));
        let binding = json!({"metadata": {"name": pod}, "target": {"name": env.node}});
        env.api
            .post(&format!("{}/binding", env.path(&pod)), &binding)
            .ok();
        env.wait_for(&pod, "is held", pods::is_held);
        pod
    };

    let first = start("brief", json!({"ttlSecondsAfterFinished": 0}));
    env.finish(&first);
    until("the Job is gone", || {
        env.api.get(&job("brief")).status == 404
    });
    env.create_job("brief", json!({}), json!({}));
    until("it runs again", || {
        env.api.items(&selected(&env, "job-name%3Dbrief")).len() == 2
    });
    assert!(pods::is_held(&env.get(&first)));

    let running = start("long", json!({}));
    env.set_status(&running, pods::started());
    env.api
        .delete(&format!("{}?propagationPolicy=Foreground", job("long")))
        .ok();
    env.wait_for(&running, "has only the hold", |pod| {
        pod["metadata"]["finalizers"] == json!([pods::FINALIZER])
    });
    env.wait_until_idle();
    assert_eq!(
        env.api.get(&job("long")).status,
        200,
        "its pod has not stopped"
    );
    env.set_status(&running, pods::finished("Failed", now()));
    env.force_delete(&running);
    until("the Job is gone", || {
        env.api.get(&job("long")).status == 404
    });
    assert!(pods::is_held(&env.get(&running)));
}
