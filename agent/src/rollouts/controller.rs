//! Watches AnalysisRuns, and sets the `ttlStrategy` of each that asks for one.

use std::{collections::HashSet, rc::Rc, time::Duration};

use kube::api::{Patch, PatchParams};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use tracing::{info, warn};

use super::ttl_strategy::{TtlStrategy, from_args};
use crate::kube::{
    Api, ApiError, Failure, InvolvedObject, ObjectMetadata, RawEvent, Recorder, Verb, WatchSpec,
    collection, list_and_watch,
};
use crate::telemetry::LogThrottle;

const API_VERSION: &str = "argoproj.io/v1alpha1";
const GROUP: &str = "apis/argoproj.io/v1alpha1";
const WATCH: &str = "analysis-runs";
const NO_DEFINITION: &str = "analysisRuns is on, but this cluster has no AnalysisRun CRD; install Argo Rollouts, or turn it off";
/// A finished run sends no more events, so a failed write is made up for by a new list.
const RELIST_AFTER: Duration = Duration::from_secs(30);
const MAX_REPORTED: usize = 50_000;

#[derive(Deserialize)]
struct AnalysisRun {
    metadata: ObjectMetadata,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    args: Option<Vec<Arg>>,
    ttl_strategy: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Arg {
    name: String,
    value: Option<String>,
}

pub struct AnalysisRunController {
    pub api: Api,
    pub recorder: Rc<Recorder>,
    pub dry_run: bool,
    /// The UIDs of the runs that were reported and left unchanged, so that each list does not report them again.
    pub reported: HashSet<String>,
}

impl AnalysisRunController {
    pub async fn run_until(&mut self, stop: impl Future) {
        tokio::select! {
            _ = stop => {}
            _ = async { loop { self.watch_until_a_write_fails().await } } => {}
        }
        self.api.metrics.watch_up.remove([WATCH]);
    }

    async fn watch_until_a_write_fails(&mut self) {
        let api = self.api.clone();
        let failed = Notify::new();
        let mut throttle = LogThrottle::once();
        let mut is_unavailable = false;
        let spec = WatchSpec::new(WATCH, collection(GROUP, None, "analysisruns"), None);
        let watching = list_and_watch(
            &api,
            WatchSpec {
                if_missing: Some(NO_DEFINITION),
                ..spec
            },
            async |event| {
                if !is_unavailable
                    && let RawEvent::Present(json) = event
                    && let Ok(run) = serde_json::from_slice(json)
                    && let Err(error) = self.reconcile(run).await
                {
                    is_unavailable = matches!(error.failure(), Failure::Unavailable { .. });
                    if throttle.allows(()) {
                        warn!("cannot set an AnalysisRun's ttlStrategy: {error}; will keep trying");
                    }
                    failed.notify_one();
                }
            },
        );
        tokio::select! {
            () = watching => {}
            () = async { failed.notified().await; sleep(RELIST_AFTER).await } => {}
        }
    }

    async fn reconcile(
        &mut self,
        AnalysisRun { metadata, spec }: AnalysisRun,
    ) -> Result<(), ApiError> {
        let ObjectMetadata {
            namespace,
            name,
            uid,
            resource_version,
            ..
        } = metadata;
        let strategy = from_args(
            spec.args
                .iter()
                .flatten()
                .map(|arg| (&*arg.name, arg.value.as_deref())),
        );
        let is_done =
            spec.ttl_strategy.is_some() || strategy.as_ref().is_ok_and(TtlStrategy::is_empty);
        if is_done || (self.dry_run || strategy.is_err()) && !self.is_first_report(&uid) {
            return Ok(());
        }
        let run = format!("{namespace}/{name}");
        let strategy = match strategy {
            Ok(strategy) => strategy,
            Err(message) => {
                warn!(%run, "{message}");
                self.api.metrics.ignored_annotations.inc();
                let [namespace, name, uid] = [namespace, name, uid].map(Box::from);
                let about = InvolvedObject {
                    api_version: API_VERSION,
                    kind: "AnalysisRun",
                    namespace,
                    name,
                    uid,
                };
                self.recorder.warn(about, "ArgIgnored", &message, &message);
                return Ok(());
            }
        };
        if !self.dry_run {
            let metadata = json!({"uid": uid, "resourceVersion": resource_version});
            let patch =
                Patch::Merge(json!({"metadata": metadata, "spec": {"ttlStrategy": strategy}}));
            let request = collection(GROUP, Some(&namespace), "analysisruns").patch(
                &name,
                &PatchParams::default(),
                &patch,
            );
            match self.api.call(Verb::Patch, request).await {
                // The run is gone, or the watch is about to bring a newer one.
                Err(error) if matches!(error.code(), 404 | 409) => return Ok(()),
                result => result?,
            };
        }
        self.api.metrics.analysis_runs.inc();
        info!(%run, ?strategy, dry_run = self.dry_run.then_some(true), "ttlStrategy set from args");
        Ok(())
    }

    fn is_first_report(&mut self, uid: &str) -> bool {
        if self.reported.len() >= MAX_REPORTED {
            self.reported.clear();
        }
        self.reported.insert(uid.into())
    }
}
