//! Reads a Pending pod's Events.

use kube::api::ListParams;
use serde_json::Value;

use super::cause::{Cause, MAX_MESSAGE, StartStep};
use super::evidence::{EventMeaning, PodEvent};
use crate::kube::{Api, ApiError, collection};
use crate::pod::{PodRef, Time, sanitize};

const MAX_EVENTS: u32 = 500;
const MAX_NAME: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EventOrder {
    /// When the Event last happened.
    second: Option<i64>,
    /// How far into a pod's start such an Event comes.
    stage: u8,
    resource_version: u64,
}

/// Returns the Events that bear on the pod's start, oldest first.
/// It is an error if there are too many to be sure of the newest.
pub async fn read_events(api: &Api, pod: &PodRef) -> Result<Vec<PodEvent>, ApiError> {
    let params = ListParams::default()
        .fields(&format!("involvedObject.uid={}", pod.event_uid()))
        .limit(MAX_EVENTS);
    let request = collection("api/v1", Some(&pod.namespace), "events").list(&params);
    let mut events = Vec::new();
    let page = api
        .list(request, async |json| events.extend(parse(json)))
        .await?;
    if !page.next_page.is_empty() {
        return Err(ApiError::Malformed(format!(
            "the pod has over {MAX_EVENTS} Events"
        )));
    }
    events.sort_by_key(|(order, _)| *order);
    Ok(events.into_iter().map(|(_, event)| event).collect())
}

fn parse(json: &[u8]) -> Option<(EventOrder, PodEvent)> {
    let event: Value = serde_json::from_slice(json).ok()?;
    let text = |pointer| {
        event
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let reason = text("/reason");
    if text("/reportingComponent") == "podhold" {
        return None;
    }
    let meaning = EventMeaning::of(reason, text("/type") == "Warning")?;
    let writes = event["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    let stored = writes
        .filter_map(|entry| Time::parse(entry["time"].as_str()?))
        .max();
    let times = ["/lastTimestamp", "/eventTime", "/series/lastObservedTime"]
        .map(|at| Time::parse(text(at)));
    let happened = times.into_iter().flatten().max();
    let stage = match meaning {
        _ if reason == "NetworkNotReady" => 0,
        EventMeaning::Error(Cause::Volume) | EventMeaning::Progress(StartStep::Volume) => 1,
        EventMeaning::SchedulingError(_) => 0,
        EventMeaning::Error(_) => 2,
        _ => 3,
    };
    let second = happened.or(stored).map(|at| at.timestamp().as_second());
    // As in `spec.containers{main}`.
    let container = text("/involvedObject/fieldPath")
        .split(['{', '}'])
        .nth(1)
        .map(|name| sanitize(name, MAX_NAME));
    let order = EventOrder {
        second,
        stage,
        resource_version: text("/metadata/resourceVersion").parse().unwrap_or(0),
    };
    let reason = sanitize(reason, MAX_NAME);
    let message = sanitize(text("/message").trim(), MAX_MESSAGE);
    Some((
        order,
        PodEvent {
            meaning,
            reason,
            message,
            container,
            stored,
        },
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
