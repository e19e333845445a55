//! Checks by the agents' metrics that logs are being saved, and gives their account.

use std::collections::BTreeMap;

use super::finding::{Check, Finding};
use crate::cli::console::{counted, examples};
use crate::cli::{install::OwnPod, scrape::Scrape};

const SHIPPERS: Check = Check("shippers");
const ACCOUNT: Check = Check("logs");
const MAX_SHIPPERS: usize = 8;
/// Several times the slowest shipper's scan.
const MAX_UNREAD_SECONDS: u64 = 300;

pub fn check(scrapes: &[(&OwnPod, Scrape)]) -> Vec<Finding> {
    let agents: Vec<_> = scrapes
        .iter()
        .filter(|(own, scrape)| own.is_agent && scrape.is_on("log_shipper_present").is_some())
        .collect();
    if agents.is_empty() {
        return vec![];
    }
    let nodes = |is_wanted: &dyn Fn(&Scrape) -> bool| -> Vec<&str> {
        agents
            .iter()
            .filter(|(_, scrape)| is_wanted(scrape))
            .filter_map(|(own, _)| own.pod.node.as_deref())
            .collect()
    };
    let bare = nodes(&|scrape| scrape.is_on("log_shipper_present") == Some(false));
    let unusable = nodes(&|scrape| scrape.is_on("log_root_usable") == Some(false));
    let behind = nodes(&|scrape| scrape.sum("oldest_unread_log_seconds", "") > MAX_UNREAD_SECONDS);
    let mut findings = vec![];
    if !unusable.is_empty() {
        let message = format!(
            "the log root is missing or cannot be written on {}, so no log is kept",
            examples(&unusable)
        );
        let fix = "Set agent.logRoot to the host's folder that has the kubelet's pods/. The agent's log has the error.";
        // An agent that mounts no log folder was installed that way on purpose.
        let matters = agents.iter().any(|(own, scrape)| {
            own.pod.host_access.is_some()
                && scrape.is_on("log_root_usable") < scrape.is_on("log_shipper_present")
        });
        findings.push(if matters {
            Check("log-root").failed(message, fix)
        } else {
            Check("log-root").warning(message, fix)
        });
    }
    if !behind.is_empty() {
        let message = format!(
            "finished logs have gone unread for over five minutes on {}",
            examples(&behind)
        );
        let fix =
            "Read the log of the shipper there. podhold keeps the logs for limits.keepLogsFor.";
        findings.push(SHIPPERS.failed(message, fix));
    }
    if !bare.is_empty() {
        let message = format!(
            "no log shipper on {}, so there is no log to wait for or keep",
            examples(&bare)
        );
        let fix = "Install a shipper that tails /var/log. For one that reads through the API, give the rule a delay.";
        findings.push(SHIPPERS.warning(message, fix));
    }
    findings.extend(shippers(agents.iter().map(|(own, scrape)| {
        (own.pod.node.as_deref().unwrap_or_default(), scrape)
    })));

    let count =
        |scrape: &Scrape, result: &str| scrape.sum("logs_total", &format!("result=\"{result}\""));
    let totals = ["shipped", "late", "unverified", "skipped", "lost"].map(|result| {
        (
            agents
                .iter()
                .map(|(_, scrape)| count(scrape, result))
                .sum::<u64>(),
            result,
        )
    });
    let listed: Vec<_> = totals
        .iter()
        .filter(|(total, _)| *total > 0)
        .map(|(total, result)| format!("{total} {result}"))
        .collect();
    let all = counted(totals.iter().map(|(total, _)| *total as usize).sum(), "log");
    let mut message = format!(
        "{all} since the agents started{}{}",
        if listed.is_empty() { "" } else { ": " },
        listed.join(", ")
    );
    // A log has no result until it is read or lost, so the counts alone would hide a shipper that is behind.
    if let Some(seconds @ 1..) = agents
        .iter()
        .map(|(_, scrape)| scrape.sum("oldest_unread_log_seconds", ""))
        .max()
    {
        message += &format!("; not yet counted: a log that has waited {seconds}s for its shipper");
    }
    findings.push(
        match nodes(&|scrape| count(scrape, "lost") > 0).is_empty() {
            true => ACCOUNT.ok(message),
            false => ACCOUNT.warning(
                message,
                "kubectl get events -A --field-selector reason=LogsLost says whose, and why.",
            ),
        },
    );
    findings
}

/// Returns a finding for each shipper and evidence. Those that are not running come first.
fn shippers<'a>(nodes: impl Iterator<Item = (&'a str, &'a Scrape)>) -> Vec<Finding> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (node, scrape) in nodes {
        for labels in scrape.labels("log_shipper_info") {
            let Ok([shipper, evidence]) = <[String; 2]>::try_from(labels) else {
                continue;
            };
            found
                .entry((evidence != "stopped", shipper, evidence == "checkpoint"))
                .or_default()
                .push(node);
        }
    }
    let describe = |((is_running, shipper, has_checkpoint), nodes): (
        (bool, String, bool),
        Vec<&str>,
    )| {
        if !is_running {
            let message = format!(
                "{shipper} is not running on {}, so logs wait for it",
                examples(&nodes)
            );
            return SHIPPERS.warning(
                message,
                "Start it again. If you have removed it, the wait ends in ten minutes.",
            );
        }
        let evidence = match has_checkpoint {
            true => "a checkpoint proves how far it has read",
            false => {
                "no checkpoint has been found yet; without one, logs that it reads count as unverified"
            }
        };
        SHIPPERS.ok(format!(
            "{shipper} on {}: {evidence}",
            counted(nodes.len(), "node")
        ))
    };
    found.into_iter().take(MAX_SHIPPERS).map(describe).collect()
}
