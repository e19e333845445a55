//! Finds out from a pod's Events whether podhold has failed or deleted it.

use kube::api::ListParams;
use serde_json::Value;

use super::report::Reason;
use crate::engine::Snapshot;
use crate::kube::{Api, RemovalReason, collection};
use crate::pod::{Phase, Time, parse_variant, sanitize};

const MAX_EVENTS: u32 = 500;

pub async fn of(api: &Api, pod: &Snapshot) -> Option<Reason> {
    let was_failed = pod.pending.has_fail_deadline && pod.pending.flag.is_some();
    if !(was_failed || pod.phase == Phase::Failed || pod.deletion.is_some()) {
        return None;
    }
    // Events go after an hour.
    let by_the_pod = Reason {
        source: None,
        message: "Failed by podhold: it was stuck in Pending".into(),
        at: None,
    };
    find(api, &pod.id.namespace, &pod.id.name, Some(&pod.id.uid))
        .await
        .or(was_failed.then_some(by_the_pod))
}

/// With no `uid`, it is about the latest pod of that name. `None` too if the Events can't be read.
pub async fn find(api: &Api, namespace: &str, name: &str, uid: Option<&str>) -> Option<Reason> {
    let fields =
        format!("involvedObject.kind=Pod,involvedObject.name={name},reportingComponent=podhold");
    let request = collection("api/v1", Some(namespace), "events")
        .list(&ListParams::default().fields(&fields).limit(MAX_EVENTS));
    let read = |json: &[u8]| {
        let event: Value = serde_json::from_slice(json).ok()?;
        parse_variant::<RemovalReason>(event["reason"].as_str()?).ok()?;
        let message = sanitize(event["message"].as_str()?, 1024);
        let at = Time::parse(event["lastTimestamp"].as_str()?);
        uid.is_none_or(|uid| event["involvedObject"]["uid"] == uid)
            .then_some(Reason {
                source: None,
                message,
                at,
            })
    };
    let mut found = vec![];
    api.list(request, async |json| found.extend(read(json)))
        .await
        .ok()?;
    found.into_iter().max_by_key(|removal| removal.at)
}
