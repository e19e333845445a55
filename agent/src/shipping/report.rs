//! Tells people what became of logs: in the log, the metrics and Events.

use strum::VariantArray;
use tracing::{info, warn};

use super::account::{LogEvent, LogReport, LogResult, Loss, LossReason};
use super::listed_log::{ListedLog, LogOnNode};
use crate::kube::{Event, Recorder};
use crate::pod::PodRef;
use crate::telemetry::Metrics;

pub const LOGS_LOST: &str = "LogsLost";

/// Returns the pod's namespace as a label of the account.
fn namespace_label<'a>(metrics: &Metrics, pod: &'a PodRef) -> &'a str {
    metrics.namespace(&pod.namespace, || {
        let results = LogResult::VARIANTS.iter().map(|result| result.into_str());
        let reasons = LossReason::VARIANTS.iter().map(|reason| reason.into_str());
        [results.collect(), reasons.collect()]
    })
}

fn name_log(container: &str, pod: &PodRef, owner: Option<&str>) -> String {
    let owner = owner.map_or("no owner".into(), |owner| format!("owner {owner}"));
    format!("log of container {container} in pod {pod} ({owner})")
}

impl LogOnNode {
    /// Nobody knows how large the log was, or how far the shipper had got.
    pub fn report_node_gone(&self, recorder: &Recorder, pod: &PodRef) {
        let Self { log, node } = self;
        let ListedLog {
            container, restart, ..
        } = log;
        let owner = log.owner.as_deref();
        let metrics = &recorder.metrics;
        let namespace = namespace_label(metrics, pod);
        let result = LogResult::Lost.into_str();
        metrics.logs.with([namespace, result]).inc();
        let reason = LossReason::NodeGone.into_str();
        let why = LossReason::NodeGone.explain();
        metrics.lost_log_bytes.init([[namespace, reason]]);
        warn!(%pod, owner, container, restart, node, reason, "logs are lost: {why}");
        let name = name_log(container, pod, owner);
        let message = format!("The {name} went with node {node}: {why}");
        let topic = format!("{container}/{restart}/{why}");
        let details = serde_json::to_string(self).expect("plain data serializes");
        recorder.send(Event::warning(pod, LOGS_LOST, &topic, &message).with_details(details));
    }
}

impl LogReport {
    pub fn report(self, recorder: &Recorder, pod: &PodRef) {
        let metrics = &recorder.metrics;
        let namespace = namespace_label(metrics, pod);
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
                let name = name_log(&container, pod, owner);
                let message = format!("{amount} of the {name} went unread: {why}");
                recorder.warn(
                    pod,
                    LOGS_LOST,
                    &format!("{container}/{restart}/{why}"),
                    &message,
                );
            }
        }
    }
}
