//! Gives the account of logs, and names the owners whose logs arrive late.

use strum::VariantArray;

use super::finding::{Check, Finding};
use crate::cli::console::counted;
use crate::cli::install::OwnPod;
use crate::cli::logs::{Summary, lost_on_gone_nodes, summarize};
use crate::cli::scrape::Scrape;
use crate::kube::Api;
use crate::pod::{KnownOwner, OwnerKind, sanitize};
use crate::shipping::{LISTED_FOR, ListedResult, LogFilter};

const ACCOUNT: Check = Check("logs");
const LATE: Check = Check("late-logs");

pub async fn check(
    api: &Api,
    namespace: Option<&str>,
    agents: &[&(&OwnPod, Scrape)],
) -> Vec<Finding> {
    let now = api.clock.now();
    let filter = LogFilter {
        namespace: namespace.map(Into::into),
        since: Some(now - LISTED_FOR),
        asked_at: now,
        ..LogFilter::default()
    };
    let pods = agents.iter().map(|(own, _)| *own).collect();
    let on_gone_nodes = lost_on_gone_nodes(api, &filter).await;
    // The nodes' own account needs the right to read logs, which `helm test` does not have.
    let (mut summary, period) = match summarize(api, pods, filter).await {
        Ok(summary) => (summary, "in the last hour"),
        Err(_) => (from_metrics(namespace, agents), "since the agents started"),
    };
    summary.results.remove(&ListedResult::Running);
    let on_gone_nodes: Vec<_> = on_gone_nodes.into_iter().map(|lost| lost.log).collect();
    summary.add(Summary::of(&on_gone_nodes));

    let all: u64 = summary.results.values().sum();
    let mut message = format!("{} {period}", counted(all as usize, "log"));
    let counts: Vec<_> = summary
        .results
        .iter()
        .map(|(result, count)| match result {
            ListedResult::NoShipper => format!("{count} with no shipper"),
            _ => format!("{count} {}", result.into_str()),
        })
        .collect();
    if !counts.is_empty() {
        message += &format!(": {}", counts.join(", "));
    }
    // A log has no result until it is read or lost, so the counts alone would hide a shipper that is behind.
    let waits = agents
        .iter()
        .map(|(_, scrape)| scrape.sum("oldest_unread_log_seconds", ""));
    if let (None, Some(seconds @ 1..)) = (namespace, waits.max()) {
        message += &format!("; the oldest unread log has waited {seconds}s for its shipper");
    }
    let has = |result| summary.results.contains_key(&result);
    let account = if has(ListedResult::Lost) {
        ACCOUNT.warning(
            message,
            "podhold logs --list -A --result lost says whose, and the LogsLost Events say why.",
        )
    } else if has(ListedResult::Unknown) {
        ACCOUNT.ok(message + "; podhold logs --list -A --result unknown names those in doubt")
    } else {
        ACCOUNT.ok(message)
    };
    let late = summary
        .late_owners
        .iter()
        .map(|(kind, pod)| late_owner(kind, pod));
    [account].into_iter().chain(late).collect()
}

fn from_metrics(namespace: Option<&str>, agents: &[&(&OwnPod, Scrape)]) -> Summary {
    let of_namespace = namespace
        .map(|name| format!("namespace=\"{name}\","))
        .unwrap_or_default();
    let mut summary = Summary::default();
    for result in ListedResult::VARIANTS {
        let labels = format!("{of_namespace}result=\"{}\"", result.into_str());
        let counts = agents
            .iter()
            .map(|(_, scrape)| scrape.sum("logs_total", &labels));
        if let count @ 1.. = counts.sum() {
            summary.results.insert(*result, count);
        }
    }
    summary
}

fn late_owner(kind: &str, pod: &str) -> Finding {
    let pod = sanitize(pod, 320);
    // A pod's author can write anything as its owner's kind.
    let (pods, selector) = match OwnerKind::try_from(kind.to_owned()) {
        Ok(_) => (
            format!("pods owned by a {kind}"),
            format!("ownerKinds: [{kind}]"),
        ),
        Err(_) => (
            "pods with no owner".into(),
            "labelSelector: LABEL=VALUE".into(),
        ),
    };
    let message = format!(
        "logs of {pods}, such as {pod}, were read after the pod had gone, and may lack its name and labels"
    );
    let mut fix = format!(
        "To hold them, put this before the last rule of config.hold: {{match: {{{selector}}}, waitFor: [log-shippers]}}"
    );
    if KnownOwner::waits_for_name(kind) {
        fix += " Each replacement then waits for the hold.";
    }
    LATE.warning(message, fix)
}
