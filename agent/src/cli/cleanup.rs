//! `podhold cleanup`: what the chart's uninstall Job runs.
//!
//! A tool that knows nothing of Helm's hooks runs that Job at install too, so it must do no harm then.

use kube::api::{DeleteParams, GetParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::args::{CleanupArgs, ReleaseArgs};
use super::console::{CommandResult, print};
use super::{find_pods::RETRY, install::agent_daemon_sets, release, unread_logs};
use crate::kube::{Api, ApiError, BuiltRequest, ObjectMetadata, Verb, collection, pod_collection};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub async fn run(api: &Api, args: &CleanupArgs) -> CommandResult {
    match agent_daemon_sets(api, args.namespace.as_deref()).await {
        Ok(all) => {
            if let Some(live) = all
                .iter()
                .find(|found| found.metadata.deletion_timestamp.is_none())
            {
                let ObjectMetadata {
                    namespace, name, ..
                } = &live.metadata;
                print(&format!(
                    "podhold is still installed, as DaemonSet {namespace}/{name}, so no hold was ended"
                ));
                return Ok(());
            }
        }
        // Without this, a Job that is run a second time would fail for ever.
        Err(error) if error.code() == 403 && args.delete_role.is_some() => {
            eprintln!(
                "podhold: warning: nothing was done, since an earlier run seems to have deleted the role: {error}"
            );
            return Ok(());
        }
        Err(error) => {
            return Err(format!("cannot tell whether podhold is still installed: {error}").into());
        }
    }
    let every_pod = ReleaseArgs {
        all: true,
        wait_for_policy: args.wait_for_policy,
        ..ReleaseArgs::default()
    };
    let left_on = unread_logs::nodes(api).await.unwrap_or_else(|error| {
        eprintln!("podhold: warning: cannot tell which nodes have unread logs: {error}");
        Default::default()
    });
    release::run(api, &every_pod, release::EndHold::Cancel).await?;
    unread_logs::report(api, &left_on, &args.log_root).await;
    if let Some(name) = &args.delete_pod {
        let pods = pod_collection(args.namespace.as_deref());
        let deleted = RETRY
            .run(async || {
                api.call(Verb::Delete, pods.delete(name, &DeleteParams::default()))
                    .await
            })
            .await;
        if let Some(error) = deleted.err().filter(|error| error.code() != 404) {
            eprintln!("podhold: warning: cannot delete pod {name}: {error}");
        }
    }
    match &args.delete_role {
        Some(name) => delete_role(api, name)
            .await
            .map_err(|error| format!("cannot delete {name}: {error}").into()),
        None => Ok(()),
    }
}

/// Deleting either the role or its binding takes away the right to delete the other. So the role is made the binding's
/// owner, and the garbage collector does the rest.
async fn delete_role(api: &Api, name: &str) -> Result<(), ApiError> {
    let call = async |verb, request: &dyn Fn() -> BuiltRequest| {
        RETRY.run(async || api.call(verb, request()).await).await
    };
    let [roles, bindings] = ["clusterroles", "clusterrolebindings"]
        .map(|kind| collection(&format!("apis/{RBAC}"), None, kind));
    let role: Value = serde_json::from_slice(
        &call(Verb::Get, &|| roles.get(name, &GetParams::default())).await?,
    )?;
    let owner = json!({"apiVersion": RBAC, "kind": "ClusterRole", "name": name, "uid": role["metadata"]["uid"]});
    let patch = Patch::Merge(json!({"metadata": {"ownerReferences": [owner]}}));
    call(Verb::Patch, &|| {
        bindings.patch(name, &PatchParams::default(), &patch)
    })
    .await?;
    call(Verb::Delete, &|| {
        roles.delete(name, &DeleteParams::background())
    })
    .await
    .map(drop)
}
