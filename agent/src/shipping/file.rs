//! One log file: its state, its cursor, and where its bytes are.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::account::{Doubt, LogResult, LossReason};
use super::job::{DiskAction, FileFacts, FileId, FileQuery};
use super::names::RunName;
use super::poll::{Effects, Finding, PodTerms, Poll};
use super::proofs::Proofs;
use super::records::PodRecords;
use super::tail::LogTail;
use super::tailing::{Cursor, FileStatus, Reader, Tailing};
use crate::pod::Time;

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileState {
    /// It may still be written to. Leads to `Ended`.
    #[default]
    Live,
    /// It waits to be read. Leads to `Offered` or `Done`.
    Ended,
    /// podhold has put it where shippers look. Leads to `Done`, or back to `Ended` if the offers go.
    Offered(Vec<Offer>),
    /// Nothing more is done for it, except to keep it.
    Done(LogResult),
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Offer {
    pub path: String,
    /// `None` until it has been made. On another file system it is a copy, with an ID of its own.
    pub id: Option<FileId>,
}

/// What the kubelet has done with the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Location {
    /// Only this name matches a shipper's pattern.
    #[default]
    Current,
    Rotated,
    Removed(Time),
}

/// How podhold has the file's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Storage {
    /// Only by having it open.
    #[default]
    NotKept,
    /// The same, since `pods/` is a file system of its own. It is copied once the kubelet has removed it.
    OtherDevice,
    /// The same, since podhold can't write under the log root.
    Unwritable,
    /// It has been copied into podhold's folder. The ID is still the original's, which a shipper may have open.
    Copied,
    /// It has a name in podhold's folder.
    Kept,
}

/// What is known only while the disk has the file open.
pub struct OpenFile {
    pub tailing: Tailing,
    pub tail: Option<LogTail>,
    /// The end of the latest start of a shipper that has been dealt with.
    pub known_start: Time,
    /// The number of the copy that the job under way makes.
    pub copying: Option<u32>,
    /// The file could not be linked, and is being copied.
    pub is_copying_whole: bool,
    pub retry_at: Time,
    /// Another file has the name that the kubelet gave this one.
    pub is_name_taken: bool,
}

/// It is stored in the pod's note, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogFile {
    pub number: u32,
    /// The number of the kubelet's file, if this one repeats a part that the shipper skipped or left unread.
    pub copy_of: Option<u32>,
    pub id: FileId,
    /// By the node's clock. With the inode, it tells a file that is not kept from a later one.
    pub created: Option<Time>,
    pub size: u64,
    pub location: Location,
    /// The run went on in another file.
    pub is_rotated: bool,
    pub state: FileState,
    pub ended_at: Option<Time>,
    pub cursor: Cursor,
    /// Bytes that the shipper has passed over, and that have yet to be copied.
    pub gap: Option<Range<u64>>,
    /// Set if only the gap's lines up to this time, by the node's clock, were passed over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_written_by: Option<Time>,
    pub proofs: Proofs,
    #[serde(skip)]
    pub storage: Storage,
    /// A shipper could have read it while podhold saw no events. It holds until that has been dealt with.
    pub was_unwatched: bool,
    #[serde(skip)]
    pub open: Option<Box<OpenFile>>,
}

/// A file's run and pod, at one poll.
#[derive(Clone, Copy)]
pub struct FileContext<'a> {
    pub run: RunName<'a>,
    pub container_id: Option<&'a str>,
    pub has_run_ended: bool,
    /// No file of the run has the name that the kubelet gave its current one.
    pub is_name_free: bool,
    /// No later file of the run has a line.
    pub has_last_line: bool,
    pub records: &'a PodRecords,
    pub terms: PodTerms<'a>,
    pub poll: &'a Poll<'a>,
}

impl FileContext<'_> {
    /// Returns true if the shipper saves its offsets where podhold reads them, or is declared to prove its reading.
    pub fn has_checkpoint(&self) -> bool {
        self.poll.shipper.has_checkpoint || !self.terms.is_built_in
    }
}

impl LogFile {
    pub fn on_opened(&mut self, id: FileId, facts: &FileFacts, poll: &Poll) {
        self.id = id;
        self.created = facts.created;
        let findable_since = facts
            .created
            .map_or(poll.now, |created| poll.time_of(created));
        let findable_until = match self.ended_at {
            Some(ended_at) if !self.is_findable() && !self.was_unwatched => ended_at,
            _ => poll.now,
        };
        let mut tailing = Tailing::new(facts, findable_since..findable_until, poll.now);
        tailing.assume_read(&self.cursor, facts.size, poll.now);
        self.open = Some(Box::new(OpenFile {
            tailing,
            tail: None,
            known_start: Time::default(),
            copying: None,
            is_copying_whole: false,
            retry_at: Time::default(),
            is_name_taken: false,
        }));
    }

    /// Takes the file as the agent finds it in podhold's folder at its start.
    pub fn on_found(&mut self, id: FileId, size: u64) {
        // A device's number can change when the node restarts.
        if let FileState::Offered(offers) = &mut self.state {
            for offer in offers {
                offer.id = offer
                    .id
                    .map(|known| if known == self.id { id } else { known });
            }
        }
        self.id = id;
        self.size = size;
    }

    /// Returns true if a shipper may have the file open, or can find it.
    pub fn could_be_read(&self) -> bool {
        self.is_findable() || self.cursor.reader == Reader::Shipper
    }

    /// Returns true if the disk has the file open, and does not show that nobody else has.
    pub fn may_be_open_elsewhere(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| !open.tailing.is_closed())
    }

    pub fn offers(&self) -> &[Offer] {
        match &self.state {
            FileState::Offered(offers) => offers,
            _ => &[],
        }
    }

    pub fn result(&self) -> Option<LogResult> {
        match self.state {
            FileState::Done(result) => Some(result),
            _ => None,
        }
    }

    pub fn removed_at(&self) -> Option<Time> {
        match self.location {
            Location::Removed(at) => Some(at),
            Location::Current | Location::Rotated => None,
        }
    }

    pub fn is_kept(&self) -> bool {
        matches!(self.storage, Storage::Copied | Storage::Kept)
    }

    pub fn is_findable(&self) -> bool {
        self.location == Location::Current || !self.offers().is_empty()
    }

    /// Returns true if it has ended, and some of it is unread.
    pub fn is_waiting(&self) -> bool {
        self.ended_at.is_some() && self.result().is_none() && self.unread_bytes() > 0
    }

    pub fn unread_bytes(&self) -> u64 {
        let in_gap = self.gap.as_ref().map_or(0, |gap| gap.end - gap.start);
        in_gap + self.size.saturating_sub(self.cursor.read_to)
    }

    pub fn status(&self, has_run_ended: bool) -> FileStatus {
        FileStatus {
            ended_at: self.ended_at,
            is_findable: self.is_findable(),
            is_current: self.location == Location::Current,
            is_removed: self.removed_at().is_some() && self.offers().is_empty(),
            is_finished: match self.location {
                Location::Current => has_run_ended,
                Location::Rotated => false,
                Location::Removed(_) => has_run_ended || !self.is_rotated,
            },
        }
    }

    pub fn kept_path(&self, run: RunName) -> String {
        run.kept_path(self.number, self.copy_of.is_some())
    }

    /// Returns the files to observe for this one: itself, and each offer that is a copy of it.
    pub fn queries(&self, has_run_ended: bool) -> impl Iterator<Item = FileQuery> {
        let open = match self.state {
            FileState::Done(_) => None,
            _ => self.open.as_ref(),
        };
        let may_have_ended = has_run_ended || self.location != Location::Current;
        let own = open.map(|open| FileQuery {
            id: self.id,
            needs_tail: may_have_ended && open.tail.is_none(),
        });
        own.into_iter()
            .chain(self.copied_offers().map(|id| FileQuery {
                id,
                needs_tail: false,
            }))
    }

    pub fn copied_offers(&self) -> impl Iterator<Item = FileId> {
        self.offers()
            .iter()
            .filter_map(|offer| offer.id)
            .filter(|id| *id != self.id)
    }

    /// Takes the offers away. The file is then `Ended` again.
    pub fn withdraw_offers(&mut self, out: &mut Effects) {
        if let FileState::Offered(offers) = &mut self.state {
            for offer in offers.drain(..) {
                offer.withdraw(self.id, out);
            }
            self.state = FileState::Ended;
        }
    }

    pub fn finish(&mut self, result: LogResult, out: &mut Effects) {
        self.withdraw_offers(out);
        self.state = FileState::Done(result);
        self.gap = None;
        self.proofs = Proofs::default();
        out.findings.push(Finding::Done {
            result,
            size: self.size,
        });
    }

    pub fn finish_in_doubt(&mut self, doubt: Doubt, out: &mut Effects) {
        out.findings.push(Finding::Doubt(doubt));
        self.finish(LogResult::Unknown, out);
    }

    pub fn lose(&mut self, reason: LossReason, out: &mut Effects) {
        out.findings.push(Finding::Lost {
            bytes: self.unread_bytes(),
            reason,
        });
        self.finish(LogResult::Lost, out);
    }

    /// Returns the result of a file that the shipper has read to its end.
    pub fn result_if_read(&self, gone_at: Option<Time>) -> LogResult {
        match gone_at {
            Some(gone_at) if self.cursor.first_read_at > Some(gone_at) => LogResult::Late,
            _ => LogResult::Read,
        }
    }

    pub fn close(&mut self, out: &mut Effects) {
        if self.open.take().is_some() {
            out.actions.push(DiskAction::Close(self.id));
        }
    }
}

impl Offer {
    /// `file` is the file that it offers.
    pub fn withdraw(self, file: FileId, out: &mut Effects) {
        let id = self.id.unwrap_or(file);
        out.actions.push(DiskAction::Withdraw {
            id,
            path: self.path,
        });
        if id != file {
            out.actions.push(DiskAction::Close(id));
        }
    }
}
