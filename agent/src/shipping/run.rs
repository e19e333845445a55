//! One run of one container: its files, their offers, and its one result in the account.

use serde::{Deserialize, Serialize};

use super::account::{LogEvent, LogResult, Loss, LossReason};
use super::checkpoint::SETTLE;
use super::context::{Effects, Look, PodTerms};
use super::file::{FileRole, FileState, Location, LogFile};
use super::keeping::{Kept, place_of};
use super::names::{Place, PodName, RunName};
use super::records::PodRecords;
use crate::pod::{Consumer, Time};

/// A file's name has room for so many zeros.
const MAX_ZEROS: u32 = 200;

/// It is stored beside the kept files, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub container: Box<str>,
    pub restart: u32,
    /// Remembered, since the pod's status names only the last two runs.
    pub id: Option<Box<str>>,
    pub has_ended: bool,
    /// The kubelet's files come in the order of their lines. Copies follow where they were made.
    pub files: Vec<LogFile>,
    pub next_generation: u32,
    /// The latest time that was in a rotated file's name.
    pub last_rotated: Option<Box<str>>,
    /// The worst result of the files that are no longer kept.
    pub worst: Option<LogResult>,
    /// A shipper has read a file of it at the kubelet's path.
    pub was_tailed: bool,
    /// A shipper has read any file of it.
    pub is_wanted: bool,
    /// Of the files that were passed over and are no longer kept.
    pub skipped_bytes: u64,
    /// An offer has had the name, or the path, that the kubelet's file had.
    pub has_used_own_name: bool,
    pub is_counted: bool,
    /// The paths of the compressed files that are being opened.
    #[serde(skip)]
    pub opening: Vec<String>,
}

impl Run {
    pub fn new(container: &str, restart: u32) -> Self {
        Self {
            container: container.into(),
            restart,
            ..Self::default()
        }
    }

    pub fn role(&self, index: usize) -> FileRole {
        let has_later_lines = self.files[index + 1..]
            .iter()
            .any(|later| later.size > 0 && later.copy_depth == 0);
        FileRole {
            has_ended: self.has_ended,
            is_linked: self.id.is_some() || self.has_ended,
            has_last_line: self.files[index].rotated_as.is_none() || !has_later_lines,
            follows_a_tailed_file: self.was_tailed,
        }
    }

    pub fn observe(
        &mut self,
        pod: &PodName,
        terms: PodTerms,
        records: &PodRecords,
        look: &Look,
        out: &mut Effects,
    ) {
        let container = self.container.clone();
        let name = RunName {
            pod,
            container: &container,
            restart: self.restart,
        };
        let mut index = 0;
        // A copy that has been made joins the list, and gets its turn.
        while let Some(file) = self.files.get_mut(index) {
            let made = file.on_made(name, look, out);
            self.take_up(made, index, name, look, out);
            let (role, file) = (self.role(index), &mut self.files[index]);
            if let Some(facts) = look.seen.files.get(&file.inode) {
                file.observe(facts, role, look);
                read_progress(file, name, self.id.as_deref(), terms, records, look);
                file.advance(role, terms, look);
                self.was_tailed |=
                    file.offers.is_empty() && file.size > 0 && file.read_at().is_some();
                let has_offset = file.progress.values().any(|progress| progress.offset > 0);
                self.is_wanted |= file.size > 0
                    && (has_offset
                        || matches!(
                            file.state,
                            FileState::Tailed {
                                is_confirmed: true,
                                ..
                            }
                        ));
                if self.is_wanted && file.state == FileState::Skipped {
                    // It stays on offer until it is read or expires.
                    file.state = FileState::Waiting;
                }
                let rescued = file.rescue(terms, look);
                self.take_up(rescued, index, name, look, out);
            }
            if !self.files[index].offers.is_empty() {
                self.offer(index, name, look);
            }
            if terms.keep_logs {
                self.files[index].make(name, &mut self.next_generation, look, out);
            }
            index += 1;
        }
        self.retire_files(terms, look, out);
    }

    fn take_up(
        &mut self,
        kept: Option<Kept>,
        index: usize,
        name: RunName,
        look: &Look,
        out: &mut Effects,
    ) {
        let file = &mut self.files[index];
        match kept {
            None => {}
            Some(Kept::Lost(reason)) => {
                let bytes = file.lose(reason);
                self.report_loss(Some(bytes), reason, out);
            }
            Some(Kept::NeedsOffer) => {
                file.state = FileState::Waiting;
                file.tailing.start_over(look.now);
                out.events.push(LogEvent::Offered {
                    container: self.container.clone(),
                });
                self.offer(index, name, look);
            }
            Some(Kept::Copy { inode, path }) => {
                let Some(facts) = look.seen.files.get(&inode) else {
                    return;
                };
                let generation = path
                    .rsplit('.')
                    .nth(1)
                    .and_then(|digits| digits.parse().ok())
                    .unwrap_or(0);
                let copy = LogFile {
                    location: Location::Removed,
                    rotated_as: file
                        .rotated_as
                        .clone()
                        .or((file.state != FileState::Copied).then(Box::default)),
                    copy_depth: file.copy_depth + 1,
                    checked_until: look.now,
                    kept_as: Some(path),
                    ..LogFile::new(inode, generation, facts, look)
                };
                self.files.push(copy);
            }
        }
    }

    /// Names the file in each place where it has no offer yet.
    fn offer(&mut self, index: usize, name: RunName, look: &Look) {
        let is_vacant = self.has_ended
            && self
                .files
                .iter()
                .all(|file| file.location != Location::Current);
        let file = &mut self.files[index];
        // Filebeat finds a pod by the container's ID, and Datadog a log by its path, so the last file gets the real ones.
        let takes_own_name = is_vacant && file.rotated_as.is_none() && !self.has_used_own_name;
        for place in look.places {
            if file.offers.iter().any(|path| place_of(path) == *place) {
                continue;
            }
            file.offer_at(
                match (place, self.id.as_deref().filter(|_| takes_own_name)) {
                    (Place::Containers, Some(id)) => name.offer_in_containers(id),
                    (Place::Containers, None) => {
                        name.offer_in_containers(&name.made_up_id(file.generation))
                    }
                    (Place::Pods, _) if takes_own_name => name.offer_in_pods(0),
                    (Place::Pods, _) => {
                        name.offer_in_pods((1 + file.generation % MAX_ZEROS) as usize)
                    }
                },
            );
            self.has_used_own_name |= takes_own_name;
        }
    }

    /// Lets go of the files that have their results, and counts the run once they all have.
    fn retire_files(&mut self, terms: PodTerms, look: &Look, out: &mut Effects) {
        let mut is_complete = self.has_ended && self.opening.is_empty();
        let mut worst = self.worst;
        for index in (0..self.files.len()).rev() {
            self.expire(index, terms, look, out);
            let (role, file) = (self.role(index), &mut self.files[index]);
            let Some(result) = file.result(role, terms, look) else {
                is_complete = false;
                if file.state == FileState::Copied {
                    file.withdraw(out);
                }
                continue;
            };
            worst = worst.max(Some(result));
            file.withdraw(out);
            // One that the kubelet still has costs nothing, and would otherwise be found again.
            if file.location == Location::Removed {
                self.skipped_bytes += if result == LogResult::Skipped {
                    file.size
                } else {
                    0
                };
                self.files.remove(index).discard(out);
                self.worst = self.worst.max(Some(result));
            }
        }
        // The shipper wants this log, so it was no exclusion that made it pass a part over.
        if self.is_wanted && self.skipped_bytes > 0 {
            let bytes = std::mem::take(&mut self.skipped_bytes);
            self.report_loss(Some(bytes), LossReason::PassedOver, out);
        }
        if is_complete {
            self.count(worst.unwrap_or(LogResult::Unverified), out);
        }
    }

    fn expire(&mut self, index: usize, terms: PodTerms, look: &Look, out: &mut Effects) {
        let file = &self.files[index];
        let is_awaited = terms.is_held && (terms.has_stopped || file.location != Location::Removed);
        let is_due = file
            .sealed_at
            .is_some_and(|time| time + look.settings.keep_logs_for <= look.now);
        let is_unfinished = file.state == FileState::Waiting && file.is_unread(terms, look)
            || !file.gaps.is_empty();
        if is_due && !is_awaited && is_unfinished && file.tailing.quiet_for(look.now) >= SETTLE {
            self.give_up(index, LossReason::KeepLogsFor, out);
        }
    }

    /// Stops waiting for a file, and reports what that loses.
    pub fn give_up(&mut self, index: usize, reason: LossReason, out: &mut Effects) {
        let file = &mut self.files[index];
        let is_read = file.read_at().is_some()
            || file.covered >= file.size
            || file.state != FileState::Waiting;
        // A tailer finishes a file that it has open, and a limit on time is no reason to think that it won't.
        let is_with_a_tailer = reason == LossReason::KeepLogsFor && file.is_open();
        if (is_read || is_with_a_tailer) && file.gaps.is_empty() {
            file.state = if file.state == FileState::Waiting {
                FileState::Assumed
            } else {
                file.state
            };
        } else {
            let bytes = file.lose(reason);
            self.report_loss(Some(bytes), reason, out);
        }
    }

    /// Frees a file's space at once.
    pub fn evict(&mut self, index: usize, reason: LossReason, out: &mut Effects) {
        self.give_up(index, reason, out);
        let mut file = self.files.remove(index);
        let result = if file.state == FileState::Skipped {
            LogResult::Skipped
        } else {
            LogResult::Unverified
        };
        self.worst = self.worst.max(Some(result));
        file.discard(out);
    }

    pub fn report_loss(&mut self, bytes: Option<u64>, reason: LossReason, out: &mut Effects) {
        out.events.push(LogEvent::Lost(Loss {
            container: self.container.clone(),
            restart: self.restart,
            bytes,
            reason,
        }));
        self.worst = Some(LogResult::Lost);
        self.count(LogResult::Lost, out);
    }

    pub fn count(&mut self, result: LogResult, out: &mut Effects) {
        if !std::mem::replace(&mut self.is_counted, true) {
            out.events.push(LogEvent::Counted {
                container: self.container.clone(),
                restart: self.restart,
                result,
            });
        }
    }

    /// Returns from when on the shipper need not be awaited for this run, or else the file that it has not finished.
    pub fn done_at(&self, shipper: &Consumer, look: &Look) -> Result<Time, &LogFile> {
        let mut files = self.files.iter().enumerate();
        files.try_fold(Time::default(), |latest, (index, file)| {
            Ok(latest.max(file.done_at(shipper, self.role(index), look).ok_or(file)?))
        })
    }
}

/// Gives the file what the shippers' checkpoints and records show of it.
fn read_progress(
    file: &mut LogFile,
    name: RunName,
    id: Option<&str>,
    terms: PodTerms,
    records: &PodRecords,
    look: &Look,
) {
    for view in look
        .checkpoints
        .iter()
        .filter(|view| terms.shippers.contains(view.shipper))
    {
        let is_own = |path: &str| {
            name.is_named_by(path, id) || file.offers.iter().any(|offer| path.ends_with(offer))
        };
        let offset = view.checkpoint.offset_of(file.inode, is_own);
        file.on_offset(view.shipper, offset, view.skip, look.now);
    }
    if !look.checkpoints.is_empty() {
        file.disk.offsets_read_at = Some(look.now);
    }
    for (shipper, progress) in records.of(name.container) {
        // An offer may have a made-up ID.
        let id = id.filter(|_| file.offers.is_empty());
        if file
            .tail
            .as_ref()
            .is_some_and(|tail| progress.shows_end_of(tail, name.restart, id))
        {
            file.progress
                .entry(shipper.clone())
                .or_default()
                .proved_at
                .get_or_insert(look.now);
        }
    }
}
