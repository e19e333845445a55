//! Builds pods and the statuses that a kubelet would give them, and reads podhold's marks.

use serde_json::{Value, json};

use crate::timestamp;

pub const FINALIZER: &str = "podhold.io/hold";
pub const IMAGE: &str = "localhost/busybox:test";

pub fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script]})
}

/// Lays `overlay` over `base`, map by map; null removes a key.
pub fn merge(mut base: Value, overlay: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), &overlay) else {
        return overlay;
    };
    for (key, change) in changes {
        let old = fields.remove(key).unwrap_or(json!({}));
        if !change.is_null() {
            fields.insert(key.clone(), merge(old, change.clone()));
        }
    }
    base
}

pub fn running(script: &str) -> Value {
    json!({"spec": {"containers": [container("main", script)]}})
}

pub fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// The owner need not exist, and no garbage collector knows its kind.
pub fn of_workflow() -> Value {
    owned_by(
        &json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "w", "uid": "w"}}),
    )
}

pub fn of_daemon_set(name: &str) -> Value {
    owned_by(
        &json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name, "uid": name}}),
    )
}

pub fn owned_by(owner: &Value) -> Value {
    let name = &owner["metadata"]["name"];
    let uid = &owner["metadata"]["uid"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [reference]}})
}

pub fn container_status(name: &str, state: Value) -> Value {
    json!({"name": name, "image": IMAGE, "imageID": "", "ready": false, "restartCount": 0, "state": state})
}

pub fn terminated(exit_code: i32, at: f64) -> Value {
    json!({"terminated": {"exitCode": exit_code, "finishedAt": timestamp(at)}})
}

pub fn finished(phase: &str, at: f64) -> Value {
    json!({"phase": phase, "containerStatuses": [container_status("main", terminated((phase == "Failed").into(), at))]})
}

pub fn started() -> Value {
    json!({"phase": "Running", "containerStatuses": [container_status("main", json!({"running": {}}))]})
}

pub fn waiting(reason: &str, message: &str) -> Value {
    json!({"containerStatuses": [container_status("main", json!({"waiting": {"reason": reason, "message": message}}))]})
}

pub fn uid(pod: &Value) -> &str {
    pod["metadata"]["uid"].as_str().unwrap()
}

pub fn is_held(pod: &Value) -> bool {
    pod["metadata"]["finalizers"]
        .as_array()
        .is_some_and(|finalizers| finalizers.contains(&json!(FINALIZER)))
}

/// What the condition `podhold.io/FACT` stores, or null.
pub fn state(pod: &Value, fact: &str) -> Value {
    let text =
        condition(pod, &format!("podhold.io/{fact}")).and_then(|found| found["message"].as_str());
    text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

pub fn stuck(pod: &Value) -> Option<&str> {
    pod["metadata"]["labels"]["podhold.io/stuck"].as_str()
}

pub fn stuck_message(pod: &Value) -> &str {
    condition(pod, "podhold.io/Stuck")
        .and_then(|flag| flag["message"].as_str())
        .unwrap_or_default()
}

pub fn condition<'a>(pod: &'a Value, kind: &str) -> Option<&'a Value> {
    pod["status"]["conditions"]
        .as_array()?
        .iter()
        .find(|condition| condition["type"] == kind)
}

pub fn phase(pod: &Value) -> &str {
    pod["status"]["phase"].as_str().unwrap_or_default()
}

pub fn has_stopped(pod: &Value) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// About this many bytes of them.
pub fn many_labels(bytes: usize) -> Value {
    (0..bytes / 320)
        .map(|number| {
            (
                format!("{}.example.com/l{number}", "k".repeat(235)),
                "v".repeat(63),
            )
        })
        .collect()
}

/// A pod with no node, and 2 KB in each of 16 unknown annotations, in the known ones, in its labels and in its gates.
pub fn wordy() -> Value {
    let known = [
        "delay",
        "ack-timeout",
        "wait-for",
        "skip",
        "pending-timeout",
    ]
    .map(String::from);
    let keys = (0..16).map(|number| format!("note-{number}")).chain(known);
    let annotations: Value = keys
        .map(|key| (format!("podhold.io/{key}"), "x".repeat(2000)))
        .collect();
    let gates: Value = (0..32)
        .map(|number| json!({"name": format!("{}{number}", "g".repeat(60))}))
        .collect();
    json!({"metadata": {"annotations": annotations, "labels": many_labels(2000)}, "spec": {"nodeName": "", "schedulingGates": gates}})
}
