//! Gathers the evidence about a Pending pod: its Events, its claims and its Job's policy.

use kube::api::GetParams;

use super::{events, related, summary::PodDetails};
use crate::{
    api::{
        client::{Api, pod_collection},
        error::ApiError,
    },
    model::{
        evidence::{Evidence, Lookup},
        job_policy::JobVerdict,
        pod::PodRef,
    },
    telemetry::labels::Verb,
};

/// What could not be read, though the look-up can go on without it.
pub struct Unread {
    pub resource: &'static str,
    pub consequence: &'static str,
    pub error: ApiError,
}

pub async fn read(api: &Api, pod: &PodRef, lookup: &Lookup) -> Result<(Evidence, Vec<Unread>), ApiError> {
    let (mut evidence, mut unread) = (Evidence::default(), vec![]);
    if lookup.events {
        evidence.events = Some(events::read(api, pod).await?);
    }
    if !lookup.claims && !lookup.job {
        return Ok((evidence, unread));
    }
    let request = pod_collection(Some(&pod.namespace)).get(&pod.name, &GetParams::default());
    let details = PodDetails::read(&api.call(Verb::Get, request).await?)?;
    if lookup.claims {
        match related::claim_problem(api, &pod.namespace, &details.claims).await {
            // The scheduler's message is then all that there is to go by.
            Err(error) if error.code() == 403 => unread.push(Unread {
                resource: "persistentvolumeclaims",
                consequence: "a claim that waits for its volume may go unnamed",
                error,
            }),
            problem => evidence.claim_problem = problem?,
        }
    }
    if let Some((name, uid)) = details.controller.filter(|_| lookup.job) {
        evidence.job = match related::failure_policy(api, &pod.namespace, &name, &uid).await {
            Err(error) if error.retry_after().is_none() => {
                let consequence = "only a rule that names Job can fail a Job's pod";
                unread.push(Unread { resource: "jobs", consequence, error });
                JobVerdict::Unreadable
            }
            policy => policy?.verdict(&details.once_failed),
        };
    }
    Ok((evidence, unread))
}
