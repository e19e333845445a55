//! Schedules scans of a held pod's log files, and finds out when a shipper has drained them.

use std::time::Duration;

use crate::{
    config::schema::Config,
    decide::{
        drain::{self, ShipperProgress},
        hold::Hold,
        retention,
    },
    model::{
        log::{LogJob, LogScan, RunLog, RunRetention},
        pod::{Pod, Uid},
        state::{Consumer, MAX_UNDRAINED, Undrained, UndrainedReason},
        time::Time,
    },
};

/// The kubelet removes a deleted pod's logs about a second after it stops.
const WHILE_STOPPING: Duration = Duration::from_millis(250);
const WHILE_DELETED: Duration = Duration::from_secs(1);
/// Often enough to link a rotated file before the kubelet compresses it.
const WHILE_KEEPING: Duration = Duration::from_secs(2);
/// A healthy shipper is done by then, so the usual pod costs no write for the note.
const NOTE_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct LogTracker {
    /// By shipper and container.
    progress: Vec<(Consumer, Box<str>, ShipperProgress)>,
    /// With the time when each was first found only among the kept files.
    runs: Vec<(RunLog, Option<Time>)>,
    undrained: Vec<Undrained>,
    /// When the latest scan began, and at which resourceVersion of the pod.
    last_scan: Option<(Time, u64)>,
    scanning: bool,
    has_new_records: bool,
    pub keeping: bool,
}

fn is_shipper(name: &Consumer, config: &Config) -> bool {
    config.consumers.get(name).is_some_and(|spec| spec.record_format.is_some())
}

fn awaited_shippers<'a>(hold: &'a Hold, config: &'a Config) -> impl Iterator<Item = &'a Consumer> {
    hold.missing.iter().filter(|name| is_shipper(name, config))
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
    let drain = awaited_shippers(hold, config).next().is_some();
    if !keep && !drain {
        return (stop(tracker, &pod.id.uid, dry_run), None);
    }
    let tracker = tracker.get_or_insert_default();
    if std::mem::replace(&mut tracker.keeping, keep) && !keep {
        return (Some(LogJob::Forget { uid: pod.id.uid.clone(), unlink: true }), None);
    }
    match tracker.next_scan(pod, now) {
        Some(due) if due <= now => {}
        later => return (None, later),
    }
    (tracker.last_scan, tracker.scanning, tracker.has_new_records) =
        (Some((now, pod.id.resource_version)), true, false);
    let scan = LogScan {
        pod: pod.id.clone(),
        containers: pod.containers.iter().map(|container| (container.name.clone(), container.restarts)).collect(),
        read_tails: drain && pod.phase.is_terminal(),
        hold_open: drain && pod.deletion.is_some() && !pod.phase.is_terminal(),
        keep_bytes: keep.then_some(config.limits.max_kept_bytes),
        runs: if keep { tracker.retention(pod, hold, config, now) } else { vec![] },
    };
    (Some(LogJob::Scan(Box::new(scan))), None)
}

impl LogTracker {
    fn next_scan(&self, pod: &Pod, now: Time) -> Option<Time> {
        if self.scanning || !(self.keeping || pod.terms_are_frozen()) {
            return None;
        }
        let last = match self.last_scan {
            Some((last, seen)) if seen == pod.id.resource_version && !self.has_new_records => last,
            _ => return Some(now),
        };
        match (pod.deletion.is_some(), pod.phase.is_terminal()) {
            (true, false) => Some(last + WHILE_STOPPING),
            _ if !self.keeping => None,
            (true, true) => Some(last + WHILE_DELETED),
            (false, _) => Some(last + WHILE_KEEPING),
        }
    }

    fn progress_of(&self, shipper: &Consumer, container: &str) -> Option<&ShipperProgress> {
        let found = self.progress.iter().find(|(sender, name, _)| sender == shipper && **name == *container);
        found.map(|(.., progress)| progress)
    }

    fn retention(&self, pod: &Pod, hold: &Hold, config: &Config, now: Time) -> Vec<RunRetention> {
        // A shipper that sends no records can show no sign of reading, so its files are always offered.
        let has_shippers = hold.terms.wait_for.iter().any(|name| is_shipper(name, config));
        let of_run = |(run, only_kept_since): &(RunLog, Option<Time>)| {
            let container = pod.containers.iter().find(|container| container.name == run.container)?;
            let is_reading = |shipper| {
                self.progress_of(shipper, &run.container).is_some_and(|seen| seen.shows_any_of(container, run.restart))
            };
            let is_read = has_shippers && awaited_shippers(hold, config).all(is_reading);
            let is_due = retention::is_offer_due(is_read, *only_kept_since, now);
            let offer_as = container.id_of(run.restart).filter(|_| is_due).map(Into::into);
            Some(RunRetention { container: run.container.clone(), restart: run.restart, is_read, offer_as })
        };
        self.runs.iter().filter_map(of_run).collect()
    }

    /// Returns whether the records call for a new scan.
    pub fn note_records(&mut self, pod: &Pod, shipper: &Consumer, container: Box<str>, new: ShipperProgress) -> bool {
        if pod.containers.iter().all(|known| known.name != container) {
            return false;
        }
        match self.progress.iter_mut().find(|(sender, name, _)| sender == shipper && *name == container) {
            Some((.., progress)) => progress.merge(new),
            None => self.progress.push((shipper.clone(), container, new)),
        }
        self.has_new_records |= pod.phase.is_terminal();
        pod.phase.is_terminal()
    }

    pub fn note_scan(&mut self, found: Vec<RunLog>, now: Time) {
        self.scanning = false;
        // A tail that was read stays true after its file has gone.
        let is_same = |a: &RunLog, b: &RunLog| (&a.container, a.restart) == (&b.container, b.restart);
        self.runs.retain(|(old, _)| old.tail.is_some() || found.iter().any(|new| is_same(old, new)));
        for new in found {
            let only_kept_since = new.only_kept.then_some(now);
            match self.runs.iter_mut().find(|(old, _)| is_same(old, &new)) {
                Some(run) => *run = (new, only_kept_since.map(|now| run.1.unwrap_or(now))),
                None => self.runs.push((new, only_kept_since)),
            }
        }
    }

    /// Call it only right after a scan, in case the runtime was still writing at the one before.
    pub fn drained_shippers<'a>(
        &mut self,
        pod: &Pod,
        hold: &'a Hold,
        config: &'a Config,
        assume_sent_before: Time,
    ) -> Vec<&'a Consumer> {
        let is_current = self.last_scan.is_some_and(|(_, seen)| seen == pod.id.resource_version);
        if !pod.phase.is_terminal() || !is_current && self.runs.iter().all(|(run, _)| run.tail.is_none()) {
            return vec![];
        }
        let runs: Vec<_> = self.runs.iter().map(|(run, _)| run.clone()).collect();
        let (mut drained, mut undrained) = (Vec::new(), Vec::new());
        for shipper in awaited_shippers(hold, config) {
            let progress = |container: &str| self.progress_of(shipper, container);
            let containers = drain::undrained_containers(pod, &runs, progress, assume_sent_before);
            if containers.is_empty() {
                drained.push(shipper);
            }
            for (container, why) in containers {
                undrained.push(Undrained { consumer: shipper.clone(), container: container.name.clone(), why });
            }
        }
        undrained.truncate(MAX_UNDRAINED);
        self.undrained = undrained;
        drained
    }

    /// Which containers to name on the pod, and from when.
    pub fn undrained_note(&self, stopped: Time, ack_timeout: Duration) -> Option<(&[Undrained], Time)> {
        let cannot_drain = self.undrained.iter().any(|undrained| undrained.why != UndrainedReason::LastLineNotSent);
        let due = if cannot_drain { stopped } else { stopped + NOTE_AFTER.min(ack_timeout / 2) };
        (!self.undrained.is_empty()).then_some((&self.undrained, due))
    }
}
