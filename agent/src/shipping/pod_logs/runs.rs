//! Keeps a pod's list of runs in step with the kubelet's folders, and accounts for the runs that it never saw.

use super::PodLogs;
use crate::shipping::account::{LogResult, LossReason};
use crate::shipping::context::{Effects, Look, PodTerms};
use crate::shipping::{file::Location, listing::Entry, names::KubeletFile, run::Run};

/// Of a container whose earlier runs were never seen, so many are reported.
const MAX_MISSING_RUNS: u32 = 16;

impl PodLogs {
    pub(super) fn merge(
        &mut self,
        container: &str,
        terms: PodTerms,
        look: &Look,
        out: &mut Effects,
    ) {
        let folder = self.name.kubelet_folder(container);
        let names = match look.seen.folders.get(&folder) {
            Some(Some(names)) => &names[..],
            Some(None) => return self.live.unreadable.push(container.into()),
            None if self.is_let_go() => return self.let_go(container, look, out),
            None => return,
        };
        let offers: Vec<_> = self
            .files()
            .flat_map(|file| &file.offers)
            .filter_map(|path| path.strip_prefix(&folder))
            .collect();
        let is_offer = |name: &str| {
            offers
                .iter()
                .any(|path| path.strip_prefix('/') == Some(name))
        };
        let mut entries: Vec<_> = (names.iter().filter(|(name, _)| !is_offer(name)))
            .filter_map(|(name, inode)| {
                Some(Entry {
                    name,
                    inode: *inode,
                    parsed: KubeletFile::parse(name)?,
                })
            })
            .collect();
        entries.sort_by_key(|entry| {
            (
                entry.parsed.restart,
                entry.parsed.rotated.is_none(),
                entry.parsed.rotated,
            )
        });
        for entry in &entries {
            self.add_run(container, entry.parsed.restart, out);
        }
        let status = self
            .live
            .containers
            .iter()
            .find(|status| *status.name == *container);
        for run in self
            .stored
            .runs
            .iter_mut()
            .filter(|run| *run.container == *container)
        {
            run.id = run
                .id
                .take()
                .or_else(|| status?.id_of(run.restart).map(Into::into));
            let own: Vec<_> = entries
                .iter()
                .filter(|entry| entry.parsed.restart == run.restart)
                .copied()
                .collect();
            run.merge(&folder, &own, terms, look, out);
            let is_listed = |path: &str| {
                names
                    .iter()
                    .any(|(name, _)| path.rsplit('/').next() == Some(name))
            };
            run.files
                .iter_mut()
                .filter(|file| !file.offers.is_empty())
                .for_each(|file| file.check_offers(is_listed, look, out));
        }
    }

    pub(super) fn latest_run(&self, container: &str) -> Option<&Run> {
        self.stored
            .runs
            .iter()
            .filter(|run| *run.container == *container)
            .max_by_key(|run| run.restart)
    }

    fn add_run(&mut self, container: &str, restart: u32, out: &mut Effects) {
        if self
            .stored
            .runs
            .iter()
            .any(|run| *run.container == *container && run.restart == restart)
        {
            return;
        }
        let next = self
            .latest_run(container)
            .map(|run| run.restart.saturating_add(1));
        let first_unseen = next.unwrap_or(if self.stored.is_inherited { restart } else { 0 });
        for unseen in first_unseen.max(restart.saturating_sub(MAX_MISSING_RUNS))..restart {
            Run::new(container, unseen).report_loss(None, LossReason::Missing, out);
        }
        self.stored.runs.push(Run::new(container, restart));
    }

    /// What the shipper can get by itself is no longer podhold's concern.
    fn let_go(&mut self, container: &str, look: &Look, out: &mut Effects) {
        for run in self
            .stored
            .runs
            .iter_mut()
            .filter(|run| *run.container == *container)
        {
            for mut file in run.files.extract_if(.., |file| {
                file.location == Location::Current && file.gaps.is_empty()
            }) {
                file.discard(out);
                run.is_counted = true;
            }
            run.files
                .iter_mut()
                .for_each(|file| file.check_offers(|_| false, look, out));
        }
    }

    /// Accounts for each container that ran, by its status, and whose log podhold has not seen.
    pub(super) fn account_for_unseen(&mut self, out: &mut Effects) {
        for container in self.live.containers.clone() {
            let Some(id) = container.id.as_ref().or(container.previous_id.as_ref()) else {
                continue;
            };
            let is_unreadable = self.live.unreadable.contains(&container.name);
            // The status of an evicted pod can count a restart that never was.
            let is_earlier = |run: &Run| {
                run.restart < container.restarts && run.id.as_ref().is_some_and(|own| own != id)
            };
            if !self.latest_run(&container.name).is_none_or(is_earlier)
                || is_unreadable && self.live.is_held
            {
                continue;
            }
            let mut run = Run {
                id: Some(id.clone()),
                has_ended: true,
                ..Run::new(&container.name, container.restarts)
            };
            if is_unreadable || self.stored.is_inherited {
                run.count(LogResult::Unverified, out);
            } else {
                run.report_loss(None, LossReason::Missing, out);
            }
            self.stored.runs.push(run);
        }
    }

    /// The latest run of each container stays, so that a gap before the next one shows.
    pub(super) fn forget_earlier_runs(&mut self) {
        let is_needed = |run: &Run| {
            !run.is_counted
                || !run.files.is_empty()
                || self
                    .latest_run(&run.container)
                    .is_some_and(|latest| latest.restart == run.restart)
        };
        let mut needed = self
            .stored
            .runs
            .iter()
            .map(is_needed)
            .collect::<Vec<_>>()
            .into_iter();
        self.stored.runs.retain(|_| needed.next() == Some(true));
    }
}
