//! `podhold logs`: gives kept logs back.
//!
//! # Flow
//!
//! 1. `find` works out which agents to ask: that of the pod's node if the pod or its Events name one, and else all.
//! 2. `agents` runs `podhold serve-logs` in each of their pods, as `kubectl exec` would. `protocol` has what is said.
//! 3. `list` shows the logs that they name, `save` writes them to files, and `print` prints those that `choose` picks.
//!
//! # Guarantees
//!
//! - It has only its caller's rights, and no port serves logs.
//! - A log is streamed, and one that is cut short on its way is an error.
//! - Each name that an agent gives is checked before it becomes a path or is shown.
//!
//! # Caveats
//!
//! A node's logs can be had only while its agent runs. Once the node has gone, `gone_nodes` can still name those
//! that were lost with it.

mod agents;
mod choose;
mod find;
mod gone_nodes;
mod list;
mod print;
mod protocol;
mod save;
mod serve;
mod summary;

pub use agents::summarize;
pub use find::find;
pub use gone_nodes::lost_on_gone_nodes;
pub use list::describe;
pub use serve::serve;
pub use summary::Summary;

use super::args::LogsArgs;
use super::console::CommandResult;
use super::install::Install;
use crate::kube::Api;
use crate::shipping::LogFilter;

pub async fn run(api: &Api, args: &LogsArgs) -> CommandResult {
    if args.follow {
        return Err("only kubectl logs can follow a running log".into());
    }
    if args.selector.is_some() {
        return Err(
            "a pod's labels go with it, so name the pod, or its owner as in job/NAME".into(),
        );
    }
    let own_namespace = args.podhold_namespace.as_deref();
    let install = match Install::find(api, own_namespace).await {
        Ok(Some(install)) => install,
        Ok(None) => {
            let place =
                own_namespace.map_or("this cluster".into(), |name| format!("namespace {name}"));
            return Err(format!("podhold has no pods in {place}, so no log can be had").into());
        }
        Err(error) if error.code() == 403 => {
            return Err("you may not list podhold's pods: ask for list on pods, and create and get on pods/exec, in podhold's namespace, and name that with --podhold-namespace".into());
        }
        Err(error) => return Err(format!("cannot look for podhold's pods: {error}").into()),
    };
    let now = api.clock.now();
    let namespace = args.namespace.as_deref().unwrap_or(api.default_namespace());
    let mut filter = LogFilter {
        namespace: (!args.all_namespaces).then(|| namespace.into()),
        target: args.target.clone(),
        uid: args.uid.clone(),
        asked_at: now,
        ..LogFilter::default()
    };
    let is_about_many = args.list || args.output_dir.is_some();
    if is_about_many {
        filter.container.clone_from(&args.container);
        filter.results.clone_from(&args.result);
        filter.since = args.since.map(|since| now - since);
    }
    let found = find(api, &install, &filter, args.node.as_deref()).await?;
    match &args.output_dir {
        Some(folder) => save::run(api, found, folder, args.timestamps).await,
        None if args.list => {
            let mut lost = lost_on_gone_nodes(api, &filter).await;
            lost.retain(|log| args.node.as_deref().is_none_or(|node| *node == *log.node));
            list::run(found, lost, &filter, args.output, api.clock.now())
        }
        None => print::run(api, found, &filter, args).await,
    }
}
