//! The state on pods and the kept logs, as a release wrote them.

use std::{fs, os::unix::fs::symlink, path::Path};

use harness::{TestEnv, Value, json, pods, seconds_of, until};

use super::fixtures::{assert_includes, record, recorded, replace};
use crate::log_root::LogRoot;

const CONFIG: &str = "\
consumers: {a: {successOnly: true}, b: , shipper: {recordFormat: fluent-bit}}
hold:
  - {match: {labelSelector: case=expired}, waitFor: [a, b], ackTimeout: 2s}
  - {match: {labelSelector: case=delay}, delay: 1500ms}
  - {match: {labelSelector: case=undrained}, waitFor: [shipper], ackTimeout: 36500d}
  - {match: {labelSelector: case=kept}, waitFor: [b], ackTimeout: 36500d, keepLogs: true}
  - {match: {labelSelector: case!=stuck}, waitFor: [a, b], delay: 0s, ackTimeout: 36500d}
pending: [{timeout: never, causes: {ImagePull: {timeout: 0s}}}]
limits: {maxHold: 36500d}";

/// Without `why` and `stuck.since`, which do not come from the stored state.
fn status(env: &TestEnv, name: &str) -> Value {
    let status = env.podhold(&["status", "-n", &env.namespace, name, "-o", "json"]).ok();
    let mut status = pods::merge(serde_json::from_str(&status).unwrap(), json!({"why": null}));
    status["stuck"].as_object_mut().map(|stuck| stuck.remove("since"));
    status
}

fn create_case(env: &TestEnv, case: &str) -> String {
    env.create(case, json!({"metadata": {"labels": {"case": case}}}))
}

/// Takes one pod to each state that podhold stores.
fn write_every_state() -> Value {
    let root = LogRoot::new();
    let (env, agent) = (&root.env, root.agent(CONFIG));
    let cases = ["running", "half-acked", "no-stop-time", "undrained", "acked", "expired", "delay", "manual", "stuck"];
    let uids = cases.map(|case| create_case(env, case));
    cases[..8].iter().for_each(|case| drop(env.wait_for(case, "is held", pods::is_held)));
    env.set_status("running", pods::started());
    for (consumer, index) in [("a", 1), ("a", 4), ("b", 4), ("a", 5)] {
        agent.ack(consumer, &uids[index]).ok();
    }
    for case in ["half-acked", "acked", "expired", "delay"] {
        env.finish(case);
    }
    env.set_status("no-stop-time", json!({"phase": "Failed"}));
    let log = root.log("undrained", "main", 0);
    root.remove_pod_folder(&log);
    env.set_status("undrained", log.pod_succeeded());
    env.podhold(&["release", "-n", &env.namespace, "manual"]).ok();
    env.set_status("stuck", pods::waiting("ErrImagePull", "no such image"));
    for (case, key) in [("no-stop-time", "stopped"), ("undrained", "undrained")] {
        env.wait_for(case, "has its annotation", |pod| !pods::state(pod, key).is_null());
    }
    ["acked", "expired", "delay"].iter().for_each(|case| drop(env.wait_for_release(case)));
    env.wait_for("stuck", "is flagged", |pod| pods::stuck(pod).is_some());

    let snapshot = |(case, uid): (&&str, &String)| {
        let pod = env.get(case);
        let metadata: Value = ["labels", "annotations", "finalizers"]
            .into_iter()
            .map(|key| (key, pod["metadata"][key].clone()))
            .collect();
        let stored = json!({"metadata": metadata, "status": pod["status"], "shown": status(env, case)});
        (case.to_string(), replace(&stored, &[(uid, "UID"), (&env.node, "NODE"), (&env.namespace, "NAMESPACE")]))
    };
    cases.iter().zip(&uids).map(snapshot).collect()
}

/// Makes a new pod look like a recorded one, and returns the record with the new pod's names.
fn restore(env: &TestEnv, case: &str, stored: &Value) -> Value {
    let uid = env.create(case, json!({}));
    let stored = replace(stored, &[("UID", &uid), ("NODE", &env.node), ("NAMESPACE", &env.namespace)]);
    env.edit(case, stored["metadata"].clone());
    env.set_status(case, stored["status"].clone());
    // The status was written when the pod stopped, and not just now.
    if let Some(stopped) = stored.pointer("/status/containerStatuses/0/state/terminated/finishedAt") {
        env.date_writes(case, stopped.as_str().unwrap());
    }
    stored
}

#[test]
fn the_state_that_a_release_stored_is_read_whole() {
    record("pod-state", write_every_state);
    for cases in recorded("pod-state") {
        let env = TestEnv::shared();
        for (case, stored) in cases.as_object().unwrap() {
            let stored = restore(&env, case, stored);
            assert_includes(&status(&env, case), &stored["shown"]);
        }
        let list = env.podhold(&["status", "-n", &env.namespace, "-o", "json"]).ok();
        let listed = ["running", "stuck"].map(|case| status(&env, case));
        assert_includes(&serde_json::from_str(&list).unwrap(), &json!({"items": listed}));

        let agent = env.agent(CONFIG);
        let waiting = agent.holds("consumer=b")["items"].take();
        for case in ["half-acked", "no-stop-time"] {
            assert_includes(&waiting, &json!([{"name": case, "deadline": cases[case]["shown"]["deadline"]}]));
            agent.ack("b", pods::uid(&env.get(case))).ok();
            assert_eq!(env.wait_for_release(case)["outcome"], "acked");
        }
        env.wait_until_idle();
        let untouched = ["running", "acked", "expired", "delay", "manual", "stuck"];
        assert!(env.writes().iter().all(|write| !untouched.iter().any(|case| write.ends_with(&format!(" {case}")))));
    }
}

/// So that a rollback reads what this build stores.
#[test]
fn the_state_is_still_stored_in_the_released_form() {
    let without_times = |cases: &Value| -> Value {
        let of = |(case, stored): (&String, &Value)| {
            let mut metadata = stored["metadata"].clone();
            if let Some(stopped) = metadata.pointer_mut("/annotations/podhold.io~1state.stopped") {
                let at = serde_json::from_str::<Value>(stopped.as_str().unwrap()).unwrap()["at"].take();
                assert!(seconds_of(&at) > 0.0);
                *stopped = replace(stopped, &[(at.as_str().unwrap(), "TIME")]);
            }
            (case.clone(), metadata)
        };
        cases.as_object().unwrap().iter().map(of).collect()
    };
    record("pod-state", write_every_state);
    let current = without_times(&write_every_state());
    recorded("pod-state").iter().for_each(|released| assert_includes(&current, &without_times(released)));
}

/// Each file's text, or each link's target, by its path.
fn tree(root: &Path, folder: &Path) -> serde_json::Map<String, Value> {
    let mut found = serde_json::Map::new();
    for path in fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path()) {
        let name = path.strip_prefix(root).unwrap().display().to_string();
        match fs::read_link(&path) {
            Ok(target) => drop(found.insert(name, json!({"link": target}))),
            Err(_) if path.is_dir() => found.extend(tree(root, &path)),
            Err(_) => drop(found.insert(name, json!({"text": fs::read_to_string(&path).unwrap()}))),
        }
    }
    found
}

/// A log that was rotated once, removed by the kubelet, and offered again.
fn keep_a_log() -> Value {
    let root = LogRoot::new();
    let agent = root.agent(CONFIG);
    create_case(&root.env, "kept");
    let log = root.log("kept", "main", 0);
    root.print(&log, "stdout F", "before the rotation");
    fs::rename(&log.path, log.path.with_extension("log.20260101-000000")).unwrap();
    root.print(&log, "stdout F", "last words");
    root.env.set_status("kept", log.pod_running());
    until("both files are linked", || root.files.path(&format!("podhold/{}/main/0.1.kept", log.uid)).exists());
    root.remove_pod_folder(&log);
    root.env.set_status("kept", log.pod_succeeded());
    agent.wait_for_metric("kept_logs_total{result=\"offered\"}", 1);

    let pod = root.env.get("kept");
    let metadata = json!({"annotations": pod["metadata"]["annotations"], "finalizers": pod["metadata"]["finalizers"]});
    let files = tree(root.files.folder(), root.files.folder());
    let stored = json!({"metadata": metadata, "status": pod["status"], "files": files});
    replace(&stored, &[(&log.uid, "UID"), (&root.env.namespace, "NAMESPACE")])
}

#[test]
fn the_logs_that_a_release_kept_are_offered_and_then_removed() {
    record("kept-logs", keep_a_log);
    for (stored, was_offered) in recorded("kept-logs").iter().flat_map(|stored| [(stored, true), (stored, false)]) {
        let root = LogRoot::new();
        let files = restore(&root.env, "kept", stored)["files"].take();
        for (name, file) in files.as_object().unwrap().iter().filter(|(name, _)| was_offered || name.ends_with(".kept"))
        {
            match file["link"].as_str() {
                Some(target) => symlink(target, root.files.path(name)).unwrap(),
                None => drop(root.files.write(name, file["text"].as_str().unwrap())),
            }
        }
        let agent = root.agent(CONFIG);
        until("the kept files are counted", || agent.metric("kept_log_bytes") > 0.0);
        if !was_offered {
            agent.wait_for_metric("kept_logs_total{result=\"offered\"}", 1);
        }
        assert_eq!(json!(tree(root.files.folder(), root.files.folder())), files);

        agent.ack("b", pods::uid(&root.env.get("kept"))).ok();
        let is_empty = |folder| fs::read_dir(root.files.path(folder)).unwrap().count() == 0;
        until("nothing is left", || is_empty("podhold") && is_empty("containers"));
    }
}
