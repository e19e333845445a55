//! Reads what an agent would before it acts on a pod: the pod's Events and claims, or its owner.

use super::find_pods::RETRY;
use crate::{
    api::{client::Api, error::ApiError},
    input::{events, related},
    model::{evidence::Evidence, owner::AwaitedOwner, pod::Pod},
};

pub async fn evidence(api: &Api, pod: &Pod) -> Result<Evidence, ApiError> {
    let claims = pod.startup.as_ref().map_or(&[][..], |startup| &startup.claims);
    let events = RETRY.run(async || events::read(api, &pod.id).await).await?;
    let claim_problem = RETRY.run(async || related::claim_problem(api, &pod.id.namespace, claims).await).await?;
    Ok(Evidence { events, claim_problem })
}

pub async fn has_finished(api: &Api, namespace: &str, owner: &AwaitedOwner) -> Result<bool, ApiError> {
    RETRY.run(async || related::owner_has_finished(api, namespace, owner).await).await
}
