//! The real Tekton controller, which runs a task again if its pod goes too soon, and adopts one that stays too long.

use std::{collections::HashSet, fs, path::PathBuf, process::Command};

use harness::{Process, TestEnv, Value, json, now, pods, until, yaml_documents};
use rustix::process::Signal;

use crate::WAIT_FOR_A;

const PAUSE: f64 = 20.0;

fn start_tekton(env: &TestEnv) -> Process {
    let [programs, config] = ["TEKTON", "TEKTON_CONFIG"].map(|name| {
        PathBuf::from(
            std::env::var_os(format!("PODHOLD_TEST_{name}")).expect("see CONTRIBUTING.md"),
        )
    });
    let workspace = &env.cluster.workspace;
    let node = env.cluster.node.as_ref().unwrap();
    let files = ["100-namespace", "300-crds", ""]
        .iter()
        .flat_map(|folder| fs::read_dir(config.join(folder)).unwrap());
    let files = files.map(|entry| entry.unwrap().path()).filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "yaml")
    });
    let objects = files.flat_map(|path| yaml_documents(&fs::read_to_string(path).unwrap()));
    // Tekton's webhook does not run, so nothing may need it.
    let wanted: Vec<_> = objects
        .filter(|object| {
            matches!(
                object["kind"].as_str(),
                Some("Namespace" | "CustomResourceDefinition" | "ConfigMap")
            )
        })
        .map(|object| {
            if object["spec"].is_null() {
                object
            } else {
                pods::merge(object, json!({"spec": {"conversion": null}}))
            }
        })
        .collect();
    let list = workspace.write(
        "tekton.json",
        json!({"apiVersion": "v1", "kind": "List", "items": wanted}).to_string(),
    );
    env.cluster
        .shell(&format!("kubectl create -f {}", list.display()))
        .ok();
    env.wait_for_crds();

    fs::create_dir_all(workspace.path("entrypoint/ko-app")).unwrap();
    fs::copy(
        programs.join("entrypoint"),
        workspace.path("entrypoint/ko-app/entrypoint"),
    )
    .unwrap();
    node.load_image(
        "localhost/entrypoint:test",
        &workspace.path("entrypoint"),
        &["/ko-app/entrypoint"],
    );
    let mut controller = Command::new(programs.join("controller"));
    controller
        .env_clear()
        .env("KUBECONFIG", env.cluster.kubeconfig("admin"))
        .env("SYSTEM_NAMESPACE", "tekton-pipelines");
    controller
        .env("METRICS_DOMAIN", "tekton.dev/pipeline")
        .args(["-disable-ha", "-entrypoint-image=localhost/entrypoint:test"]);
    for unused in [
        "nop-image",
        "sidecarlogresults-image",
        "workingdirinit-image",
        "shell-image",
        "shell-image-win",
    ] {
        controller.arg(format!("-{unused}={}", pods::IMAGE));
    }
    workspace.spawn("tekton", &mut controller)
}

fn task_runs(env: &TestEnv) -> String {
    format!("/apis/tekton.dev/v1/namespaces/{}/taskruns", env.namespace)
}

fn submit(env: &TestEnv, script: &str) {
    let spec = json!({"serviceAccountName": "default", "taskSpec": {"steps": [pods::container("build", script)]}});
    let task = json!({"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": {"name": "build"}, "spec": spec});
    env.api.post(&task_runs(env), &task).ok();
}

fn outcome(env: &TestEnv) -> Value {
    let task = env.api.get(&format!("{}/build", task_runs(env))).ok();
    pods::condition(&task, "Succeeded").map_or(Value::Null, |succeeded| succeeded["status"].clone())
}

#[test]
#[cfg_attr(not(has_tekton), ignore = "needs root and PODHOLD_TEST_TEKTON")]
fn a_task_that_is_made_again_runs_once_the_old_pods_hold_has_ended() {
    let env = TestEnv::with_node();
    let _controller = start_tekton(&env);
    let agent = env.agent(WAIT_FOR_A);
    submit(&env, "echo first");
    until("it has succeeded", || outcome(&env) == "True");
    env.kubectl(&[
        "delete",
        "taskrun",
        "build",
        "--cascade=foreground",
        "--timeout=90s",
    ])
    .ok();
    submit(&env, "echo second");
    until("Tekton has tried it", || !outcome(&env).is_null());
    let tried = now();
    until("Tekton has had time to adopt the pod", || {
        now() > tried + PAUSE
    });
    assert_eq!(outcome(&env), "Unknown");
    agent.ack("a", pods::uid(&env.get("build-pod"))).ok();
    until("it has succeeded again", || outcome(&env) == "True");
    assert!(env.kubectl(&["logs", "build-pod"]).ok().contains("second"));
}

#[test]
#[cfg_attr(not(has_tekton), ignore = "needs root and PODHOLD_TEST_TEKTON")]
fn a_task_runs_once_though_its_controller_is_paused_when_its_ttl_passes() {
    let env = TestEnv::with_node();
    let mut controller = start_tekton(&env);
    let _agent = env.agent("ttl: [{afterSuccess: 0s}]");
    let since = env.api.get(&env.collection("pods")).ok()["metadata"]["resourceVersion"].take();
    submit(&env, "echo begun; until [ -e /go ]; do sleep 0.1; done");
    until("the step runs", || {
        controller.assert_running();
        env.kubectl(&["logs", "build-pod"]).stdout.contains("begun")
    });

    controller.signal(Signal::STOP);
    env.kubectl(&["exec", "build-pod", "--", "sh", "-c", ": >/go"]);
    until("the pod has finished", || {
        env.find("build-pod")
            .is_none_or(|pod| pods::has_stopped(&pod))
    });
    let finished = now();
    until("the pause is over", || now() > finished + PAUSE);
    controller.signal(Signal::CONT);
    let watch = format!(
        "{}?watch=1&timeoutSeconds=120&resourceVersion={}",
        env.collection("pods"),
        since.as_str().unwrap()
    );
    let history: Vec<Value> = env
        .api
        .watch(&watch)
        .take_while(|event| event["type"] != "DELETED")
        .collect();
    assert_eq!(
        outcome(&env),
        "True",
        "the pod went before its TaskRun had finished"
    );
    assert_eq!(
        history
            .iter()
            .map(|event| pods::uid(&event["object"]))
            .collect::<HashSet<_>>()
            .len(),
        1
    );
    assert_eq!(env.api.items(&env.collection("pods")), [Value::Null; 0]);
}
