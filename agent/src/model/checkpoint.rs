//! A shipper's checkpoint: the file in which it saves how far it has read each log.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use super::state::Consumer;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum CheckpointFormat {
    FluentBit,
    Fluentd,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckpointSpec {
    pub format: CheckpointFormat,
    /// On the host. `*` may stand in the file's name.
    pub path: PathBuf,
    /// For lines that have been read and are still on their way through the shipper's filters.
    pub settle: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckpointEntry {
    /// The log's path as the shipper sees it.
    pub name: Box<str>,
    pub offset: u64,
}

/// What one read found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    /// By inode, for the files that were asked for.
    pub entries: HashMap<u64, Vec<CheckpointEntry>>,
    /// Of all entries. It grows while the shipper reads.
    pub offset_sum: u64,
}

#[derive(Debug)]
pub struct CheckpointRead {
    pub consumer: Consumer,
    pub result: Result<Checkpoint, Box<str>>,
}

/// The logs to look for, by inode. Each has its size if the shipper may have finished and forgotten it since the last read.
pub type WantedFiles = HashMap<u64, Option<u64>>;
