//! Finds a consumer's checkpoint files, reads them, and says once when that fails.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::{collections::HashMap, sync::Arc};

use rustix::fs::{Mode, OFlags};
use tracing::{info, warn};

use super::{discovery::FoundCheckpoints, entries::Entries, fluent_bit, fluentd, wal};
use crate::pod::{Consumer, glob_matches, sanitize, sanitize_path};
use crate::shipping::checkpoint::{
    Checkpoint, CheckpointFormat, CheckpointRead, CheckpointSpec, WantedFiles,
};
use crate::shipping::disk::dir::{Dir, optional};
use crate::telemetry::Metrics;

const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 16;
const MAX_FOLDER_ENTRIES: usize = 100_000;
const SQLITE_SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];
/// In a row. Fewer are a file that is being rewritten.
const FAILURES_TO_REPORT: u32 = 3;

pub struct CheckpointReader {
    host_root: PathBuf,
    found: FoundCheckpoints,
    failures: HashMap<Consumer, u32>,
    metrics: Arc<Metrics>,
}

impl CheckpointReader {
    pub fn new(host_root: PathBuf, log_root: PathBuf, metrics: Arc<Metrics>) -> Self {
        Self {
            host_root,
            found: FoundCheckpoints::new(log_root),
            failures: HashMap::new(),
            metrics,
        }
    }

    pub fn read_all(
        &mut self,
        consumers: Vec<(Consumer, Option<CheckpointSpec>)>,
        wanted: &WantedFiles,
    ) -> Vec<CheckpointRead> {
        let read = |(consumer, spec): (Consumer, Option<CheckpointSpec>)| match spec {
            Some(spec) => self.read(consumer, &spec, wanted),
            None => {
                let checkpoint = self
                    .found
                    .read(|path, format| read_matching(path, format, wanted))?;
                Some(CheckpointRead {
                    consumer,
                    result: Ok(checkpoint),
                })
            }
        };
        consumers.into_iter().filter_map(read).collect()
    }

    fn read(
        &mut self,
        consumer: Consumer,
        spec: &CheckpointSpec,
        wanted: &WantedFiles,
    ) -> Option<CheckpointRead> {
        let path = self
            .host_root
            .join(spec.path.strip_prefix("/").unwrap_or(&spec.path));
        let result = read_matching(&path, spec.format, wanted).map_err(|error| {
            sanitize(&format!("{}: {error}", sanitize_path(&spec.path)), 400).into_boxed_str()
        });
        let failures = self.failures.entry(consumer.clone()).or_default();
        let before = std::mem::replace(
            failures,
            if result.is_ok() {
                0
            } else {
                failures.saturating_add(1)
            },
        );
        match &result {
            Ok(_) if before >= FAILURES_TO_REPORT => {
                info!(consumer = &*consumer, "the checkpoint can be read again")
            }
            Err(_) if *failures < FAILURES_TO_REPORT => return None,
            Err(error) if *failures == FAILURES_TO_REPORT => {
                warn!(
                    consumer = &*consumer,
                    "holds will run to their deadline: cannot read the checkpoint {error}"
                );
            }
            _ => {}
        }
        self.metrics
            .checkpoint_readable
            .with([self.metrics.consumer(&consumer)])
            .set(result.is_ok().into());
        Some(CheckpointRead { consumer, result })
    }
}

/// Fails only if none of the files can be read, since a wildcard may also match another input's.
pub(super) fn read_matching(
    path: &Path,
    format: CheckpointFormat,
    wanted: &WantedFiles,
) -> io::Result<Checkpoint> {
    let mut checkpoint = Checkpoint::default();
    let mut result = Err(io::Error::other("no file has such a name"));
    for path in matching_files(path)? {
        let mut entries = Entries::new(wanted);
        let read = read_file(&path, format, &mut entries).map(|()| entries.add_to(&mut checkpoint));
        result = result.or(read);
    }
    result.map(|()| checkpoint)
}

fn matching_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = match path.parent() {
        Some(folder) if pattern.contains('*') => folder,
        _ => return Ok(vec![path.into()]),
    };
    let mut names = Dir::root(folder)?.names(MAX_FOLDER_ENTRIES)?;
    names.retain(|name| {
        glob_matches(&pattern, name) && !SQLITE_SIDE_FILES.iter().any(|side| name.ends_with(side))
    });
    if names.len() > MAX_FILES {
        return Err(io::Error::other(format!(
            "{} files have such a name; at most {MAX_FILES} may",
            names.len()
        )));
    }
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

fn read_file(path: &Path, format: CheckpointFormat, entries: &mut Entries) -> io::Result<()> {
    let file = open(path, "it")?;
    match format {
        CheckpointFormat::Fluentd => fluentd::read(BufReader::new(file.take(MAX_BYTES)), entries),
        CheckpointFormat::FluentBit => {
            // SQLite keeps the WAL beside the file itself, not beside a link to it.
            let path = fs::canonicalize(path)?;
            let mut wal_path = path.clone().into_os_string();
            wal_path.push("-wal");
            let wal = optional(open(Path::new(&wal_path), "its -wal file"))?;
            fluent_bit::read(file, &path, wal.is_some(), entries)?;
            wal.map_or(Ok(()), |wal| wal::find_finished(wal, entries))
        }
    }
}

fn open(path: &Path, what: &str) -> io::Result<File> {
    // Opening a pipe must not block.
    let file = File::from(rustix::fs::open(
        path,
        OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?);
    let metadata = file.metadata()?;
    match (metadata.is_file(), metadata.len()) {
        (false, _) => Err(io::Error::other(format!("{what} is not a regular file"))),
        (_, ..=MAX_BYTES) => Ok(file),
        _ => Err(io::Error::other(format!(
            "{what} is larger than {} MiB",
            MAX_BYTES >> 20
        ))),
    }
}
