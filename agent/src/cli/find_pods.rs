//! Finds pods for the commands that are run by hand.

use std::time::Duration;

use kube::api::ListParams;

use crate::{
    api::{
        client::{Api, pod_collection},
        error::ApiError,
        retry::RetryPolicy,
    },
    input::{pods, summary::summarize},
    model::{backoff::Backoff, pod::Pod},
};

const PAGE: u32 = 500;
pub const RETRY: RetryPolicy = RetryPolicy {
    backoff: Backoff { first: Duration::from_millis(200), max: Duration::from_secs(2) },
    max_tries: 5,
    is_retryable: |error| matches!(error.code(), 0 | 409 | 429 | 500..),
};

#[derive(Default)]
pub struct PodScope<'a> {
    pub namespace: Option<&'a str>,
    pub node: Option<&'a str>,
    pub metadata_only: bool,
}

pub async fn if_present(api: &Api, namespace: Option<&str>, name: &str) -> Result<Option<Pod>, String> {
    let namespace = namespace.unwrap_or(api.default_namespace());
    RETRY.run(async || pods::get(api, namespace, name).await).await.map_err(|error| error.to_string())
}

pub async fn one(api: &Api, namespace: Option<&str>, name: &str) -> Result<Pod, String> {
    let missing = || format!("there is no pod {name} in namespace {}", namespace.unwrap_or(api.default_namespace()));
    if_present(api, namespace, name).await?.ok_or_else(missing)
}

/// Keeps only what `pick` makes of each pod, so memory does not follow the cluster's size.
pub async fn all<T>(
    api: &Api,
    scope: &PodScope<'_>,
    mut pick: impl FnMut(Pod) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let collection = pod_collection(scope.namespace);
    let field_selector = scope.node.map(|node| format!("spec.nodeName={node}"));
    let mut params = ListParams { field_selector, ..ListParams::default() }.limit(PAGE);
    let mut picked = Vec::new();
    loop {
        let request = if scope.metadata_only { collection.list_metadata(&params) } else { collection.list(&params) };
        let keep = async |json: &[u8]| match summarize(json, None) {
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
