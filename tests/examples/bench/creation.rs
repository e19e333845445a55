//! Whether the finalizer wins the race with a pod's deletion, at 50 pods a second.

use std::{collections::HashSet, sync::Mutex, time::Duration};

use harness::{TestEnv, Value, json, now, seconds_of};

use crate::measure::{Percentiles, Timeline, batch_pod, cpu_use, paced, show};

const PODS: usize = 1500;
/// Far shorter than a kubelet takes to run a container and report its end.
const LIFE: Duration = Duration::from_millis(200);

pub fn run() {
    let first = TestEnv::alone();
    race(&first, "plain pods", json!({}));
    let second = TestEnv::on(&first.cluster);
    race(&second, "large pods", batch_pod(&second.node, &[]));
}

fn race(env: &TestEnv, kind: &str, pod: Value) {
    let (mut agent, timeline) = (env.agent("hold: [{delay: 2s}]"), Timeline::start(env));
    env.create_held("sample", pod.clone());
    env.finish("sample");
    println!("{kind}, of {} bytes", env.get("sample").to_string().len());

    let requests = Mutex::new(Vec::new());
    let cpu = cpu_use(&env.cluster, agent.process().id(), || {
        paced(PODS, 50.0, |index| {
            let (name, sent) = (format!("pod-{index}"), now());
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
    let (since_created, since_sent): (Vec<_>, Vec<_>) =
        requests.into_inner().unwrap().into_iter().filter_map(waits).unzip();
    show("  missed", format!("{} of {PODS}", PODS - since_created.len()));
    show("  created to finalizer on", Percentiles::of(since_created).to_string());
    show("  create request sent to finalizer on", Percentiles::of(since_sent).to_string());
    show("  the API server's own time for that patch", Percentiles::of(first_patches(env)).to_string());
    show("  CPU", cpu);
}

/// From the audit log: how long each pod's first patch was in the API server.
fn first_patches(env: &TestEnv) -> impl Iterator<Item = f64> {
    let mut patched = HashSet::new();
    let is_first_patch = move |entry: &Value| {
        let object = &entry["objectRef"];
        entry["verb"] == "patch" && object["namespace"] == *env.namespace && patched.insert(object["name"].to_string())
    };
    let duration = |entry: Value| seconds_of(&entry["stageTimestamp"]) - seconds_of(&entry["requestReceivedTimestamp"]);
    env.cluster.audit().into_iter().filter(is_first_patch).map(duration)
}
