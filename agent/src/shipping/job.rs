//! What shipping asks of the disk, and what the disk answers. Every path is relative to the log root.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::account::Unreadable;
use super::checkpoint::{CheckpointRead, CheckpointSpec, WantedFiles};
use super::names::{KeptName, Place, PodName};
use super::tail::LogTail;
use crate::pod::{Consumer, Time};

/// No other file gets the same numbers while this one has a name, or is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// The disk does the actions in order, and then observes. One job is under way at a time.
#[derive(Debug, Default, PartialEq)]
pub struct LogJob {
    /// Find what an earlier agent has left. The node's pods give their names to files of format 1.
    pub restore: Option<Vec<PodName>>,
    pub actions: Vec<DiskAction>,
    pub folders: Vec<FolderQuery>,
    pub files: Vec<FileQuery>,
    /// `None` stands for the checkpoints that are found under the log root.
    pub checkpoints: Vec<(Consumer, Option<CheckpointSpec>)>,
    /// Every other file that is observed is looked up in them too.
    pub wanted: WantedFiles,
    /// The probes to add a byte to. That comes last, so a read of it comes after all that was observed.
    pub pings: Vec<FileId>,
}

/// No action replaces anything outside podhold's folder, and each makes the folders that it needs.
/// A file that an action opens or makes is observed, and stays open until `Close`.
#[derive(Clone, Debug, PartialEq)]
pub enum DiskAction {
    /// Opens a kept file or an offer.
    Open(String),
    /// Gives one of the kubelet's files a second name, in podhold's folder.
    Link {
        id: FileId,
        path: String,
    },
    /// Copies a whole file into podhold's folder, where a link is not possible.
    CopyWhole {
        id: FileId,
        path: String,
    },
    /// Copies a part of a file, for a shipper to read as a file of its own.
    CopyPart {
        id: FileId,
        range: Range<u64>,
        /// The copy ends before the first line that is later than this.
        written_by: Option<Time>,
        path: String,
    },
    /// Puts a kept file where a shipper looks: as a link if it can, and otherwise as a copy.
    Offer {
        kept: String,
        path: String,
    },
    /// Makes a probe.
    CreateProbe(String),
    /// Removes an offer or a probe, unless another file has taken its name.
    Withdraw {
        id: FileId,
        path: String,
    },
    Save {
        path: String,
        text: String,
    },
    /// Adds a line to the journal.
    Journal(String),
    /// Removes a file in podhold's folder, and the folders that this leaves empty.
    Remove(String),
    Close(FileId),
}

impl DiskAction {
    /// Returns the path under which its result is given.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Open(path)
            | Self::Link { path, .. }
            | Self::CopyWhole { path, .. }
            | Self::CopyPart { path, .. }
            | Self::Offer { path, .. }
            | Self::CreateProbe(path)
            | Self::Save { path, .. } => Some(path),
            Self::Withdraw { .. } | Self::Journal(_) | Self::Remove(_) | Self::Close(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActionResult {
    /// The file that is now at the path.
    Made(FileId),
    /// Another file has the name.
    Taken,
    /// No link leads from one file system to another.
    OtherDevice,
    DiskFull,
    Failed,
}

/// One of the kubelet's folders, which has the logs of one container.
#[derive(Clone, Debug, PartialEq)]
pub struct FolderQuery {
    pub path: String,
    /// These files are only listed. Any other log there is opened, and observed too.
    pub known: Vec<FileId>,
    /// While the runtime writes to this file, nothing has been rotated and the listing is left out.
    pub unless_written: Option<FileId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileQuery {
    pub id: FileId,
    pub needs_tail: bool,
}

/// Who else has a file open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holders {
    Nobody,
    Readers,
    Writer,
}

/// What other processes have done with a file since it was last observed.
/// The kernel merges repeats, so a count is only a lower bound.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    pub opens: u32,
    pub reads: u32,
    pub closes: u32,
    /// No close came after the latest open.
    pub ends_with_open: bool,
    /// A reader that had the file when it lost a name has let go of it.
    pub closed_after_unlink: bool,
}

impl Activity {
    /// Adds up the activity of two files with the same bytes.
    pub fn and(self, other: Self) -> Self {
        Self {
            opens: self.opens.saturating_add(other.opens),
            reads: self.reads.saturating_add(other.reads),
            closes: self.closes.saturating_add(other.closes),
            ends_with_open: self.ends_with_open || other.ends_with_open,
            closed_after_unlink: self.closed_after_unlink || other.closed_after_unlink,
        }
    }
}

/// One event from the kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileEvent {
    Open,
    Read,
    Close,
    /// The file has lost a name, or may have.
    Unlink,
}

/// Adds up a file's events.
#[derive(Clone, Copy, Default)]
pub struct ActivityLog {
    pub activity: Activity,
    /// The file has lost a name, and nobody has opened it since.
    pub is_unlinked: bool,
}

impl ActivityLog {
    pub fn add(&mut self, event: FileEvent) {
        let activity = &mut self.activity;
        match event {
            FileEvent::Open => {
                activity.opens = activity.opens.saturating_add(1);
                activity.ends_with_open = true;
                // The kubelet opens a rotated file to compress it, and is no tailer.
                self.is_unlinked = false;
            }
            FileEvent::Read => activity.reads = activity.reads.saturating_add(1),
            FileEvent::Close => {
                activity.closes = activity.closes.saturating_add(1);
                activity.ends_with_open = false;
                activity.closed_after_unlink |= self.is_unlinked;
            }
            FileEvent::Unlink => self.is_unlinked = true,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileFacts {
    pub size: u64,
    pub links: u64,
    /// These three are by the node's clock. Not every file system keeps the first.
    pub created: Option<Time>,
    pub modified: Time,
    /// The first read after a write sets it, unless the reader's mount is `noatime` or read-only.
    pub accessed: Time,
    /// These two are `None` if the kernel can't show them.
    pub activity: Option<Activity>,
    pub holders: Option<Holders>,
    pub tail: Option<LogTail>,
}

impl FileFacts {
    /// The events are taken after the holders, so they can show a reader who has come since.
    pub fn add_activity(&mut self, activity: Option<Activity>) {
        self.activity = activity;
        if self.holders == Some(Holders::Nobody)
            && activity.is_some_and(|events| events.ends_with_open)
        {
            self.holders = Some(Holders::Readers);
        }
    }

    /// Returns true if the access time has ever moved.
    pub fn was_accessed(&self) -> bool {
        Some(self.accessed) != self.created
    }

    /// The same, but false where the file system has no time of creation to compare it with.
    pub fn was_surely_accessed(&self) -> bool {
        self.created.is_some() && self.was_accessed()
    }

    /// Returns true if the access time shows a read since the last write.
    pub fn shows_read(&self) -> bool {
        self.was_accessed() && self.accessed >= self.modified
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DiskSpace {
    pub free: u64,
    pub total: u64,
}

/// The logs in one folder, sorted by name. A folder that does not exist is empty.
pub type Listing = Result<Vec<(String, FileId)>, Unreadable>;

#[derive(Debug, Default)]
pub struct Observation {
    /// The node's clock at the end of the job.
    pub node_time: Time,
    /// The CPU time of the measuring. A busy node makes a job longer, but no dearer.
    pub took: Duration,
    /// By path. A `Save` that worked has no result.
    pub results: HashMap<String, ActionResult>,
    pub folders: HashMap<String, Listing>,
    pub files: HashMap<FileId, FileFacts>,
    /// The kernel's queue overflowed, so any file may have had more activity than it shows.
    pub has_lost_events: bool,
    /// The log root is missing, or the kernel can't show who reads a file.
    pub is_blind: bool,
    /// A checkpoint that has failed only once or twice, as one does while it is rewritten, is left out.
    pub checkpoints: Vec<CheckpointRead>,
    /// These were opened after their activity was taken. The checkpoints, which are read later, may show that already.
    pub opened_since: Vec<FileId>,
    pub space: Option<DiskSpace>,
    pub leftovers: Option<Leftovers>,
}

/// What earlier agents have left on the node.
#[derive(Debug, Default)]
pub struct Leftovers {
    pub node_note: Option<String>,
    pub pods: Vec<KeptPod>,
    /// The paths of the offers in `containers/`.
    pub offers: Vec<String>,
    /// These are open, and observed.
    pub probes: Vec<LeftoverProbe>,
}

/// One pod's folder in podhold's.
#[derive(Debug)]
pub struct KeptPod {
    pub name: PodName,
    pub note: Option<String>,
    pub files: Vec<KeptFile>,
}

#[derive(Debug)]
pub struct KeptFile {
    pub container: Box<str>,
    pub name: KeptName,
    pub id: FileId,
    pub size: u64,
}

#[derive(Debug)]
pub struct LeftoverProbe {
    pub place: Place,
    pub number: u64,
    pub id: FileId,
}
