//! Asks the API server which pods are on the node. "No such pod" tells a caller to stop, so the watch alone,
//! which can be behind without knowing it, may not say it.

use std::{collections::HashSet, time::Duration};

use kube::api::ListParams;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::kube::{Api, Object, REQUEST_TIMEOUT, pod_collection};
use crate::pod::{Backoff, fingerprint};

/// All callers that wait share one list, and a caller that keeps naming unknown pods gets ever fewer.
const BETWEEN_LISTS: Backoff = Backoff {
    first: Duration::from_millis(50),
    max: Duration::from_secs(4),
};
const QUIET: Duration = Duration::from_secs(30);
/// A caller waits this long.
/// The list goes on without it, so that a late 429 is seen, and no second list adds to the load.
const MAX_WAIT: Duration = Duration::from_secs(6);

/// Hashes of the UIDs; `None` if the list failed.
type ListedUids = Option<HashSet<u64>>;

pub struct NodePods {
    api: Api,
    node: String,
    last: Mutex<Option<Listing>>,
}

struct Listing {
    started: Instant,
    /// How many came shortly before it.
    streak: u32,
    running: Option<JoinHandle<ListedUids>>,
    uids: ListedUids,
}

impl NodePods {
    pub fn new(api: Api, node: String) -> Self {
        Self {
            api,
            node,
            last: Mutex::default(),
        }
    }

    /// By a list that began after `since`. `None` if the API server did not say.
    pub async fn contains(&self, uid: &str, since: Instant) -> Option<bool> {
        timeout(MAX_WAIT, self.look_up(uid, since)).await.ok()?
    }

    async fn look_up(&self, uid: &str, since: Instant) -> Option<bool> {
        let mut last = self.last.lock().await;
        loop {
            let mut streak = 0;
            if let Some(listing) = &mut *last {
                if let Some(running) = &mut listing.running {
                    listing.uids = running.await.ok().flatten();
                    listing.running = None;
                }
                if listing.started >= since {
                    return Some(listing.uids.as_ref()?.contains(&fingerprint(&uid)));
                }
                if listing.started.elapsed() < QUIET {
                    sleep_until(listing.started + BETWEEN_LISTS.delay(listing.streak)).await;
                    streak = listing.streak.saturating_add(1);
                }
            }
            let running = Some(spawn_local(list(self.api.clone(), self.node.clone())));
            *last = Some(Listing {
                started: Instant::now(),
                streak,
                running,
                uids: None,
            });
        }
    }
}

async fn list(api: Api, node: String) -> ListedUids {
    // With no resourceVersion the list is as new as etcd.
    let request = pod_collection(None)
        .list_metadata(&ListParams::default().fields(&format!("spec.nodeName={node}")));
    let mut uids = HashSet::new();
    let note = async |json: &[u8]| {
        uids.extend(
            serde_json::from_slice::<Object>(json).map(|pod| fingerprint(&pod.metadata.uid)),
        );
    };
    let listed = tokio::select! {
        listed = timeout(REQUEST_TIMEOUT, api.list(request, note)) => listed,
        () = api.reconnected.notified() => return None,
    };
    match listed.unwrap_or_else(|_| Err(api.timed_out(REQUEST_TIMEOUT))) {
        Ok(_) => Some(uids),
        Err(error) => {
            sleep(error.retry_after().unwrap_or_default()).await;
            None
        }
    }
}
