//! The logs of one pod: its runs, and when each shipper is done with them all.

mod acknowledging;
mod runs;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::context::{Effects, Look, PodTerms};
use super::file::{Location, LogFile};
use super::job::{DiskAction, LogJob};
use super::names::{POD_STATE, PodName};
use super::{records::PodRecords, run::Run};
use crate::pod::{Consumer, Container, Pod, Time, Undrained, fingerprint};

/// A log that is so much older than podhold's first look at its pod has been with the shipper for long.
const UNKNOWN_PAST: Duration = Duration::from_secs(600);
/// An offset that is stored late can only make lines arrive twice.
const SAVE_OFFSETS_EVERY: Duration = Duration::from_secs(30);
const SECOND_LOOK: Duration = Duration::from_millis(200);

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
        Self {
            name,
            stored: Stored {
                followed_since: now,
                ..Stored::default()
            },
            live: Live::default(),
        }
    }

    /// Returns true if the change calls for a look at once.
    pub fn update(&mut self, pod: &Pod, now: Time) -> bool {
        let live = &mut self.live;
        let has_changed = live.containers != pod.containers
            || live.is_deleted != pod.deletion.is_some()
            || live.stopped_at.is_some() != pod.phase.is_terminal();
        if has_changed {
            (live.containers, live.is_deleted) = (pod.containers.clone(), pod.deletion.is_some());
            live.stopped_at = pod
                .phase
                .is_terminal()
                .then(|| live.stopped_at.unwrap_or(now));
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
        self.live
            .stopped_at
            .is_some_and(|time| now < time + SECOND_LOOK)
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
        let mut names: Vec<_> = self
            .live
            .containers
            .iter()
            .map(|container| &container.name)
            .chain(of_runs)
            .cloned()
            .collect();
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
                let may_vanish = file.location != Location::Current
                    && file.offers.is_empty()
                    && file.read_at().is_none();
                job.wanted
                    .extend(may_vanish.then_some((file.inode, Some(file.size))));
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
        let is_later =
            |other: &Run| other.container == run.container && other.restart > run.restart;
        let has_current = run
            .files
            .iter()
            .any(|file| file.location == Location::Current);
        let by_status = |container: &Container| match container.restarts.cmp(&run.restart) {
            std::cmp::Ordering::Greater => true,
            _ if self.live.stopped_at.is_some() => !container.is_running || !has_current,
            std::cmp::Ordering::Equal => container.id.is_some() && !container.is_running,
            std::cmp::Ordering::Less => false,
        };
        self.stored.gone_at.is_some()
            || self.stored.runs.iter().any(is_later)
            || self
                .live
                .containers
                .iter()
                .find(|container| container.name == run.container)
                .is_some_and(by_status)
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
                - if self.stored.is_inherited {
                    Duration::ZERO
                } else {
                    UNKNOWN_PAST
                },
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
            run.is_counted
                && files.all(|(index, file)| file.result(run.role(index), terms, look).is_some())
        };
        let has_all_runs =
            self.live.is_final_look && (self.live.unreadable.is_empty() || !self.live.is_held);
        self.live.is_complete =
            (has_all_runs || self.is_let_go()) && self.stored.runs.iter().all(is_finished);
        self.finished_shippers(look)
    }

    /// Returns the action that stores the pod's state, if that is due.
    pub fn save(&mut self, now: Time) -> Option<DiskAction> {
        let of_file = |file: &LogFile| {
            let read = file.sealed_at.map(|_| (file.covered, file.read_at()));
            fingerprint(&(
                file.inode,
                file.covered > 0,
                file.state,
                &file.gaps,
                &file.offers,
                file.checked_until,
                read,
            ))
        };
        let Stored {
            runs,
            gone_at,
            has_lost,
            keep_logs,
            ..
        } = &self.stored;
        let of_runs: Vec<_> = runs
            .iter()
            .map(|run| (run.is_counted, run.worst, &run.id, &run.last_rotated))
            .collect();
        let shape = fingerprint(&(
            of_runs,
            self.files().map(of_file).collect::<Vec<_>>(),
            gone_at,
            has_lost,
            keep_logs,
        ));
        if runs.is_empty()
            || shape == self.live.saved.0 && now < self.live.saved_at + SAVE_OFFSETS_EVERY
        {
            return None;
        }
        let text = serde_json::to_string(self).expect("plain data serializes");
        let saved = std::mem::replace(&mut self.live.saved, (shape, fingerprint(&text)));
        self.live.saved_at = now;
        (saved != self.live.saved).then(|| DiskAction::Save {
            path: self.name.own_path(POD_STATE),
            text,
        })
    }

    pub fn on_save_failed(&mut self) {
        self.live.saved.1 = 0;
    }

    pub fn discard(mut self, out: &mut Effects) {
        self.stored
            .runs
            .iter_mut()
            .flat_map(|run| &mut run.files)
            .for_each(|file| file.discard(out));
        out.actions
            .push(DiskAction::Remove(self.name.own_path(POD_STATE)));
    }
}
