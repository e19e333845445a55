//! Joins holds and shipping: a held pod's logs are followed, and a shipper that is done with them acknowledges.

use super::messages::{Action, Report};
use super::{snapshot::Snapshot, state::Engine};
use crate::hold::{HoldStatus, Terms};
use crate::pod::{Time, Uid};
use crate::shipping::{LogInput, LogOutput, LogTerms};

impl Engine {
    /// `is_stored`: the pod shows `status`.
    pub(super) fn follow_logs(
        &mut self,
        uid: &Uid,
        status: HoldStatus,
        is_stored: bool,
        now: Time,
    ) {
        let Some(tracked) = self.pods.get(uid) else {
            return;
        };
        self.shipping.on_pod(&tracked.pod, now);
        match status {
            HoldStatus::Held(hold) => {
                let Terms {
                    wait_for,
                    keep_logs,
                    ..
                } = hold.terms;
                self.shipping.follow(
                    &tracked.pod,
                    LogTerms {
                        wait_for,
                        missing: hold.missing,
                        keep_logs,
                        is_ending: false,
                    },
                    now,
                );
            }
            _ if is_stored => self.shipping.on_released(uid, now),
            // Until its release is stored, the hold has not ended. Its deadline may have passed while no agent ran.
            _ => stored_terms(&tracked.pod)
                .into_iter()
                .for_each(|terms| self.shipping.follow(&tracked.pod, terms, now)),
        }
    }

    pub(super) fn on_log_input(&mut self, input: LogInput, now: Time) {
        let find = |uid: &Uid| {
            let pod = &self
                .pods
                .get(uid)
                .filter(|tracked| !tracked.freshness.gone)?
                .pod;
            Some((&pod.pod, stored_terms(pod)))
        };
        self.shipping.handle(input, find, now);
    }

    pub(super) fn on_log_output(&mut self, output: LogOutput, now: Time) {
        match output {
            LogOutput::Job(job) => self.outbox.push_back(Action::Logs(job)),
            LogOutput::Report(pod, report) => self
                .outbox
                .push_back(Action::Report(pod, Report::Logs(report))),
            LogOutput::Progress(uid, shippers) => {
                if let Some(tracked) = self.pods.get_mut(&uid) {
                    shippers
                        .iter()
                        .for_each(|shipper| tracked.hold.receive(shipper));
                    self.reconcile_and_enqueue(&uid, now);
                }
            }
            LogOutput::ShippersChanged => {
                self.reconcile_all(|tracked| tracked.pod.hold.release.is_none(), now)
            }
        }
    }
}

fn stored_terms(pod: &Snapshot) -> Option<LogTerms> {
    let Terms {
        wait_for,
        keep_logs,
        ..
    } = pod
        .hold
        .terms
        .known()
        .filter(|_| pod.hold.finalizer)?
        .clone();
    Some(LogTerms {
        wait_for,
        missing: vec![],
        keep_logs,
        is_ending: true,
    })
}
