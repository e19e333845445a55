//! Turns a decision into a request that can hit only the pod it was made for.

use bytes::Bytes;
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};

use crate::{
    api::{
        client::{Api, pod_collection},
        error::ApiError,
    },
    model::{
        detach::{ARGO_NODE_ID, DELETED_NODE, Detach},
        owner::ARGO_COMPLETED,
        pending::{STUCK_CONDITION, STUCK_LABEL},
        pod::PodRef,
        refusal::REFUSED_CONDITION,
        request::{Failure, Removal, RemovalMethod, RemovalReason, Write},
        state::{FINALIZER, HoldChange},
        time::Time,
    },
    telemetry::labels::Verb,
};

/// Returns the pod as the API server now has it, except after a delete.
pub async fn send(api: &Api, manager: &str, pod: &PodRef, write: &Write) -> Result<Option<Bytes>, ApiError> {
    let writer = PodWriter { api, manager, pod };
    match write {
        Write::Remove(_) if write.is_delete() => return writer.delete().await.map(|_| None),
        Write::Detach(detach) => return writer.detach(detach).await,
        Write::Hold(HoldChange { wakes_argo: true, .. }) => writer.wake_argo().await?,
        _ => {}
    }
    writer.patch(patch(pod, write, api.clock.now())).await.map(Some)
}

struct PodWriter<'a> {
    api: &'a Api,
    manager: &'a str,
    pod: &'a PodRef,
}

impl PodWriter<'_> {
    /// To `pods/status` wherever that takes it: a patch to the pod itself can be refused for ever where a webhook
    /// rewrites the spec on each update. A strategic merge leaves others' finalizers and conditions alone.
    async fn patch(&self, mut patch: Value) -> Result<Bytes, ApiError> {
        let (pods, name) = (pod_collection(Some(&self.pod.namespace)), &self.pod.name);
        let params = PatchParams { field_manager: Some(self.manager.into()), ..PatchParams::default() };
        patch["metadata"]["uid"] = (*self.pod.uid).into();
        let request = match patch.get("spec").or(patch["metadata"].get("ownerReferences")) {
            Some(_) => pods.patch(name, &params, &Patch::Strategic(patch)),
            None => pods.patch_subresource("status", name, &params, &Patch::Strategic(patch)),
        };
        self.api.call(Verb::Patch, request).await
    }

    async fn delete(&self) -> Result<Bytes, ApiError> {
        let PodRef { uid, namespace, name, resource_version, .. } = self.pod;
        let only = Preconditions { uid: Some(uid.to_string()), resource_version: Some(resource_version.to_string()) };
        let request = pod_collection(Some(namespace)).delete(name, &DeleteParams::default().preconditions(only));
        self.api.call(Verb::Delete, request).await
    }

    /// In two patches, so that a refusal of one does not keep the other from being stored.
    async fn detach(&self, Detach { relabels, blocked_owners }: &Detach) -> Result<Option<Bytes>, ApiError> {
        let mut stored = Ok(None);
        if !relabels.is_empty() {
            let labels: Value = relabels.iter().map(|relabel| (relabel.key, relabel.value)).collect();
            stored = self.patch(json!({"metadata": {"labels": labels}})).await.map(Some);
        }
        if !blocked_owners.is_empty() && stored.as_ref().err().is_none_or(|error| error.failure() == Failure::Refused) {
            let owners: Value =
                blocked_owners.iter().map(|uid| json!({"uid": uid, "blockOwnerDeletion": false})).collect();
            stored = stored.and(self.patch(json!({"metadata": {"ownerReferences": owners}})).await.map(Some));
        }
        stored
    }

    /// A write of its own, since the one that lets a pod go is never stored. Only trouble with the API server as a whole
    /// is an error: nothing that is particular to this write may keep a pod from its release.
    async fn wake_argo(&self) -> Result<(), ApiError> {
        let wake =
            json!({"metadata": {"labels": {ARGO_COMPLETED: "false"}, "annotations": {ARGO_NODE_ID: DELETED_NODE}}});
        match self.patch(wake.clone()).await {
            // If a read works and the second try hangs too, a webhook is holding it up.
            Err(error) if error.code() == 0 => {
                let read =
                    pod_collection(Some(&self.pod.namespace)).get_metadata(&self.pod.name, &GetParams::default());
                self.api.call(Verb::Get, read).await?;
                self.patch(wake).await.ok();
            }
            Err(error) if matches!(error.failure(), Failure::Unavailable { .. }) => return Err(error),
            _ => {}
        }
        Ok(())
    }
}

fn patch(pod: &PodRef, write: &Write, now: Time) -> Value {
    let mut patch = json!({"metadata": {}});
    if write.is_conditional() {
        patch["metadata"]["resourceVersion"] = pod.resource_version.to_string().into();
    }
    let condition = |kind: &str, shown: Option<(&str, &str)>| match shown {
        Some((reason, message)) => {
            json!([{"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now}])
        }
        None => json!([{"type": kind, "$patch": "delete"}]),
    };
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
            patch["status"]["conditions"] = condition(STUCK_CONDITION, Some((cause, &diagnosis.message)));
        }
        Write::Unflag => {
            patch["metadata"]["labels"][STUCK_LABEL] = Value::Null;
            patch["status"]["conditions"] = condition(STUCK_CONDITION, None);
        }
        Write::Refusal(refusal) => {
            let shown = refusal.as_ref().map(|refusal| (refusal.attempt.into_str(), &*refusal.message));
            patch["status"]["conditions"] = condition(REFUSED_CONDITION, shown);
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
        Write::Remove(_) | Write::Detach(_) => unreachable!("neither a delete nor a detaching is one patch"),
    }
    patch
}
