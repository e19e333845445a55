//! Schedules scans of a held pod's log files, and finds out when a shipper has drained them.

use std::time::Duration;

use super::drain::{self, PodRecords, ShipperProgress};
use super::inputs::{LogTerms, ShippingSettings};
use super::log::{LogJob, LogScan, RunLog};
use super::run::{RunContext, TrackedRun};
use super::{checkpoint::Checkpoint, checkpoint_polls::PollRate};
use crate::pod::{Consumer, Decision, MAX_UNDRAINED, Pod, Time, Undrained, earliest};

/// The kubelet removes a deleted pod's logs about a second after it stops.
const WHILE_STOPPING: Duration = Duration::from_millis(250);
const WHILE_DELETED: Duration = Duration::from_secs(1);
/// Often enough to link a rotated file before the kubelet compresses it.
const WHILE_KEEPING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct LogTracker {
    /// With only the consumers that are shippers.
    pub terms: LogTerms,
    records: PodRecords,
    runs: Vec<TrackedRun>,
    pub undrained: Vec<Undrained>,
    /// The awaited shippers that have a checkpoint.
    pub checkpoints: Vec<Consumer>,
    /// For each of those that has read everything, when its `settle` ends.
    settled_at: Vec<(Consumer, Time)>,
    last_scan: Option<ScanStart>,
    scanning: bool,
    /// A scan that began after the pod had stopped has come back.
    has_final_scan: bool,
    needs_scan: bool,
}

#[derive(Clone, Copy)]
struct ScanStart {
    at: Time,
    resource_version: u64,
    has_stopped: bool,
}

impl LogTracker {
    pub fn has_scanned(&self) -> bool {
        self.last_scan.is_some()
    }

    /// Returns the job that is due, and when to ask again.
    pub fn poll(&mut self, pod: &Pod, terms: LogTerms, settings: &ShippingSettings, now: Time) -> Decision<LogJob> {
        let (was_keeping, keep) = (self.terms.keep_logs, terms.keep_logs);
        self.checkpoints =
            terms.missing.iter().filter(|name| settings.checkpoint_of(name).is_some()).cloned().collect();
        self.terms = terms;
        if was_keeping && !keep {
            return Decision::request(LogJob::Forget { uid: pod.id.uid.clone(), unlink: true });
        }
        match self.next_scan(pod, now) {
            Some(due) if due <= now => {}
            wake => return Decision { request: None, wake },
        }
        let has_stopped = pod.phase.is_terminal();
        self.last_scan = Some(ScanStart { at: now, resource_version: pod.id.resource_version, has_stopped });
        (self.scanning, self.needs_scan) = (true, false);
        let awaits_records = self.terms.missing.len() > self.checkpoints.len();
        let context = RunContext { pod, terms: &self.terms, settings, records: &self.records, now };
        Decision::request(LogJob::Scan(Box::new(LogScan {
            pod: pod.id.clone(),
            containers: pod.containers.iter().map(|container| (container.name.clone(), container.restarts)).collect(),
            read_tails: awaits_records && has_stopped,
            read_kept_tails: awaits_records,
            hold_open: !self.terms.missing.is_empty() && pod.deletion.is_some() && !has_stopped,
            keep_bytes: keep.then_some(settings.max_kept_bytes),
            runs: self.runs.iter_mut().filter(|_| keep).filter_map(|run| run.retention(&context)).collect(),
        })))
    }

    fn next_scan(&self, pod: &Pod, now: Time) -> Option<Time> {
        if self.scanning || !(self.terms.keep_logs || pod.is_ending()) {
            return None;
        }
        let last = match self.last_scan {
            Some(last) if last.resource_version == pod.id.resource_version && !self.needs_scan => last.at,
            _ => return Some(now),
        };
        let regular = match (pod.deletion.is_some(), pod.phase.is_terminal()) {
            (true, false) => Some(last + WHILE_STOPPING),
            _ if !self.terms.keep_logs => None,
            (true, true) => Some(last + WHILE_DELETED),
            (false, _) => Some(last + WHILE_KEEPING),
        };
        earliest(regular, self.settled_at.iter().map(|(_, at)| *at).filter(|at| *at > last).min())
    }

    pub fn poll_rate(&self, pod: &Pod) -> Option<PollRate> {
        match (pod.deletion.is_some(), pod.phase.is_terminal()) {
            _ if self.checkpoints.iter().all(|name| self.settled_at.iter().any(|(done, _)| done == name)) => None,
            (true, false) => Some(PollRate::Stopping),
            (_, true) => Some(PollRate::Stopped),
            (false, false) => self.terms.keep_logs.then_some(PollRate::Keeping),
        }
    }

    pub fn wanted_files(&self) -> impl Iterator<Item = (u64, Option<u64>)> {
        self.runs.iter().flat_map(TrackedRun::wanted_files)
    }

    /// Returns true if the records call for a new scan.
    pub fn on_records(
        &mut self,
        pod: &Pod,
        shipper: &Consumer,
        container: Box<str>,
        new: ShipperProgress,
        now: Time,
    ) -> bool {
        if pod.containers.iter().all(|known| known.name != container) {
            return false;
        }
        self.records.add(shipper, container, new, now);
        self.needs_scan |= pod.phase.is_terminal();
        pod.phase.is_terminal()
    }

    /// Returns true if the pod's entries have changed.
    pub fn on_checkpoint(
        &mut self,
        pod: &Pod,
        shipper: &Consumer,
        checkpoint: &Checkpoint,
        is_busy: bool,
        now: Time,
    ) -> bool {
        let mut has_changed = false;
        for run in self.runs.iter_mut().filter(|_| self.checkpoints.contains(shipper)) {
            has_changed |= run.on_checkpoint(pod, shipper, checkpoint, is_busy, now);
        }
        self.needs_scan |=
            has_changed && pod.phase.is_terminal() && self.runs.iter().any(TrackedRun::has_outgrown_its_scan);
        has_changed
    }

    pub fn on_scan(&mut self, pod: &Pod, found: Vec<RunLog>, now: Time) {
        let is_final = self.last_scan.is_some_and(|scan| scan.has_stopped);
        (self.scanning, self.has_final_scan) = (false, is_final);
        let is_same = |a: &RunLog, b: &RunLog| (&a.container, a.restart) == (&b.container, b.restart);
        self.runs.retain(|old| old.is_final || found.iter().any(|new| is_same(&old.log, new)));
        for new in found {
            let index = self.runs.iter().position(|old| is_same(&old.log, &new)).unwrap_or_else(|| {
                self.runs.push(TrackedRun::new(&new));
                self.runs.len() - 1
            });
            self.runs[index].update(new, pod, is_final, now);
        }
    }

    /// Brings `undrained` up to date, and returns the shippers that are done.
    /// Acknowledge for them only right after a scan, in case the runtime was still writing at the one before.
    pub fn read_progress(&mut self, pod: &Pod, settings: &ShippingSettings, now: Time) -> Vec<Consumer> {
        let Some(scan) = self.last_scan.filter(|_| pod.phase.is_terminal() && self.has_final_scan) else {
            return vec![];
        };
        let context = RunContext { pod, terms: &self.terms, settings, records: &self.records, now };
        let (mut drained, mut undrained, mut settled_at) = (Vec::new(), Vec::new(), Vec::new());
        for shipper in &self.terms.missing {
            let containers = drain::undrained_containers(pod, &self.runs, |container, run| {
                run.undrained_reason(container, shipper, &context, self.terms.assume_sent_before)
            });
            match settings.checkpoint_of(shipper) {
                _ if !containers.is_empty() => {}
                None => drained.push(shipper.clone()),
                Some(spec) => {
                    let known = self.settled_at.iter().find(|(name, _)| name == shipper);
                    let at = known.map_or(now + spec.settle, |(_, at)| *at);
                    settled_at.push((shipper.clone(), at));
                    drained.extend((at <= scan.at).then(|| shipper.clone()));
                }
            }
            for (container, why) in containers {
                undrained.push(Undrained { consumer: shipper.clone(), container: container.name.clone(), why });
            }
        }
        undrained.truncate(MAX_UNDRAINED);
        (self.undrained, self.settled_at) = (undrained, settled_at);
        drained
    }
}
