//! Tells people what a hold did: in the log, the metrics and Events.

use std::time::Duration;

use strum::VariantArray;
use tracing::{debug, info, warn};

use super::state::{HoldChange, HoldWrite, Outcome, Release};
use crate::pod::{PodRef, explain_missing_acks};
use crate::{kube::Recorder, telemetry::Metrics};

const STRIPPED: &str = "the finalizer podhold.io/hold keeps being stripped by another writer, so podhold is backing off; \
    look for a second podhold with other rules, or a controller or webhook that overwrites finalizers";

pub fn init_metrics(metrics: &Metrics) {
    let by_podhold = Outcome::VARIANTS
        .iter()
        .filter(|outcome| **outcome != Outcome::Manual);
    metrics
        .releases
        .init(by_podhold.map(|outcome| [outcome.into_str()]));
}

pub fn report_missed(recorder: &Recorder, pod: &PodRef) {
    recorder.metrics.missed_pods.inc();
    warn!(%pod, "missed: its deletion began before the finalizer was on");
}

pub fn report_conflict(recorder: &Recorder, pod: &PodRef) {
    recorder.metrics.stripped_pods.inc();
    warn!(%pod, "{STRIPPED}");
    recorder.warn(pod, "FinalizerStripped", "", STRIPPED);
}

impl HoldWrite {
    pub fn report(
        &self,
        recorder: &Recorder,
        pod: &PodRef,
        rule: &str,
        since_stop: Option<Duration>,
        dry_run: Option<bool>,
    ) {
        let metrics = &recorder.metrics;
        for consumer in &self.acks {
            metrics.count_ack(consumer, false);
            debug!(%pod, consumer = &**consumer, dry_run, "acknowledged");
        }
        let (outcome, missing) = match &self.change {
            HoldChange::Begin(_) => {
                metrics.holds.with([rule]).inc();
                return info!(%pod, rule, dry_run, "held");
            }
            HoldChange::Release(Release {
                outcome: Some(outcome),
                missing,
            }) => (outcome.into_str(), &missing[..]),
            HoldChange::Cancel => (Outcome::Cancelled.into_str(), &[][..]),
            _ => return,
        };
        metrics.releases.with([outcome]).inc();
        since_stop.inspect(|held| metrics.hold_duration.observe(held.as_secs_f64()));
        if missing.is_empty() {
            return info!(%pod, outcome, dry_run, "released");
        }
        missing
            .iter()
            .for_each(|consumer| metrics.count_ack(consumer, true));
        let problems = self.problems.as_deref();
        let undrained = self.undrained.as_deref();
        let causes =
            explain_missing_acks(problems.unwrap_or_default(), undrained.unwrap_or_default());
        let missing = missing.join(", ");
        let because = (!causes.is_empty()).then(|| causes.join("; "));
        warn!(%pod, outcome, missing, because, dry_run, "released");
        let because = because
            .map(|causes| format!("; {causes}"))
            .unwrap_or_default();
        recorder.warn(
            pod,
            "HoldExpired",
            "",
            &format!("The hold ended with no acknowledgement from {missing}{because}"),
        );
    }
}
