//! Reads what an agent would before it acts on a pod: the pod's Events and claims, or its owner.

use super::find_pods::RETRY;
use crate::{
    api::{client::Api, error::ApiError},
    input::{lookup, related},
    model::{
        evidence::{Evidence, Lookup},
        owner::AwaitedOwner,
        pod::Pod,
    },
};

/// What the user may not read, the agent may. So a missing right is an error here.
pub async fn evidence(api: &Api, pod: &Pod, job: bool) -> Result<Evidence, ApiError> {
    let claims = pod.startup.as_ref().is_some_and(|startup| startup.has_claims);
    let wanted = Lookup { events: true, claims, job, before_removal: false };
    let (evidence, mut forbidden) = RETRY.run(async || lookup::read(api, &pod.id, &wanted).await).await?;
    forbidden.pop().map_or(Ok(evidence), |forbidden| Err(forbidden.error))
}

pub async fn has_finished(api: &Api, namespace: &str, owner: &AwaitedOwner) -> Result<bool, ApiError> {
    RETRY.run(async || related::owner_has_finished(api, namespace, owner).await).await
}
