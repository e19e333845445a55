//! Gives AnalysisRuns the `ttlStrategy` that their args ask for. Argo Rollouts does the deleting.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::{info, warn};

use crate::{
    api::{Api, ApiError},
    decide::{analysis_run::ttl_strategy, config::Config, request::Failure},
    input::watch::{Change, Feed, follow},
    output::{
        events::{Events, Warning},
        write::classify,
    },
};

const API_VERSION: &str = "argoproj.io/v1alpha1";
const WATCH: &str = "analysis-runs";
const NO_DEFINITION: &str =
    "analysisRuns is on, but this cluster has no AnalysisRun CRD; install Argo Rollouts, or turn it off";
/// A finished run sends no more events, so a failed write is made up for by a new list.
const LIST_AGAIN: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 50_000;

#[derive(Deserialize)]
struct Run {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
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

pub struct AnalysisRuns {
    api: Api,
    /// A dry run has none, and writes nothing.
    events: Option<Events>,
    /// Runs that have been spoken of and not changed.
    mentioned: HashSet<String>,
}

impl AnalysisRuns {
    pub fn new(api: Api, events: Option<Events>) -> Self {
        Self { api, events, mentioned: HashSet::new() }
    }

    pub async fn run(mut self, mut configs: watch::Receiver<Arc<Config>>) {
        while configs.wait_for(|config| config.analysis_runs).await.is_ok() {
            let turned_off = async {
                if configs.wait_for(|config| !config.analysis_runs).await.is_err() {
                    std::future::pending().await
                }
            };
            tokio::select! {
                () = self.follow_until_a_write_fails() => {}
                () = turned_off => self.api.metrics.watch_up.remove(WATCH),
            }
        }
    }

    async fn follow_until_a_write_fails(&mut self) {
        let collection = kube::core::Request::new(format!("/apis/{API_VERSION}/analysisruns"));
        let feed = Feed {
            name: WATCH,
            collection,
            fields: None,
            metadata_only: false,
            written: None,
            if_missing: Some(NO_DEFINITION),
        };
        let (api, failed) = (self.api.clone(), Notify::new());
        let (mut has_complained, mut is_away) = (false, false);
        let following = follow(&api, feed, async |change| {
            let Change::Present(json) = change else { return };
            let Some(run) = serde_json::from_slice::<Run>(json).ok().filter(|_| !is_away) else { return };
            // After a conflict the watch brings the newer run.
            if let Some(error) = self.consider(&run).await.err().filter(|error| !matches!(error.code(), 404 | 409)) {
                is_away = matches!(classify(&error), Failure::Unavailable { .. });
                if !std::mem::replace(&mut has_complained, true) {
                    warn!("cannot set an AnalysisRun's ttlStrategy: {error}; will keep trying");
                }
                failed.notify_one();
            }
        });
        tokio::select! {
            () = following => {}
            () = async { failed.notified().await; sleep(LIST_AGAIN).await } => {}
        }
    }

    async fn consider(&mut self, run: &Run) -> Result<(), ApiError> {
        let Run { metadata, spec: Spec { args, ttl_strategy: None } } = run else { return Ok(()) };
        let name = format!("{}/{}", metadata.namespace, metadata.name);
        match ttl_strategy(args.iter().flatten().map(|arg| (arg.name.as_str(), arg.value.as_deref()))) {
            Ok(strategy) if strategy.is_empty() => {}
            Ok(strategy) => {
                let dry_run = self.events.is_none();
                if !dry_run {
                    self.write(metadata, &strategy).await?;
                }
                if !dry_run || self.first_mention(metadata) {
                    self.api.metrics.analysis_runs.inc();
                    info!(run = name, ?strategy, dry_run = dry_run.then_some(true), "ttlStrategy set from args");
                }
            }
            Err(message) if self.first_mention(metadata) => {
                warn!(run = name, "{message}");
                self.api.metrics.ignored_annotations.inc();
                if let Some(events) = &self.events {
                    events.send(Warning {
                        about: reference(metadata),
                        reason: "ArgIgnored",
                        topic: message.clone(),
                        message,
                    });
                }
            }
            Err(_) => {}
        }
        Ok(())
    }

    fn first_mention(&mut self, run: &Metadata) -> bool {
        if self.mentioned.len() >= MAX_REMEMBERED {
            self.mentioned.clear();
        }
        self.mentioned.insert(run.uid.clone())
    }

    async fn write(&self, run: &Metadata, strategy: &BTreeMap<&str, i32>) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"uid": run.uid, "resourceVersion": run.resource_version}, "spec": {"ttlStrategy": strategy}});
        let collection =
            kube::core::Request::new(format!("/apis/{API_VERSION}/namespaces/{}/analysisruns", run.namespace));
        self.api
            .call("patch", collection.patch(&run.name, &PatchParams::default(), &Patch::Merge(patch)))
            .await
            .map(drop)
    }
}

fn reference(run: &Metadata) -> ObjectReference {
    ObjectReference {
        api_version: Some(API_VERSION.into()),
        kind: Some("AnalysisRun".into()),
        namespace: Some(run.namespace.clone()),
        name: Some(run.name.clone()),
        uid: Some(run.uid.clone()),
        ..ObjectReference::default()
    }
}
