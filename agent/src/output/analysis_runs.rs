//! Sets an AnalysisRun's `ttlStrategy`, and reports on it.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::{info, warn};

use super::events::{EventSender, WarningEvent};
use crate::{
    api::{client::Api, error::ApiError},
    decide::analysis_run::AnalysisRunAction,
    model::analysis_run::{ANALYSIS_RUN_API_VERSION, AnalysisRun, TtlStrategy},
    telemetry::labels::Verb,
};

/// A dry run has no `events`.
pub async fn apply_to_run(
    api: &Api,
    events: Option<&EventSender>,
    run: &AnalysisRun,
    action: AnalysisRunAction,
) -> Result<(), ApiError> {
    let report_set = |strategy: TtlStrategy, dry_run: Option<bool>| {
        api.metrics.analysis_runs.inc();
        info!(%run, ?strategy, dry_run, "ttlStrategy set from args");
    };
    match action {
        AnalysisRunAction::SetTtl(strategy) => match patch(api, run, &strategy).await {
            Ok(()) => report_set(strategy, None),
            // It is gone, or the watch is about to bring a newer one.
            Err(error) if matches!(error.code(), 404 | 409) => {}
            Err(error) => return Err(error),
        },
        AnalysisRunAction::WouldSetTtl(strategy) => report_set(strategy, Some(true)),
        AnalysisRunAction::ReportInvalidArg(message) => {
            warn!(%run, "{message}");
            api.metrics.ignored_annotations.inc();
            if let Some(events) = events {
                events.send(WarningEvent {
                    about: reference(run),
                    reason: "ArgIgnored",
                    topic: message.clone(),
                    message,
                });
            }
        }
    }
    Ok(())
}

async fn patch(api: &Api, run: &AnalysisRun, strategy: &TtlStrategy) -> Result<(), ApiError> {
    let metadata = json!({"uid": run.uid, "resourceVersion": run.resource_version});
    let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"ttlStrategy": strategy}}));
    let path = format!("/apis/{ANALYSIS_RUN_API_VERSION}/namespaces/{}/analysisruns", run.namespace);
    api.call(Verb::Patch, kube::core::Request::new(path).patch(&run.name, &PatchParams::default(), &patch))
        .await
        .map(drop)
}

fn reference(run: &AnalysisRun) -> ObjectReference {
    ObjectReference {
        api_version: Some(ANALYSIS_RUN_API_VERSION.into()),
        kind: Some("AnalysisRun".into()),
        namespace: Some(run.namespace.clone()),
        name: Some(run.name.clone()),
        uid: Some(run.uid.clone()),
        ..ObjectReference::default()
    }
}
