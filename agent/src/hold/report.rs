//! Tells people what a hold did: in the log, the metrics and Events.

use std::time::Duration;

use strum::VariantArray;
use tracing::{debug, info, warn};

use super::state::{HoldChange, HoldWrite, Outcome, Release};
use super::wait_reasons::{HOLD_EXPIRED, HOLD_WAITING, WaitReasons};
use crate::kube::{Event, Recorder};
use crate::pod::PodRef;
use crate::telemetry::Metrics;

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

/// `number` tells the Event from an earlier one on this pod that said the same.
pub fn report_waiting(recorder: &Recorder, pod: &PodRef, reasons: &WaitReasons, number: u8) {
    let message = format!("The hold is still waiting: {}", reasons.causes().join("; "));
    let topic = format!("{number} {message}");
    let event = Event::normal(pod, HOLD_WAITING, &topic, &message);
    recorder.send(event.with_details(reasons.to_json()));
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
                info!(%pod, rule, dry_run, "held");
                return;
            }
            HoldChange::Release(Release {
                outcome: Some(outcome),
                missing,
            }) => (outcome.into_str(), &missing[..]),
            HoldChange::Cancel => (Outcome::Cancelled.into_str(), &[][..]),
            _ => return,
        };
        metrics.releases.with([outcome]).inc();
        if let Some(held) = since_stop {
            metrics.hold_duration.observe(held.as_secs_f64());
        }
        if missing.is_empty() {
            info!(%pod, outcome, dry_run, "released");
            return;
        }
        for consumer in missing {
            metrics.count_ack(consumer, true);
        }
        let reasons = self.reasons.as_deref().cloned().unwrap_or_default();
        let missing = missing.join(", ");
        let causes = reasons.causes().join("; ");
        let because = (!causes.is_empty()).then_some(&causes);
        warn!(%pod, outcome, missing, because, dry_run, "released");
        let mut message = format!("The hold ended with no acknowledgement from {missing}");
        if let Some(causes) = because {
            message += &format!("; {causes}");
        }
        let event = Event::warning(pod, HOLD_EXPIRED, "", &message);
        recorder.send(event.with_details(reasons.to_json()));
    }
}
