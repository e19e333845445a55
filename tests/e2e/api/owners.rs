//! A TTL waits for the owners that would run a missing pod again.

use harness::{PlayedOwner, TestEnv, Value, json, pods, until};

const TTL: &str = "ttl: [{afterCompletion: 0s}]";

fn finished_pod(env: &TestEnv, name: &str, owner: &Value) {
    env.create(name, pods::owned_by(owner));
    env.finish(name);
}

#[test]
fn a_pod_goes_once_its_owner_has_finished_or_is_gone() {
    let env = TestEnv::shared();
    let task = PlayedOwner::create(&env, "tekton.dev/v1", "TaskRun", "task");
    let training = PlayedOwner::create(&env, "kubeflow.org/v1", "PyTorchJob", "training");
    let spark = PlayedOwner::create(
        &env,
        "sparkoperator.k8s.io/v1beta2",
        "SparkApplication",
        "spark",
    );
    let [deleted, replaced] = ["deleted", "replaced"]
        .map(|name| PlayedOwner::create(&env, "tekton.dev/v1", "TaskRun", name));
    task.set_condition("Succeeded", "Unknown");
    training.set_condition("Running", "True");
    spark.set_status(json!({"applicationState": {"state": "FAILING"}}));
    let workers = (0..20).map(|number| (format!("worker-{number}"), &training));
    let others = [
        ("task", &task),
        ("driver", &spark),
        ("deleted", &deleted),
        ("replaced", &replaced),
    ];
    for (name, owner) in workers.chain(others.map(|(name, owner)| (name.into(), owner))) {
        finished_pod(&env, &name, &owner.object);
    }
    let agent = env.agent(TTL);
    agent.wait_for_metric("waiting_for_owners", 24);
    env.wait_until_idle();
    assert_eq!(env.writes(), [""; 0]);

    task.set_condition("Succeeded", "False");
    training.set_condition("Succeeded", "True");
    spark.set_status(json!({"applicationState": {"state": "FAILED"}}));
    env.api.delete(&deleted.path).ok();
    env.api.delete(&replaced.path).ok();
    PlayedOwner::create(&env, "tekton.dev/v1", "TaskRun", "replaced");
    agent.wait_for_metric("ttl_deletions_total", 24);
    let reads = env.reads_of(&training.path);
    assert!(
        (2..10).contains(&reads),
        "{reads} reads of one owner for 20 pods"
    );
}

#[test]
fn a_plain_pod_and_one_that_is_not_due_cost_no_read() {
    let env = TestEnv::shared();
    let task = PlayedOwner::create(&env, "tekton.dev/v1", "TaskRun", "task");
    let agent = env.agent("ttl: [{match: {ownerKinds: [TaskRun]}, afterSuccess: 1h}, {afterSuccess: 0s}]\npending: []");
    finished_pod(&env, "not-due", &task.object);
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job", "uid": "j"}});
    finished_pod(&env, "of-a-job", &job);
    env.create("plain", json!({}));
    env.finish("plain");
    agent.wait_for_metric("ttl_deletions_total", 2);
    assert_eq!(
        [
            agent.metric("api_requests_total{verb=\"get\"}"),
            agent.metric("api_requests_total{verb=\"delete\"}")
        ],
        [0.0, 2.0]
    );
}

#[test]
fn an_owner_that_cannot_be_read_is_named_once_and_its_pods_stay() {
    let env = TestEnv::shared();
    let grant = |resources| {
        env.cluster.account(
            &env.namespace,
            &format!("{resources} --verb=get,list,watch,delete,patch"),
        )
    };
    let tasks = ["a", "b"].map(|name| PlayedOwner::create(&env, "tekton.dev/v1", "TaskRun", name));
    let kubeconfig = grant("--resource=pods,pods/status");
    for (name, task) in ["a", "b"].iter().zip(&tasks) {
        task.set_condition("Succeeded", "True");
        finished_pod(&env, name, &task.object);
    }
    let unserved = json!({"apiVersion": "tekton.dev/v9", "kind": "TaskRun", "metadata": {"name": "c", "uid": "c"}});
    finished_pod(&env, "unserved", &unserved);

    let agent = env
        .unstarted_agent(TTL)
        .env("KUBECONFIG", kubeconfig)
        .start();
    until("each has been refused twice", || {
        agent.metric("api_errors_total{verb=\"get\",code=\"403\"}") >= 6.0
    });
    agent.wait_for_log("cannot get taskruns", 1);
    assert_eq!(env.api.items(&env.collection("pods")).len(), 3);
    grant("--resource=pods,pods/status,taskruns.tekton.dev");
    for name in &["a", "b"] {
        env.wait_until_gone(name);
    }
    until("the version is missed", || {
        agent.metric("api_errors_total{verb=\"get\",code=\"404\"}") >= 1.0
    });
    agent.wait_for_metric("waiting_for_owners", 1);
    assert!(env.find("unserved").is_some());
}

#[test]
fn a_kind_means_its_own_group_and_an_unknown_owner_must_be_named() {
    let env = TestEnv::shared();
    let volcano = PlayedOwner::create(&env, "batch.volcano.sh/v1alpha1", "Job", "volcano");
    let spark = PlayedOwner::create(&env, "spark.apache.org/v1", "SparkApplication", "spark");
    let widget = PlayedOwner::create(&env, "example.com/v1", "Widget", "widget");
    volcano.set_status(json!({"state": {"phase": "Running"}}));
    spark.set_status(json!({"currentState": {"currentStateSummary": "Failed"}}));
    for (name, owner) in [
        ("volcano", &volcano),
        ("spark", &spark),
        ("widget", &widget),
    ] {
        finished_pod(&env, name, &owner.object);
    }
    let agent =
        env.agent("ttl: [{match: {ownerKinds: [Job, SparkApplication]}, afterCompletion: 0s}]");
    env.wait_until_idle();
    assert_eq!((env.writes(), env.reads_of(&volcano.path)), (vec![], 0));

    agent.reconfigure(TTL);
    until("both are read twice", || {
        env.reads_of(&volcano.path) >= 2 && env.reads_of(&spark.path) >= 2
    });
    assert_eq!(env.writes(), [""; 0]);
    let file = env.cluster.workspace.write(&env.namespace, TTL);
    let file = file.to_str().unwrap();
    let namespace = env.namespace.as_str();
    for command in [&["status", "widget", "--config", file][..], &["plan", file]] {
        let output = env.podhold(&[command, &["-n", namespace]].concat()).ok();
        assert!(
            output.contains("name Widget.example.com under ownerKinds"),
            "{output}"
        );
    }
    volcano.set_status(json!({"state": {"phase": "Completed"}}));
    spark.set_status(json!({"currentState": {"currentStateSummary": "ResourceReleased"}}));
    agent.wait_for_metric("ttl_deletions_total", 2);
    agent.reconfigure("ttl: [{match: {ownerKinds: [Widget]}, afterCompletion: 0s}]");
    env.wait_until_gone("widget");
}
