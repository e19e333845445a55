//! Sends writes that can hit only the pod that they were made for.

use bytes::Bytes;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions, ValidationDirective};
use serde_json::{Value, json};

use super::client::{Api, Verb, pod_collection};
use super::error::ApiError;
use crate::pod::PodRef;

pub struct PodWriter<'a> {
    pub api: &'a Api,
    pub manager: &'a str,
    pub pod: &'a PodRef,
}

impl PodWriter<'_> {
    /// The patch goes to `pods/status` wherever that takes it: one to the pod itself can be refused for ever where a
    /// webhook rewrites the spec on each update. A strategic merge leaves others' finalizers and conditions alone.
    pub async fn patch(&self, mut patch: Value) -> Result<Bytes, ApiError> {
        let pods = pod_collection(Some(&self.pod.namespace));
        let name = &self.pod.name;
        let params = PatchParams {
            field_manager: Some(self.manager.into()),
            // The search for unknown fields costs the API server time, and gives only warnings that nobody reads.
            field_validation: Some(ValidationDirective::Ignore),
            ..PatchParams::default()
        };
        patch["metadata"]["uid"] = (*self.pod.uid).into();
        let request = match patch
            .get("spec")
            .or(patch["metadata"].get("ownerReferences"))
        {
            Some(_) => pods.patch(name, &params, &Patch::Strategic(patch)),
            None => pods.patch_subresource("status", name, &params, &Patch::Strategic(patch)),
        };
        self.api.call(Verb::Patch, request).await
    }

    pub async fn patch_if_unchanged(&self, mut patch: Value) -> Result<Bytes, ApiError> {
        patch["metadata"]["resourceVersion"] = self.pod.resource_version.to_string().into();
        self.patch(patch).await
    }

    pub async fn delete_if_unchanged(&self) -> Result<(), ApiError> {
        let PodRef {
            uid,
            namespace,
            name,
            resource_version,
            ..
        } = self.pod;
        let only = Preconditions {
            uid: Some(uid.to_string()),
            resource_version: Some(resource_version.to_string()),
        };
        let request = pod_collection(Some(namespace))
            .delete(name, &DeleteParams::default().preconditions(only));
        self.api.call(Verb::Delete, request).await.map(drop)
    }

    /// Returns a patch that gives a condition its reason and message, or with `None` removes it.
    pub fn condition(&self, kind: &str, shown: Option<(&str, &str)>) -> Value {
        let now = self.api.clock.now();
        let condition = match shown {
            Some((reason, message)) => {
                json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now})
            }
            None => json!({"type": kind, "$patch": "delete"}),
        };
        json!({"status": {"conditions": [condition]}})
    }
}
