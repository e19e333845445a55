//! Finds the checkpoints that Fluent Bit and Fluentd keep under the log root, with nothing declared.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use crate::shipping::checkpoint::{Checkpoint, CheckpointFormat};
use crate::shipping::names::OWN_FOLDER;

const SEARCH_EVERY: Duration = Duration::from_secs(5);
/// In the log root, and in each folder directly below it.
const MAX_ENTRIES: usize = 512;
const MAX_FOLDERS: usize = 64;
const MAX_FOUND: usize = 16;

pub struct FoundCheckpoints {
    log_root: PathBuf,
    found: Vec<(PathBuf, CheckpointFormat)>,
    searched_at: Option<Instant>,
}

impl FoundCheckpoints {
    pub fn new(log_root: PathBuf) -> Self {
        Self {
            log_root,
            found: vec![],
            searched_at: None,
        }
    }

    /// Joins all that can be read. One that no shipper uses any more lists no current log, and so does no harm.
    pub fn read(
        &mut self,
        read: impl Fn(&Path, CheckpointFormat) -> io::Result<Checkpoint>,
    ) -> Option<Checkpoint> {
        if self
            .searched_at
            .is_none_or(|time| time.elapsed() >= SEARCH_EVERY)
        {
            self.searched_at = Some(Instant::now());
            let is_checkpoint = |(path, format): &(PathBuf, _)| {
                self.found.iter().any(|(known, _)| known == path) || read(path, *format).is_ok()
            };
            self.found = self
                .candidates()
                .into_iter()
                .filter(is_checkpoint)
                .take(MAX_FOUND)
                .collect();
        }
        self.found
            .iter()
            .filter_map(|(path, format)| read(path, *format).ok())
            .reduce(|mut all, one| {
                for (inode, entries) in one.entries {
                    all.entries.entry(inode).or_default().extend(entries)
                }
                all
            })
    }

    fn candidates(&self) -> Vec<(PathBuf, CheckpointFormat)> {
        let list = |folder: &Path| {
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .take(MAX_ENTRIES)
        };
        let is_searched = |entry: &fs::DirEntry| {
            entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !["pods", "containers", OWN_FOLDER]
                    .iter()
                    .any(|name| entry.file_name() == *name)
        };
        let (folders, files): (Vec<_>, Vec<_>) = list(&self.log_root).partition(is_searched);
        let below = folders
            .iter()
            .take(MAX_FOLDERS)
            .flat_map(|folder| list(&folder.path()));
        let with_format = |path: PathBuf| match path.extension()?.to_str()? {
            "db" | "sqlite" => Some((path, CheckpointFormat::FluentBit)),
            "pos" => Some((path, CheckpointFormat::Fluentd)),
            _ => None,
        };
        files
            .into_iter()
            .chain(below)
            .filter_map(|entry| with_format(entry.path()))
            .collect()
    }
}
