//! Reads from podhold's Events why holds wait, or why they expired.

use std::collections::HashMap;

use kube::api::ListParams;
use serde_json::Value;

use crate::hold::{HOLD_WAITING, HoldNote};
use crate::kube::{Api, EVENT_DETAILS, collection};
use crate::pod::{PodRef, Uid};

const MAX_EVENTS: u32 = 5000;

/// Returns the latest note on each pod that has had to wait, in one namespace or in all.
pub async fn of_waiting_pods(api: &Api, namespace: Option<&str>) -> HashMap<Uid, HoldNote> {
    latest(api, namespace, &format!("reason={HOLD_WAITING}")).await
}

pub async fn of_pod(api: &Api, pod: &PodRef) -> Option<HoldNote> {
    let about = format!("involvedObject.uid={}", pod.uid);
    let mut notes = latest(api, Some(&pod.namespace), &about).await;
    notes.remove(&pod.uid)
}

/// Notes only explain, so a caller who can't read Events goes without them.
async fn latest(api: &Api, namespace: Option<&str>, fields: &str) -> HashMap<Uid, HoldNote> {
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
        .map(|event| (event.pod, event.note))
        .collect()
}

struct NoteEvent {
    resource_version: u64,
    pod: Uid,
    note: HoldNote,
}

fn parse(json: &[u8]) -> Option<NoteEvent> {
    let event: Value = serde_json::from_slice(json).ok()?;
    let metadata = &event["metadata"];
    let details = metadata["annotations"][EVENT_DETAILS].as_str()?;
    let note: HoldNote = serde_json::from_str(details).ok()?;
    Some(NoteEvent {
        resource_version: metadata["resourceVersion"].as_str()?.parse().ok()?,
        pod: event["involvedObject"]["uid"].as_str()?.into(),
        note: note.checked(),
    })
}
