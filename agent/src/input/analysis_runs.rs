//! Watches Argo Rollouts' AnalysisRuns.

use serde::{Deserialize, de::IgnoredAny};

use super::watch::{RawEvent, WatchSpec, list_and_watch};
use crate::{
    api::client::Api,
    model::analysis_run::{ANALYSIS_RUN_API_VERSION, AnalysisRun},
    telemetry::labels::WatchName,
};

const NO_DEFINITION: &str =
    "analysisRuns is on, but this cluster has no AnalysisRun CRD; install Argo Rollouts, or turn it off";

#[derive(Deserialize)]
struct WireRun {
    metadata: WireRunMetadata,
    spec: WireRunSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireRunMetadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireRunSpec {
    args: Option<Vec<WireArg>>,
    ttl_strategy: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct WireArg {
    name: String,
    value: Option<String>,
}

/// Calls `each` for every run that exists, and again when one changes. It never returns.
pub async fn watch_analysis_runs(api: &Api, mut each: impl AsyncFnMut(AnalysisRun)) {
    let spec = WatchSpec {
        name: WatchName::AnalysisRuns,
        collection: kube::core::Request::new(format!("/apis/{ANALYSIS_RUN_API_VERSION}/analysisruns")),
        fields: None,
        metadata_only: false,
        written: None,
        if_missing: Some(NO_DEFINITION),
    };
    list_and_watch(api, spec, async |event| {
        let RawEvent::Present(json) = event else { return };
        let Ok(WireRun { metadata, spec }) = serde_json::from_slice(json) else { return };
        let WireRunMetadata { namespace, name, uid, resource_version } = metadata;
        let args = spec.args.into_iter().flatten().map(|arg| (arg.name, arg.value)).collect();
        each(AnalysisRun {
            namespace,
            name,
            uid,
            resource_version,
            args,
            has_ttl_strategy: spec.ttl_strategy.is_some(),
        })
        .await;
    })
    .await;
}
