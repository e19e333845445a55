//! Logs and counts the deletions.

use tracing::info;

use super::decide::TtlDeletion;
use crate::pod::{Phase, PodRef};
use crate::telemetry::Metrics;

pub fn init_metrics(metrics: &Metrics) {
    metrics.ttl_deletions.init([["succeeded"], ["failed"]]);
}

impl TtlDeletion {
    pub fn report(&self, metrics: &Metrics, pod: &PodRef, dry_run: Option<bool>) {
        let (rule, outcome) = (&*self.rule, if self.phase == Phase::Succeeded { "succeeded" } else { "failed" });
        if self.dry_run {
            metrics.dry_run_removals.with(["delete"]).inc();
            info!(%pod, rule, dry_run = true, "would delete: its TTL has passed");
        } else {
            metrics.ttl_deletions.with([outcome]).inc();
            info!(%pod, rule, outcome, dry_run, "deleted: its TTL has passed");
        }
    }
}
