//! Reads from podhold's Events why holds wait, or why they expired.

use std::collections::HashMap;

use super::events::{self, BY_PODHOLD, ListedEvent};
use crate::hold::{HOLD_WAITING, WaitReasons};
use crate::kube::{Api, ApiError, EVENT_DETAILS};
use crate::pod::Uid;

/// The latest reasons for each pod that has any.
pub type ReasonsByPod = HashMap<Uid, WaitReasons>;

/// Looks in one namespace, or in all.
pub async fn of_waiting_pods(api: &Api, namespace: Option<&str>) -> Result<ReasonsByPod, ApiError> {
    let fields = format!("reason={HOLD_WAITING},{BY_PODHOLD}");
    let found = events::list(api, namespace, &fields).await?;
    Ok(latest(&found))
}

pub fn latest(events: &[ListedEvent]) -> ReasonsByPod {
    let mut by_pod = ReasonsByPod::new();
    for event in events {
        if let Some(details) = event.metadata.annotations.get(EVENT_DETAILS)
            && let Ok(reasons) = serde_json::from_str::<WaitReasons>(details)
        {
            by_pod.insert(event.involved_object.uid.clone(), reasons.checked());
        }
    }
    by_pod
}
