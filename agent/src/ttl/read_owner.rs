//! Asks the API server whether a pod's owner has finished.

use serde_json::Value;

use crate::kube::{Api, ApiError, Object, collection};
use crate::pod::{AwaitedOwner, FinishSign};

/// An owner that is gone has finished, whether or not another has taken its name.
pub async fn owner_has_finished(
    api: &Api,
    namespace: &str,
    owner: &AwaitedOwner,
) -> Result<bool, ApiError> {
    let owners = collection(
        &format!("apis/{}", owner.api_version),
        Some(namespace),
        owner.awaited.resource,
    );
    let found: Option<Object> = api.get(&owners, &owner.name).await?;
    Ok(found.is_none_or(|found| {
        found.metadata.uid != *owner.uid || has_finished(&found, owner.awaited.shown_by)
    }))
}

fn has_finished(owner: &Object, sign: FinishSign) -> bool {
    match sign {
        FinishSign::Condition(ends) => ends
            .iter()
            .any(|(kind, status)| owner.condition(kind) == Some(status)),
        FinishSign::State(pointer, ends) => owner
            .status
            .pointer(pointer)
            .and_then(Value::as_str)
            .is_some_and(|state| ends.contains(&state)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(json: Value) -> Object {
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
            let sign = AwaitedOwner::new(api_version, kind, "a", "u")
                .unwrap()
                .awaited
                .shown_by;
            assert_eq!(
                has_finished(&object(json!({"status": status})), sign),
                expected,
                "{api_version} {status}"
            );
        }
    }
}
