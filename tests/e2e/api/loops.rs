//! podhold starts no loop with an owner that replaces its pods, and one that was asked for harms no other namespace.

use harness::{TestEnv, Value, json, pods, until};

fn stuck_pod(env: &TestEnv, name: &str, api_version: &str, kind: &str, owner_uid: &Value) {
    let owner = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": owner_uid}});
    env.create(
        name,
        pods::merge(
            pods::owned_by(&owner),
            json!({"spec": {"terminationGracePeriodSeconds": 0}}),
        ),
    );
    env.set_status(name, pods::waiting("InvalidImageName", "localhost/Web:1"));
}

fn is_removed(env: &TestEnv, name: &str) -> bool {
    env.find(name)
        .is_none_or(|pod| pod["spec"]["activeDeadlineSeconds"] == 1)
}

#[test]
fn a_pod_that_would_be_replaced_without_limit_is_removed_only_by_a_rule_that_names_its_owner() {
    let endless = [
        ("apps/v1", "StatefulSet", "StatefulSet"),
        ("apps/v1", "ReplicaSet", "ReplicaSet"),
        ("apps/v1", "DaemonSet", "DaemonSet"),
        ("kubeflow.org/v1", "PyTorchJob", "PyTorchJob"),
        ("example.com/v1", "Job", "Job.example.com"),
    ];
    let giving_up = [
        ("argoproj.io/v1alpha1", "Workflow", "Workflow"),
        ("tekton.dev/v1", "TaskRun", "TaskRun"),
    ];
    for (action, spared) in [
        ("fail", endless.to_vec()),
        ("delete", [&endless[..], &giving_up].concat()),
    ] {
        let env = TestEnv::shared();
        let agent = env.agent(&format!("pending: [{{timeout: 0s, action: {action}}}]"));
        for (api_version, kind, _) in endless.iter().chain(&giving_up) {
            stuck_pod(&env, &kind.to_lowercase(), api_version, kind, &json!("u"));
        }
        for (_, kind, named) in &spared {
            let advice = format!("name {named} under ownerKinds");
            env.wait_for(&kind.to_lowercase(), "says why it stays", |pod| {
                pods::stuck_message(pod).contains(&advice)
            });
        }
        let removals = format!("pending_actions_total{{action=\"{action}\"");
        agent.wait_for_metric(&removals, 7 - spared.len());
        env.wait_until_idle();
        assert!(
            spared
                .iter()
                .all(|(_, kind, _)| !is_removed(&env, &kind.to_lowercase()))
        );

        let kinds: Vec<_> = spared.iter().map(|(.., named)| named).collect();
        agent.reconfigure(
            &json!({"pending": [{"match": {"ownerKinds": kinds}, "timeout": 0, "action": action}]})
                .to_string(),
        );
        agent.wait_for_metric(&removals, 7);
    }
}

#[test]
fn a_jobs_pod_is_failed_only_if_its_pod_failure_policy_would_count_that() {
    let env = TestEnv::shared();
    let agent = env.agent("pending: [{timeout: 0s, action: fail}]");
    let codes = |action, operator, code| json!({"action": action, "onExitCodes": {"operator": operator, "values": [code]}});
    let on_condition = |kind| json!({"action": "Ignore", "onPodConditions": [{"type": kind}]});
    let cases = [
        ("plain", json!([]), true),
        (
            "disruption",
            json!([on_condition("DisruptionTarget")]),
            true,
        ),
        (
            "counted-first",
            json!([codes("Count", "In", 137), codes("Ignore", "NotIn", 1)]),
            true,
        ),
        ("killed", json!([codes("Ignore", "In", 137)]), false),
        ("all-but-one", json!([codes("Ignore", "NotIn", 1)]), false),
        ("stuck", json!([on_condition("podhold.io/Stuck")]), false),
    ];
    for (name, rules, is_failed) in cases {
        let spec = json!({"template": env.manifest("", json!({"metadata": null})), "podFailurePolicy": {"rules": rules}});
        let jobs = format!("/apis/batch/v1/namespaces/{}/jobs", env.namespace);
        let job = env
            .api
            .post(&jobs, &json!({"metadata": {"name": name}, "spec": spec}))
            .ok();
        stuck_pod(&env, name, "batch/v1", "Job", &job["metadata"]["uid"]);
        let has_verdict = |pod: &Value| {
            is_removed(&env, name) || pods::stuck_message(pod).contains("podFailurePolicy")
        };
        env.wait_for(name, "is failed or spared", has_verdict);
        env.wait_until_idle();
        assert_eq!(is_removed(&env, name), is_failed, "{name}");
    }
    agent.reconfigure("pending: [{match: {ownerKinds: [Job]}, timeout: 0s, action: fail}]");
    agent.wait_for_metric("pending_actions_total{action=\"fail\"", 6);
}

#[test]
fn a_loop_that_was_asked_for_leaves_turns_for_another_namespace() {
    let looping = TestEnv::shared();
    let env = TestEnv {
        node: looping.node.clone(),
        ..TestEnv::on(&looping.cluster)
    };
    let agent = env.agent(
        "ttl: [{afterSuccess: 0s}]\npending: [{match: {ownerKinds: [ReplicaSet]}, timeout: 0s, action: delete}]",
    );
    for number in 0..150 {
        stuck_pod(
            &looping,
            &format!("web-{number}"),
            "apps/v1",
            "ReplicaSet",
            &json!("u"),
        )
    }
    until("the loop has used up its share", || {
        agent.metric("removal_limit_reached") == 1.0
    });
    // Counted in the loop's turns, which come a second apart, and not by the clock.
    let turns = || agent.metric("pending_actions_total{action=\"delete\"");
    for name in (0..5).map(|number| format!("job-{number}")) {
        env.create(&name, json!({}));
        env.finish(&name);
        let before = turns();
        env.wait_until_gone(&name);
        assert!(
            turns() < before + 5.0 && agent.metric("waiting_removals") > 0.0,
            "it waited for the loop"
        );
    }
}
