//! Faults that come as one odd pod. The checker judges it like any other.

use std::time::Instant;

use serde_json::{Value, json};

use super::{RECOVERY, churn::Churn};
use crate::{pods, test_env::TestEnv, wait::now};

/// A held pod in a namespace of its own, and its UID.
fn held_pod(churn: &Churn, overlay: Value) -> (TestEnv, String) {
    let env = churn.new_namespace();
    let uid = env.create_held("pod", overlay);
    (env, uid)
}

fn finish(churn: &Churn, (env, uid): &(TestEnv, String), dated_ago: f64) {
    let stopped = now().floor();
    churn.checker.note(uid, |history| {
        history.stopped = Some(stopped);
        history.deleted = true;
    });
    env.set_status("pod", pods::finished("Succeeded", stopped - dated_ago));
}

pub fn delete_its_namespace(churn: &Churn) {
    // The controller waits 5 s before it deletes the pods, and the hold must outlast that.
    let pod = held_pod(churn, pods::annotated(json!({"podhold.io/delay": "8s"})));
    finish(churn, &pod, 0.0);
    pod.0
        .api
        .delete(&format!("/api/v1/namespaces/{}", pod.0.namespace))
        .ok();
}

pub fn edit_without_pause(churn: &Churn) {
    let pod = held_pod(churn, json!({}));
    let started = Instant::now();
    finish(churn, &pod, 0.0);
    let edit = || {
        pod.0
            .api
            .merge(
                &pod.0.path("pod"),
                &json!({"metadata": {"annotations": {"edited": now().to_string()}}}),
            )
            .ok()
    };
    if let Some(pod) = std::iter::repeat_with(edit)
        .take_while(pods::is_held)
        .find(|_| started.elapsed() > RECOVERY)
    {
        churn.checker.violation("stranded", &pod);
    }
}

pub fn report_the_stop_late(churn: &Churn) {
    let pod = held_pod(churn, json!({}));
    finish(churn, &pod, 60.0);
    pod.0.delete("pod");
}

pub fn give_odd_content(churn: &Churn) {
    let (env, uid) = held_pod(
        churn,
        json!({"metadata": {"labels": pods::many_labels(200_000)}}),
    );
    env.fill_annotations("pod");
    env.date_writes("pod", "9999-12-31T23:59:59Z");
    churn.end(&env, "pod", &uid);
}
