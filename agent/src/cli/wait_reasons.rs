//! Reads from podhold's Events why holds wait, or why they expired.

use std::collections::HashMap;

use kube::api::ListParams;
use serde_json::Value;

use crate::hold::{HOLD_WAITING, WaitReasons};
use crate::kube::{Api, ApiError, EVENT_DETAILS, collection};
use crate::pod::{PodRef, Uid};

const MAX_EVENTS: u32 = 5000;

/// The latest reasons for each pod that has any.
pub type ReasonsByPod = HashMap<Uid, WaitReasons>;

/// Looks in one namespace, or in all.
pub async fn of_waiting_pods(api: &Api, namespace: Option<&str>) -> Result<ReasonsByPod, ApiError> {
    latest(api, namespace, &format!("reason={HOLD_WAITING}")).await
}

pub async fn of_pod(api: &Api, pod: &PodRef) -> Result<ReasonsByPod, ApiError> {
    let about = format!("involvedObject.uid={}", pod.uid);
    latest(api, Some(&pod.namespace), &about).await
}

/// The reasons only explain, so `status` goes on without them.
pub fn or_warn(found: Result<ReasonsByPod, ApiError>) -> ReasonsByPod {
    found.unwrap_or_else(|error| {
        eprintln!("podhold: warning: cannot read the Events that say why holds wait: {error}");
        ReasonsByPod::new()
    })
}

async fn latest(
    api: &Api,
    namespace: Option<&str>,
    fields: &str,
) -> Result<ReasonsByPod, ApiError> {
    let fields = format!("reportingComponent=podhold,{fields}");
    let params = ListParams::default().fields(&fields).limit(MAX_EVENTS);
    let request = collection("api/v1", namespace, "events").list(&params);
    let mut found = vec![];
    api.list(request, async |json| found.extend(parse(json)))
        .await?;
    found.sort_by_key(|event| event.resource_version);
    let by_pod = found.into_iter().map(|event| (event.pod, event.reasons));
    Ok(by_pod.collect())
}

struct WaitEvent {
    resource_version: u64,
    pod: Uid,
    reasons: WaitReasons,
}

fn parse(json: &[u8]) -> Option<WaitEvent> {
    let event: Value = serde_json::from_slice(json).ok()?;
    let metadata = &event["metadata"];
    let details = metadata["annotations"][EVENT_DETAILS].as_str()?;
    let reasons: WaitReasons = serde_json::from_str(details).ok()?;
    Some(WaitEvent {
        resource_version: metadata["resourceVersion"].as_str()?.parse().ok()?,
        pod: event["involvedObject"]["uid"].as_str()?.into(),
        reasons: reasons.checked(),
    })
}
