//! `podhold status`. The list reads only pods and Events, so it works with no agent running.

mod actor;
mod deadline;
mod explain;
mod removal;
mod render;
mod report;
mod watch;

use std::collections::HashMap;
use std::time::Duration;

use super::args::{OutputFormat, StatusArgs};
use super::console::{CommandResult, Problems, print, print_json};
use super::find_pods::{self, PodScope};
use super::{events, wait_reasons};
use crate::{engine::Snapshot, kube::Api};
use deadline::ExceededDeadlines;
use report::PodStatus;

pub async fn run(api: &Api, args: &StatusArgs) -> CommandResult {
    if !args.pods.is_empty() {
        return explain_all(api, args).await;
    }
    let namespace = (!args.all_namespaces)
        .then(|| args.namespace.as_deref().unwrap_or(api.default_namespace()));
    let scope = PodScope {
        namespace,
        node: args.node.as_deref(),
        selector: args.selector.as_deref(),
        ..PodScope::default()
    };
    let mut has_pods = false;
    let mut by_pod = HashMap::new();
    if args.output == OutputFormat::Json && !args.watch {
        by_pod = events::or_warn(wait_reasons::of_waiting_pods(api, namespace).await);
    }
    let deadlines = ExceededDeadlines::find(api, namespace).await;
    let pick = |mut pod: Snapshot| {
        has_pods = true;
        if let Some(reasons) = by_pod.remove(&pod.id.uid) {
            pod.hold.reasons = reasons;
        }
        report::is_listed(&pod).then(|| PodStatus {
            deadline_exceeded: deadlines.has_killed(&pod),
            ..PodStatus::of(&pod, Duration::MAX, api.clock.now())
        })
    };
    let items = find_pods::all(api, &scope, pick).await?;
    if !has_pods {
        find_pods::warn_unless_exists(api, "namespace", args.namespace.as_deref()).await;
        find_pods::warn_unless_exists(api, "node", scope.node).await;
    }
    match (args.output, namespace) {
        _ if args.watch => watch::follow(api, &scope, args.output, &items).await,
        (OutputFormat::Json, _) => print_json(&serde_json::json!({"items": items})),
        (_, Some(namespace)) if items.is_empty() => print(&format!(
            "No held or stuck pods in namespace {namespace}; -A looks in all."
        )),
        (_, None) if items.is_empty() => print("No held or stuck pods."),
        _ => print(&render::table(&items, api.clock.now())),
    }
    Ok(())
}

/// Goes on past a pod that is not there.
async fn explain_all(api: &Api, args: &StatusArgs) -> CommandResult {
    let context = explain::Context::read(api, args).await?;
    let mut items = vec![];
    let mut problems = vec![];
    for name in &args.pods {
        match context
            .explain(
                api,
                args.namespace.as_deref().unwrap_or(api.default_namespace()),
                name,
            )
            .await
        {
            Ok(status) => items.push(status),
            Err(Problems(found)) => problems.extend(found),
        }
    }
    let texts = || {
        items
            .iter()
            .map(|status| render::explain(status, api.clock.now()))
            .collect::<Vec<_>>()
    };
    match args.output {
        OutputFormat::Json if args.pods.len() > 1 => {
            print_json(&serde_json::json!({"items": items}))
        }
        OutputFormat::Json => {
            for item in &items {
                print_json(item);
            }
        }
        OutputFormat::Table if items.is_empty() => {}
        OutputFormat::Table => print(&texts().join("\n\n")),
    }
    Problems::or_ok(problems)
}
