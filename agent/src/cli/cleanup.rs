//! `podhold cleanup`: what the chart's uninstall Job runs.
//!
//! A tool that knows nothing of Helm's hooks runs that Job at install too, so it must do no harm then.

use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    args::{CleanupArgs, ReleaseArgs},
    console::{CommandResult, print},
    find_pods::RETRY,
    install::AGENT_LABELS,
    release,
};
use crate::{
    api::{
        client::{Api, BuiltRequest},
        error::ApiError,
    },
    decide::hold::withdrawal,
    telemetry::labels::Verb,
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub async fn run(api: &Api, args: &CleanupArgs) -> CommandResult {
    match RETRY.run(async || installed_agents(api, args.namespace.as_deref()).await).await {
        Ok(None) => {}
        Ok(Some(name)) => {
            print(&format!("podhold is still installed, as DaemonSet {name}, so no hold was ended"));
            return Ok(());
        }
        // Or a Job that is run a second time would fail for ever.
        Err(error) if error.code() == 403 && args.delete_role.is_some() => {
            eprintln!(
                "podhold: warning: nothing was done, since an earlier run seems to have deleted the role: {error}"
            );
            return Ok(());
        }
        Err(error) => return Err(vec![format!("cannot tell whether podhold is still installed: {error}")]),
    }
    let every_pod = ReleaseArgs { all: true, wait_for_policy: args.wait_for_policy, ..ReleaseArgs::default() };
    release::run(api, &every_pod, withdrawal).await?;
    match &args.delete_role {
        Some(name) => delete_role(api, name).await.map_err(|error| vec![format!("cannot delete {name}: {error}")]),
        None => Ok(()),
    }
}

/// The agents' DaemonSet, unless it is gone or going.
async fn installed_agents(api: &Api, namespace: Option<&str>) -> Result<Option<String>, ApiError> {
    let scope = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
    let daemon_sets = kube::core::Request::new(format!("/apis/apps/v1/{scope}daemonsets"));
    let list = api.call(Verb::List, daemon_sets.list_metadata(&ListParams::default().labels(AGENT_LABELS))).await?;
    let list: Value = serde_json::from_slice(&list)?;
    let mut all = list["items"].as_array().into_iter().flatten().map(|item| &item["metadata"]);
    let live = all.find(|metadata| metadata["deletionTimestamp"].is_null());
    Ok(live.and_then(|live| Some(format!("{}/{}", live["namespace"].as_str()?, live["name"].as_str()?))))
}

/// Deleting either the role or its binding takes away the right to delete the other. So the role is made the binding's
/// owner, and the garbage collector does the rest.
async fn delete_role(api: &Api, name: &str) -> Result<(), ApiError> {
    let call =
        async |verb, request: &dyn Fn() -> BuiltRequest| RETRY.run(async || api.call(verb, request()).await).await;
    let [roles, bindings] =
        ["clusterroles", "clusterrolebindings"].map(|kind| kube::core::Request::new(format!("/apis/{RBAC}/{kind}")));
    let role: Value = serde_json::from_slice(&call(Verb::Get, &|| roles.get(name, &GetParams::default())).await?)?;
    let owner = json!({"apiVersion": RBAC, "kind": "ClusterRole", "name": name, "uid": role["metadata"]["uid"]});
    let patch = Patch::Merge(json!({"metadata": {"ownerReferences": [owner]}}));
    call(Verb::Patch, &|| bindings.patch(name, &PatchParams::default(), &patch)).await?;
    call(Verb::Delete, &|| roles.delete(name, &DeleteParams::background())).await.map(drop)
}
