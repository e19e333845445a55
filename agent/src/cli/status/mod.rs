//! `podhold status`. The list reads only the pods, so it works with no agent running.

mod actor;
mod explain;
mod render;
mod report;
mod watch;

use std::time::Duration;

use super::args::{OutputFormat, StatusArgs};
use super::console::{CommandResult, print, print_json};
use super::find_pods::{self, PodScope};
use crate::{engine::Snapshot, kube::Api};
use report::PodStatus;

pub async fn run(api: &Api, args: &StatusArgs) -> CommandResult {
    if let Some(name) = &args.pod {
        let status = explain::pod(api, args, name).await?;
        if args.output == OutputFormat::Json {
            print_json(&status)
        } else {
            print(&render::explain(&status, api.clock.now()))
        }
        return Ok(());
    }
    let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(api.default_namespace()));
    let scope =
        PodScope { namespace, node: args.node.as_deref(), selector: args.selector.as_deref(), ..PodScope::default() };
    let mut has_pods = false;
    let pick = |pod: Snapshot| {
        has_pods = true;
        report::is_listed(&pod).then(|| PodStatus::of(&pod, Duration::MAX, api.clock.now()))
    };
    let items = find_pods::all(api, &scope, pick).await?;
    for (kind, name) in
        [("namespace", args.namespace.as_deref()), ("node", scope.node)].into_iter().filter(|_| !has_pods)
    {
        if let Err(problem) = find_pods::require(api, kind, name).await {
            eprintln!("podhold: warning: {problem}");
        }
    }
    match (args.output, namespace) {
        _ if args.watch => watch::follow(api, &scope, args.output, &items).await,
        (OutputFormat::Json, _) => print_json(&serde_json::json!({"items": items})),
        (_, Some(namespace)) if items.is_empty() => {
            print(&format!("No held or stuck pods in namespace {namespace}; -A looks in all."))
        }
        (_, None) if items.is_empty() => print("No held or stuck pods."),
        _ => print(&render::table(&items, api.clock.now())),
    }
    Ok(())
}
