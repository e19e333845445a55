//! Keeps a pod's list of runs in step with the kubelet's folders, and accounts for the runs that it never saw.

use std::cmp::Ordering;

use super::PodLogs;
use crate::pod::Container;
use crate::shipping::account::{Doubt, LogEvent, LossReason};
use crate::shipping::file::Location;
use crate::shipping::job::{DiskAction, FileId, Listing};
use crate::shipping::listing::{Entry, History, RunListing};
use crate::shipping::names::KubeletFile;
use crate::shipping::poll::{Effects, Poll};
use crate::shipping::run::Run;

/// Of a container whose earlier runs were never seen, so many are reported.
const MAX_MISSING_RUNS: u32 = 16;

impl PodLogs {
    pub(super) fn listing_of<'a>(&self, container: &str, poll: &Poll<'a>) -> Option<&'a Listing> {
        if poll.seen.folders.is_empty() {
            return None;
        }
        poll.seen.folders.get(&self.name.kubelet_folder(container))
    }

    pub(super) fn merge(&mut self, container: &str, poll: &Poll, out: &mut Effects) {
        let Some(listing) = self.listing_of(container, poll) else {
            return;
        };
        let was_unreadable = self.unreadable.iter().any(|name| **name == *container);
        self.unreadable.retain(|name| **name != *container);
        match listing {
            Ok(names) => self.merge_files(container, names, poll, out),
            Err(reason) => {
                self.unreadable.push(container.into());
                if !was_unreadable {
                    out.events.push(LogEvent::Unreadable(*reason));
                }
                if self.note.gone_at.is_some() {
                    self.merge_files(container, &[], poll, out);
                }
            }
        }
        if !self.has_changed && !self.is_let_go() {
            self.account_for_unseen(container, poll, out);
        }
    }

    fn merge_files(
        &mut self,
        container: &str,
        names: &[(String, FileId)],
        poll: &Poll,
        out: &mut Effects,
    ) {
        let mut entries = vec![];
        for (name, id) in names {
            let mut offers = self
                .runs_of(container)
                .flat_map(|run| &run.files)
                .flat_map(|file| file.offers());
            let is_offer = offers.any(|offer| offer.path.rsplit('/').next() == Some(name));
            if !is_offer && let Some(name) = KubeletFile::parse(name) {
                entries.push(Entry { id: *id, name });
            }
        }
        if self.is_let_go() {
            // The listing has opened them.
            out.actions
                .extend(entries.iter().map(|entry| DiskAction::Close(entry.id)));
            return;
        }
        entries.sort_unstable_by_key(|entry| {
            (
                entry.name.restart,
                entry.name.rotated.is_none(),
                entry.name.rotated,
            )
        });
        for entry in &entries {
            self.add_run(container, entry.name.restart, poll, out);
        }
        if !self.has_changed {
            self.note_ended_runs();
        }
        let status = self
            .pod
            .containers
            .iter()
            .find(|status| *status.name == *container);
        for run in self
            .note
            .runs
            .iter_mut()
            .filter(|run| *run.container == *container)
        {
            if run.id.is_none() {
                run.id = status
                    .and_then(|status| status.id_of(run.restart))
                    .map(Into::into);
            }
            let status = status.filter(|status| status.restarts == run.restart);
            let own: Vec<_> = entries
                .iter()
                .filter(|entry| entry.name.restart == run.restart)
                .copied()
                .collect();
            if let History::Selected { ack_timeout } = self.history
                && run.has_ended
                && let Some(last) = own.last().and_then(|entry| poll.seen.files.get(&entry.id))
            {
                // A log can have been silent for long before its container ended.
                let finished_at = status.and_then(|status| status.finished_at);
                let ended_at = poll.time_of(finished_at.unwrap_or_default().max(last.modified));
                run.is_counted = ended_at + ack_timeout < poll.now;
            }
            let listing = RunListing {
                entries: own,
                has_compressed: names
                    .iter()
                    .any(|(name, _)| KubeletFile::is_compressed(name, run.restart)),
                started_at: status.and_then(|status| status.started_at),
            };
            run.merge(listing, self.history, poll);
        }
    }

    fn latest_run(&self, container: &str) -> Option<&Run> {
        self.runs_of(container).max_by_key(|run| run.restart)
    }

    fn push_run(&mut self, run: Run) {
        self.note.runs.reserve_exact(1);
        self.note.runs.push(run);
    }

    /// Adds the run if it is new. Any between it and the one before came and went unseen.
    fn add_run(&mut self, container: &str, restart: u32, poll: &Poll, out: &mut Effects) {
        if self.runs_of(container).any(|run| run.restart == restart) {
            return;
        }
        let first_unseen = match (self.latest_run(container), self.history) {
            (Some(latest), _) => latest.restart.saturating_add(1),
            (None, History::Selected { .. } | History::Restored) => restart,
            (None, History::Followed) => 0,
        };
        for unseen in first_unseen.max(restart.saturating_sub(MAX_MISSING_RUNS))..restart {
            Run::new(container, unseen).lose(
                None,
                LossReason::Missing,
                self.has_shipper(poll),
                out,
            );
        }
        self.push_run(Run::new(container, restart));
    }

    /// Accounts for a container that ran and ended, by its status, and whose log podhold has not seen.
    fn account_for_unseen(&mut self, container: &str, poll: &Poll, out: &mut Effects) {
        let Some(status) = self
            .pod
            .containers
            .iter()
            .find(|status| *status.name == *container)
        else {
            return;
        };
        let Some(id) = status.id.as_ref().or(status.previous_id.as_ref()) else {
            return;
        };
        // The status of an evicted pod can count a restart that never was.
        let is_earlier = |run: &Run| {
            run.restart < status.restarts && run.id.as_ref().is_some_and(|own| own != id)
        };
        if status.is_running && !self.has_ended()
            || !self.latest_run(container).is_none_or(is_earlier)
        {
            return;
        }
        let mut run = Run::new(container, status.restarts);
        run.id = Some(id.clone());
        run.has_ended = true;
        let has_shipper = self.has_shipper(poll);
        let ended_before_selection = matches!(self.history, History::Selected { .. });
        if ended_before_selection {
            run.is_counted = true;
        } else if self.is_unreadable(container) {
            run.doubt(Doubt::Unreadable);
            // With the log out of sight, a candidate that opens no probe can't show itself.
            run.account(has_shipper || poll.shipper.has_candidate, out);
            run.is_counted = true;
        } else {
            run.lose(None, LossReason::Missing, has_shipper, out);
        }
        self.push_run(run);
    }

    pub(super) fn is_unreadable(&self, container: &str) -> bool {
        self.unreadable.iter().any(|name| **name == *container)
    }

    pub(super) fn note_ended_runs(&mut self) {
        for index in 0..self.note.runs.len() {
            if !self.note.runs[index].has_ended {
                self.note.runs[index].has_ended = self.has_run_ended(&self.note.runs[index]);
            }
        }
    }

    fn has_run_ended(&self, run: &Run) -> bool {
        if self.note.gone_at.is_some()
            || self
                .runs_of(&run.container)
                .any(|other| other.restart > run.restart)
        {
            return true;
        }
        let has_current = run
            .files
            .iter()
            .any(|file| file.location == Location::Current);
        let shows_end = |status: &Container| match status.restarts.cmp(&run.restart) {
            Ordering::Greater => true,
            _ if self.pod.stopped_at.is_some() => {
                !status.is_running || !has_current && run.next_number > 0
            }
            Ordering::Equal => status.id.is_some() && !status.is_running,
            Ordering::Less => false,
        };
        self.pod
            .containers
            .iter()
            .find(|status| status.name == run.container)
            .is_some_and(shows_end)
    }

    /// What the shipper can get by itself is no longer podhold's concern.
    pub(super) fn let_go(&mut self, out: &mut Effects) {
        for run in &mut self.note.runs {
            let files: Vec<_> = run
                .files
                .extract_if(.., |file| file.removed_at().is_none())
                .collect();
            for file in files {
                file.remove(run.name(&self.name), out);
                run.is_counted = true;
            }
        }
    }

    /// The latest run of each container stays, so that a gap before the next one shows.
    pub(super) fn forget_earlier_runs(&mut self) {
        for index in (0..self.note.runs.len()).rev() {
            let run = &self.note.runs[index];
            if run.files.is_empty()
                && run.has_ended
                && self
                    .runs_of(&run.container)
                    .any(|other| other.restart > run.restart)
            {
                self.note.runs.remove(index);
            }
        }
    }
}
