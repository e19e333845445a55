//! Turns a decision into a request that can hit only the pod it was made for.

use bytes::Bytes;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};

use crate::{
    api::{self, Api, ApiError},
    decide::{
        pending::{CONDITION, LABEL},
        pod::PodRef,
        request::{Failure, Means, Reason, Removal, Write},
        state::FINALIZER,
        text::Word,
        time::Time,
    },
};

/// Returns the pod as the API server now has it, except after a delete.
///
/// Patches go to `pods/status`: one to the pod itself can be refused for ever where a webhook rewrites the
/// spec on each update. A strategic merge leaves other owners' finalizers and conditions alone.
pub async fn send(api: &Api, manager: &str, pod: &PodRef, write: &Write) -> Result<Option<Bytes>, ApiError> {
    let pods = api::pods(Some(&pod.namespace));
    if write.is_delete() {
        let preconditions =
            Preconditions { uid: Some(pod.uid.to_string()), resource_version: Some(pod.version.to_string()) };
        return api
            .call("delete", pods.delete(&pod.name, &DeleteParams::default().preconditions(preconditions)))
            .await
            .map(|_| None);
    }
    let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
    let request = match patch(pod, write, api.clock.now()) {
        patch if patch.get("spec").is_some() => pods.patch(&pod.name, &params, &Patch::Strategic(patch)),
        patch => pods.patch_subresource("status", &pod.name, &params, &Patch::Strategic(patch)),
    };
    api.call("patch", request).await.map(Some)
}

fn patch(pod: &PodRef, write: &Write, now: Time) -> Value {
    let mut patch = json!({"metadata": {"uid": pod.uid}});
    if write.is_guarded() {
        patch["metadata"]["resourceVersion"] = pod.version.to_string().into();
    }
    match write {
        Write::Hold(change) => {
            if let Some(on) = change.finalizer {
                patch["metadata"][if on { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" }] =
                    json!([FINALIZER]);
            }
            for (key, value) in change.annotations(&pod.uid) {
                patch["metadata"]["annotations"][key] = value.into();
            }
        }
        Write::Flag { diagnosis, .. } => {
            let cause = diagnosis.cause.word();
            patch["metadata"]["labels"][LABEL] = cause.into();
            patch["status"]["conditions"] = json!([{"type": CONDITION, "status": "True", "reason": cause, "message": diagnosis.message, "lastTransitionTime": now}]);
        }
        Write::Remove(Removal { means: Means::Deadline, .. }) => patch["spec"]["activeDeadlineSeconds"] = 1.into(),
        Write::Remove(Removal {
            means: Means::Phase | Means::PhaseAfterDeadline,
            reason: Reason::Stuck(diagnosis),
            ..
        }) => {
            let message =
                format!("Failed by podhold, stuck in Pending. {}: {}", diagnosis.cause.word(), diagnosis.message);
            patch["status"] = json!({"phase": "Failed", "reason": "StuckPending", "message": message});
        }
        Write::Remove(_) => unreachable!("the other removals are deletes"),
        Write::Unflag => {
            patch["metadata"]["labels"][LABEL] = Value::Null;
            patch["status"]["conditions"] = json!([{"type": CONDITION, "$patch": "delete"}]);
        }
    }
    patch
}

pub fn classify(error: &ApiError) -> Failure {
    match error.code() {
        404 if error.is_missing("pods") => Failure::Gone,
        422 if error.blames("metadata.uid") => Failure::Gone,
        422 if error.blames("metadata.finalizers") => Failure::TooLate,
        409 => Failure::Conflict,
        0 | 429 | 502..=504 => Failure::Unavailable { retry_after: error.retry_after() },
        _ => Failure::Refused,
    }
}
