//! Finds in a pod's Events why it has not started, where its status does not say.

use kube::api::ListParams;
use serde::Deserialize;

use crate::{
    api::{client::Api, error::ApiError},
    model::{
        pending::{Cause, Diagnosis},
        pod::PodRef,
        time::Time,
    },
};

const MAX_EVENTS: u32 = 200;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireCoreEvent {
    reason: String,
    message: String,
    #[serde(deserialize_with = "crate::model::time::time_or_absent")]
    last_timestamp: Option<Time>,
    #[serde(deserialize_with = "crate::model::time::time_or_absent")]
    event_time: Option<Time>,
}

pub async fn diagnose(api: &Api, pod: &PodRef) -> Result<Diagnosis, ApiError> {
    let params = ListParams::default().fields(&format!("involvedObject.uid={}", pod.uid)).limit(MAX_EVENTS);
    let request = kube::core::Request::new(format!("/api/v1/namespaces/{}/events", pod.namespace)).list(&params);
    let mut latest = LatestEvent::default();
    api.list(request, async |json| latest.consider(serde_json::from_slice(json).unwrap_or_default())).await?;
    Ok(latest.diagnosis())
}

/// The latest word counts: a mount that failed before a pull began is no longer the cause.
#[derive(Default)]
struct LatestEvent(Option<((Option<Time>, u8), Diagnosis)>);

impl LatestEvent {
    fn consider(&mut self, event: WireCoreEvent) {
        // Times are in whole seconds, so a tie goes to the later step of a pod's start.
        let (step, cause) = match &*event.reason {
            "NetworkNotReady" => (0, Cause::Network),
            "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => (1, Cause::Volume),
            "FailedCreatePodSandBox" => (2, Cause::Network),
            "Pulling" | "Pulled" | "Created" | "Started" => (3, Cause::Slow),
            _ => return,
        };
        let order = (event.last_timestamp.max(event.event_time), step);
        if self.0.as_ref().is_none_or(|(latest, _)| order >= *latest) {
            self.0 = Some((order, Diagnosis::new(cause, &event.message)));
        }
    }

    fn diagnosis(self) -> Diagnosis {
        self.0.map_or_else(
            || Diagnosis::new(Cause::Slow, "the kubelet has reported no error"),
            |(_, diagnosis)| diagnosis,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn the_latest_relevant_event_gives_the_cause() {
        let cause = |events: &[(&str, i64)]| {
            let mut latest = LatestEvent::default();
            for (reason, second) in events {
                latest.consider(WireCoreEvent {
                    reason: (*reason).into(),
                    last_timestamp: Some(at(*second)),
                    ..WireCoreEvent::default()
                });
            }
            latest.diagnosis().cause
        };
        assert_eq!(cause(&[("FailedMount", 5), ("StuckPending", 9)]), Cause::Volume);
        assert_eq!(cause(&[("Pulling", 5), ("FailedMount", 5)]), Cause::Slow);
        assert_eq!(cause(&[("FailedCreatePodSandBox", 7), ("FailedMount", 5)]), Cause::Network);
        assert_eq!(cause(&[]), Cause::Slow);
    }
}
