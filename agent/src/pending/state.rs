//! What this process has found out about a Pending pod, beyond what the pod says.

use std::time::Duration;

use super::cause::{Cause, Diagnosis};
use super::evidence::{Evidence, Lookup};
use super::status::{PendingStatus, StartupProblem};
use super::{diagnosis::diagnose, job_policy::JobVerdict, since::pending_since};
use crate::pod::{Backoff, Time};

/// Listing Events is expensive, so a pod is looked at ever more rarely.
const LOOKUP_INTERVAL: Backoff = Backoff {
    first: Duration::from_secs(2),
    max: Duration::from_secs(300),
};

#[derive(Default)]
pub struct PendingState {
    /// When this process first saw the `activeDeadlineSeconds` that fails the pod.
    pub deadline_set_at: Option<Time>,
    /// When this process last saw the status report a different problem.
    problem_changed: Option<Time>,
    pub lookup: Option<Box<LookupResult>>,
    pub kubelet: Option<KubeletCheck>,
    /// The cause of the flag that a dry run has logged.
    pub previewed_flag: Option<Cause>,
}

/// The cause that the pod's status, Events and claims showed together.
#[derive(Clone, Debug)]
pub struct LookupResult {
    pub diagnosis: Diagnosis,
    pub at: Time,
    pub events: EventsRead,
    /// `None` if the pod's Job was not read.
    pub job: Option<JobVerdict>,
    /// How many look-ups came before this one.
    earlier: u32,
    /// How many look-ups, this one included, came just before a removal.
    rechecks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventsRead {
    Yes,
    /// Only the pod's claims or its Job were needed.
    NotAsked,
    /// They could not be read, so the cause may be any.
    Failed,
}

#[derive(Clone, Copy)]
pub struct KubeletCheck {
    pub is_live: bool,
    pub at: Time,
}

impl LookupResult {
    pub fn expiry(&self) -> Time {
        let is_unexplained = self.diagnosis.cause == Cause::Slow
            || self.events == EventsRead::Failed
            || self.job == Some(JobVerdict::Unreadable);
        match is_unexplained {
            true => self.at + LOOKUP_INTERVAL.delay(self.earlier),
            false => self.at + LOOKUP_INTERVAL.max,
        }
    }

    /// A removal that is refused again and again must not list the Events as often.
    pub fn next_recheck(&self) -> Time {
        if self.events == EventsRead::Failed {
            return self.expiry();
        }
        match self.rechecks.checked_sub(1) {
            Some(repeats) => self.at + LOOKUP_INTERVAL.delay(repeats),
            None => self.at,
        }
    }
}

impl PendingState {
    /// Takes each new copy of the pod, with the copy that it replaces, and sets from when the pod counts as Pending.
    pub fn observe(
        &mut self,
        old: Option<&PendingStatus>,
        new: &mut PendingStatus,
        node_clock_is_wrong: bool,
        now: Time,
    ) {
        if let Some(startup) = &mut new.startup {
            startup.since = pending_since(
                startup,
                old.and_then(|old| old.startup.as_deref()),
                node_clock_is_wrong,
                now,
            );
        }
        self.deadline_set_at = new
            .has_fail_deadline
            .then(|| self.deadline_set_at.unwrap_or(now));
        let Some(old) = old else { return };
        if old.startup.as_ref().map(|old| &old.problem)
            != new.startup.as_ref().map(|new| &new.problem)
        {
            self.problem_changed = Some(now);
        }
        let found = self.lookup.as_ref().map(|found| found.diagnosis.cause);
        let is_contradicted = new.flagged_as() != old.flagged_as() && new.flagged_as() != found;
        if new.startup != old.startup || is_contradicted {
            self.lookup = None;
        }
    }

    /// A kubelet that has put the phase back is alive, whatever its Node said.
    pub fn on_phase_change(&mut self) {
        self.deadline_set_at = None;
        self.kubelet = None;
    }

    /// `evidence` is `None` if it could not be read, which must not keep a stuck pod from being flagged.
    pub fn on_lookup(
        &mut self,
        status: &PendingStatus,
        lookup: &Lookup,
        evidence: Option<&Evidence>,
        now: Time,
    ) {
        let Some(startup) = &status.startup else {
            return;
        };
        let before = self.lookup.take();
        let diagnosis = match (evidence, &startup.problem, &before) {
            // Events expire after an hour. The status is unchanged, so the progress that they showed still stands.
            (
                Some(Evidence {
                    events: Some(events),
                    claim_problem: None,
                    ..
                }),
                StartupProblem::Reported(_),
                Some(before),
            ) if events.is_empty() && startup.is_bound() => before.diagnosis.clone(),
            (Some(evidence), ..) => diagnose(startup, evidence, self.problem_changed),
            (None, StartupProblem::Reported(diagnosis), _) => diagnosis.clone(),
            (None, ..) => Diagnosis::new(Cause::Slow, "podhold could not read the pod's Events"),
        };
        let (earlier, rechecks) =
            before.map_or((0, 0), |before| (before.earlier + 1, before.rechecks));
        let job = match evidence {
            Some(evidence) if lookup.job => Some(evidence.job),
            _ => None,
        };
        // A pod that is spared for its Job's sake has no removal to repeat, so a new rule for it acts at once.
        let rechecks = rechecks
            + u32::from(lookup.before_removal && job.is_none_or(|job| job == JobVerdict::Counts));
        let events = match evidence {
            None => EventsRead::Failed,
            Some(_) if lookup.events => EventsRead::Yes,
            Some(_) => EventsRead::NotAsked,
        };
        self.lookup = Some(Box::new(LookupResult {
            diagnosis,
            at: now,
            events,
            job,
            earlier,
            rechecks,
        }));
    }

    /// `is_live` is `None` if the Node could not be read. A kubelet that has taken up the pod then counts as alive.
    pub fn on_kubelet(&mut self, status: &PendingStatus, is_live: Option<bool>, now: Time) {
        let admitted = status
            .startup
            .as_ref()
            .is_some_and(|startup| startup.is_admitted());
        self.kubelet = Some(KubeletCheck {
            is_live: is_live.unwrap_or(admitted),
            at: now,
        });
    }
}
