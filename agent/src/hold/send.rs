//! Sends a hold's writes to the API server.

use bytes::Bytes;
use kube::api::GetParams;
use serde_json::{Value, json};

use super::detach::{ARGO_NODE_ID, DELETED_NODE, Detach};
use super::state::{FINALIZER, HoldWrite};
use crate::kube::{ApiError, Failure, PodWriter, Verb, pod_collection};
use crate::pod::ARGO_COMPLETED;

impl HoldWrite {
    /// Returns the pod as the API server now has it.
    pub async fn send(&self, writer: &PodWriter<'_>) -> Result<Bytes, ApiError> {
        if self.wakes_argo {
            wake_argo(writer).await?;
        }
        let mut patch = json!({"metadata": {}});
        match self.finalizer() {
            Some(true) => patch["metadata"]["finalizers"] = json!([FINALIZER]),
            Some(false) => {
                patch["metadata"]["$deleteFromPrimitiveList/finalizers"] = json!([FINALIZER]);
            }
            None => {}
        }
        let conditions = self.conditions(&writer.pod.uid);
        if !conditions.is_empty() {
            patch["status"]["conditions"] = conditions.into();
        }
        for key in self.outdated_annotations() {
            patch["metadata"]["annotations"][key] = Value::Null;
        }
        if self.conditional {
            writer.patch_if_unchanged(patch).await
        } else {
            writer.patch(patch).await
        }
    }
}

impl Detach {
    /// Sends two patches, so that a refusal of one does not keep the other from being stored.
    pub async fn send(&self, writer: &PodWriter<'_>) -> Result<Option<Bytes>, ApiError> {
        let relabelled = self.relabel(writer).await;
        let may_go_on = match &relabelled {
            Ok(_) => true,
            Err(error) => error.failure() == Failure::Refused,
        };
        if self.blocked_owners.is_empty() || !may_go_on {
            return relabelled;
        }
        let unblocked = self.unblock_owners(writer).await;
        relabelled?;
        unblocked.map(Some)
    }

    async fn relabel(&self, writer: &PodWriter<'_>) -> Result<Option<Bytes>, ApiError> {
        if self.relabels.is_empty() {
            return Ok(None);
        }
        let labels: Value = self
            .relabels
            .iter()
            .map(|relabel| (relabel.key, relabel.value))
            .collect();
        let patch = json!({"metadata": {"labels": labels}});
        writer.patch(patch).await.map(Some)
    }

    async fn unblock_owners(&self, writer: &PodWriter<'_>) -> Result<Bytes, ApiError> {
        let owners: Value = self
            .blocked_owners
            .iter()
            .map(|uid| json!({"uid": uid, "blockOwnerDeletion": false}))
            .collect();
        let patch = json!({"metadata": {"ownerReferences": owners}});
        writer.patch(patch).await
    }
}

/// This is a write of its own, since the one that lets a pod go is never stored. Only trouble with the API server as a
/// whole is an error: nothing that is particular to this write may keep a pod from its release.
async fn wake_argo(writer: &PodWriter<'_>) -> Result<(), ApiError> {
    let wake = json!({"metadata": {"labels": {ARGO_COMPLETED: "false"}, "annotations": {ARGO_NODE_ID: DELETED_NODE}}});
    match writer.patch(wake.clone()).await {
        // If a read works and the second try hangs too, a webhook is holding it up.
        Err(error) if error.code() == 0 => {
            let read = pod_collection(Some(&writer.pod.namespace))
                .get_metadata(&writer.pod.name, &GetParams::default());
            writer.api.call(Verb::Get, read).await?;
            writer.patch(wake).await.ok();
        }
        Err(error) if matches!(error.failure(), Failure::Unavailable { .. }) => return Err(error),
        _ => {}
    }
    Ok(())
}
