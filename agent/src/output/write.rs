//! Turns a decision into a request that can hit only the pod it was made for.

use bytes::Bytes;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};

use crate::{
    api::{
        client::{Api, pod_collection},
        error::ApiError,
    },
    model::{
        pending::{STUCK_CONDITION, STUCK_LABEL},
        pod::PodRef,
        request::{Removal, RemovalMethod, RemovalReason, Write},
        state::FINALIZER,
        time::Time,
    },
    telemetry::labels::Verb,
};

/// Returns the pod as the API server now has it, except after a delete.
///
/// Patches go to `pods/status`: one to the pod itself can be refused for ever where a webhook rewrites the
/// spec on each update. A strategic merge leaves other owners' finalizers and conditions alone.
pub async fn send(api: &Api, manager: &str, pod: &PodRef, write: &Write) -> Result<Option<Bytes>, ApiError> {
    let pods = pod_collection(Some(&pod.namespace));
    if write.is_delete() {
        let preconditions =
            Preconditions { uid: Some(pod.uid.to_string()), resource_version: Some(pod.resource_version.to_string()) };
        return api
            .call(Verb::Delete, pods.delete(&pod.name, &DeleteParams::default().preconditions(preconditions)))
            .await
            .map(|_| None);
    }
    let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
    let request = match patch(pod, write, api.clock.now()) {
        patch if patch.get("spec").is_some() => pods.patch(&pod.name, &params, &Patch::Strategic(patch)),
        patch => pods.patch_subresource("status", &pod.name, &params, &Patch::Strategic(patch)),
    };
    api.call(Verb::Patch, request).await.map(Some)
}

fn patch(pod: &PodRef, write: &Write, now: Time) -> Value {
    let mut patch = json!({"metadata": {"uid": pod.uid}});
    if write.is_conditional() {
        patch["metadata"]["resourceVersion"] = pod.resource_version.to_string().into();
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
            let cause = diagnosis.cause.into_str();
            patch["metadata"]["labels"][STUCK_LABEL] = cause.into();
            patch["status"]["conditions"] = json!([{"type": STUCK_CONDITION, "status": "True", "reason": cause, "message": diagnosis.message, "lastTransitionTime": now}]);
        }
        Write::Remove(Removal { method: RemovalMethod::Deadline, .. }) => {
            patch["spec"]["activeDeadlineSeconds"] = 1.into()
        }
        Write::Remove(Removal {
            method: RemovalMethod::Phase | RemovalMethod::PhaseAfterDeadline,
            reason: RemovalReason::Stuck(diagnosis),
            ..
        }) => {
            let message =
                format!("Failed by podhold, stuck in Pending. {}: {}", diagnosis.cause.into_str(), diagnosis.message);
            patch["status"] = json!({"phase": "Failed", "reason": "StuckPending", "message": message});
        }
        Write::Remove(_) => unreachable!("the other removals are deletes"),
        Write::Unflag => {
            patch["metadata"]["labels"][STUCK_LABEL] = Value::Null;
            patch["status"]["conditions"] = json!([{"type": STUCK_CONDITION, "$patch": "delete"}]);
        }
    }
    patch
}
