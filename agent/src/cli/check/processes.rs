//! Checks that every node has a ready agent, and the cluster a sweeper.

use std::collections::HashSet;

use kube::api::ListParams;

use super::finding::{Check, Finding};
use crate::cli::console::{counted, examples};
use crate::cli::install::{Install, OwnPod, agent_daemon_sets};
use crate::cli::lookups;
use crate::kube::{Api, ApiError, Object, collection};
use crate::pending::{Cause, Evidence, diagnose};

const AGENTS: Check = Check("agents");
const NODES: Check = Check("nodes");
const SWEEPER: Check = Check("sweeper");

pub async fn agents(api: &Api, install: &Install) -> Vec<Finding> {
    let agents: Vec<_> = install.pods.iter().filter(|own| own.is_agent).collect();
    let unready: Vec<_> = agents.iter().filter(|own| !own.is_ready).collect();
    let readiness = match unready.first() {
        None if agents.is_empty() => {
            let describe = format!("kubectl -n {} describe daemonset", install.namespace);
            AGENTS.failed(
                "there is no agent",
                format!("Wait for any rollout. Then check agent.nodeSelector, and {describe}."),
            )
        }
        None => AGENTS.ok(format!("{0} of {0} ready", agents.len())),
        Some(first) => {
            let nodes: Vec<_> = unready
                .iter()
                .map(|own| own.pod.node.as_deref().unwrap_or("no node"))
                .collect();
            let (why, fix) = why_unready(api, first).await;
            AGENTS.failed(
                format!(
                    "{} of {} not ready, on {}. {why}",
                    nodes.len(),
                    agents.len(),
                    examples(&nodes)
                ),
                fix,
            )
        }
    };
    let nodes = nodes(api, install, &agents).await;
    vec![
        readiness,
        nodes.unwrap_or_else(|error| NODES.unchecked("for nodes with no agent", &error)),
    ]
}

pub async fn sweeper(api: &Api, install: &Install) -> Finding {
    match (
        install.in_charge_of(None),
        install.pods.iter().find(|own| !own.is_agent),
    ) {
        (Some(_), _) => SWEEPER.ok("ready"),
        (None, Some(unready)) => {
            let (why, fix) = why_unready(api, unready).await;
            SWEEPER.failed(format!("not ready. {why}"), fix)
        }
        (None, None) => {
            let describe = format!("kubectl -n {} describe deployment", install.namespace);
            let fix = format!("Give its Deployment a replica; {describe} says why it has none.");
            SWEEPER.failed(
                "there is no sweeper, so held pods on a lost node stay Terminating",
                fix,
            )
        }
    }
}

/// Returns the reason and the fix.
async fn why_unready(api: &Api, own: &OwnPod) -> (String, String) {
    let name = &own.pod.id.name;
    let namespace = &own.pod.id.namespace;
    let read_log = format!("Read its log: kubectl -n {namespace} logs {name}");
    if own.pod.deletion.is_some() {
        return (
            format!("{name} is being deleted"),
            "Wait for the rollout, or for its node to come back.".into(),
        );
    }
    if let Some(words) = &own.last_words {
        return (
            format!("{name} has crashed, with {words}"),
            format!("{read_log} --previous"),
        );
    }
    let Some(startup) = &own.pod.pending.startup else {
        return (
            format!("{name} runs, but has not listed its pods, or its node is down"),
            read_log,
        );
    };
    let evidence = lookups::evidence(api, &own.pod, false).await;
    let diagnosis = diagnose(
        startup,
        evidence.as_ref().unwrap_or(&Evidence::default()),
        None,
    );
    let flag = own.pod.pending.shown();
    let describe = format!("kubectl -n {namespace} describe pod {name} has more.");
    match (evidence, flag) {
        (Err(error), None) if diagnosis.cause == Cause::Slow => (
            format!("{name} is Pending, and its Events cannot be read: {error}"),
            describe,
        ),
        (evidence, flag) => {
            let diagnosis = match flag {
                Some(flag) if evidence.is_err() => flag,
                _ => &diagnosis,
            };
            let fix = match diagnosis.cause {
                Cause::Volume => "Create what is missing, or correct extraVolumes.".into(),
                Cause::InvalidImage | Cause::ImagePull => {
                    "Correct image.repository, image.tag or imagePullSecrets.".into()
                }
                _ => describe,
            };
            (format!("{name} is Pending: {}", diagnosis.message), fix)
        }
    }
}

/// A node may be left out on purpose, as a Windows node is.
async fn nodes(api: &Api, install: &Install, agents: &[&OwnPod]) -> Result<Finding, ApiError> {
    let name_of = |json: &[u8]| {
        serde_json::from_slice::<Object>(json)
            .ok()
            .map(|node| node.metadata.name)
    };
    let covered: HashSet<_> = agents
        .iter()
        .filter_map(|own| own.pod.node.as_deref())
        .collect();
    let mut bare = vec![];
    let list =
        collection("api/v1", None, "nodes").list_metadata(&ListParams::default().match_any());
    api.list(list, async |json| {
        bare.extend(name_of(json).filter(|name| !covered.contains(&**name)))
    })
    .await?;
    if bare.is_empty() {
        return Ok(NODES.ok("each has an agent"));
    }
    let daemon_sets = agent_daemon_sets(api, Some(&install.namespace)).await?;
    let wanted: u64 = daemon_sets
        .iter()
        .filter_map(|found| found.status["desiredNumberScheduled"].as_u64())
        .sum();
    let message = format!(
        "no agent on {}: {}",
        counted(bare.len(), "node"),
        examples(&bare)
    );
    Ok(match wanted > covered.len() as u64 {
        true => NODES.failed(
            message,
            format!(
                "kubectl -n {} describe daemonset says why.",
                install.namespace
            ),
        ),
        false => NODES.warning(
            message,
            "If their pods are to be held, widen agent.nodeSelector, affinity or tolerations.",
        ),
    })
}
