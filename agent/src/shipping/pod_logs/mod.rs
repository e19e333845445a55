//! The logs of one pod: its runs, and when they are polled.

mod acknowledging;
mod note;
mod runs;
mod saving;

use std::time::Duration;

use super::account::LogEvent;
use super::file::{Location, LogFile};
use super::inputs::LogTerms;
use super::job::{FolderQuery, LogJob};
use super::listing::History;
use super::names::PodName;
use super::poll::{Effects, PodTerms, Poll};
use super::records::PodRecords;
use super::retention::Usage;
use super::run::{PodContext, Run};
use super::timing::{POLL_WHILE_BUSY, POLL_WHILE_RESTING, REMEMBERED_FOR};
use crate::pod::{Consumer, Container, LOG_SHIPPERS, Pod, Time, Undrained};
pub use note::PodNote;

pub struct PodLogs {
    pub name: PodName,
    pub note: PodNote,
    pub pod: PodView,
    /// Present once the hold has waited for a shipper, and until it has ended.
    pub hold: Option<Box<Hold>>,
    pub records: PodRecords,
    pub history: History,
    /// It is left out of all jobs before this time.
    pub poll_at: Time,
    pub usage: Usage,
    /// The pod has changed since its folders were last listed.
    has_changed: bool,
    /// When all its folders are next listed, whatever their files do.
    list_at: Time,
    /// The containers whose logs can't be opened.
    unreadable: Vec<Box<str>>,
    saved: note::Saved,
}

/// What comes from the pod, and so is not stored.
#[derive(Default)]
pub struct PodView {
    pub containers: Box<[Container]>,
    pub is_selected: bool,
    pub selected_at: Time,
    pub has_storage_limit: bool,
    /// When this process saw it stop.
    pub stopped_at: Option<Time>,
}

#[derive(Default)]
pub struct Hold {
    pub awaited: Vec<Consumer>,
    pub deadline: Option<Time>,
    pub undrained: Vec<Undrained>,
}

impl PodLogs {
    pub fn new(name: PodName, history: History) -> Self {
        Self {
            name,
            note: PodNote::default(),
            pod: PodView::default(),
            hold: None,
            records: PodRecords::default(),
            history,
            poll_at: Time::default(),
            usage: Usage::default(),
            has_changed: true,
            list_at: Time::default(),
            unreadable: vec![],
            saved: note::Saved::default(),
        }
    }

    /// Returns true if the change calls for a poll at once.
    pub fn update(&mut self, pod: &Pod, now: Time) -> bool {
        let view = &mut self.pod;
        let is_deleted = pod.deletion.is_some();
        let has_stopped = pod.phase.is_terminal();
        if view.containers == pod.containers
            && self.note.is_deleted == is_deleted
            && view.stopped_at.is_some() == has_stopped
        {
            return false;
        }
        view.containers.clone_from(&pod.containers);
        self.note.containers = note::Containers::of(pod);
        self.note.is_deleted = is_deleted;
        view.has_storage_limit = pod.has_storage_limit;
        view.stopped_at = has_stopped.then(|| view.stopped_at.unwrap_or(now));
        self.wake();
        true
    }

    /// Takes the terms of the rule that selects the pod. They name only shippers.
    pub fn select(&mut self, terms: LogTerms) {
        self.note.is_awaited |= !terms.wait_for.is_empty();
        let shippers = if terms.wait_for.is_empty() {
            vec![LOG_SHIPPERS.into()]
        } else {
            terms.wait_for
        };
        let has_new_terms = !self.pod.is_selected
            || self.note.shippers != shippers
            || self.note.keep_logs != terms.keep_logs;
        if has_new_terms || self.awaited() != terms.missing {
            self.poll_at = Time::default();
        }
        self.pod.is_selected = true;
        self.note.shippers = shippers;
        self.note.keep_logs = terms.keep_logs;
        // Why the hold had to wait is needed until its release is stored.
        if terms.missing.is_empty() && (self.hold.is_none() || !terms.has_finalizer) {
            self.hold = None;
            return;
        }
        let hold = self.hold.get_or_insert_default();
        hold.awaited = terms.missing;
        hold.deadline = terms.deadline;
    }

    pub fn deselect(&mut self) {
        if std::mem::take(&mut self.pod.is_selected) {
            self.hold = None;
            self.wake();
        }
    }

    pub fn on_gone(&mut self, now: Time) {
        if self.note.gone_at.is_none() {
            self.note.gone_at = Some(now);
            self.deselect();
            self.wake();
        }
    }

    /// Has its folders listed in the next job.
    pub fn wake(&mut self) {
        self.has_changed = true;
        self.poll_at = Time::default();
    }

    /// Returns true if it has been woken, and nothing can happen to its logs before its next poll.
    pub fn can_wait(&self) -> bool {
        let is_idle = |file: &LogFile| file.open.is_none() && !file.was_unwatched;
        self.poll_at == Time::default() && self.note.gone_at.is_some() && self.files().all(is_idle)
    }

    pub fn awaited(&self) -> &[Consumer] {
        self.hold.as_ref().map_or(&[], |hold| &hold.awaited)
    }

    pub fn files(&self) -> impl Iterator<Item = &LogFile> {
        self.note.runs.iter().flat_map(|run| &run.files)
    }

    fn has_ended(&self) -> bool {
        self.pod.stopped_at.is_some() || self.note.gone_at.is_some()
    }

    /// No rule selects the pod any more, and it runs on.
    fn is_let_go(&self) -> bool {
        !self.pod.is_selected && !self.note.is_deleted && !self.has_ended()
    }

    /// Returns true if nothing is left to keep, to count or to remember.
    pub fn is_over(&self) -> bool {
        !self.has_changed
            && self.files().next().is_none()
            && (self.note.gone_at.is_some() || self.is_let_go())
    }

    /// The kubelet is about to remove its logs.
    fn is_going(&self) -> bool {
        (self.note.is_deleted || self.note.gone_at.is_some())
            && self.files().any(|file| file.removed_at().is_none())
    }

    fn container_names(&self) -> Vec<Box<str>> {
        let mut names: Vec<_> = self
            .pod
            .containers
            .iter()
            .map(|container| container.name.clone())
            .collect();
        for run in &self.note.runs {
            if !names.contains(&run.container) {
                names.push(run.container.clone());
            }
        }
        names
    }

    pub fn runs_of(&self, container: &str) -> impl Iterator<Item = &Run> {
        self.note
            .runs
            .iter()
            .filter(move |run| *run.container == *container)
    }

    /// Returns true while the container is about to start.
    fn expects_log_of(&self, container: &str, now: Time) -> bool {
        // A pod that is stuck for longer shows its start in its status.
        let is_young = now < self.pod.selected_at + REMEMBERED_FOR;
        is_young
            && self.pod.is_selected
            && !self.has_ended()
            && self.runs_of(container).next().is_none()
    }

    pub fn add_to(&mut self, job: &mut LogJob, now: Time) {
        let lists_all = self.has_changed || self.list_at <= now || self.is_going();
        if lists_all {
            self.list_at = now + POLL_WHILE_RESTING;
        }
        self.has_changed = false;
        self.note_ended_runs();
        for container in self.container_names() {
            let files = || self.runs_of(&container).flat_map(|run| &run.files);
            let mut undone = files().filter(|file| file.result().is_none());
            let first_undone = undone.next();
            if !lists_all && first_undone.is_none() && !self.expects_log_of(&container, now) {
                continue;
            }
            let is_only_one = !lists_all && undone.next().is_none();
            let pinned = files().filter(|file| file.is_kept() || file.open.is_some());
            job.folders.push(FolderQuery {
                path: self.name.kubelet_folder(&container),
                known: pinned
                    .flat_map(|file| file.copied_offers().chain([file.id]))
                    .collect(),
                unless_written: match first_undone {
                    Some(file) if is_only_one => Some(file.id),
                    _ => None,
                },
            });
        }
        for run in &self.note.runs {
            for file in &run.files {
                job.files.extend(file.queries(run.has_ended));
                // A shipper that finishes a removed log can forget it before the next poll.
                if file.is_waiting()
                    && file.location != Location::Current
                    && file.offers().is_empty()
                {
                    job.wanted.insert(file.id.inode, Some(file.size));
                }
            }
        }
    }

    /// Returns true if the node has a shipper, or the rule names one that is declared.
    pub fn has_shipper(&self, poll: &Poll) -> bool {
        poll.shipper.is_present || !self.is_built_in(poll)
    }

    fn is_built_in(&self, poll: &Poll) -> bool {
        self.note
            .shippers
            .iter()
            .all(|name| poll.settings.is_built_in(name))
    }

    /// Returns the awaited shippers that are done.
    pub fn observe(&mut self, poll: &Poll, out: &mut Effects) -> Vec<Consumer> {
        if poll.seen.has_lost_events {
            self.mark_unwatched();
        }
        if self.is_let_go() {
            self.let_go(out);
        }
        let containers = self.container_names();
        for container in &containers {
            self.merge(container, poll, out);
        }
        self.history = History::Followed;

        let mut runs = std::mem::take(&mut self.note.runs);
        for run in &mut runs {
            let listing = self.listing_of(&run.container, poll);
            run.observe(
                listing.and_then(|listing| listing.as_deref().ok()),
                self.context(poll),
                out,
            );
        }
        self.note.runs = runs;
        self.forget_earlier_runs();
        if containers
            .iter()
            .any(|container| self.expects_log_of(container, poll.now))
        {
            // So that the scan which finds the new log does not go unseen.
            out.needs.scan = true;
        }
        self.acknowledge(poll, out)
    }

    fn context<'a>(&'a self, poll: &'a Poll) -> PodContext<'a> {
        let terms = PodTerms {
            shippers: &self.note.shippers,
            awaited: self.awaited(),
            keep_logs: self.note.keep_logs,
            has_shipper: self.has_shipper(poll),
            is_built_in: self.is_built_in(poll),
            has_storage_limit: self.pod.has_storage_limit && !self.has_ended(),
            gone_at: self.note.gone_at,
        };
        PodContext {
            name: &self.name,
            records: &self.records,
            terms,
            poll,
        }
    }

    /// Call for a time in which podhold saw no events.
    pub fn mark_unwatched(&mut self) {
        for file in self.note.runs.iter_mut().flat_map(|run| &mut run.files) {
            file.was_unwatched =
                file.result().is_none() && (file.was_unwatched || file.could_be_read());
        }
    }

    /// Call after each poll. Saves the note if that is due, and sets the time of the next poll.
    pub fn finish_poll(&mut self, poll: &Poll, out: &mut Effects) {
        self.note.has_lost |= out
            .events
            .iter()
            .any(|event| matches!(event, LogEvent::Lost(_)));
        self.usage = Usage::of(self.files());
        let save_at = self.save(poll, out);
        let is_stopping = self.note.is_deleted && !self.has_ended();
        if is_stopping {
            out.needs.poll_within(POLL_WHILE_BUSY);
        }
        let is_active = self.has_changed
            || !out.actions.is_empty()
            || is_stopping
            || self.is_going()
            || !self.awaited().is_empty() && self.has_ended()
            || self
                .files()
                .any(|file| file.open.is_some() && file.result().is_none())
            || self
                .pod
                .containers
                .iter()
                .any(|container| self.expects_log_of(&container.name, poll.now));
        self.poll_at = if is_active {
            poll.now
        } else {
            self.rests_until(poll).min(save_at)
        };
    }

    fn rests_until(&self, poll: &Poll) -> Time {
        let mut until = if self.has_ended() {
            Time::MAX
        } else {
            self.list_at
        };
        for run in &self.note.runs {
            for file in &run.files {
                until = until.min(run.expiry_of(file, poll).unwrap_or(self.list_at));
            }
        }
        until
    }

    /// Returns how long the oldest finished log has waited for a shipper.
    pub fn longest_wait(&self, now: Time) -> Duration {
        let waiting = self.files().filter(|file| file.is_waiting());
        let oldest = waiting.filter_map(|file| file.ended_at).min();
        oldest.map_or(Duration::ZERO, |time| now.since(time))
    }

    /// A file that has just been read is among them, since its lines have yet to pass the shipper's filters.
    pub fn ends_of_files_without_result(&self) -> impl Iterator<Item = Time> {
        let undecided = self.files().filter(|file| file.result().is_none());
        undecided.filter_map(|file| file.ended_at)
    }
}
