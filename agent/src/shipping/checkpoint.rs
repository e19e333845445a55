//! A shipper's checkpoint: the file in which it saves how far it has read each log.

use std::path::{Component, PathBuf};
use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Deserializer};

use super::timing::SETTLE;
use crate::pod::{Consumer, from_text, quoted};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub enum CheckpointFormat {
    FluentBit,
    Fluentd,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct CheckpointSpec {
    pub format: CheckpointFormat,
    /// On the host. `*` may stand in the file's name.
    #[serde(deserialize_with = "host_path")]
    pub path: PathBuf,
    #[serde(default = "default_settle", deserialize_with = "from_text")]
    pub settle: Duration,
}

fn default_settle() -> Duration {
    SETTLE
}

/// The chart mounts the file's folder, so that must be one certain folder, and not the whole host.
fn host_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let text = String::deserialize(deserializer)?;
    let path = PathBuf::from(&text);
    let problem = match path.parent() {
        _ if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) => {
            "give the whole path on the host, without .."
        }
        _ if text.ends_with('/') => "name the file, not its folder",
        Some(folder) if folder.to_string_lossy().contains('*') => {
            "* may stand only in the file's name"
        }
        Some(folder) if folder.parent().is_some() => return Ok(path),
        _ => "the file must be in a folder below /",
    };
    Err(serde::de::Error::custom(format!(
        "{} is not a checkpoint's path: {problem}",
        quoted(&text)
    )))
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
}

impl Checkpoint {
    /// `is_own` says whether an entry's path can be the file's. If several entries are, the lowest offset counts.
    pub fn offset_of(&self, inode: u64, is_own: impl Fn(&str) -> bool) -> Option<u64> {
        self.entries
            .get(&inode)?
            .iter()
            .filter(|entry| is_own(&entry.name))
            .map(|entry| entry.offset)
            .min()
    }
}

#[derive(Debug)]
pub struct CheckpointRead {
    pub consumer: Consumer,
    pub result: Result<Checkpoint, Box<str>>,
}

/// The logs to look for, by inode.
/// Each has its size if the shipper may have finished and forgotten it since the last read.
pub type WantedFiles = HashMap<u64, Option<u64>>;
