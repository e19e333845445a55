//! Joins the watch of AnalysisRuns to their decision and its write, while `analysisRuns` is on.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::warn;

use crate::{
    api::client::Api,
    config::schema::Config,
    decide::analysis_run::AnalysisRunPlanner,
    input::analysis_runs::watch_analysis_runs,
    model::request::Failure,
    output::{analysis_runs::apply_to_run, events::EventSender},
    telemetry::{labels::WatchName, throttle::LogThrottle},
};

/// A finished run sends no more events, so a failed write is made up for by a new list.
const RELIST_AFTER: Duration = Duration::from_secs(30);

pub struct AnalysisRunLoop {
    pub api: Api,
    pub events: Option<EventSender>,
    pub planner: AnalysisRunPlanner,
}

impl AnalysisRunLoop {
    pub async fn run(mut self, mut configs: watch::Receiver<Arc<Config>>) {
        while configs.wait_for(|config| config.analysis_runs).await.is_ok() {
            let turned_off = async {
                if configs.wait_for(|config| !config.analysis_runs).await.is_err() {
                    std::future::pending().await
                }
            };
            tokio::select! {
                () = self.watch_until_a_write_fails() => {}
                () = turned_off => self.api.metrics.watch_up.remove(WatchName::AnalysisRuns),
            }
        }
    }

    async fn watch_until_a_write_fails(&mut self) {
        let (failed, mut throttle, mut is_unavailable) = (Notify::new(), LogThrottle::once(), false);
        let watching = watch_analysis_runs(&self.api, async |run| {
            if !is_unavailable
                && let Some(action) = self.planner.decide(&run)
                && let Err(error) = apply_to_run(&self.api, self.events.as_ref(), &run, action).await
            {
                is_unavailable = matches!(error.failure(), Failure::Unavailable { .. });
                if throttle.allows(()) {
                    warn!("cannot set an AnalysisRun's ttlStrategy: {error}; will keep trying");
                }
                failed.notify_one();
            }
        });
        tokio::select! {
            () = watching => {}
            () = async { failed.notified().await; sleep(RELIST_AFTER).await } => {}
        }
    }
}
