//! Finds pods for the commands that are run by hand.

use kube::api::ListParams;

use crate::{
    api::{
        client::{Api, pod_collection},
        error::ApiError,
    },
    input::{pods, summary::summarize},
    model::pod::Pod,
};

const PAGE: u32 = 500;

#[derive(Default)]
pub struct PodScope<'a> {
    pub namespace: Option<&'a str>,
    pub node: Option<&'a str>,
    pub metadata_only: bool,
}

pub async fn one(api: &Api, namespace: Option<&str>, name: &str) -> Result<Pod, String> {
    let namespace = namespace.unwrap_or(api.default_namespace());
    let pod = pods::get(api, namespace, name).await.map_err(|error| error.to_string())?;
    pod.ok_or_else(|| format!("there is no pod {name} in namespace {namespace}"))
}

/// Keeps only what `pick` makes of each pod, so memory does not follow the cluster's size.
pub async fn all<T>(api: &Api, scope: &PodScope<'_>, pick: impl Fn(Pod) -> Option<T>) -> Result<Vec<T>, ApiError> {
    let collection = pod_collection(scope.namespace);
    let mut params =
        ListParams { field_selector: scope.node.map(|node| format!("spec.nodeName={node}")), ..ListParams::default() }
            .limit(PAGE);
    let (mut picked, mut unreadable) = (Vec::new(), None);
    loop {
        let request = if scope.metadata_only { collection.list_metadata(&params) } else { collection.list(&params) };
        let keep = async |json: &[u8]| match summarize(json, None) {
            Ok(pod) => picked.extend(pick(pod)),
            Err(error) => unreadable = Some(error),
        };
        let next_page = api.list(request, keep).await?.next_page;
        if next_page.is_empty() {
            return unreadable.map_or(Ok(picked), |error| Err(error.into()));
        }
        params = params.continue_token(&next_page);
    }
}
