//! The logs of one pod: its runs, and when each shipper is done with them all.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::account::{LogResult, LossReason};
use super::context::{Effects, Look, PodTerms};
use super::file::{BLIND_WAIT, FileState, Location, LogFile};
use super::inputs::ShipperKind;
use super::job::{DiskAction, LogJob};
use super::names::{KubeletFile, POD_STATE, PodName};
use super::tailing::SLOWEST_SCAN;
use super::{listing::Entry, records::PodRecords, run::Run};
use crate::pod::{
    Consumer, Container, MAX_POD_CONTAINERS, MAX_UNDRAINED, Pod, Time, Undrained, UndrainedReason, earliest,
    fingerprint,
};

/// A log that is so much older than podhold's first look at its pod has been with the shipper for long.
const UNKNOWN_PAST: Duration = Duration::from_secs(600);
/// An offset that is stored late can only make lines arrive twice.
const SAVE_OFFSETS_EVERY: Duration = Duration::from_secs(30);
const SECOND_LOOK: Duration = Duration::from_millis(200);
/// Of a container whose earlier runs were never seen, so many are reported.
const MAX_MISSING_RUNS: u32 = 16;

/// It is stored beside the kept files, so a new field needs a default.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodLogs {
    pub name: PodName,
    #[serde(flatten)]
    pub stored: Stored,
    #[serde(skip)]
    pub live: Live,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stored {
    pub owner: Option<Box<str>>,
    /// The consumers whose reading counts. Never empty.
    pub shippers: Vec<Consumer>,
    pub keep_logs: bool,
    pub followed_since: Time,
    /// The pod was there before podhold, or before the node's shipper.
    pub is_inherited: bool,
    pub gone_at: Option<Time>,
    pub has_lost: bool,
    pub runs: Vec<Run>,
}

/// What comes from the pod and from this process, and so is not stored.
#[derive(Default)]
pub struct Live {
    pub is_held: bool,
    /// The shippers that the hold waits for.
    pub awaited: Vec<Consumer>,
    pub containers: Box<[Container]>,
    pub is_deleted: bool,
    pub stopped_at: Option<Time>,
    /// The job under way began after the pod had stopped or gone.
    is_final_look: bool,
    pub is_in_job: bool,
    pub was_observed: bool,
    /// The containers whose folders can't be read.
    unreadable: Vec<Box<str>>,
    is_complete: bool,
    pub records: PodRecords,
    pub undrained: Vec<Undrained>,
    /// When the next shipper's settling ends.
    pub wake: Option<Time>,
    /// Hashes of what was last stored: of what must not be stored late, and of all.
    saved: (u64, u64),
    saved_at: Time,
}

impl PodLogs {
    pub fn new(name: PodName, now: Time) -> Self {
        Self { name, stored: Stored { followed_since: now, ..Stored::default() }, live: Live::default() }
    }

    /// Returns true if the change calls for a look at once.
    pub fn update(&mut self, pod: &Pod, now: Time) -> bool {
        let live = &mut self.live;
        let has_changed = live.containers != pod.containers
            || live.is_deleted != pod.deletion.is_some()
            || live.stopped_at.is_some() != pod.phase.is_terminal();
        if has_changed {
            (live.containers, live.is_deleted) = (pod.containers.clone(), pod.deletion.is_some());
            live.stopped_at = pod.phase.is_terminal().then(|| live.stopped_at.unwrap_or(now));
            live.is_complete = false;
        }
        has_changed
    }

    pub fn files(&self) -> impl Iterator<Item = &LogFile> {
        self.stored.runs.iter().flat_map(|run| &run.files)
    }

    fn has_ended(&self) -> bool {
        self.live.stopped_at.is_some() || self.stored.gone_at.is_some()
    }

    /// A run that is first seen after the pod's stop has its last line read only at a second look.
    pub fn has_just_stopped(&self, now: Time) -> bool {
        self.live.stopped_at.is_some_and(|time| now < time + SECOND_LOOK)
            && self.files().any(|file| file.tail.is_none())
    }

    /// The hold was cancelled, or ended by hand, and the pod runs on.
    fn is_let_go(&self) -> bool {
        !self.live.is_held && !self.live.is_deleted && !self.has_ended()
    }

    /// Nothing on the disk can matter any more.
    pub fn is_idle(&self) -> bool {
        self.live.is_complete && self.live.awaited.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.live.is_complete && !self.live.is_held
    }

    fn container_names(&self) -> Vec<Box<str>> {
        let of_runs = self.stored.runs.iter().map(|run| &run.container);
        let mut names: Vec<_> =
            self.live.containers.iter().map(|container| &container.name).chain(of_runs).cloned().collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn add_to(&mut self, job: &mut LogJob) {
        (self.live.is_in_job, self.live.is_final_look) = (true, self.has_ended());
        for name in self.container_names().iter().filter(|_| !self.is_let_go()) {
            job.folders.push(self.name.kubelet_folder(name));
        }
        self.note_ended_runs();
        for run in &self.stored.runs {
            for file in &run.files {
                job.files.push(file.query(run.has_ended));
                job.actions.extend(file.offer_actions());
                // A shipper that finishes a removed log can forget it before the next look.
                let may_vanish =
                    file.location != Location::Current && file.offers.is_empty() && file.read_at().is_none();
                job.wanted.extend(may_vanish.then_some((file.inode, Some(file.size))));
            }
        }
    }

    fn note_ended_runs(&mut self) {
        for index in 0..self.stored.runs.len() {
            self.stored.runs[index].has_ended |= self.has_run_ended(&self.stored.runs[index]);
        }
    }

    /// Returns true while a container is about to start.
    pub fn expects_a_log(&self, now: Time) -> bool {
        let has_no_run = |container: &Container| self.latest_run(&container.name).is_none();
        !self.has_ended()
            && now < self.stored.followed_since + UNKNOWN_PAST
            && self.live.containers.iter().any(has_no_run)
    }

    fn has_run_ended(&self, run: &Run) -> bool {
        let is_later = |other: &Run| other.container == run.container && other.restart > run.restart;
        let has_current = run.files.iter().any(|file| file.location == Location::Current);
        let by_status = |container: &Container| match container.restarts.cmp(&run.restart) {
            std::cmp::Ordering::Greater => true,
            _ if self.live.stopped_at.is_some() => !container.is_running || !has_current,
            std::cmp::Ordering::Equal => container.id.is_some() && !container.is_running,
            std::cmp::Ordering::Less => false,
        };
        self.stored.gone_at.is_some()
            || self.stored.runs.iter().any(is_later)
            || self.live.containers.iter().find(|container| container.name == run.container).is_some_and(by_status)
    }

    /// Returns the awaited shippers that are done.
    pub fn observe(&mut self, look: &Look, out: &mut Effects) -> Vec<Consumer> {
        let shippers = self.stored.shippers.clone();
        let terms = PodTerms {
            shippers: &shippers,
            keep_logs: self.stored.keep_logs,
            is_held: self.live.is_held,
            has_stopped: self.live.stopped_at.is_some(),
            gone_at: self.stored.gone_at,
            known_since: self.stored.followed_since
                - if self.stored.is_inherited { Duration::ZERO } else { UNKNOWN_PAST },
        };
        self.live.unreadable.clear();
        for container in self.container_names() {
            self.merge(&container, terms, look, out);
        }
        if self.live.is_final_look {
            self.note_ended_runs();
            self.account_for_unseen(out);
        }
        self.skip_by_siblings(look);
        for run in &mut self.stored.runs {
            run.observe(&self.name, terms, &self.live.records, look, out);
        }
        self.forget_earlier_runs();
        let is_finished = |run: &Run| {
            let mut files = run.files.iter().enumerate();
            run.is_counted && files.all(|(index, file)| file.result(run.role(index), terms, look).is_some())
        };
        let has_all_runs = self.live.is_final_look && (self.live.unreadable.is_empty() || !self.live.is_held);
        self.live.is_complete = (has_all_runs || self.is_let_go()) && self.stored.runs.iter().all(is_finished);
        self.finished_shippers(look)
    }

    fn merge(&mut self, container: &str, terms: PodTerms, look: &Look, out: &mut Effects) {
        let folder = self.name.kubelet_folder(container);
        let names = match look.seen.folders.get(&folder) {
            Some(Some(names)) => &names[..],
            Some(None) => return self.live.unreadable.push(container.into()),
            None if self.is_let_go() => return self.let_go(container, look, out),
            None => return,
        };
        let offers: Vec<_> =
            self.files().flat_map(|file| &file.offers).filter_map(|path| path.strip_prefix(&folder)).collect();
        let is_offer = |name: &str| offers.iter().any(|path| path.strip_prefix('/') == Some(name));
        let mut entries: Vec<_> = (names.iter().filter(|(name, _)| !is_offer(name)))
            .filter_map(|(name, inode)| Some(Entry { name, inode: *inode, parsed: KubeletFile::parse(name)? }))
            .collect();
        entries.sort_by_key(|entry| (entry.parsed.restart, entry.parsed.rotated.is_none(), entry.parsed.rotated));
        for entry in &entries {
            self.add_run(container, entry.parsed.restart, out);
        }
        let status = self.live.containers.iter().find(|status| *status.name == *container);
        for run in self.stored.runs.iter_mut().filter(|run| *run.container == *container) {
            run.id = run.id.take().or_else(|| status?.id_of(run.restart).map(Into::into));
            let own: Vec<_> = entries.iter().filter(|entry| entry.parsed.restart == run.restart).copied().collect();
            run.merge(&folder, &own, terms, look, out);
            let is_listed = |path: &str| names.iter().any(|(name, _)| path.rsplit('/').next() == Some(name));
            run.files
                .iter_mut()
                .filter(|file| !file.offers.is_empty())
                .for_each(|file| file.check_offers(is_listed, look, out));
        }
    }

    fn latest_run(&self, container: &str) -> Option<&Run> {
        self.stored.runs.iter().filter(|run| *run.container == *container).max_by_key(|run| run.restart)
    }

    fn add_run(&mut self, container: &str, restart: u32, out: &mut Effects) {
        if self.stored.runs.iter().any(|run| *run.container == *container && run.restart == restart) {
            return;
        }
        let next = self.latest_run(container).map(|run| run.restart.saturating_add(1));
        let first_unseen = next.unwrap_or(if self.stored.is_inherited { restart } else { 0 });
        for unseen in first_unseen.max(restart.saturating_sub(MAX_MISSING_RUNS))..restart {
            Run::new(container, unseen).report_loss(None, LossReason::Missing, out);
        }
        self.stored.runs.push(Run::new(container, restart));
    }

    /// What the shipper can get by itself is no longer podhold's concern.
    fn let_go(&mut self, container: &str, look: &Look, out: &mut Effects) {
        for run in self.stored.runs.iter_mut().filter(|run| *run.container == *container) {
            for mut file in run.files.extract_if(.., |file| file.location == Location::Current && file.gaps.is_empty())
            {
                file.discard(out);
                run.is_counted = true;
            }
            run.files.iter_mut().for_each(|file| file.check_offers(|_| false, look, out));
        }
    }

    /// Accounts for each container that ran, by its status, and whose log podhold has not seen.
    fn account_for_unseen(&mut self, out: &mut Effects) {
        for container in self.live.containers.clone() {
            let Some(id) = container.id.as_ref().or(container.previous_id.as_ref()) else { continue };
            let is_unreadable = self.live.unreadable.contains(&container.name);
            // The status of an evicted pod can count a restart that never was.
            let is_earlier =
                |run: &Run| run.restart < container.restarts && run.id.as_ref().is_some_and(|own| own != id);
            if !self.latest_run(&container.name).is_none_or(is_earlier) || is_unreadable && self.live.is_held {
                continue;
            }
            let mut run =
                Run { id: Some(id.clone()), has_ended: true, ..Run::new(&container.name, container.restarts) };
            if is_unreadable || self.stored.is_inherited {
                run.count(LogResult::Unverified, out);
            } else {
                run.report_loss(None, LossReason::Missing, out);
            }
            self.stored.runs.push(run);
        }
    }

    /// A shipper that goes by the list of pods opens no probe. But it finds all of a pod's logs at about the same time.
    fn skip_by_siblings(&mut self, look: &Look) {
        if look.signs.scanned_at.is_some() || self.stored.gone_at.is_some() {
            return;
        }
        let found_at = self.files().filter_map(LogFile::read_at).filter(|time| *time > look.signs.started).min();
        for file in self.stored.runs.iter_mut().filter(|run| !run.is_wanted).flat_map(|run| &mut run.files) {
            let is_untouched = !file.tailing.is_touched && !file.tailing.is_blind && file.progress.is_empty();
            let shown_since = file.tailing.visible_since().filter(|_| file.location == Location::Current);
            let is_passed_over = found_at
                .zip(shown_since)
                .is_some_and(|(found, shown)| shown <= found && found + SLOWEST_SCAN <= look.now);
            if is_untouched && is_passed_over && file.sealed_at.is_some() && file.state == FileState::Waiting {
                file.state = FileState::Skipped;
            }
        }
    }

    /// The latest run of each container stays, so that a gap before the next one shows.
    fn forget_earlier_runs(&mut self) {
        let is_needed = |run: &Run| {
            !run.is_counted
                || !run.files.is_empty()
                || self.latest_run(&run.container).is_some_and(|latest| latest.restart == run.restart)
        };
        let mut needed = self.stored.runs.iter().map(is_needed).collect::<Vec<_>>().into_iter();
        self.stored.runs.retain(|_| needed.next() == Some(true));
    }

    fn finished_shippers(&mut self, look: &Look) -> Vec<Consumer> {
        let Some(stopped_at) = self.live.stopped_at.filter(|_| self.live.is_final_look) else { return vec![] };
        let (mut finished, mut undrained, mut wake) = (vec![], vec![], None);
        for shipper in &self.live.awaited {
            let (kind, mut done_at, before) = (look.settings.kind_of(shipper), Time::default(), undrained.len());
            for container in &self.live.containers {
                // There may be more containers, of which podhold knows nothing.
                let is_unreadable =
                    self.live.unreadable.contains(&container.name) || self.live.containers.len() >= MAX_POD_CONTAINERS;
                let mut runs = self.stored.runs.iter().filter(|run| run.container == container.name);
                let result = match is_unreadable {
                    true if *kind == ShipperKind::BuiltIn && stopped_at + BLIND_WAIT <= look.now => Ok(done_at),
                    true => Err(UndrainedReason::LogUnreadable),
                    false => runs.try_fold(done_at, |latest, run| match run.done_at(shipper, look) {
                        _ if !run.has_ended => Err(UndrainedReason::StillRunning),
                        _ if !run.opening.is_empty() => Err(UndrainedReason::NotReadToEnd),
                        Ok(time) => Ok(latest.max(time)),
                        Err(file) => Err(reason_for(file, shipper, kind)),
                    }),
                };
                match result {
                    Ok(time) => done_at = time,
                    Err(why) => {
                        undrained.push(Undrained { consumer: shipper.clone(), container: container.name.clone(), why })
                    }
                }
            }
            if undrained.len() == before && done_at <= look.now {
                finished.push(shipper.clone());
            } else if undrained.len() == before {
                wake = earliest(wake, Some(done_at));
            }
        }
        undrained.truncate(MAX_UNDRAINED);
        self.live.awaited.retain(|shipper| !finished.contains(shipper));
        (self.live.undrained, self.live.wake) = (undrained, wake);
        finished
    }

    /// Returns the action that stores the pod's state, if that is due.
    pub fn save(&mut self, now: Time) -> Option<DiskAction> {
        let of_file = |file: &LogFile| {
            let read = file.sealed_at.map(|_| (file.covered, file.read_at()));
            fingerprint(&(file.inode, file.state, &file.gaps, &file.offers, file.checked_until, read))
        };
        let Stored { runs, gone_at, has_lost, keep_logs, .. } = &self.stored;
        let of_runs: Vec<_> = runs.iter().map(|run| (run.is_counted, run.worst, &run.id, &run.last_rotated)).collect();
        let shape =
            fingerprint(&(of_runs, self.files().map(of_file).collect::<Vec<_>>(), gone_at, has_lost, keep_logs));
        if runs.is_empty() || shape == self.live.saved.0 && now < self.live.saved_at + SAVE_OFFSETS_EVERY {
            return None;
        }
        let text = serde_json::to_string(self).expect("plain data serializes");
        let saved = std::mem::replace(&mut self.live.saved, (shape, fingerprint(&text)));
        self.live.saved_at = now;
        (saved != self.live.saved).then(|| DiskAction::Save { path: self.name.own_path(POD_STATE), text })
    }

    pub fn on_save_failed(&mut self) {
        self.live.saved.1 = 0;
    }

    pub fn discard(mut self, out: &mut Effects) {
        self.stored.runs.iter_mut().flat_map(|run| &mut run.files).for_each(|file| file.discard(out));
        out.actions.push(DiskAction::Remove(self.name.own_path(POD_STATE)));
    }
}

fn reason_for(file: &LogFile, shipper: &Consumer, kind: &ShipperKind) -> UndrainedReason {
    let has_entry = file.progress.contains_key(shipper);
    match kind {
        ShipperKind::Records if file.tail.as_ref().is_some_and(|tail| tail.is_unreadable()) => {
            UndrainedReason::LogUnreadable
        }
        ShipperKind::Records => UndrainedReason::LastLineNotSent,
        ShipperKind::Checkpoint(_) if !has_entry => UndrainedReason::NotInCheckpoint,
        ShipperKind::BuiltIn if !has_entry && !file.is_open() => UndrainedReason::NotOpened,
        _ => UndrainedReason::NotReadToEnd,
    }
}
