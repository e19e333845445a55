//! Checks that the agents can keep logs, and runs the other checks of logs.

use super::finding::{Check, Finding};
use super::{account, shippers};
use crate::cli::console::examples;
use crate::cli::install::OwnPod;
use crate::cli::scrape::Scrape;
use crate::config::Config;
use crate::kube::Api;

const LOG_ROOT: Check = Check("log-root");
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

pub async fn check(
    api: &Api,
    namespace: Option<&str>,
    config: Option<&Config>,
    scrapes: &[(&OwnPod, Scrape)],
) -> Vec<Finding> {
    let agents: Vec<Agent> = scrapes
        .iter()
        .filter(|(own, scrape)| own.is_agent && scrape.is_on("log_shipper_present").is_some())
        .collect();
    if agents.is_empty() {
        return vec![];
    }
    let mut findings = log_root(&agents);
    findings.extend(shippers::check(&agents, config));
    findings.extend(account::check(api, namespace, &agents).await);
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
