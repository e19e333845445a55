//! One run of one container: its files, and its one result in the account.

use serde::{Deserialize, Serialize};

use super::account::{Doubt, LogEvent, LogResult, Loss, LossReason, Removal};
use super::file::{FileContext, Location, LogFile, Storage};
use super::job::FileId;
use super::names::{PodName, RunName};
use super::poll::{Effects, Finding, PodTerms, Poll};
use super::records::PodRecords;
use crate::pod::Time;

/// It is stored in the pod's note, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub container: Box<str>,
    pub restart: u32,
    /// Remembered, since the pod's status names only the last two runs.
    pub id: Option<Box<str>>,
    pub has_ended: bool,
    /// In the order of their numbers, which for the kubelet's files is that of their lines.
    pub files: Vec<LogFile>,
    pub next_number: u32,
    /// The worst result of its files so far.
    pub worst: Option<LogResult>,
    /// A shipper has read some of it, so its settings don't leave this log out.
    pub is_wanted: bool,
    pub skipped_bytes: u64,
    /// It is in the account, or was never meant to be.
    pub is_counted: bool,
    /// A rotated file is no longer kept.
    pub lacks_part: bool,
    /// Why it is `unknown`, until `account` has told that.
    #[serde(skip)]
    pub untold_doubt: Option<Doubt>,
}

/// A run's pod, at one poll.
#[derive(Clone, Copy)]
pub struct PodContext<'a> {
    pub name: &'a PodName,
    pub records: &'a PodRecords,
    pub terms: PodTerms<'a>,
    pub poll: &'a Poll<'a>,
}

impl Run {
    pub fn new(container: &str, restart: u32) -> Self {
        Self {
            container: container.into(),
            restart,
            ..Self::default()
        }
    }

    pub fn name<'a>(&'a self, pod: &'a PodName) -> RunName<'a> {
        RunName {
            pod,
            container: &self.container,
            restart: self.restart,
        }
    }

    /// Returns the kubelet's files, without podhold's copies of their parts.
    pub fn originals(&self) -> impl Iterator<Item = &LogFile> {
        self.files.iter().filter(|file| file.copy_of.is_none())
    }

    pub fn add_file(&mut self, file: LogFile) {
        self.next_number = self.next_number.max(file.number.saturating_add(1));
        // Most runs have one file, and a node can keep thousands of runs.
        self.files.reserve_exact(1);
        self.files.push(file);
    }

    /// Returns the context of the file at `index` in `files`, which are this run's.
    pub fn context<'a>(
        &'a self,
        files: &[LogFile],
        index: usize,
        pod: PodContext<'a>,
    ) -> FileContext<'a> {
        let has_lines = |file: &LogFile| file.size > 0 && file.copy_of.is_none();
        FileContext {
            run: self.name(pod.name),
            container_id: self.id.as_deref(),
            has_run_ended: self.has_ended,
            is_name_free: files.iter().all(|file| file.location != Location::Current),
            has_last_line: !files[index].is_rotated || !files[index + 1..].iter().any(has_lines),
            records: pod.records,
            terms: pod.terms,
            poll: pod.poll,
        }
    }

    /// `listing` is the kubelet's folder, if that was listed.
    pub fn observe(
        &mut self,
        listing: Option<&[(String, FileId)]>,
        pod: PodContext,
        out: &mut Effects,
    ) {
        let mut files = std::mem::take(&mut self.files);
        let mut index = 0;
        // A copy that has been made joins the list, and gets its turn.
        while index < files.len() {
            let context = self.context(&files, index, pod);
            let file = &mut files[index];
            file.on_kept(context, out);
            let copy = file.on_gap_copied(context, out);
            if file.result().is_none() {
                file.check_offer_results(context, out);
                file.observe(context, out);
                file.drop_removed_offers(listing, out);
                file.decide(context, out);
            }
            files.extend(copy);
            index += 1;
        }
        self.files = files;
        self.discard_old_files(pod, out);
        self.plan(pod, out);
        self.account(pod.terms.has_shipper, out);
    }

    /// Asks for the work on the disk that the files need.
    fn plan(&mut self, pod: PodContext, out: &mut Effects) {
        let mut files = std::mem::take(&mut self.files);
        let mut next_number = self.next_number;
        for index in 0..files.len() {
            let context = self.context(&files, index, pod);
            let file = &mut files[index];
            file.plan_offers(context, out);
            file.plan_keeping(&mut next_number, context, out);
            file.plan_opening(context, out);
        }
        self.files = files;
        self.next_number = next_number;
    }

    /// Returns when the file is to be given up. While the kubelet has its bytes, that is never.
    pub fn expiry_of(&self, file: &LogFile, poll: &Poll) -> Option<Time> {
        let source = self
            .files
            .iter()
            .find(|other| Some(other.number) == file.copy_of);
        let removed_at = source.unwrap_or(file).removed_at()?;
        Some(removed_at + poll.settings.keep_logs_for)
    }

    fn discard_old_files(&mut self, pod: PodContext, out: &mut Effects) {
        for index in (0..self.files.len()).rev() {
            let file = &self.files[index];
            if file.is_spent(pod.terms.keep_logs) {
                let reason = match file.storage {
                    _ if !pod.terms.keep_logs => LossReason::KeepLogsOff,
                    Storage::Unwritable => LossReason::CannotKeep,
                    _ => LossReason::Missing,
                };
                self.discard(index, reason, pod.name, pod.terms.gone_at, out);
            } else if self
                .expiry_of(file, pod.poll)
                .is_some_and(|time| time <= pod.poll.now)
            {
                self.discard(
                    index,
                    LossReason::KeepLogsFor,
                    pod.name,
                    pod.terms.gone_at,
                    out,
                );
            }
        }
    }

    pub fn discard(
        &mut self,
        index: usize,
        reason: LossReason,
        pod: &PodName,
        gone_at: Option<Time>,
        out: &mut Effects,
    ) {
        let file = self.files.remove(index);
        if file.copy_of.is_none() && file.is_rotated {
            self.lacks_part = true;
        } else if file.copy_of.is_none() {
            out.events.push(LogEvent::Removed(Removal {
                container: self.container.clone(),
                restart: self.restart,
                started_at: file.created,
                ended_at: file.ended_at,
                bytes: file.size,
                reason,
            }));
        }
        file.discard(reason, self.name(pod), gone_at, out);
    }

    /// Takes in what the files have found, and counts the run once they are all done.
    pub fn account(&mut self, has_shipper: bool, out: &mut Effects) {
        for finding in std::mem::take(&mut out.findings) {
            match finding {
                Finding::Wanted => self.is_wanted = true,
                Finding::Doubt(doubt) => self.doubt(doubt),
                Finding::Offered => out.events.push(LogEvent::Offered {
                    container: self.container.clone(),
                }),
                Finding::Lost { bytes, reason } => self.lose(Some(bytes), reason, has_shipper, out),
                // `lose` has dealt with it.
                Finding::Done {
                    result: LogResult::Lost,
                    ..
                } => {}
                Finding::Done { result, size } => {
                    self.add_result(result);
                    if result == LogResult::Skipped {
                        self.skipped_bytes += size;
                    }
                }
            }
        }
        // The shipper wants this log, so it was no setting that made it pass a part over.
        if self.is_wanted && self.skipped_bytes > 0 {
            let bytes = std::mem::take(&mut self.skipped_bytes);
            self.lose(Some(bytes), LossReason::PassedOver, has_shipper, out);
        }
        if let Some(doubt) = self.untold_doubt.take() {
            out.events.push(LogEvent::InDoubt {
                container: self.container.clone(),
                restart: self.restart,
                doubt,
            });
        }
        if has_shipper && self.is_done() {
            self.count(out);
        }
    }

    pub fn is_done(&self) -> bool {
        self.has_ended && self.files.iter().all(|file| file.result().is_some())
    }

    pub fn add_result(&mut self, result: LogResult) {
        self.worst = self.worst.max(Some(result));
    }

    /// Makes the run `unknown`. Its first doubt is told, even with no shipper, since one may yet come.
    pub fn doubt(&mut self, doubt: Doubt) {
        if !self.is_counted && self.worst < Some(LogResult::Unknown) {
            self.untold_doubt = Some(doubt);
        }
        self.add_result(LogResult::Unknown);
    }

    /// A loss is told at once, and is the run's result. With no shipper there is nobody to miss it.
    pub fn lose(
        &mut self,
        bytes: Option<u64>,
        reason: LossReason,
        has_shipper: bool,
        out: &mut Effects,
    ) {
        if !has_shipper {
            if reason.is_lack_of_room() {
                out.events.push(LogEvent::Dropped(reason));
            }
            self.is_counted |= self.is_done();
            self.doubt(Doubt::GoneBeforeShipper);
            return;
        }
        out.events.push(LogEvent::Lost(Loss {
            container: self.container.clone(),
            restart: self.restart,
            bytes,
            reason,
        }));
        self.add_result(LogResult::Lost);
        self.count(out);
    }

    fn count(&mut self, out: &mut Effects) {
        if self.is_counted {
            return;
        }
        self.is_counted = true;
        out.events.push(LogEvent::Counted {
            container: self.container.clone(),
            restart: self.restart,
            result: self.worst.unwrap_or(LogResult::Unknown),
        });
    }
}
