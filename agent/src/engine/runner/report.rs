//! Tells people what happened: in the log, the metrics and Events.

use tracing::{info, warn};

use crate::kube::{ANNOTATION_IGNORED, Recorder};
use crate::{
    config::IgnoredAnnotation, engine::messages::Report, engine::request::Write, hold, pod::PodRef,
};

pub fn report(recorder: &Recorder, pod: &PodRef, report: Report) {
    match report {
        Report::Wrote {
            write,
            since_stop,
            rule,
            lost_with_node,
            dry_run,
        } => match write {
            Write::Hold(write) => {
                write.report(recorder, pod, &rule, since_stop, dry_run.then_some(true));
                for log in &lost_with_node {
                    log.report_node_gone(recorder, pod);
                }
            }
            Write::Pending(write) => write.report(recorder, pod, &rule, dry_run.then_some(true)),
            Write::Ttl(deletion) => deletion.report(recorder, pod, dry_run.then_some(true)),
            Write::Detach(_) => {
                info!(%pod, "detached: it is deleted, and now looks gone to its owner")
            }
            Write::Refusal(_) => {}
        },
        Report::Logs(report) => report.report(recorder, pod),
        Report::Waiting { reasons, number } => {
            hold::report_waiting(recorder, pod, &reasons, number)
        }
        Report::Missed => hold::report_missed(recorder, pod),
        Report::FinalizerStripped => hold::report_conflict(recorder, pod),
        Report::Refused(refusal) => {
            warn!(%pod, "{refusal}");
            recorder.warn(
                pod,
                refusal.event_reason(),
                refusal.attempt.into_str(),
                &refusal.to_string(),
            );
        }
        Report::AnnotationIgnored(IgnoredAnnotation { key, why }) => {
            recorder.metrics.ignored_annotations.inc();
            warn!(%pod, "annotation {key} is ignored: {why}");
            let message = format!("Annotation {key} is ignored: {why}");
            recorder.warn(pod, ANNOTATION_IGNORED, &message, &message);
        }
    }
}
