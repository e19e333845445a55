//! An agent that is being stopped tells an uninstall from a rollout. Only an uninstall takes its files off the node.

use std::{path::Path, time::Duration};

use kube::api::ListParams;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::engine::EngineHandle;
use crate::kube::{Api, Object, Verb, collection, pod_collection};
use crate::pod::{Time, sanitize_path};
use crate::shipping::{removal_command, uninstall};

/// The chart gives the agent five seconds to stop.
const TIMEOUT: Duration = Duration::from_secs(2);
/// For the watch to show what became of the agent's own pod.
const WATCH_LAG: Duration = Duration::from_millis(300);

/// In doubt it returns false, since a rollout must lose no log.
pub async fn is_under_way(api: &Api, daemon_set: &str, engine: &EngineHandle) -> bool {
    let is_refused = |code| matches!(code, 401 | 403);
    let ask = async {
        let daemon_sets = collection("apis/apps/v1", api.own_namespace(), "daemonsets");
        match api.get::<Object>(&daemon_sets, daemon_set).await {
            Ok(found) => found.is_none_or(|found| found.metadata.deletion_timestamp.is_some()),
            // An uninstall takes all of the agent's rights, and not just this one.
            Err(error) if is_refused(error.code()) => {
                let list = pod_collection(api.own_namespace())
                    .list_metadata(&ListParams::default().limit(1));
                let has_no_rights = api
                    .call(Verb::List, list)
                    .await
                    .is_err_and(|error| is_refused(error.code()));
                sleep(WATCH_LAG).await;
                // A token also dies with a pod that is deleted by force.
                has_no_rights
                    && engine
                        .query(|engine, _| engine.is_own_pod_terminating())
                        .await
                        == Some(true)
            }
            Err(_) => false,
        }
    };
    api.own_namespace().is_some() && timeout(TIMEOUT, ask).await == Ok(true)
}

pub fn clean_node(log_root: &Path, now: Time) {
    match uninstall(log_root, now) {
        Ok(0) => info!("podhold is being uninstalled, so its files are removed from the node"),
        Ok(unread) => warn!(
            unread,
            "podhold is being uninstalled, and leaves the unread logs on offer. Once the shipper has read them, run this on the node: {}",
            removal_command(&sanitize_path(log_root))
        ),
        Err(error) => warn!(
            "cannot remove podhold's files under {}: {error}",
            sanitize_path(log_root)
        ),
    }
}
