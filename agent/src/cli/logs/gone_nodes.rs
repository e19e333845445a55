//! Finds the logs that went with their nodes. No agent can list those, so the sweeper's Events stand in.

use crate::cli::events::{self, BY_PODHOLD, ListedEvent};
use crate::kube::{Api, EVENT_DETAILS};
use crate::pod::{labels, sanitize};
use crate::shipping::{LOGS_LOST, LogFilter, LogOnNode, LossReason};

const MAX_OWNER: usize = 128;

/// Returns none if the caller may not list Events.
pub async fn lost_on_gone_nodes(api: &Api, filter: &LogFilter) -> Vec<LogOnNode> {
    let fields = format!("reason={LOGS_LOST},{BY_PODHOLD}");
    let found = events::list(api, filter.namespace.as_deref(), &fields).await;
    let mut logs = vec![];
    for event in found.unwrap_or_default() {
        if let Some(lost) = read(&event)
            && filter.selects_pod(&lost.log.pod_name(), lost.log.owner.as_deref())
            && filter.selects_log(&lost.log, event.last_timestamp)
        {
            logs.push(lost);
        }
    }
    logs
}

/// Anyone can write an Event, so this keeps only what the sweeper could have said there.
fn read(event: &ListedEvent) -> Option<LogOnNode> {
    let details = event.metadata.annotations.get(EVENT_DETAILS)?;
    let mut lost: LogOnNode = serde_json::from_str(details).ok()?;
    let log = &mut lost.log;
    log.owner = log
        .owner
        .take()
        .map(|owner| sanitize(&owner, MAX_OWNER).into());
    let is_plausible = log.lost_because == Some(LossReason::NodeGone)
        && *log.namespace == event.metadata.namespace
        && log.has_valid_names()
        && labels::is_dns_name(&lost.node);
    is_plausible.then_some(lost)
}
