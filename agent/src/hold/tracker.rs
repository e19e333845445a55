//! What one process knows of one pod's hold beyond what the pod shows, and how that bears on the next write.

use std::time::Duration;

use super::decide::{HoldDecision, HoldInputs, HoldStatus};
use super::finalizer_conflict::FinalizerConflict;
use super::state::{HoldChange, HoldState, HoldWrite, WriteMode};
use super::stop::{StopObservation, StopSource, StopTime, date_stop, redate_stop};
use super::wait_reasons::WaitReasons;
use crate::kube::Failure;
use crate::pod::{Consumer, Pod, Time, earliest};

const MAX_REFUSED_RELEASES: u8 = 5;
/// After so many the whole release gets a try, since it matters more than who tells of a loss.
/// These tries take longer than a sweeper trusts its copy of a pod, so another sweeper's mark is seen first.
const MAX_FAILED_MARKS: u8 = 10;

#[derive(Clone, Copy)]
struct SeenStop {
    /// When this process first saw the pod stopped.
    at: Time,
    /// The time that the status showed then.
    first_report: Option<Time>,
    source: StopSource,
}

#[derive(Default)]
pub struct HoldTracker {
    /// Acknowledgements, stored on the pod or not.
    pub received: Vec<Consumer>,
    stop: Option<SeenStop>,
    /// The pod should carry the finalizer and does not yet, so it is missed if it goes now.
    lacks_finalizer: bool,
    /// From then on the pod is never reported as missed.
    was_missed_or_ended: bool,
    conflict: FinalizerConflict,
    has_reported_conflict: bool,
    /// A write that adds the finalizer got no clear reply, so the pod may be held whatever the copy shows.
    may_be_held: bool,
    /// The pod has no room for another condition.
    is_full: bool,
    refused_releases: u8,
    /// How often a release's mark alone has not been stored, conflicts included.
    failed_marks: u8,
    /// It is not tried again, so that it holds up nothing else that the pod needs.
    pub is_migration_refused: bool,
    last_reasons: Option<Box<WaitReasons>>,
    reports: u8,
}

impl HoldTracker {
    pub fn receive(&mut self, consumer: &Consumer) {
        if !self.received.contains(consumer) {
            self.received.push(consumer.clone());
        }
    }

    /// `old` is from the copy that the pod replaces. `seen.is_held` says whether the pod has the finalizer.
    pub fn observe(
        &mut self,
        old: Option<&HoldState>,
        pod: &Pod,
        seen: StopObservation,
        now: Time,
    ) {
        if !pod.phase.is_terminal() {
            self.stop = None;
        } else if self.stop.is_none() {
            let is_held = seen.is_held || self.lacks_finalizer;
            let source = date_stop(pod, StopObservation { is_held, ..seen }, now);
            self.stop = Some(SeenStop {
                at: now,
                first_report: pod.reported_stop,
                source,
            });
        } else if let Some(stop) = &mut self.stop
            && stop.source == StopSource::Reported
            && let Some(first) = stop.first_report
        {
            stop.source = redate_stop(first, pod, seen.is_held, now);
        }
        if old.is_some_and(|stored| stored.finalizer != seen.is_held) {
            self.conflict.on_change(seen.is_held, now);
        }
    }

    pub fn stop_time(
        &self,
        pod: &Pod,
        stored: &HoldState,
        max_hold: Duration,
        now: Time,
    ) -> StopTime {
        let source = self.stop.map_or(StopSource::Reported, |stop| stop.source);
        StopTime::of(pod, stored, source, max_hold, now)
    }

    pub fn on_stored(&mut self, write: &HoldWrite, now: Time) {
        self.conflict.on_write(write, now);
        if write.ends() {
            self.last_reasons = None;
        }
    }

    pub fn on_failed(&mut self, write: &HoldWrite, failure: Failure) {
        let is_refused = matches!(failure, Failure::Refused | Failure::TooLarge);
        self.is_migration_refused |= is_refused && write.migrated.is_some();
        if write.mode == WriteMode::ConditionsOnly {
            self.failed_marks += 1;
        }
        match failure {
            Failure::Refused if write.ends() => {
                self.refused_releases = self.refused_releases.saturating_add(1)
            }
            Failure::TooLarge => self.is_full = true,
            Failure::Unavailable { .. } => self.may_be_held |= write.begins(),
            _ => {}
        }
    }

    pub fn has_had_release_refused(&self) -> bool {
        self.refused_releases > 0
    }

    /// Returns true once, when the pod turns out to be missed.
    pub fn on_status(&mut self, status: &HoldStatus, is_held: bool) -> bool {
        let is_newly_missed = *status == HoldStatus::Missed && !self.was_missed_or_ended;
        self.was_missed_or_ended |= matches!(status, HoldStatus::Missed | HoldStatus::Ended { .. });
        self.lacks_finalizer = matches!(status, HoldStatus::Held(_)) && !is_held;
        is_newly_missed
    }

    /// Call when the pod has gone. Returns true once if it was missed.
    pub fn on_gone(&mut self) -> bool {
        self.lacks_finalizer && self.on_status(&HoldStatus::Missed, false)
    }

    /// Returns true once, when podhold first backs off from a writer that strips the finalizer.
    pub fn is_new_conflict(&mut self, now: Time) -> bool {
        let is_backing_off = self.lacks_finalizer && self.conflict.blocks_until(now).is_some();
        is_backing_off && !std::mem::replace(&mut self.has_reported_conflict, true)
    }

    pub fn stop_seen_at(&self) -> Option<Time> {
        self.stop.map(|stop| stop.at)
    }

    pub fn last_reasons(&self) -> Option<&WaitReasons> {
        self.last_reasons.as_deref()
    }

    pub fn reports(&self) -> u8 {
        self.reports
    }

    pub fn on_reported(&mut self, reasons: &WaitReasons) {
        self.last_reasons = Some(reasons.clone().into());
        self.reports = self.reports.saturating_add(1);
    }

    /// Fits the write to what the pod can still store, and to what has come of earlier ones.
    pub fn adjust(&self, inputs: &HoldInputs, decision: &mut HoldDecision, now: Time) {
        let HoldInputs { pod, stored, .. } = inputs;
        let HoldDecision {
            status,
            write,
            wake,
        } = decision;
        // It is too late to hold the pod, but a write whose reply was lost may have done so. An acknowledgement must
        // then be on the pod before its 200.
        let is_too_late = matches!(status, HoldStatus::Ended { .. } | HoldStatus::Missed);
        if self.may_be_held && is_too_late && stored.release.is_none() && write.is_empty() {
            write.acks = self
                .received
                .iter()
                .filter(|name| !stored.acks.contains(name))
                .cloned()
                .collect();
        }
        if self.refuses_mark(pod) && write.change.release().is_some() {
            write.mode = WriteMode::FinalizerOnly;
            if !stored.finalizer {
                *write = HoldWrite::default();
            }
        }
        // A mark that goes ahead of its release does not end the hold, so it is still stored.
        if write.ends() && stored.is_kept_only_by_hold {
            write.mode = WriteMode::LetsPodGo;
        }
        // Another writer keeps removing the finalizer. Acknowledgements are still stored.
        if write.begins()
            && let Some(until) = self.conflict.blocks_until(now)
        {
            write.change = HoldChange::Keep;
            *wake = earliest(*wake, Some(until));
        }
    }

    /// Makes a release one that only one process can make. The write that lets a deleted pod go is never stored, so
    /// the API server can accept it from several. It accepts a conditional write of the mark from only one.
    pub fn mark_before_release(&self, pod: &Pod, write: &mut HoldWrite) {
        let may_try = !self.refuses_mark(pod) && self.failed_marks < MAX_FAILED_MARKS;
        if may_try && write.change.release().is_some() {
            write.mode = WriteMode::ConditionsOnly;
            write.conditional = true;
        }
    }

    /// A pod with no room for a release's mark would refuse it for ever. One that is going needs none.
    fn refuses_mark(&self, pod: &Pod) -> bool {
        self.is_full || pod.deletion.is_some() && self.refused_releases >= MAX_REFUSED_RELEASES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, finished, seconds};

    #[test]
    fn small_moves_of_a_reported_stop_do_not_add_up() {
        let mut tracker = HoldTracker::default();
        let stored = HoldState::default();
        let seen = StopObservation {
            is_held: true,
            ..StopObservation::default()
        };
        let mut stop = StopTime::NotYet;
        for second in 100..160 {
            let pod = Pod {
                status_written: Some(at(second)),
                ..finished(second)
            };
            tracker.observe(None, &pod, seen, at(second));
            stop = tracker.stop_time(&pod, &stored, seconds(600), at(second));
        }
        assert_eq!(stop.time(), Some(at(100)));
    }
}
