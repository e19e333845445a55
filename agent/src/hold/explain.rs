//! Puts a pod's hold into words and fields, for `podhold status` and `podhold plan`.

use std::time::Duration;

use serde::Serialize;

use super::decide::{Hold, HoldInputs, HoldStatus};
use super::settings::Terms;
use super::state::{HoldState, StoredTerms};
use super::stop::StopTime;
use crate::pod::{
    Consumer, ConsumerProblem, Explainer, Pod, Time, Undrained, countdown, duration,
    explain_missing_acks, sanitize,
};

/// What the pod alone shows of its hold. The fields are part of the JSON output of `podhold status`.
#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldSummary {
    pub held: bool,
    pub terms: Option<Terms>,
    pub acked: Vec<Consumer>,
    pub waiting_for: Vec<Consumer>,
    pub undrained: Vec<Undrained>,
    pub problems: Vec<ConsumerProblem>,
    pub stopped_at: Option<Time>,
    /// When the hold ends if nothing more is acknowledged.
    pub deadline: Option<Time>,
    pub outcome: Option<&'static str>,
    pub missing: Vec<Consumer>,
    pub lost_logs: bool,
}

impl HoldSummary {
    pub fn new(pod: &Pod, stored: &HoldState, max_hold: Duration, now: Time) -> Self {
        let inputs = HoldInputs::at_first_sight(pod, stored, max_hold, now);
        let stop = match inputs.stop {
            // A stop that can be dated only as "now" has no time yet.
            StopTime::Unstored(at) if at == now => StopTime::NotYet,
            stop => stop,
        };
        let hold = if stored.finalizer {
            inputs.stored_hold()
        } else {
            None
        };
        Self {
            held: stored.finalizer,
            terms: stored.terms.known().cloned(),
            acked: stored.acks.clone(),
            undrained: stored
                .reasons
                .undrained
                .iter()
                .filter(|log| !stored.acks.contains(&log.consumer))
                .cloned()
                .collect(),
            problems: stored
                .reasons
                .problems
                .iter()
                .filter(|problem| !stored.acks.contains(&problem.consumer))
                .cloned()
                .collect(),
            stopped_at: stop.past(now),
            deadline: stop.time().and(hold.as_ref().and_then(|hold| hold.end)),
            waiting_for: hold.map(|hold| hold.missing).unwrap_or_default(),
            outcome: stored
                .release
                .as_ref()
                .map(|release| release.outcome.map_or("unknown", Into::into)),
            missing: stored
                .release
                .iter()
                .flat_map(|release| release.missing.clone())
                .collect(),
            lost_logs: stored.has_lost_logs,
        }
    }

    /// Returns each title with its text. `is_waiting` is false while the pod runs.
    pub fn rows(&self, is_waiting: bool, now: Time) -> Vec<(&'static str, String)> {
        let mut rows = vec![];
        if let Some(Terms {
            wait_for,
            delay,
            ack_timeout,
            ..
        }) = &self.terms
        {
            let mut text = format!("delay {}", duration::format(*delay));
            if !wait_for.is_empty() {
                text += &format!(
                    "; wait up to {} for {}",
                    duration::format(*ack_timeout),
                    consumer_names(wait_for)
                );
            }
            rows.push(("Terms:", text));
        }
        let waiting = if is_waiting {
            "Waiting for:"
        } else {
            "Will wait for:"
        };
        let lists = [
            ("Acknowledged:", &self.acked),
            (waiting, &self.waiting_for),
            ("Ended without:", &self.missing),
        ];
        for (title, consumers) in lists
            .into_iter()
            .filter(|(_, consumers)| !consumers.is_empty())
        {
            rows.push((title, consumer_names(consumers)));
        }
        if self.lost_logs {
            let text = "some are lost; the pod's LogsLost Events say which and why";
            rows.push(("Logs:", text.into()));
        }
        let causes = explain_missing_acks(&self.problems, &self.undrained);
        rows.extend(
            causes
                .iter()
                .map(|cause| ("Because:", sanitize(cause, 600))),
        );
        for (title, time) in [("Stopped:", self.stopped_at), ("Ends by:", self.deadline)] {
            if let Some(time) = time {
                rows.push((title, format!("{time} ({})", countdown(time, now))));
            }
        }
        rows
    }

    /// Explains the hold with no configuration at hand.
    pub fn explain_stored(&self, why_idle: &str, now: Time) -> String {
        match (self.held, self.outcome) {
            (false, Some(outcome)) => format!("ended ({outcome})"),
            (false, None) => "not held".into(),
            _ if self.terms.is_none() => {
                "the finalizer is on, with no terms that this version can read".into()
            }
            _ if self.deadline.is_some_and(|deadline| deadline < now) => {
                format!(
                    "overdue: it should have been released, but {why_idle}. podhold release ends it"
                )
            }
            _ if self.stopped_at.is_none() => "held; its clock starts when the pod stops".into(),
            _ if self.waiting_for.is_empty() => "held until its delay has passed".into(),
            _ => "held until every consumer has acknowledged".into(),
        }
    }

    /// `status` is what an agent would decide from `inputs`.
    pub fn explain(
        &self,
        inputs: &HoldInputs,
        status: &HoldStatus,
        is_configured: impl Fn(&str) -> bool,
        explainer: &Explainer,
    ) -> String {
        let Explainer { now, why_idle, .. } = *explainer;
        let is_waiting = self.deadline.is_none_or(|deadline| now <= deadline);
        match (status, &explainer.excluded) {
            (HoldStatus::Held(_), _)
                if is_waiting
                    && let Some(name) =
                        self.waiting_for.iter().find(|name| !is_configured(name)) =>
            {
                format!(
                    "held for {}, which is no longer configured, so the hold runs to its deadline",
                    sanitize(name, 63)
                )
            }
            (HoldStatus::Free, _) if self.held => {
                format!("its finalizer should come off, but {why_idle}")
            }
            (HoldStatus::Held(_), _) if self.held && inputs.stored.terms == StoredTerms::Absent => {
                format!("the finalizer is on, and its terms should be stored, but {why_idle}")
            }
            _ if self.held || self.outcome.is_some() => self.explain_stored(why_idle, now),
            (HoldStatus::Free, Some(why)) => format!("not held: {why}"),
            _ if inputs.max_hold.is_zero() => "not held: limits.maxHold is 0s".into(),
            (HoldStatus::Free, None) => "not held: it has no node, and so no logs".into(),
            (HoldStatus::Missed, _) => {
                "not held: its deletion began before the finalizer was on".into()
            }
            (HoldStatus::Ended { .. }, _) => {
                "not held: its deadline passed before any agent held it".into()
            }
            (HoldStatus::Held(_), _) => format!("not held: it should be, but {why_idle}"),
        }
    }
}

pub fn consumer_names(consumers: &[Consumer]) -> String {
    if consumers.is_empty() {
        "-".into()
    } else {
        sanitize(&consumers.join(","), 2048)
    }
}

impl Hold {
    /// Describes the hold for a line of `podhold plan`.
    pub fn describe(&self, now: Time) -> String {
        let missing = sanitize(&self.missing.join(","), 200);
        let wait = if missing.is_empty() {
            self.terms.delay
        } else {
            self.terms.delay.max(self.terms.ack_timeout)
        };
        let end = match self.end {
            Some(end) => format!("ends {}", countdown(end, now)),
            None => format!("ends {} after it stops", duration::format(wait)),
        };
        if missing.is_empty() {
            end
        } else {
            format!("waits for {missing}; {end} at the latest")
        }
    }
}
