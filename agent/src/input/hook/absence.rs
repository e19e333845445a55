//! Asks the API server which pods are on the node. "No such pod" tells a caller to stop, so the watch alone,
//! which can be behind without knowing it, may not say it.

use std::{collections::HashSet, time::Duration};

use kube::api::ListParams;
use serde::Deserialize;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    api::client::{Api, pod_collection},
    model::{backoff::Backoff, hash::fingerprint},
};

/// All callers that wait share one list, and a caller that keeps naming unknown pods gets ever fewer.
const BETWEEN_LISTS: Backoff = Backoff { first: Duration::from_millis(50), max: Duration::from_secs(4) };
const QUIET: Duration = Duration::from_secs(30);
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct NodePods {
    api: Api,
    node: String,
    last: Mutex<Option<Listing>>,
}

struct Listing {
    started: Instant,
    /// How many came shortly before it.
    streak: u32,
    /// Hashes of the UIDs; `None` if the list failed.
    uids: Option<HashSet<u64>>,
}

impl NodePods {
    pub fn new(api: Api, node: String) -> Self {
        Self { api, node, last: Mutex::default() }
    }

    /// By a list that began after `since`. `None` if the API server did not say.
    pub async fn contains(&self, uid: &str, since: Instant) -> Option<bool> {
        let mut last = self.last.lock().await;
        if last.as_ref().is_none_or(|last| last.started < since) {
            let recent = last.as_ref().filter(|last| last.started.elapsed() < QUIET);
            let streak = recent.map_or(0, |recent| recent.streak.saturating_add(1));
            if let Some(recent) = recent {
                sleep_until(recent.started + BETWEEN_LISTS.delay(recent.streak)).await;
            }
            // Noted first, so that it counts even if this caller hangs up.
            let listing = last.insert(Listing { started: Instant::now(), streak, uids: None });
            listing.uids = self.list().await;
        }
        Some(last.as_ref()?.uids.as_ref()?.contains(&fingerprint(&uid)))
    }

    async fn list(&self) -> Option<HashSet<u64>> {
        #[derive(Deserialize)]
        struct ListedPod {
            metadata: ListedUid,
        }
        #[derive(Deserialize)]
        struct ListedUid {
            uid: String,
        }
        // With no resourceVersion the list is as new as etcd.
        let request =
            pod_collection(None).list_metadata(&ListParams::default().fields(&format!("spec.nodeName={}", self.node)));
        let mut uids = HashSet::new();
        let note = async |json: &[u8]| {
            uids.extend(serde_json::from_slice::<ListedPod>(json).map(|pod| fingerprint(&pod.metadata.uid)));
        };
        timeout(LIST_TIMEOUT, self.api.list(request, note))
            .await
            .map_err(|_| self.api.timed_out(LIST_TIMEOUT))
            .ok()?
            .ok()?;
        Some(uids)
    }
}
