//! Reads from podhold's Events why holds wait, or why they expired.

use std::collections::HashMap;

use kube::api::ListParams;
use serde_json::Value;

use crate::hold::{HOLD_WAITING, WaitReasons};
use crate::kube::{Api, EVENT_DETAILS, collection};
use crate::pod::{PodRef, Uid};

const MAX_EVENTS: u32 = 5000;

/// Returns the latest reasons for each pod that has had to wait, in one namespace or in all.
pub async fn of_waiting_pods(api: &Api, namespace: Option<&str>) -> HashMap<Uid, WaitReasons> {
    latest(api, namespace, &format!("reason={HOLD_WAITING}")).await
}

pub async fn of_pod(api: &Api, pod: &PodRef) -> Option<WaitReasons> {
    let about = format!("involvedObject.uid={}", pod.uid);
    let mut by_pod = latest(api, Some(&pod.namespace), &about).await;
    by_pod.remove(&pod.uid)
}

/// The reasons only explain, so a caller who can't read Events goes without them.
async fn latest(api: &Api, namespace: Option<&str>, fields: &str) -> HashMap<Uid, WaitReasons> {
    let fields = format!("reportingComponent=podhold,{fields}");
    let params = ListParams::default().fields(&fields).limit(MAX_EVENTS);
    let request = collection("api/v1", namespace, "events").list(&params);
    let mut found = vec![];
    let _ = api
        .list(request, async |json| found.extend(parse(json)))
        .await;
    found.sort_by_key(|event| event.resource_version);
    found
        .into_iter()
        .map(|event| (event.pod, event.reasons))
        .collect()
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
