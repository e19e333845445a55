//! Reads a Pending pod's Events.

use kube::api::ListParams;
use serde::Deserialize;

use crate::{
    api::{client::Api, error::ApiError},
    model::{
        evidence::{EventMeaning, PodEvent, StartStep},
        pending::{Cause, MAX_MESSAGE},
        pod::PodRef,
        text::sanitize,
        time::{Time, time_or_absent},
    },
};

const MAX_EVENTS: u32 = 500;
const MAX_NAME: usize = 128;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireCoreEvent {
    metadata: WireEventMetadata,
    involved_object: WireInvolvedObject,
    r#type: String,
    reason: String,
    message: String,
    reporting_component: String,
    #[serde(deserialize_with = "time_or_absent")]
    last_timestamp: Option<Time>,
    #[serde(deserialize_with = "time_or_absent")]
    event_time: Option<Time>,
    series: Option<WireEventTime>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireEventMetadata {
    resource_version: String,
    managed_fields: Vec<WireEventTime>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireInvolvedObject {
    field_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireEventTime {
    #[serde(alias = "lastObservedTime", deserialize_with = "time_or_absent")]
    time: Option<Time>,
}

/// When it last happened, in whole seconds; then its stage of a pod's start; then the order in which it was stored.
type EventOrder = (Option<i64>, u8, u64);

/// Those that bear on its start, oldest first. An error if there are too many to be sure of the newest.
pub async fn read(api: &Api, pod: &PodRef) -> Result<Vec<PodEvent>, ApiError> {
    let params = ListParams::default().fields(&format!("involvedObject.uid={}", pod.event_uid())).limit(MAX_EVENTS);
    let request = kube::core::Request::new(format!("/api/v1/namespaces/{}/events", pod.namespace)).list(&params);
    let mut events = Vec::new();
    let page = api.list(request, async |json| events.extend(parse(json))).await?;
    if !page.next_page.is_empty() {
        return Err(ApiError::Malformed(format!("the pod has over {MAX_EVENTS} Events")));
    }
    events.sort_by_key(|(order, _)| *order);
    Ok(events.into_iter().map(|(_, event)| event).collect())
}

fn parse(json: &[u8]) -> Option<(EventOrder, PodEvent)> {
    let event =
        serde_json::from_slice::<WireCoreEvent>(json).ok().filter(|event| event.reporting_component != "podhold")?;
    let meaning = EventMeaning::of(&event.reason, event.r#type == "Warning")?;
    let stored = event.metadata.managed_fields.iter().filter_map(|entry| entry.time).max();
    let happened = event.last_timestamp.max(event.event_time).max(event.series.and_then(|series| series.time));
    let stage = match meaning {
        _ if event.reason == "NetworkNotReady" => 0,
        EventMeaning::Error(Cause::Volume) | EventMeaning::Progress(StartStep::Volume) => 1,
        EventMeaning::SchedulingError(_) => 0,
        EventMeaning::Error(_) => 2,
        _ => 3,
    };
    let second = happened.or(stored).map(|at| at.timestamp().as_second());
    // As in `spec.containers{main}`.
    let container = event.involved_object.field_path.split(['{', '}']).nth(1);
    let event_order = (second, stage, event.metadata.resource_version.parse().unwrap_or(0));
    let (reason, message) = (sanitize(&event.reason, MAX_NAME), sanitize(event.message.trim(), MAX_MESSAGE));
    Some((
        event_order,
        PodEvent { meaning, reason, message, container: container.map(|name| sanitize(name, MAX_NAME)), stored },
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::at;

    fn event(reason: &str, second: i64, resource_version: u64) -> Value {
        let metadata = json!({"resourceVersion": resource_version.to_string()});
        json!({"metadata": metadata, "reason": reason, "type": "Warning", "lastTimestamp": at(second)})
    }

    fn parsed(event: &Value) -> Option<(EventOrder, PodEvent)> {
        parse(event.to_string().as_bytes())
    }

    #[test]
    fn events_are_ordered_by_time_then_by_stage_then_as_they_were_stored() {
        let mut repeated = event("FailedScheduling", 1, 1);
        repeated["series"] = json!({"lastObservedTime": at(8)});
        let events = [
            event("FailedMount", 5, 9),
            event("Pulling", 5, 2),
            event("Failed", 5, 3),
            event("FailedMount", 7, 1),
            repeated,
        ];
        assert!(events.map(|event| parsed(&event).unwrap().0).is_sorted());
    }

    #[test]
    fn podholds_own_events_are_no_evidence() {
        let mut own = event("StuckPending", 1, 1);
        assert!(parsed(&own).is_some());
        own["reportingComponent"] = "podhold".into();
        assert!(parsed(&own).is_none());
    }
}
