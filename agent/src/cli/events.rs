//! Lists Events, for what only they say of a pod.

use std::collections::HashMap;

use kube::api::ListParams;
use serde::Deserialize;

use crate::kube::{Api, ApiError, collection};
use crate::pod::{Time, Uid};

const PAGE_SIZE: u32 = 500;
pub const BY_PODHOLD: &str = "reportingComponent=podhold";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListedEvent {
    pub metadata: EventMetadata,
    pub involved_object: Involved,
    pub source: Source,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EventMetadata {
    pub namespace: String,
    pub resource_version: String,
    pub annotations: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Involved {
    pub kind: String,
    pub name: String,
    pub uid: Uid,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source {
    /// The node whose kubelet or agent sent the Event.
    pub host: String,
}

/// Returns the Events that `fields` selects in one namespace or in all, in the order in which they were written.
pub async fn list(
    api: &Api,
    namespace: Option<&str>,
    fields: &str,
) -> Result<Vec<ListedEvent>, ApiError> {
    let events = collection("api/v1", namespace, "events");
    let mut params = ListParams::default().fields(fields).limit(PAGE_SIZE);
    let mut found = Vec::<ListedEvent>::new();
    loop {
        let keep = async |json: &[u8]| found.extend(serde_json::from_slice(json).ok());
        let page = api.list(events.list(&params), keep).await?;
        if page.next_page.is_empty() {
            break;
        }
        params = params.continue_token(&page.next_page);
    }
    found.sort_by_key(|event| event.metadata.resource_version.parse::<u64>().ok());
    Ok(found)
}

/// Returns podhold's Events about every pod that has had this name.
pub async fn of_pod(api: &Api, namespace: &str, name: &str) -> Result<Vec<ListedEvent>, ApiError> {
    let fields = format!("involvedObject.kind=Pod,involvedObject.name={name},{BY_PODHOLD}");
    list(api, Some(namespace), &fields).await
}

/// Events only explain, so `status` goes on without them.
pub fn or_warn<T: Default>(found: Result<T, ApiError>) -> T {
    found.unwrap_or_else(|error| {
        eprintln!("podhold: warning: cannot read the Events that say why holds wait: {error}");
        T::default()
    })
}
