//! Finds the nodes that may have a log, and asks their agents.

use std::collections::BTreeSet;

use super::agents::{AgentError, Listed, NodeLog};
use crate::cli::events;
use crate::cli::find_pods::{self, PodScope};
use crate::cli::install::Install;
use crate::engine::Snapshot;
use crate::kube::{Api, Object, collection};
use crate::pod::labels;
use crate::shipping::LogFilter;

/// A pod's name may have been used on many nodes. Beyond so many, all agents are asked.
const MAX_NAMED_NODES: usize = 16;

pub struct Found<'a> {
    /// In the order of their pods' names, and then of their containers and runs.
    pub logs: Vec<NodeLog<'a>>,
    /// A sentence for each node whose logs are not known.
    pub problems: Vec<String>,
    /// The pod that was named, if it is still there and the caller may read it.
    pub pod: Option<Snapshot>,
}

/// With `only_node`, no other node's agent is asked.
pub async fn find<'a>(
    api: &Api,
    install: &'a Install,
    filter: &LogFilter,
    only_node: Option<&str>,
) -> Result<Found<'a>, AgentError> {
    let mut pod = None;
    let mut nodes = BTreeSet::from_iter(only_node.map(String::from));
    if let (Some(target), Some(namespace)) = (&filter.target, &filter.namespace)
        && target.is_pod()
    {
        let scope = PodScope {
            namespace: Some(namespace),
            ..PodScope::default()
        };
        // The caller need not be allowed to read the pod, or its Events.
        pod = find_pods::if_present(api, &scope, &target.name)
            .await
            .unwrap_or_default();
        if only_node.is_none() {
            nodes = nodes_of(api, namespace, &target.name, pod.as_ref()).await;
        }
    }

    let (named, others) = install
        .agents()
        .partition::<Vec<_>, _>(|agent| nodes.contains(agent.place()));
    let mut listed = Listed::default();
    for node in &nodes {
        if named.iter().all(|agent| agent.place() != node) {
            listed
                .problems
                .push(why_no_agent(api, node, only_node.is_some()).await);
        }
    }
    listed.add_from(api, named, filter).await?;
    if listed.logs.is_empty() && only_node.is_none() {
        listed.add_from(api, others, filter).await?;
    }
    if install.agents().next().is_none() && nodes.is_empty() {
        listed
            .problems
            .push("no agent runs; podhold check says why".into());
    }

    let Listed { mut logs, problems } = listed;
    logs.sort_by_cached_key(|NodeLog { log, .. }| {
        let pod = log.pod_name().folder();
        (pod, log.container_index, log.container.clone(), log.restart)
    });
    Ok(Found {
        logs,
        problems,
        pod,
    })
}

/// Returns the nodes on which a pod of this name is known to have run.
async fn nodes_of(
    api: &Api,
    namespace: &str,
    name: &str,
    pod: Option<&Snapshot>,
) -> BTreeSet<String> {
    let fields = format!("involvedObject.kind=Pod,involvedObject.name={name}");
    let events = events::list(api, Some(namespace), &fields)
        .await
        .unwrap_or_default();
    let mut nodes: BTreeSet<_> = events.into_iter().map(|event| event.source.host).collect();
    nodes.extend(pod.and_then(|pod| pod.node.as_deref()).map(String::from));
    // Anyone can write an Event.
    nodes.retain(|node| labels::is_dns_name(node));
    if nodes.len() > MAX_NAMED_NODES {
        nodes.clear();
    }
    nodes
}

async fn why_no_agent(api: &Api, node: &str, may_be_typo: bool) -> String {
    match api
        .get::<Object>(&collection("api/v1", None, "nodes"), node)
        .await
    {
        Ok(None) if may_be_typo => format!("there is no node {node}"),
        Ok(None) => format!("node {node} has gone, and its logs with it"),
        Ok(Some(_)) => format!("no agent runs on node {node}"),
        Err(_) => format!("node {node} has no agent, or has gone"),
    }
}
