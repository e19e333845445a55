//! Turns a decision into a request that can hit only the pod it was made for.

use bytes::Bytes;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::{
    api::{self, Api, ApiError},
    decide::{
        pending::{CONDITION, LABEL},
        pod::PodRef,
        request::{Failure, Write},
        state::FINALIZER,
        text::Word,
        time::Time,
    },
};

/// Returns the pod as the API server now has it.
///
/// Patches go to `pods/status`: one to the pod itself can be refused for ever where a webhook rewrites the
/// spec on each update. A strategic merge leaves other owners' finalizers and conditions alone.
pub async fn send(api: &Api, manager: &str, pod: &PodRef, write: &Write) -> Result<Bytes, ApiError> {
    let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
    let patch = Patch::Strategic(patch(pod, write, api.clock.now()));
    api.call("patch", api::pods(Some(&pod.namespace)).patch_subresource("status", &pod.name, &params, &patch)).await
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
