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
    let agents: Vec<_> =
        scrapes.iter().filter(|(own, scrape)| own.is_agent && scrape.is_on("log_shipper_present").is_some()).collect();
    if agents.is_empty() {
        return vec![];
    }
    let nodes = |is_wanted: &dyn Fn(&Scrape) -> bool| -> Vec<&str> {
        agents.iter().filter(|(_, scrape)| is_wanted(scrape)).filter_map(|(own, _)| own.pod.node.as_deref()).collect()
    };
    let bare = nodes(&|scrape| scrape.is_on("log_shipper_present") == Some(false));
    let unusable = nodes(&|scrape| scrape.is_on("log_root_usable") == Some(false));
    let stopped = nodes(&|scrape| scrape.sum("oldest_unread_log_seconds", "") > MAX_UNREAD_SECONDS);
    let mut findings = vec![];
    if !unusable.is_empty() {
        let message =
            format!("the log root is missing or cannot be written on {}, so no log is kept", examples(&unusable));
        let fix = "Set agent.logRoot to the host's folder that has the kubelet's pods/. The agent's log has the error.";
        // An agent that mounts no log folder was installed that way on purpose.
        let matters = agents.iter().any(|(own, scrape)| {
            own.pod.host_access.is_some() && scrape.is_on("log_root_usable") < scrape.is_on("log_shipper_present")
        });
        findings.push(if matters {
            Check("log-root").failed(message, fix)
        } else {
            Check("log-root").warning(message, fix)
        });
    }
    findings.push(if !stopped.is_empty() {
        let message = format!("finished logs have gone unread for over five minutes on {}", examples(&stopped));
        SHIPPERS.failed(message, "Read the log of the shipper there. podhold keeps the logs for limits.keepLogsFor.")
    } else if !bare.is_empty() {
        let message = format!("no log shipper on {}, so there is no log to wait for or keep", examples(&bare));
        SHIPPERS.warning(
            message,
            "Install a shipper that tails /var/log. For one that reads through the API, give the rule a delay.",
        )
    } else {
        SHIPPERS.ok("each node has one")
    });
    let mut found = BTreeMap::<_, usize>::new();
    agents
        .iter()
        .flat_map(|(_, scrape)| scrape.labels("log_shipper_info"))
        .for_each(|labels| *found.entry(labels).or_default() += 1);
    findings.extend(found.iter().take(MAX_SHIPPERS).filter_map(|(labels, nodes)| describe(labels, *nodes)));

    let count = |scrape: &Scrape, result: &str| scrape.sum("logs_total", &format!("result=\"{result}\""));
    let totals = ["shipped", "late", "unverified", "skipped", "lost"]
        .map(|result| (agents.iter().map(|(_, scrape)| count(scrape, result)).sum::<u64>(), result));
    let listed: Vec<_> =
        totals.iter().filter(|(total, _)| *total > 0).map(|(total, result)| format!("{total} {result}")).collect();
    let all = counted(totals.iter().map(|(total, _)| *total as usize).sum(), "log");
    let mut message =
        format!("{all} since the agents started{}{}", if listed.is_empty() { "" } else { ": " }, listed.join(", "));
    // A log has no result until it is read or lost, so the counts alone would hide a shipper that is behind.
    if let Some(seconds @ 1..) = agents.iter().map(|(_, scrape)| scrape.sum("oldest_unread_log_seconds", "")).max() {
        message += &format!("; not yet counted: a log that has waited {seconds}s for its shipper");
    }
    findings.push(match nodes(&|scrape| count(scrape, "lost") > 0).is_empty() {
        true => ACCOUNT.ok(message),
        false => {
            ACCOUNT.warning(message, "kubectl get events -A --field-selector reason=LogsLost says whose, and why.")
        }
    });
    findings
}

fn describe(labels: &[String], nodes: usize) -> Option<Finding> {
    let [shipper, evidence] = labels else { return None };
    let evidence = match evidence.as_str() {
        "checkpoint" => "a checkpoint proves how far it has read",
        "probes" => "no checkpoint has been found, so podhold goes by what the kernel shows of logs and probes",
        _ => "no checkpoint has been found and no probe opened, so podhold goes by what the kernel shows of logs",
    };
    Some(SHIPPERS.ok(format!("{shipper} on {}: {evidence}", counted(nodes, "node"))))
}
