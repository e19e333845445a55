//! Checks that every node has a ready agent, and the cluster a sweeper.

use std::collections::HashSet;

use kube::api::ListParams;
use serde::Deserialize;

use super::finding::Finding;
use crate::{
    api::{client::Api, error::ApiError},
    cli::{
        console::{counted, examples},
        install::{AGENT_LABELS, Install, OwnPod},
        lookups,
    },
    decide::pending::diagnosis::diagnose,
    model::{evidence::Evidence, pending::Cause},
};

pub async fn agents(api: &Api, install: &Install) -> Vec<Finding> {
    let agents: Vec<_> = install.pods.iter().filter(|own| own.is_agent).collect();
    let unready: Vec<_> = agents.iter().filter(|own| !own.is_ready).collect();
    let readiness = match unready.first() {
        None if agents.is_empty() => {
            let fix = format!(
                "Wait for any rollout. Then check agent.nodeSelector, and kubectl -n {} describe daemonset.",
                install.namespace
            );
            Finding::failed("agents", "there is no agent".into(), fix)
        }
        None => Finding::ok("agents", format!("{0} of {0} ready", agents.len())),
        Some(first) => {
            let nodes: Vec<_> = unready.iter().map(|own| own.pod.node.as_deref().unwrap_or("no node")).collect();
            let (why, fix) = why_unready(api, first).await;
            Finding::failed(
                "agents",
                format!("{} of {} not ready, on {}. {why}", unready.len(), agents.len(), examples(&nodes)),
                fix,
            )
        }
    };
    let nodes = nodes(api, install, &agents).await;
    vec![readiness, nodes.unwrap_or_else(|error| Finding::unchecked("nodes", "for nodes with no agent", &error))]
}

pub async fn sweeper(api: &Api, install: &Install) -> Finding {
    match (install.in_charge_of(None), install.pods.iter().find(|own| !own.is_agent)) {
        (Some(_), _) => Finding::ok("sweeper", "ready"),
        (None, Some(unready)) => {
            let (why, fix) = why_unready(api, unready).await;
            Finding::failed("sweeper", format!("not ready. {why}"), fix)
        }
        (None, None) => Finding::failed(
            "sweeper",
            "there is no sweeper, so held pods on a lost node stay Terminating".into(),
            format!(
                "Give its Deployment a replica; kubectl -n {} describe deployment says why it has none.",
                install.namespace
            ),
        ),
    }
}

/// With the fix.
async fn why_unready(api: &Api, own: &OwnPod) -> (String, String) {
    let (name, namespace) = (&own.pod.id.name, &own.pod.id.namespace);
    let read_log = format!("Read its log: kubectl -n {namespace} logs {name}");
    if own.pod.deletion.is_some() {
        return (format!("{name} is being deleted"), "Wait for the rollout, or for its node to come back.".into());
    }
    if let Some(words) = &own.last_words {
        return (format!("{name} has crashed, with {words}"), format!("{read_log} --previous"));
    }
    let Some(startup) = &own.pod.startup else {
        return (format!("{name} runs, but has not listed its pods, or its node is down"), read_log);
    };
    let evidence = lookups::evidence(api, &own.pod, false).await;
    let diagnosis = diagnose(startup, evidence.as_ref().unwrap_or(&Evidence::default()), None);
    let flag = own.pod.flag.as_ref().and_then(|flag| flag.condition.as_ref());
    let describe = format!("kubectl -n {namespace} describe pod {name} has more.");
    match (evidence, flag) {
        (Err(error), None) if diagnosis.cause == Cause::Slow => {
            (format!("{name} is Pending, and its Events cannot be read: {error}"), describe)
        }
        (evidence, flag) => {
            let diagnosis = flag.filter(|_| evidence.is_err()).unwrap_or(&diagnosis);
            let fix = match diagnosis.cause {
                Cause::Volume => {
                    "Create what is missing, such as the Secret in tokens.existingSecret, or correct the value.".into()
                }
                Cause::InvalidImage | Cause::ImagePull => {
                    "Correct image.repository, image.tag or imagePullSecrets.".into()
                }
                _ => describe,
            };
            (format!("{name} is Pending: {}", diagnosis.message), fix)
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedObject {
    metadata: ListedMetadata,
    status: DaemonSetCounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedMetadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DaemonSetCounts {
    desired_number_scheduled: usize,
}

/// A node may be left out on purpose, as a Windows node is.
async fn nodes(api: &Api, install: &Install, agents: &[&OwnPod]) -> Result<Finding, ApiError> {
    let read = |json: &[u8]| serde_json::from_slice::<ListedObject>(json).unwrap_or_default();
    let covered: HashSet<_> = agents.iter().filter_map(|own| own.pod.node.as_deref()).collect();
    let (mut bare, mut wanted) = (vec![], 0);
    let list = kube::core::Request::new("/api/v1/nodes").list_metadata(&ListParams::default().match_any());
    api.list(list, async |json| bare.extend(Some(read(json).metadata.name).filter(|name| !covered.contains(&**name))))
        .await?;
    if bare.is_empty() {
        return Ok(Finding::ok("nodes", "each has an agent"));
    }
    let daemon_sets = kube::core::Request::new(format!("/apis/apps/v1/namespaces/{}/daemonsets", install.namespace));
    let list = daemon_sets.list(&ListParams::default().labels(AGENT_LABELS));
    api.list(list, async |json| wanted += read(json).status.desired_number_scheduled).await?;
    let message = format!("no agent on {}: {}", counted(bare.len(), "node"), examples(&bare));
    Ok(match wanted > covered.len() {
        true => {
            Finding::failed("nodes", message, format!("kubectl -n {} describe daemonset says why.", install.namespace))
        }
        false => Finding::warning(
            "nodes",
            message,
            "If their pods are to be held, widen agent.nodeSelector, affinity or tolerations.",
        ),
    })
}
