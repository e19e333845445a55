//! Schedules looks at a held pod's log files, and acknowledges for a shipper once the pod is drained.

use std::time::Duration;

use super::{Action, Engine, LogJob, LogLook, RunPlan, entry::Entry, plan::Plan};
use crate::decide::{
    config::Config,
    drain::{self, Doubt, Progress, RunLog, Undrained},
    hold::{Hold, Standing},
    pod::Uid,
    state::{Consumer, MAX_UNDRAINED},
    time::Time,
};

/// The kubelet removes a deleted pod's logs about a second after it stops.
const WHILE_STOPPING: Duration = Duration::from_millis(250);
const WHILE_DELETED: Duration = Duration::from_secs(1);
/// Often enough to link a rotated file before the kubelet compresses it.
const WHILE_KEEPING: Duration = Duration::from_secs(2);
/// A shipper that opened a file just before its removal needs this long to show it, or it would read it twice.
const OFFER_AFTER: Duration = Duration::from_secs(3);
/// A healthy shipper is done by then, so the usual pod costs no write for the note.
const NOTE_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Logs {
    progress: Vec<(Consumer, Box<str>, Progress)>,
    /// With the time when each was first found only among the kept files.
    runs: Vec<(RunLog, Option<Time>)>,
    undrained: Vec<Undrained>,
    /// When the latest look began, and at which version of the pod.
    looked: Option<(Time, u64)>,
    looking: bool,
    has_news: bool,
    keeping: bool,
}

impl Logs {
    /// Which containers to name on the pod, and from when.
    pub fn note(&self, stopped: Time, ack_timeout: Duration) -> Option<(&[Undrained], Time)> {
        let is_hopeless = self.undrained.iter().any(|undrained| undrained.why != Doubt::LastLineNotSent);
        let due = if is_hopeless { stopped } else { stopped + NOTE_AFTER.min(ack_timeout / 2) };
        (!self.undrained.is_empty()).then_some((&self.undrained, due))
    }
}

fn shippers<'a>(hold: &'a Hold, config: &'a Config) -> impl Iterator<Item = &'a Consumer> {
    hold.missing.iter().filter(|name| config.consumers.get(*name).is_some_and(|spec| spec.record_format.is_some()))
}

impl Engine {
    pub(super) fn recorded(&mut self, consumer: &Consumer, uid: &Uid, container: Box<str>, new: Progress, now: Time) {
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let is_known = entry.pod.containers.iter().any(|known| known.name == container);
        let Some(logs) = entry.logs.as_mut().filter(|_| is_known) else { return };
        match logs.progress.iter_mut().find(|(sender, name, _)| sender == consumer && *name == container) {
            Some((.., progress)) => progress.merge(new),
            None => logs.progress.push((consumer.clone(), container, new)),
        }
        if entry.pod.phase.is_terminal() {
            logs.has_news = true;
            self.review(uid, now);
        }
    }

    /// Judges only from a fresh look, in case the runtime was still writing at the last one.
    pub(super) fn looked(&mut self, uid: &Uid, found: Vec<RunLog>, now: Time) {
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let standing = Plan::of(entry, self.mode, &self.config, now).standing;
        let Some(logs) = entry.logs.as_mut() else { return };
        logs.looking = false;
        // A tail that was read stays true after its file has gone.
        let is_same = |a: &RunLog, b: &RunLog| (&a.container, a.restart) == (&b.container, b.restart);
        logs.runs.retain(|(old, _)| old.tail.is_some() || found.iter().any(|new| is_same(old, new)));
        for new in found {
            let only_kept_since = new.only_kept.then_some(now);
            match logs.runs.iter_mut().find(|(old, _)| is_same(old, &new)) {
                Some(run) => *run = (new, only_kept_since.map(|now| run.1.unwrap_or(now))),
                None => logs.runs.push((new, only_kept_since)),
            }
        }
        let is_current = logs.looked.is_some_and(|(_, version)| version == entry.pod.id.version);
        if let Standing::Held(hold) = standing
            && entry.pod.phase.is_terminal()
            && (is_current || logs.runs.iter().any(|(run, _)| run.tail.is_some()))
        {
            judge(entry, &hold, &self.config, self.started - hold.terms.ack_timeout);
        }
        self.review(uid, now);
    }

    /// After a list: the files kept for any other pod are left over from before.
    pub(super) fn prune_kept_logs(&mut self) {
        if !self.mode.dry_run {
            let keeping = self.uids(|entry| entry.logs.as_ref().is_some_and(|logs| logs.keeping));
            self.outbox.push_back(Action::Logs(LogJob::KeepOnly(keeping)));
        }
    }
}

fn judge(entry: &mut Entry, hold: &Hold, config: &Config, forgiven_before: Time) {
    let Some(logs) = entry.logs.as_mut() else { return };
    let runs: Vec<_> = logs.runs.iter().map(|(run, _)| run.clone()).collect();
    let mut undrained = Vec::new();
    for consumer in shippers(hold, config) {
        let progress = |container: &str| {
            logs.progress
                .iter()
                .find(|(sender, name, _)| sender == consumer && **name == *container)
                .map(|found| &found.2)
        };
        let doubts = drain::doubts(&entry.pod, &runs, progress, forgiven_before);
        if doubts.is_empty() {
            entry.received.push(consumer.clone());
        }
        undrained.extend(doubts.into_iter().map(|(container, why)| Undrained {
            consumer: consumer.clone(),
            container: container.name.clone(),
            why,
        }));
    }
    undrained.truncate(MAX_UNDRAINED);
    logs.undrained = undrained;
}

/// Returns the job that is due, and when to ask again.
pub fn tend(
    entry: &mut Entry,
    standing: &Standing,
    config: &Config,
    dry_run: bool,
    now: Time,
) -> (Option<LogJob>, Option<Time>) {
    let pod = &entry.pod;
    let hold = if let Standing::Held(hold) = standing { Some(hold) } else { None };
    let keep = hold.is_some_and(|hold| hold.terms.keep_logs) && !dry_run;
    let drain = hold.is_some_and(|hold| shippers(hold, config).next().is_some());
    if !keep && !drain {
        let has_looked = entry.logs.take().is_some_and(|logs| logs.looked.is_some());
        return (has_looked.then(|| LogJob::Forget { uid: pod.id.uid.clone(), unlink: !dry_run }), None);
    }
    let logs = entry.logs.get_or_insert_default();
    if std::mem::replace(&mut logs.keeping, keep) && !keep {
        return (Some(LogJob::Forget { uid: pod.id.uid.clone(), unlink: true }), None);
    }
    if logs.looking || !(keep || pod.terms_are_frozen()) {
        return (None, None);
    }
    let period = match (pod.deletion.is_some(), pod.phase.is_terminal()) {
        (true, false) => Some(WHILE_STOPPING),
        (true, true) => keep.then_some(WHILE_DELETED),
        (false, _) => keep.then_some(WHILE_KEEPING),
    };
    if let Some((last, version)) = logs.looked
        && version == pod.id.version
        && !logs.has_news
        && period.is_none_or(|period| now < last + period)
    {
        return (None, period.map(|period| last + period));
    }
    (logs.looked, logs.looking, logs.has_news) = (Some((now, pod.id.version)), true, false);

    let plan_run = |(run, only_kept_since): &(RunLog, Option<Time>)| {
        let container = pod.containers.iter().find(|container| container.name == run.container)?;
        let is_reading = |shipper: &Consumer| {
            let mut progress =
                logs.progress.iter().filter(|(sender, name, _)| sender == shipper && *name == run.container);
            progress.any(|(.., progress)| progress.shows_any_of(container, run.restart))
        };
        // A shipper that sends no records can show no sign of reading, so its files are always offered.
        let has_shippers = hold?
            .terms
            .wait_for
            .iter()
            .any(|name| config.consumers.get(name).is_some_and(|spec| spec.record_format.is_some()));
        let is_read = has_shippers && shippers(hold?, config).all(is_reading);
        let is_due = !is_read && only_kept_since.is_some_and(|since| since + OFFER_AFTER <= now);
        let offer_as = container.id_of(run.restart).filter(|_| is_due).map(Into::into);
        Some(RunPlan { container: run.container.clone(), restart: run.restart, is_read, offer_as })
    };
    let look = LogLook {
        pod: pod.id.clone(),
        containers: pod.containers.iter().map(|container| (container.name.clone(), container.restarts)).collect(),
        read_tails: drain && pod.phase.is_terminal(),
        hold_open: drain && pod.deletion.is_some() && !pod.phase.is_terminal(),
        keep_bytes: keep.then_some(config.limits.max_kept_bytes),
        runs: logs.runs.iter().filter(|_| keep).filter_map(plan_run).collect(),
    };
    (Some(LogJob::Look(Box::new(look))), None)
}
