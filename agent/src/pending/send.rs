//! Sends flags, fails and deletes to the API server, and tells people of them.

use bytes::Bytes;
use serde_json::json;
use tracing::{info, warn};

use super::flag::{FlagChange, STUCK_CONDITION, STUCK_LABEL};
use super::request::{PendingWrite, Removal, RemovalMethod};
use super::{cause::Diagnosis, settings::PendingAction};
use crate::kube::{ApiError, PodWriter, Recorder, RemovalReason, STUCK_PENDING};
use crate::pod::{PodRef, name_source};

impl PendingWrite {
    /// Returns the pod as the API server now has it, except after a delete.
    pub async fn send(&self, writer: &PodWriter<'_>) -> Result<Option<Bytes>, ApiError> {
        let flag = async |shown: Option<(&str, &str)>| {
            let mut patch = writer.condition(STUCK_CONDITION, shown);
            patch["metadata"]["labels"][STUCK_LABEL] = shown.map(|(cause, _)| cause).into();
            writer.patch(patch).await.map(Some)
        };
        let Removal {
            method,
            rule,
            diagnosis,
            ..
        } = match self {
            Self::Flag(diagnosis, _) => {
                return flag(Some((diagnosis.cause.into_str(), &diagnosis.message))).await;
            }
            Self::Unflag => return flag(None).await,
            Self::Remove(removal) => removal,
        };
        let patch = match method {
            RemovalMethod::Delete => return writer.delete_if_unchanged().await.map(|()| None),
            RemovalMethod::Deadline => json!({"spec": {"activeDeadlineSeconds": 1}}),
            RemovalMethod::Phase | RemovalMethod::PhaseAfterDeadline => {
                let message = format!(
                    "Failed by podhold ({}), stuck in Pending. {diagnosis}",
                    name_source(rule)
                );
                json!({"status": {"phase": "Failed", "reason": "StuckPending", "message": message}})
            }
        };
        writer.patch_if_unchanged(patch).await.map(Some)
    }

    pub fn report(
        &self,
        recorder: &Recorder,
        pod: &PodRef,
        flag_rule: &str,
        dry_run: Option<bool>,
    ) {
        match self {
            Self::Flag(Diagnosis { cause, message }, change) => {
                let cause = cause.into_str();
                warn!(%pod, cause, dry_run, "stuck: {message}");
                if *change == FlagChange::First {
                    recorder
                        .metrics
                        .pending_actions
                        .with(["flag", flag_rule])
                        .inc();
                }
                // The topic keeps it to one Event for each cause, however often the cause changes.
                if *change != FlagChange::SameCause {
                    recorder.warn(pod, STUCK_PENDING, cause, &format!("{cause}: {message}"));
                }
            }
            Self::Unflag => info!(%pod, dry_run, "no longer stuck"),
            Self::Remove(removal) => {
                let rule = &*removal.rule;
                let action = removal.action();
                let cause = removal.diagnosis.cause.into_str();
                if removal.dry_run {
                    recorder
                        .metrics
                        .dry_run_removals
                        .with([action.into_str(), rule])
                        .inc();
                    info!(%pod, rule, cause, dry_run = true, "would {}: it is stuck in Pending", action.into_str());
                } else if removal.method == RemovalMethod::PhaseAfterDeadline {
                    info!(%pod, rule, dry_run, "no kubelet failed the pod, so its phase was set");
                } else {
                    recorder
                        .metrics
                        .pending_actions
                        .with([action.into_str(), rule])
                        .inc();
                    warn!(%pod, rule, cause, dry_run, "{}: it was stuck in Pending", action.past_tense());
                    let reason = match action {
                        PendingAction::Delete => RemovalReason::StuckPodDeleted,
                        _ => RemovalReason::StuckPodFailed,
                    };
                    let why = format!("it was stuck in Pending. {}", removal.diagnosis);
                    recorder.record_removal(pod, reason, rule, &why);
                }
            }
        }
    }
}
