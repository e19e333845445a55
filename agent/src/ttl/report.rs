//! Logs, counts and records the deletions.

use tracing::info;

use super::decide::TtlDeletion;
use crate::kube::{Recorder, RemovalReason};
use crate::pod::{Phase, PodRef};

impl TtlDeletion {
    pub fn report(&self, recorder: &Recorder, pod: &PodRef, dry_run: Option<bool>) {
        let rule = &*self.rule;
        let outcome = if self.phase == Phase::Succeeded {
            "succeeded"
        } else {
            "failed"
        };
        if self.dry_run {
            recorder
                .metrics
                .dry_run_removals
                .with(["delete", rule])
                .inc();
            info!(%pod, rule, dry_run = true, "would delete: its TTL has passed");
        } else {
            recorder.metrics.ttl_deletions.with([outcome, rule]).inc();
            recorder.record_removal(pod, RemovalReason::TtlExpired, rule, "its TTL had passed");
            info!(%pod, rule, outcome, dry_run, "deleted: its TTL has passed");
        }
    }
}
