//! Reads what surrounds a Pending pod: its Events, its claims, its Job's policy and its node.

use kube::api::GetParams;
use serde::Deserialize;
use serde_json::Value;

use super::evidence::{Evidence, Lookup};
use super::job_policy::{JobVerdict, PodFailurePolicy, once_failed};
use super::read_events::read_events;
use crate::kube::{Api, ApiError, Object, ObjectMetadata, Verb, collection, pod_collection};
use crate::pod::{PodRef, WireMetadata, WirePod, labels};

const MAX_CLAIMS: usize = 16;

/// What could not be read, though the look-up can go on without it.
pub struct Unread {
    pub resource: &'static str,
    pub consequence: &'static str,
    pub error: ApiError,
}

pub async fn read_evidence(
    api: &Api,
    pod: &PodRef,
    lookup: &Lookup,
) -> Result<(Evidence, Vec<Unread>), ApiError> {
    let mut evidence = Evidence::default();
    let mut unread = vec![];
    if lookup.events {
        evidence.events = Some(read_events(api, pod).await?);
    }
    if !lookup.claims && !lookup.job {
        return Ok((evidence, unread));
    }
    // The pod is read again, so that what only a look-up needs of it takes no memory meanwhile.
    let request = pod_collection(Some(&pod.namespace)).get(&pod.name, &GetParams::default());
    let pod: WirePod = serde_json::from_slice(&api.call(Verb::Get, request).await?)?;
    if lookup.claims {
        match first_claim_problem(api, &pod).await {
            // The scheduler's message is then all that there is to go by.
            Err(error) if error.code() == 403 => {
                let consequence = "a claim that waits for its volume may go unnamed";
                unread.push(Unread {
                    resource: "persistentvolumeclaims",
                    consequence,
                    error,
                });
            }
            problem => evidence.claim_problem = problem?,
        }
    }
    if lookup.job {
        evidence.job = match failure_policy(api, &pod.metadata).await {
            Err(error) if error.retry_after().is_none() => {
                let consequence = "only a rule that names Job can fail a Job's pod";
                unread.push(Unread {
                    resource: "jobs",
                    consequence,
                    error,
                });
                JobVerdict::Unreadable
            }
            policy => policy?.verdict(&once_failed(&pod)),
        };
    }
    Ok((evidence, unread))
}

/// A Job that is gone replaces no pod, like one with no policy.
async fn failure_policy(api: &Api, pod: &WireMetadata) -> Result<PodFailurePolicy, ApiError> {
    #[derive(Deserialize)]
    struct Job {
        metadata: ObjectMetadata,
        spec: JobSpec,
    }
    #[derive(Deserialize)]
    struct JobSpec {
        #[serde(default, rename = "podFailurePolicy")]
        policy: PodFailurePolicy,
    }
    // The name becomes part of a URL.
    let Some(owner) = pod.owner().filter(|owner| labels::is_dns_name(&owner.name)) else {
        return Ok(Default::default());
    };
    let job: Option<Job> = api
        .get(
            &collection("apis/batch/v1", Some(&pod.namespace), "jobs"),
            &owner.name,
        )
        .await?;
    Ok(job
        .filter(|job| job.metadata.uid == owner.uid)
        .map(|job| job.spec.policy)
        .unwrap_or_default())
}

/// Says which of the pod's claims is missing or waits for its volume.
async fn first_claim_problem(api: &Api, pod: &WirePod) -> Result<Option<String>, ApiError> {
    let claims = collection(
        "api/v1",
        Some(&pod.metadata.namespace),
        "persistentvolumeclaims",
    );
    for name in pod
        .claim_names()
        .filter(|name| labels::is_dns_name(name))
        .take(MAX_CLAIMS)
    {
        if let Some(problem) = api
            .get(&claims, &name)
            .await?
            .map_or(Some("not found".into()), claim_problem)
        {
            return Ok(Some(format!("persistentvolumeclaim \"{name}\" {problem}")));
        }
    }
    Ok(None)
}

/// A Pending claim with none of these signs may only be waiting for its pod to get a node.
fn claim_problem(claim: Value) -> Option<String> {
    let annotation =
        |name| claim["metadata"]["annotations"][format!("volume.kubernetes.io/{name}")].as_str();
    let has = |field| {
        claim["spec"][field]
            .as_str()
            .is_some_and(|value| !value.is_empty())
    };
    match (
        claim["status"]["phase"].as_str()?,
        annotation("storage-provisioner"),
    ) {
        ("Lost", _) => Some("has lost its volume".into()),
        ("Pending", Some(provisioner)) => Some(format!("waits for a volume from {provisioner}")),
        ("Pending", None)
            if annotation("selected-node").is_some()
                || !has("storageClassName")
                || has("volumeName") =>
        {
            Some("waits for its volume".into())
        }
        _ => None,
    }
}

/// A kubelet that reports its node as not ready is alive all the same.
pub async fn has_live_kubelet(api: &Api, node: &str) -> Result<bool, ApiError> {
    let node: Option<Object> = api.get(&collection("api/v1", None, "nodes"), node).await?;
    Ok(node.is_some_and(|node| matches!(node.condition("Ready"), Some("True" | "False"))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_that_waits_for_its_pod_is_no_problem() {
        let has_problem = |phase, class, annotations: Value| {
            let metadata = json!({"annotations": annotations});
            let claim = json!({"metadata": metadata, "spec": {"storageClassName": class}, "status": {"phase": phase}});
            claim_problem(claim).is_some()
        };
        let selected = json!({"volume.kubernetes.io/selected-node": "n1"});
        assert!(
            !has_problem("Pending", "disk", json!({}))
                && !has_problem("Bound", "disk", selected.clone())
        );
        assert!(has_problem("Pending", "disk", selected) && has_problem("Pending", "", json!({})));
    }
}
