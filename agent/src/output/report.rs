//! Tells people what happened: in the log, the metrics and Events.

use std::{sync::Arc, time::Duration};

use tracing::{debug, info, warn};

use super::events::{ANNOTATION_IGNORED, EventSender, STUCK_PENDING, WarningEvent, reference};
use crate::{
    config::annotations::IgnoredAnnotation,
    decide::engine::Report,
    model::{
        missing_ack::explain,
        pending::{Diagnosis, PendingAction},
        phase::Phase,
        pod::PodRef,
        refusal::Attempt,
        request::{FlagChange, Removal, RemovalMethod, RemovalReason, Write},
        state::{HoldChange, Outcome, TermsChange},
    },
    telemetry::{labels::TtlOutcome, metrics::Metrics},
};

const STRIPPED: &str = "the finalizer podhold.io/hold keeps being stripped by another writer, so podhold is backing off; \
    look for a second podhold with other rules, or a controller or webhook that overwrites finalizers";

pub struct Reporter {
    pub metrics: Arc<Metrics>,
    /// A dry run sends none.
    pub events: Option<EventSender>,
}

impl Reporter {
    pub fn report(&self, pod: &PodRef, report: Report) {
        match report {
            Report::Wrote { write, since_stop, dry_run } => {
                let dry_run = dry_run.then_some(true);
                match write {
                    Write::Hold(change) => self.hold_changed(pod, &change, since_stop, dry_run),
                    Write::Flag { diagnosis, change } => self.flagged(pod, &diagnosis, change, dry_run),
                    Write::Remove(removal) if removal.dry_run => self.would_remove(pod, &removal),
                    Write::Remove(removal) => self.removed(pod, &removal, dry_run),
                    Write::Unflag => info!(%pod, dry_run, "no longer stuck"),
                    Write::Detach(_) => info!(%pod, "detached: it is deleted, and now looks gone to its owner"),
                    Write::Refusal(_) => {}
                }
            }
            Report::Missed => {
                self.metrics.missed_pods.inc();
                warn!(%pod, "missed: its deletion began before the finalizer was on");
            }
            Report::FinalizerStripped => {
                self.metrics.stripped_pods.inc();
                warn!(%pod, "{STRIPPED}");
                self.warn(pod, "FinalizerStripped", String::new(), STRIPPED.into());
            }
            Report::Refused(refusal) => {
                warn!(%pod, "{refusal}");
                let reason = match refusal.attempt {
                    Attempt::Flag => "FlagRefused",
                    Attempt::Delete | Attempt::Fail => "RemovalRefused",
                    Attempt::Detach => "DetachRefused",
                };
                self.warn(pod, reason, refusal.attempt.into_str().into(), refusal.to_string());
            }
            Report::AnnotationIgnored(IgnoredAnnotation { key, why }) => {
                self.metrics.ignored_annotations.inc();
                warn!(%pod, "annotation {key} is ignored: {why}");
                let message = format!("Annotation {key} is ignored: {why}");
                self.warn(pod, ANNOTATION_IGNORED, message.clone(), message);
            }
        }
    }

    fn hold_changed(&self, pod: &PodRef, change: &HoldChange, since_stop: Option<Duration>, dry_run: Option<bool>) {
        for consumer in &change.acks {
            self.metrics.acks.with(self.metrics.consumer(consumer)).inc();
            self.metrics.consumer_missed.with(self.metrics.consumer(consumer)).set(0);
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
        self.metrics.releases.with(outcome).inc();
        since_stop.inspect(|held| self.metrics.hold_duration.observe(held.as_secs_f64()));
        if missing.is_empty() {
            return info!(%pod, outcome = outcome.into_str(), dry_run, "released");
        }
        for consumer in missing {
            self.metrics.missed_acks.with(self.metrics.consumer(consumer)).inc();
            self.metrics.consumer_missed.with(self.metrics.consumer(consumer)).set(1);
        }
        let missing = missing.join(", ");
        let causes =
            explain(change.problems.as_deref().unwrap_or_default(), change.undrained.as_deref().unwrap_or_default());
        let because = (!causes.is_empty()).then(|| causes.join("; "));
        warn!(%pod, outcome = outcome.into_str(), missing, because, dry_run, "released");
        let because = because.map(|causes| format!("; {causes}")).unwrap_or_default();
        self.warn(
            pod,
            "HoldExpired",
            String::new(),
            format!("The hold ended with no acknowledgement from {missing}{because}"),
        );
    }

    fn flagged(&self, pod: &PodRef, diagnosis: &Diagnosis, change: FlagChange, dry_run: Option<bool>) {
        let (cause, message) = (diagnosis.cause.into_str(), &diagnosis.message);
        warn!(%pod, cause, dry_run, "stuck: {message}");
        if change == FlagChange::First {
            self.metrics.pending_actions.with(PendingAction::Flag).inc();
        }
        // The topic keeps it to one Event for each cause, however often the cause changes.
        if change != FlagChange::SameCause {
            self.warn(pod, STUCK_PENDING, cause.into(), format!("{cause}: {message}"));
        }
    }

    fn would_remove(&self, pod: &PodRef, removal: &Removal) {
        let (rule, action) = (&*removal.rule, removal.action());
        self.metrics.dry_run_removals.with(action).inc();
        match &removal.reason {
            RemovalReason::Ttl(_) => info!(%pod, rule, dry_run = true, "would delete: its TTL has passed"),
            RemovalReason::Stuck(Diagnosis { cause, .. }) => {
                info!(%pod, rule, cause = cause.into_str(), dry_run = true, "would {}: it is stuck in Pending", action.into_str());
            }
        }
    }

    fn removed(&self, pod: &PodRef, removal: &Removal, dry_run: Option<bool>) {
        let rule = &*removal.rule;
        match (&removal.reason, removal.method) {
            (RemovalReason::Ttl(phase), _) => {
                let outcome = if *phase == Phase::Succeeded { TtlOutcome::Succeeded } else { TtlOutcome::Failed };
                self.metrics.ttl_deletions.with(outcome).inc();
                info!(%pod, rule, outcome = <&str>::from(outcome), dry_run, "deleted: its TTL has passed");
            }
            (RemovalReason::Stuck(_), RemovalMethod::PhaseAfterDeadline) => {
                info!(%pod, rule, dry_run, "no kubelet failed the pod, so its phase was set")
            }
            (RemovalReason::Stuck(diagnosis), method) => {
                let (action, done) = if method == RemovalMethod::Delete {
                    (PendingAction::Delete, "deleted")
                } else {
                    (PendingAction::Fail, "failed")
                };
                self.metrics.pending_actions.with(action).inc();
                warn!(%pod, rule, cause = diagnosis.cause.into_str(), dry_run, "{done}: it was stuck in Pending");
            }
        }
    }

    fn warn(&self, pod: &PodRef, reason: &'static str, topic: String, message: String) {
        if let Some(events) = &self.events {
            events.send(WarningEvent { about: reference(pod), reason, topic, message });
        }
    }
}
