//! Joins holds and shipping: a selected pod's logs are followed, and a shipper that is done with them acknowledges.

use super::messages::{Action, Report};
use super::state::Engine;
use crate::hold::{HoldStatus, Terms};
use crate::pod::{Time, Uid};
use crate::shipping::{LogInput, LogOutput, LogTerms};

impl Engine {
    /// `terms` are those of a selected pod that is not held.
    pub(super) fn follow_logs(
        &mut self,
        uid: &Uid,
        status: HoldStatus,
        terms: Option<Terms>,
        now: Time,
    ) {
        let Some(tracked) = self.pods.get(uid) else {
            return;
        };
        let with = |terms: Terms, missing, deadline| LogTerms {
            wait_for: terms.wait_for,
            missing,
            keep_logs: terms.keep_logs,
            ack_timeout: terms.ack_timeout,
            deadline,
            has_finalizer: tracked.pod.hold.finalizer,
        };
        let terms = match status {
            HoldStatus::Held(hold) => Some(with(hold.terms, hold.missing, hold.deadline)),
            _ => terms.map(|terms| with(terms, vec![], None)),
        };
        self.shipping.on_pod(&tracked.pod, terms, now);
    }

    pub(super) fn on_log_input(&mut self, input: LogInput, now: Time) {
        let find = |uid: &Uid| {
            let tracked = self
                .pods
                .get(uid)
                .filter(|tracked| !tracked.freshness.gone)?;
            Some(&tracked.pod.pod)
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
                    for shipper in &shippers {
                        tracked.hold.receive(shipper);
                    }
                    self.reconcile_and_enqueue(&uid, now);
                }
            }
            LogOutput::ShippersChanged => {
                self.reconcile_all(|tracked| tracked.pod.hold.release.is_none(), now)
            }
        }
    }
}
