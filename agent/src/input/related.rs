//! Reads the objects around a pod: its owner, its claims and its node.

use kube::api::GetParams;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{client::Api, error::ApiError},
    model::{
        job_policy::PodFailurePolicy,
        owner::{AwaitedOwner, FinishSign},
    },
    telemetry::labels::Verb,
};

/// The few fields that podhold reads of any of them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RelatedObject {
    metadata: RelatedMetadata,
    spec: RelatedSpec,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RelatedMetadata {
    uid: String,
    annotations: ClaimAnnotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimAnnotations {
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    selected_node: Option<String>,
    #[serde(rename = "volume.kubernetes.io/storage-provisioner")]
    provisioner: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RelatedSpec {
    storage_class_name: String,
    volume_name: String,
    pod_failure_policy: PodFailurePolicy,
}

impl RelatedObject {
    fn condition(&self, kind: &str) -> Option<&str> {
        self.status["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)?["status"].as_str()
    }

    fn has_finished(&self, sign: FinishSign) -> bool {
        match sign {
            FinishSign::Condition(ends) => ends.iter().any(|(kind, status)| self.condition(kind) == Some(status)),
            FinishSign::State(pointer, ends) => {
                self.status.pointer(pointer).and_then(Value::as_str).is_some_and(|state| ends.contains(&state))
            }
        }
    }

    /// A Pending claim with none of these signs may only be waiting for its pod to get a node.
    fn claim_problem(&self) -> Option<String> {
        let ClaimAnnotations { selected_node, provisioner } = &self.metadata.annotations;
        match (self.status["phase"].as_str()?, provisioner) {
            ("Lost", _) => Some("has lost its volume".into()),
            ("Pending", Some(provisioner)) => Some(format!("waits for a volume from {provisioner}")),
            ("Pending", None)
                if selected_node.is_some()
                    || self.spec.storage_class_name.is_empty()
                    || !self.spec.volume_name.is_empty() =>
            {
                Some("waits for its volume".into())
            }
            _ => None,
        }
    }
}

/// `None` only if the API server says that this object is missing. A 404 for the whole kind is an error.
async fn get(api: &Api, prefix: &str, resource: &str, name: &str) -> Result<Option<RelatedObject>, ApiError> {
    let request = kube::core::Request::new(format!("{prefix}/{resource}")).get(name, &GetParams::default());
    match api.call(Verb::Get, request).await {
        Ok(json) => Ok(Some(serde_json::from_slice(&json)?)),
        Err(error) if error.is_not_found(resource) || error.is_not_found("namespaces") => Ok(None),
        Err(error) => Err(error),
    }
}

/// An owner that is gone has, whether or not another has taken its name.
pub async fn owner_has_finished(api: &Api, namespace: &str, owner: &AwaitedOwner) -> Result<bool, ApiError> {
    let prefix = format!("/apis/{}/namespaces/{namespace}", owner.api_version);
    let found = get(api, &prefix, owner.resource, &owner.name).await?;
    Ok(found.is_none_or(|found| found.metadata.uid != *owner.uid || found.has_finished(owner.shown_by)))
}

/// A Job that is gone replaces no pod, like one with no policy.
pub async fn failure_policy(api: &Api, namespace: &str, name: &str, uid: &str) -> Result<PodFailurePolicy, ApiError> {
    let job = get(api, &format!("/apis/batch/v1/namespaces/{namespace}"), "jobs", name).await?;
    Ok(job.filter(|job| job.metadata.uid == uid).map(|job| job.spec.pod_failure_policy).unwrap_or_default())
}

/// Says which of the claims is missing or waits for its volume.
pub async fn claim_problem(api: &Api, namespace: &str, claims: &[String]) -> Result<Option<String>, ApiError> {
    for name in claims {
        let claim = get(api, &format!("/api/v1/namespaces/{namespace}"), "persistentvolumeclaims", name).await?;
        if let Some(problem) = claim.map_or(Some("not found".into()), |claim| claim.claim_problem()) {
            return Ok(Some(format!("persistentvolumeclaim \"{name}\" {problem}")));
        }
    }
    Ok(None)
}

/// A kubelet that reports its node as not ready is alive all the same.
pub async fn has_live_kubelet(api: &Api, node: &str) -> Result<bool, ApiError> {
    let node = get(api, "/api/v1", "nodes", node).await?;
    Ok(node.is_some_and(|node| matches!(node.condition("Ready"), Some("True" | "False"))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(json: Value) -> RelatedObject {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn each_owner_shows_its_end_in_its_own_way() {
        let condition = |kind, status| json!({"conditions": [{"type": "Created", "status": "True"}, {"type": kind, "status": status}]});
        let spark = |state| json!({"applicationState": {"state": state}});
        let apache = |state| json!({"currentState": {"currentStateSummary": state}});
        let volcano = |phase| json!({"state": {"phase": phase}});
        let [tekton, kubeflow] = [("tekton.dev/v1", "TaskRun"), ("kubeflow.org/v1", "TFJob")];
        let [operator, apaches] =
            ["sparkoperator.k8s.io/v1", "spark.apache.org/v1"].map(|api| (api, "SparkApplication"));
        let volcanos = ("batch.volcano.sh/v1alpha1", "Job");
        for ((api_version, kind), status, expected) in [
            (tekton, Value::Null, false),
            (tekton, condition("Succeeded", "Unknown"), false),
            (tekton, condition("Succeeded", "False"), true),
            (kubeflow, json!({"conditions": null}), false),
            (kubeflow, condition("Succeeded", "False"), false),
            (kubeflow, condition("Failed", "True"), true),
            (operator, spark("FAILING"), false),
            (operator, spark("SUBMISSION_FAILED"), false),
            (operator, spark("COMPLETED"), true),
            (apaches, apache("Failed"), false),
            (apaches, apache("TerminatedWithoutReleaseResources"), true),
            (volcanos, volcano("Aborted"), false),
            (volcanos, volcano("Completed"), true),
        ] {
            let sign = AwaitedOwner::new(api_version, kind, "a", "u").unwrap().shown_by;
            assert_eq!(object(json!({"status": status})).has_finished(sign), expected, "{api_version} {status}");
        }
    }

    #[test]
    fn a_claim_that_waits_for_its_pod_is_no_problem() {
        let has_problem = |phase, class, annotations: Value| {
            let metadata = json!({"annotations": annotations});
            let claim = json!({"metadata": metadata, "spec": {"storageClassName": class}, "status": {"phase": phase}});
            object(claim).claim_problem().is_some()
        };
        let selected = json!({"volume.kubernetes.io/selected-node": "n1"});
        assert!(!has_problem("Pending", "disk", json!({})) && !has_problem("Bound", "disk", selected.clone()));
        assert!(has_problem("Pending", "disk", selected) && has_problem("Pending", "", json!({})));
    }
}
