//! Schedules scans of a held pod's log files, and finds out when a shipper has drained them.

use std::time::Duration;

use super::{
    checkpoint_polls::PollRate,
    records::PodRecords,
    run::{RunContext, TrackedRun},
};
use crate::{
    config::schema::Config,
    decide::{
        drain::{self, ShipperProgress},
        hold::Hold,
    },
    model::{
        checkpoint::Checkpoint,
        log::{LogJob, LogScan, RunLog},
        missing_ack::Undrained,
        pod::{Pod, Uid},
        state::{Consumer, MAX_UNDRAINED},
        time::{Time, earliest},
    },
};

/// The kubelet removes a deleted pod's logs about a second after it stops.
const WHILE_STOPPING: Duration = Duration::from_millis(250);
const WHILE_DELETED: Duration = Duration::from_secs(1);
/// Often enough to link a rotated file before the kubelet compresses it.
const WHILE_KEEPING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct LogTracker {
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
    pub keeping: bool,
}

#[derive(Clone, Copy)]
struct ScanStart {
    at: Time,
    resource_version: u64,
    has_stopped: bool,
}

/// Ends the tracking, and returns the job that cleans up after it.
pub fn stop(tracker: &mut Option<Box<LogTracker>>, uid: &Uid, dry_run: bool) -> Option<LogJob> {
    tracker.take()?.last_scan?;
    Some(LogJob::Forget { uid: uid.clone(), unlink: !dry_run })
}

/// Returns the job that is due, and when to ask again.
pub fn poll(
    tracker: &mut Option<Box<LogTracker>>,
    pod: &Pod,
    hold: &Hold,
    config: &Config,
    dry_run: bool,
    now: Time,
) -> (Option<LogJob>, Option<Time>) {
    let keep = hold.terms.keep_logs && !dry_run;
    let drain = hold.missing.iter().any(|name| config.is_shipper(name));
    if !keep && !drain {
        return (stop(tracker, &pod.id.uid, dry_run), None);
    }
    let tracker = tracker.get_or_insert_default();
    tracker.checkpoints = hold.missing.iter().filter(|name| config.checkpoint_of(name).is_some()).cloned().collect();
    if std::mem::replace(&mut tracker.keeping, keep) && !keep {
        return (Some(LogJob::Forget { uid: pod.id.uid.clone(), unlink: true }), None);
    }
    match tracker.next_scan(pod, now) {
        Some(due) if due <= now => {}
        later => return (None, later),
    }
    let has_stopped = pod.phase.is_terminal();
    tracker.last_scan = Some(ScanStart { at: now, resource_version: pod.id.resource_version, has_stopped });
    (tracker.scanning, tracker.needs_scan) = (true, false);
    let awaits_records = hold.missing.iter().any(|name| config.sends_records(name));
    let context = RunContext { pod, hold, config, records: &tracker.records, now };
    let scan = LogScan {
        pod: pod.id.clone(),
        containers: pod.containers.iter().map(|container| (container.name.clone(), container.restarts)).collect(),
        read_tails: awaits_records && has_stopped,
        read_kept_tails: awaits_records,
        hold_open: drain && pod.deletion.is_some() && !has_stopped,
        keep_bytes: keep.then_some(config.limits.max_kept_bytes),
        runs: tracker.runs.iter_mut().filter(|_| keep).filter_map(|run| run.retention(&context)).collect(),
    };
    (Some(LogJob::Scan(Box::new(scan))), None)
}

impl LogTracker {
    fn next_scan(&self, pod: &Pod, now: Time) -> Option<Time> {
        if self.scanning || !(self.keeping || pod.terms_are_frozen()) {
            return None;
        }
        let last = match self.last_scan {
            Some(last) if last.resource_version == pod.id.resource_version && !self.needs_scan => last.at,
            _ => return Some(now),
        };
        let regular = match (pod.deletion.is_some(), pod.phase.is_terminal()) {
            (true, false) => Some(last + WHILE_STOPPING),
            _ if !self.keeping => None,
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
            (false, false) => self.keeping.then_some(PollRate::Keeping),
        }
    }

    pub fn wanted_files(&self) -> impl Iterator<Item = (u64, Option<u64>)> {
        self.runs.iter().flat_map(TrackedRun::wanted_files)
    }

    /// Returns whether the records call for a new scan.
    pub fn note_records(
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
        self.records.note(shipper, container, new, now);
        self.needs_scan |= pod.phase.is_terminal();
        pod.phase.is_terminal()
    }

    /// Returns whether the pod's entries have changed.
    pub fn note_checkpoint(
        &mut self,
        pod: &Pod,
        shipper: &Consumer,
        checkpoint: &Checkpoint,
        is_busy: bool,
        now: Time,
    ) -> bool {
        let mut has_changed = false;
        for run in self.runs.iter_mut().filter(|_| self.checkpoints.contains(shipper)) {
            has_changed |= run.note_checkpoint(pod, shipper, checkpoint, is_busy, now);
        }
        self.needs_scan |=
            has_changed && pod.phase.is_terminal() && self.runs.iter().any(TrackedRun::has_outgrown_its_scan);
        has_changed
    }

    pub fn note_scan(&mut self, pod: &Pod, found: Vec<RunLog>, now: Time) {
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
    pub fn judge<'a>(
        &mut self,
        pod: &Pod,
        hold: &'a Hold,
        config: &Config,
        assume_sent_before: Time,
        now: Time,
    ) -> Vec<&'a Consumer> {
        let Some(scan) = self.last_scan.filter(|_| pod.phase.is_terminal() && self.has_final_scan) else {
            return vec![];
        };
        let context = RunContext { pod, hold, config, records: &self.records, now };
        let (mut drained, mut undrained, mut settled_at) = (Vec::new(), Vec::new(), Vec::new());
        for shipper in hold.missing.iter().filter(|name| config.is_shipper(name)) {
            let containers = drain::undrained_containers(pod, &self.runs, |container, run| {
                run.undrained_reason(container, shipper, &context, assume_sent_before)
            });
            match config.checkpoint_of(shipper) {
                _ if !containers.is_empty() => {}
                None => drained.push(shipper),
                Some(spec) => {
                    let known = self.settled_at.iter().find(|(name, _)| name == shipper);
                    let at = known.map_or(now + spec.settle, |(_, at)| *at);
                    settled_at.push((shipper.clone(), at));
                    drained.extend((at <= scan.at).then_some(shipper));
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
