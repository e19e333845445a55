//! Checks by the agents' metrics that logs are being saved, and gives their account.

use std::collections::BTreeMap;

use super::finding::{Check, Finding};
use crate::cli::console::{counted, examples};
use crate::cli::install::OwnPod;
use crate::cli::scrape::Scrape;

const SHIPPERS: Check = Check("shippers");
const ACCOUNT: Check = Check("logs");
const LOG_ROOT: Check = Check("log-root");
const MAX_SHIPPERS: usize = 8;
/// Several times the slowest shipper's scan.
const MAX_UNREAD_SECONDS: u64 = 300;
const RESULTS: [&str; 5] = ["read", "late", "unknown", "skipped", "lost"];
/// Each reason for which an agent can't open a log, with its words and its fix.
const UNREADABLE: [(&str, &str, &str); 3] = [
    (
        "link",
        "they are symbolic links, which podhold does not follow",
        "Docker's logs are such links. podhold can keep only the logs of containerd and CRI-O.",
    ),
    (
        "permission",
        "the agent is not allowed to read them",
        "Run the agent as user 0. With SELinux, set agent.securityContext.seLinuxOptions.",
    ),
    (
        "other",
        "the agent met an error",
        "The agent's log has the error.",
    ),
];

type Agent<'a> = &'a (&'a OwnPod, Scrape);

pub fn check(scrapes: &[(&OwnPod, Scrape)]) -> Vec<Finding> {
    let agents: Vec<Agent> = scrapes
        .iter()
        .filter(|(own, scrape)| own.is_agent && scrape.is_on("log_shipper_present").is_some())
        .collect();
    if agents.is_empty() {
        return vec![];
    }
    let mut findings = log_root(&agents);
    let behind = nodes(&agents, |scrape| {
        scrape.sum("oldest_unread_log_seconds", "") > MAX_UNREAD_SECONDS
    });
    if !behind.is_empty() {
        let message = format!(
            "finished logs have gone unread for over five minutes on {}",
            examples(&behind)
        );
        let fix =
            "Read the log of the shipper there. podhold keeps the logs for limits.keepLogsFor.";
        findings.push(SHIPPERS.failed(message, fix));
    }
    let bare = nodes(&agents, |scrape| {
        scrape.is_on("log_shipper_present") == Some(false)
            && scrape.sum("log_shipper_info", "") == 0
    });
    if !bare.is_empty() {
        let message = format!(
            "no log shipper on {}, so logs there are kept, and no hold waits for them",
            examples(&bare)
        );
        let fix = "Install a shipper that tails /var/log. For one that reads through the API, give the rule a delay.";
        findings.push(SHIPPERS.warning(message, fix));
    }
    findings.extend(shippers(&agents));
    findings.push(account(&agents));
    findings
}

fn nodes<'a>(agents: &[Agent<'a>], is_wanted: impl Fn(&Scrape) -> bool) -> Vec<&'a str> {
    let wanted = agents.iter().filter(|(_, scrape)| is_wanted(scrape));
    wanted
        .filter_map(|(own, _)| own.pod.node.as_deref())
        .collect()
}

fn log_root(agents: &[Agent]) -> Vec<Finding> {
    let mut findings = vec![];
    let is_unusable = |scrape: &Scrape| scrape.is_on("log_root_usable") == Some(false);
    let unusable = nodes(agents, is_unusable);
    if !unusable.is_empty() {
        let message = format!(
            "the log root is missing or cannot be written on {}, so no log is kept",
            examples(&unusable)
        );
        let fix = "Set agent.logRoot to the host's folder that has the kubelet's pods/. The agent's log has the error.";
        // An agent that mounts no log folder was installed that way on purpose.
        let matters = agents.iter().any(|(own, scrape)| {
            own.pod.host_access.is_some()
                && is_unusable(scrape)
                && scrape.is_on("log_shipper_present") == Some(true)
        });
        findings.push(match matters {
            true => LOG_ROOT.failed(message, fix),
            false => LOG_ROOT.warning(message, fix),
        });
    }
    for (reason, why, fix) in UNREADABLE {
        let label = format!("reason=\"{reason}\"");
        let affected = nodes(agents, |scrape| {
            !is_unusable(scrape) && scrape.sum("unreadable_logs_total", &label) > 0
        });
        if !affected.is_empty() {
            let message = format!(
                "some logs on {} could not be opened, so they were not kept and count as unknown: {why}",
                examples(&affected)
            );
            findings.push(LOG_ROOT.warning(message, fix));
        }
    }
    findings
}

fn account(agents: &[Agent]) -> Finding {
    let total_of = |result: &str| -> u64 {
        let label = format!("result=\"{result}\"");
        agents
            .iter()
            .map(|(_, scrape)| scrape.sum("logs_total", &label))
            .sum()
    };
    let all: u64 = RESULTS.into_iter().map(total_of).sum();
    let mut message = format!("{} since the agents started", counted(all as usize, "log"));
    let found = RESULTS.into_iter().filter(|result| total_of(result) > 0);
    let listed: Vec<_> = found
        .map(|result| format!("{} {result}", total_of(result)))
        .collect();
    if !listed.is_empty() {
        message += &format!(": {}", listed.join(", "));
    }
    // A log has no result until it is read or lost, so the counts alone would hide a shipper that is behind.
    let waits = agents
        .iter()
        .map(|(_, scrape)| scrape.sum("oldest_unread_log_seconds", ""));
    if let Some(seconds @ 1..) = waits.max() {
        message += &format!("; not yet counted: a log that has waited {seconds}s for its shipper");
    }
    match total_of("lost") {
        0 => ACCOUNT.ok(message),
        _ => ACCOUNT.warning(
            message,
            "kubectl get events -A --field-selector reason=LogsLost says whose, and why.",
        ),
    }
}

/// In the order in which they are shown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ShipperState {
    Stopped,
    Checkpoint,
    NoCheckpoint,
    Candidate,
}

/// Returns a finding for each shipper and state.
fn shippers(agents: &[Agent]) -> Vec<Finding> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (own, scrape) in agents {
        for labels in scrape.labels("log_shipper_info") {
            let Ok([shipper, evidence]) = <[String; 2]>::try_from(labels) else {
                continue;
            };
            let state = match evidence.as_str() {
                "stopped" => ShipperState::Stopped,
                "checkpoint" => ShipperState::Checkpoint,
                "candidate" => ShipperState::Candidate,
                _ => ShipperState::NoCheckpoint,
            };
            found
                .entry((state, shipper))
                .or_default()
                .push(own.pod.node.as_deref().unwrap_or_default());
        }
    }
    let first = found.iter().take(MAX_SHIPPERS);
    first
        .map(|((state, shipper), nodes)| describe(shipper, state, nodes))
        .collect()
}

fn describe(shipper: &str, state: &ShipperState, nodes: &[&str]) -> Finding {
    let words = match state {
        ShipperState::Stopped => {
            let message = format!(
                "{shipper} is not running on {}, so logs wait for it",
                examples(nodes)
            );
            return SHIPPERS.warning(
                message,
                "Start it again. If you have removed it, the wait ends in ten minutes.",
            );
        }
        ShipperState::Checkpoint => "a checkpoint shows how far it has read",
        ShipperState::NoCheckpoint => {
            "it has no checkpoint that podhold can read, so podhold goes by what the kernel shows"
        }
        ShipperState::Candidate => {
            "it mounts the log folders, and has not been seen to read a log yet"
        }
    };
    SHIPPERS.ok(format!(
        "{shipper} on {}: {words}",
        counted(nodes.len(), "node")
    ))
}
