//! Tells people what became of logs: in the log, the metrics and Events.

use strum::VariantArray;
use tracing::{info, warn};

use super::account::{LogEvent, LogReport, LogResult, Loss, LossReason};
use crate::{kube::Recorder, pod::PodRef};

impl LogReport {
    pub fn report(self, recorder: &Recorder, pod: &PodRef) {
        let metrics = &recorder.metrics;
        let results = || {
            LogResult::VARIANTS
                .iter()
                .map(|result| result.into_str())
                .collect()
        };
        let reasons = || {
            LossReason::VARIANTS
                .iter()
                .map(|reason| reason.into_str())
                .collect()
        };
        let namespace = metrics.namespace(&pod.namespace, || [results(), reasons()]);
        let owner = self.owner.as_deref();
        match self.event {
            LogEvent::Followed | LogEvent::Removed(_) => {}
            LogEvent::Offered { container } => {
                metrics.kept_logs.with(["offered"]).inc();
                info!(%pod, container, "offering a log that the shipper has not read yet");
            }
            LogEvent::KeepingFailed => _ = metrics.kept_logs.with(["error"]).inc(),
            LogEvent::Dropped(reason) => {
                metrics.kept_logs.with(["dropped"]).inc();
                info!(%pod, owner, reason = reason.into_str(), "a kept log is dropped early");
            }
            LogEvent::Unreadable(reason) => {
                metrics.unreadable_logs.with([reason.into_str()]).inc();
            }
            LogEvent::InDoubt {
                container,
                restart,
                doubt,
            } => {
                info!(%pod, owner, container, restart, "a log is in doubt: {}", doubt.explain());
            }
            LogEvent::Counted {
                container,
                restart,
                result,
            } => {
                metrics.logs.with([namespace, result.into_str()]).inc();
                info!(%pod, owner, container, restart, result = result.into_str(), "a log is accounted for");
            }
            LogEvent::Lost(Loss {
                container,
                restart,
                bytes,
                reason,
            }) => {
                metrics
                    .lost_log_bytes
                    .with([namespace, reason.into_str()])
                    .inc_by(bytes.unwrap_or(0));
                if reason.is_lack_of_room() {
                    metrics.kept_logs.with(["dropped"]).inc();
                }
                let why = reason.explain();
                warn!(%pod, owner, container, restart, bytes, reason = reason.into_str(), "logs are lost: {why}");
                let amount = bytes.map_or("All".into(), |bytes| format!("{bytes} bytes"));
                let owner = owner.map_or("no owner".into(), |owner| format!("owner {owner}"));
                let message = format!(
                    "{amount} of the log of container {container} in pod {pod} ({owner}) went unread: {why}"
                );
                recorder.warn(
                    pod,
                    "LogsLost",
                    &format!("{container}/{restart}/{why}"),
                    &message,
                );
            }
        }
    }
}
