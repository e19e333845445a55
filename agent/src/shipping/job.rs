//! What shipping asks of the disk, and what the disk answers. Every path is relative to the log root.

use std::collections::{BTreeMap, HashMap};
use std::{ops::Range, time::Duration};

use super::checkpoint::{CheckpointRead, CheckpointSpec, WantedFiles};
use super::tail::LogTail;
use crate::pod::{Consumer, Time};

/// Names a file that the disk holds open. While it does, no other file gets that number.
pub type Inode = u64;

/// The disk does the actions in order, and then observes. One job is under way at a time.
#[derive(Debug, Default, PartialEq)]
pub struct LogJob {
    /// Find what an earlier agent has left.
    pub restore: bool,
    pub actions: Vec<DiskAction>,
    /// The kubelet's folders to list. Their files are opened, and observed too.
    pub folders: Vec<String>,
    pub files: Vec<FileQuery>,
    /// `None` stands for the checkpoints that are found under the log root.
    pub checkpoints: Vec<(Consumer, Option<CheckpointSpec>)>,
    /// Every other file that is observed is looked up in them too.
    pub wanted: WantedFiles,
}

/// No action replaces anything outside podhold's folder, and each makes the folders that it needs.
#[derive(Clone, Debug, PartialEq)]
pub enum DiskAction {
    /// Opens a file that the kubelet has compressed. A listing leaves those closed.
    Open(String),
    /// Gives an open file a name in podhold's folder.
    Keep {
        inode: Inode,
        path: String,
    },
    HardLink {
        from: String,
        path: String,
    },
    Symlink {
        path: String,
        target: String,
    },
    Copy {
        inode: Inode,
        range: Range<u64>,
        is_compressed: bool,
        path: String,
    },
    /// Makes a probe of so many bytes.
    Create {
        path: String,
        size: usize,
    },
    /// Adds a byte to a probe.
    Append {
        inode: Inode,
        path: String,
    },
    Save {
        path: String,
        text: String,
    },
    /// Removes a link outside podhold's folder, if it leads into that folder or is a name of this file.
    Withdraw {
        inode: Inode,
        path: String,
    },
    /// Removes a file in podhold's folder, and the folders that this leaves empty.
    Remove(String),
    Close(Inode),
}

impl DiskAction {
    /// Returns the path under which its result is given.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Open(path)
            | Self::Keep { path, .. }
            | Self::HardLink { path, .. }
            | Self::Symlink { path, .. }
            | Self::Copy { path, .. }
            | Self::Create { path, .. }
            | Self::Save { path, .. } => Some(path),
            Self::Append { .. } | Self::Withdraw { .. } | Self::Remove(_) | Self::Close(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileQuery {
    pub inode: Inode,
    pub needs_tail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActionResult {
    /// The path did not exist before.
    Made(Inode),
    /// Another file has the name.
    Taken,
    DiskFull,
    Failed,
}

/// Who else has a file open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holders {
    Nobody,
    Readers,
    Writer,
}

/// What other processes have done with a file since it was last observed. The kernel merges repeats, so there may have
/// been more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    pub opens: u32,
    pub reads: u32,
    pub closes: u32,
    /// The kernel's queue overflowed.
    pub is_incomplete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileFacts {
    pub size: u64,
    pub links: u64,
    /// By the node's clock. Not every file system keeps it.
    pub created: Option<Time>,
    /// These two are `None` if the kernel can't show them.
    pub activity: Option<Activity>,
    pub holders: Option<Holders>,
    pub tail: Option<LogTail>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DiskSpace {
    pub free: u64,
    pub total: u64,
}

#[derive(Debug, Default)]
pub struct Observation {
    /// The node's clock at the end of the job.
    pub node_time: Time,
    pub took: Duration,
    /// By path. A link that was there already has no result, nor has a `Save` that worked.
    pub results: HashMap<String, ActionResult>,
    /// By folder, with sorted names. `None` if it can't be read. One that does not exist is empty.
    pub folders: HashMap<String, Option<Vec<(String, Inode)>>>,
    pub files: HashMap<Inode, FileFacts>,
    /// A checkpoint that has failed only once or twice, as one does while it is rewritten, is left out.
    pub checkpoints: Vec<CheckpointRead>,
    pub space: Option<DiskSpace>,
    pub leftovers: Option<Leftovers>,
}

/// What is in podhold's folder.
#[derive(Debug, Default)]
pub struct Leftovers {
    /// By path: the kept logs and probes, which are now open.
    pub files: BTreeMap<String, Inode>,
    /// By path: the text of each small file beside them.
    pub texts: BTreeMap<String, String>,
    /// The links in `containers/` that lead there, each with the path that it leads to.
    pub symlinks: Vec<(String, String)>,
}
