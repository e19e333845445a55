//! Tells people what happened: in the log, the metrics and Events.

use std::{rc::Rc, time::Duration};

use tracing::{debug, info, warn};

use super::events::{Events, Warning, reference};
use crate::{
    decide::{
        annotations::Ignored,
        engine::Report,
        pending::Diagnosis,
        pod::PodRef,
        request::{Means, Reason, Removal, Write},
        state::{HoldChange, Outcome, TermsChange},
        text::Word,
    },
    metrics::Metrics,
};

pub struct Reporter {
    pub metrics: Rc<Metrics>,
    /// A dry run sends none.
    pub events: Option<Events>,
}

impl Reporter {
    pub fn report(&self, pod: &PodRef, report: Report) {
        match report {
            Report::Wrote { write, since_stop, pretended } => {
                let dry_run = pretended.then_some(true);
                match write {
                    Write::Hold(change) => self.hold_changed(pod, &change, since_stop, dry_run),
                    Write::Flag { diagnosis, first } => self.flagged(pod, &diagnosis, first, dry_run),
                    Write::Remove(removal) => self.removed(pod, &removal, dry_run),
                    Write::Unflag => info!(%pod, dry_run, "no longer stuck"),
                }
            }
            Report::Missed => {
                self.metrics.missed_pods.inc();
                warn!(%pod, "missed: its deletion began before the finalizer was on");
            }
            Report::AnnotationIgnored(Ignored { key, why }) => {
                self.metrics.ignored_annotations.inc();
                warn!(%pod, "annotation {key} is ignored: {why}");
                let message = format!("Annotation {key} is ignored: {why}");
                self.warn(pod, "AnnotationIgnored", message.clone(), message);
            }
        }
    }

    fn hold_changed(&self, pod: &PodRef, change: &HoldChange, since_stop: Option<Duration>, dry_run: Option<bool>) {
        for consumer in &change.acks {
            self.metrics.acks.of(consumer).inc();
            debug!(%pod, consumer = &**consumer, dry_run, "acknowledged");
        }
        if change.finalizer == Some(true) {
            self.metrics.holds.inc();
            info!(%pod, dry_run, "held");
        }
        let cancelled =
            (change.finalizer == Some(false) && change.terms == TermsChange::Clear).then_some(Outcome::Cancelled);
        let Some(outcome) = change.release.as_ref().and_then(|release| release.outcome).or(cancelled) else { return };
        let missing = change.release.as_ref().map_or(&[][..], |release| &release.missing);
        self.metrics.releases.of(outcome.word()).inc();
        since_stop.inspect(|held| self.metrics.hold_duration.observe(held.as_secs_f64()));
        if missing.is_empty() {
            return info!(%pod, outcome = outcome.word(), dry_run, "released");
        }
        for consumer in missing {
            self.metrics.missed_acks.of(consumer).inc();
        }
        let missing = missing.join(", ");
        warn!(%pod, outcome = outcome.word(), missing, dry_run, "released");
        let undrained: String = change.undrained.iter().flatten().map(|undrained| format!("; {undrained}")).collect();
        self.warn(
            pod,
            "HoldExpired",
            String::new(),
            format!("The hold ended with no acknowledgement from {missing}{undrained}"),
        );
    }

    fn flagged(&self, pod: &PodRef, diagnosis: &Diagnosis, first: bool, dry_run: Option<bool>) {
        let (cause, message) = (diagnosis.cause.word(), &diagnosis.message);
        warn!(%pod, cause, dry_run, "stuck: {message}");
        if first {
            self.metrics.pending_actions.of("flag").inc();
            self.warn(pod, "StuckPending", cause.into(), format!("{cause}: {message}"));
        }
    }

    fn removed(&self, pod: &PodRef, removal: &Removal, dry_run: Option<bool>) {
        let rule = &*removal.rule;
        match (&removal.reason, removal.means) {
            (Reason::Ttl(phase), _) => {
                let outcome = phase.word().to_lowercase();
                self.metrics.ttl_deletions.of(&outcome).inc();
                info!(%pod, rule, outcome, dry_run, "deleted: its TTL has passed");
            }
            (Reason::Stuck(_), Means::PhaseAfterDeadline) => {
                info!(%pod, rule, dry_run, "no kubelet failed the pod, so its phase was set")
            }
            (Reason::Stuck(diagnosis), means) => {
                let (action, done) = if means == Means::Delete { ("delete", "deleted") } else { ("fail", "failed") };
                self.metrics.pending_actions.of(action).inc();
                warn!(%pod, rule, cause = diagnosis.cause.word(), dry_run, "{done}: it was stuck in Pending");
            }
        }
    }

    fn warn(&self, pod: &PodRef, reason: &'static str, topic: String, message: String) {
        if let Some(events) = &self.events {
            events.send(Warning { about: reference(pod), reason, topic, message });
        }
    }
}
