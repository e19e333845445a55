//! Whether the finalizer wins the race with a pod's deletion: at 50 pods a second, and in a rush.

use std::{collections::HashSet, sync::Mutex, time::Duration};

use harness::{TestEnv, Value, in_parallel, json, now, pods, seconds_of};

use crate::measure::{Percentiles, Timeline, batch_pod, cpu_use, paced, show};

const PODS: usize = 1500;
/// Far shorter than a kubelet takes to run a container and report its end.
const LIFE: Duration = Duration::from_millis(200);

pub fn run() {
    let first = TestEnv::alone();
    race(&first, "plain pods", json!({}));
    let second = TestEnv::on(&first.cluster);
    race(&second, "large pods", batch_pod(&second.node, &[]));
    for has_policy in [false, true] {
        rush(&TestEnv::on(&first.cluster), has_policy);
    }
}

/// 100 clients each delete a pod as soon as they have created it, and the agent is killed halfway.
fn rush(env: &TestEnv, has_policy: bool) {
    const RUSH: usize = 1000;
    let config = json!({"hold": [{"delay": "90s"}]});
    if has_policy {
        env.cluster
            .helm_install(json!({"config": config, "holdAtCreation": true}))
            .ok();
        env.cluster.wait_for_hold_policy(true);
    }
    let agent = Mutex::new(env.agent(&config.to_string()));
    in_parallel(RUSH, 100, |number| {
        if number == RUSH / 2 {
            agent.lock().unwrap().kill();
        }
        env.create(&format!("pod-{number}"), json!({}));
        env.force_delete(&format!("pod-{number}"));
    });
    let held = env
        .api
        .items(&env.collection("pods"))
        .iter()
        .filter(|pod| pods::is_held(pod))
        .count();
    show(
        &format!("missed in a rush, with holdAtCreation: {has_policy}"),
        format!("{} of {RUSH}", RUSH - held),
    );
}

fn race(env: &TestEnv, kind: &str, pod: Value) {
    let mut agent = env.agent("hold: [{delay: 2s}]");
    let timeline = Timeline::start(env);
    env.create_held("sample", pod.clone());
    env.finish("sample");
    println!("{kind}, of {} bytes", env.get("sample").to_string().len());

    let requests = Mutex::new(Vec::new());
    let cpu = cpu_use(&env.cluster, agent.process().id(), || {
        paced(PODS, 50.0, |index| {
            let name = format!("pod-{index}");
            let sent = now();
            env.create(&name, pod.clone());
            std::thread::sleep(LIFE);
            env.finish(&name);
            env.delete(&name);
            requests.lock().unwrap().push((name, sent));
        })
    });
    let waits = |(name, sent): (String, f64)| {
        timeline.wait(&name, "gone");
        let held = timeline.get(&name, "held")?;
        Some((held - timeline.wait(&name, "created"), held - sent))
    };
    let (since_created, since_sent): (Vec<_>, Vec<_>) = requests
        .into_inner()
        .unwrap()
        .into_iter()
        .filter_map(waits)
        .unzip();
    show(
        "  missed",
        format!("{} of {PODS}", PODS - since_created.len()),
    );
    show(
        "  created to finalizer on",
        Percentiles::of(since_created).to_string(),
    );
    show(
        "  create request sent to finalizer on",
        Percentiles::of(since_sent).to_string(),
    );
    show(
        "  the API server's own time for that patch",
        Percentiles::of(first_patches(env)).to_string(),
    );
    show("  CPU", cpu);
}

/// From the audit log: how long each pod's first patch was in the API server.
fn first_patches(env: &TestEnv) -> impl Iterator<Item = f64> {
    let mut patched = HashSet::new();
    let is_first_patch = move |entry: &Value| {
        let object = &entry["objectRef"];
        entry["verb"] == "patch"
            && object["namespace"] == *env.namespace
            && patched.insert(object["name"].to_string())
    };
    let duration = |entry: Value| {
        seconds_of(&entry["stageTimestamp"]) - seconds_of(&entry["requestReceivedTimestamp"])
    };
    env.cluster
        .audit()
        .into_iter()
        .filter(is_first_patch)
        .map(duration)
}
