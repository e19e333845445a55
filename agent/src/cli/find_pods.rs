//! Finds pods for the commands that are run by hand.

use std::time::Duration;

use kube::api::{GetParams, ListParams};

use super::console::CommandResult;
use crate::engine::Snapshot;
use crate::kube::{Api, ApiError, RetryPolicy, Verb, pod_collection};
use crate::pod::{Backoff, WirePod};

const PAGE: u32 = 500;
pub const RETRY: RetryPolicy = RetryPolicy {
    backoff: Backoff {
        first: Duration::from_millis(200),
        max: Duration::from_secs(2),
    },
    max_tries: 5,
    is_retryable: |error| matches!(error.code(), 0 | 409 | 429 | 500..),
};

#[derive(Default)]
pub struct PodScope<'a> {
    pub namespace: Option<&'a str>,
    pub node: Option<&'a str>,
    pub selector: Option<&'a str>,
    /// podhold's, where its own pods are exempt.
    pub own_namespace: Option<&'a str>,
    pub metadata_only: bool,
}

/// The scope's namespace is the kubeconfig's unless it names one.
pub async fn if_present(
    api: &Api,
    scope: &PodScope<'_>,
    name: &str,
) -> Result<Option<Snapshot>, ApiError> {
    let pods = pod_collection(Some(scope.namespace.unwrap_or(api.default_namespace())));
    let found: Option<WirePod> = RETRY.run(async || api.get(&pods, name).await).await?;
    Ok(found.map(|pod| Snapshot::new(&pod, scope.own_namespace)))
}

pub async fn one(api: &Api, scope: &PodScope<'_>, name: &str) -> CommandResult<Snapshot> {
    let namespace = scope.namespace.unwrap_or(api.default_namespace());
    Ok(if_present(api, scope, name)
        .await?
        .ok_or(format!("there is no pod {name} in namespace {namespace}"))?)
}

/// Keeps only what `pick` makes of each pod, so memory does not follow the cluster's size.
pub async fn all<T>(
    api: &Api,
    scope: &PodScope<'_>,
    mut pick: impl FnMut(Snapshot) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let collection = pod_collection(scope.namespace);
    let field_selector = scope.node.map(|node| format!("spec.nodeName={node}"));
    let mut params = ListParams {
        field_selector,
        label_selector: scope.selector.map(Into::into),
        ..ListParams::default()
    }
    .limit(PAGE);
    let mut picked = Vec::new();
    loop {
        let request = if scope.metadata_only {
            collection.list_metadata(&params)
        } else {
            collection.list(&params)
        };
        let keep = async |json: &[u8]| match Snapshot::read(json, scope.own_namespace) {
            Ok(pod) => picked.extend(pick(pod)),
            Err(error) => eprintln!("podhold: warning: cannot read a pod: {error}"),
        };
        let next_page = api.list(request, keep).await?.next_page;
        if next_page.is_empty() {
            return Ok(picked);
        }
        params = params.continue_token(&next_page);
    }
}

pub async fn warn_unless_exists(api: &Api, kind: &str, name: Option<&str>) {
    if let Err(problem) = require(api, kind, name).await {
        eprintln!("podhold: warning: {problem}");
    }
}

/// Checks a name that no pod has matched: a typo must not pass for an empty result.
pub async fn require(api: &Api, kind: &str, name: Option<&str>) -> Result<(), String> {
    let Some(name) = name else { return Ok(()) };
    let collection = kube::core::Request::new(format!("/api/v1/{kind}s"));
    match RETRY
        .run(async || {
            api.call(
                Verb::Get,
                collection.get_metadata(name, &GetParams::default()),
            )
            .await
        })
        .await
    {
        Ok(_) => Ok(()),
        Err(error) if error.code() == 404 => {
            Err(format!("there is no {kind} {name}, and no pod names it"))
        }
        Err(error) => Err(format!(
            "found no pod of {kind} {name}, and cannot tell whether it exists: {error}"
        )),
    }
}
