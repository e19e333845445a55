//! Reads what an agent would before it acts on a pod: the pod's Events and claims, or its owner.

use super::find_pods::RETRY;
use crate::kube::{Api, ApiError};
use crate::pending::{Evidence, Lookup, read_evidence};
use crate::{engine::Snapshot, pod::AwaitedOwner, ttl::owner_has_finished};

/// What the user may not read, the agent may. So a missing right is an error here.
pub async fn evidence(api: &Api, pod: &Snapshot, job: bool) -> Result<Evidence, ApiError> {
    let claims = pod
        .pending
        .startup
        .as_ref()
        .is_some_and(|startup| startup.has_claims);
    let wanted = Lookup {
        events: true,
        claims,
        job,
        before_removal: false,
    };
    let (evidence, mut unread) = RETRY
        .run(async || read_evidence(api, &pod.id, &wanted).await)
        .await?;
    unread
        .pop()
        .map_or(Ok(evidence), |unread| Err(unread.error))
}

pub async fn has_finished(
    api: &Api,
    namespace: &str,
    owner: &AwaitedOwner,
) -> Result<bool, ApiError> {
    RETRY
        .run(async || owner_has_finished(api, namespace, owner).await)
        .await
}
