//! Does shipping's jobs on log files. Every call blocks on the disk.

use std::{collections::HashMap, io, path::PathBuf, sync::Arc};

use tracing::warn;

use super::dir::{Dir, optional};
use super::files::{self, Runs};
use super::{checkpoints::CheckpointReader, keeper::Keeper, kept, tail};
use crate::pod::{Uid, sanitize_path};
use crate::shipping::log::{LogJob, LogScan, LogTail, RunLog};
use crate::telemetry::{LogThrottle, Metrics};
use crate::{shipping::inputs::LogInput, shipping::retention::READ_GENERATIONS};

/// With the connections, well under the usual limit of 1,024 descriptors.
const MAX_OPEN_FILES: usize = 512;

pub struct LogStore {
    root: PathBuf,
    /// By pod and container.
    held_open: HashMap<(Uid, Box<str>), Runs>,
    keeper: Keeper,
    checkpoints: CheckpointReader,
    metrics: Arc<Metrics>,
    throttle: LogThrottle<&'static str>,
}

impl LogStore {
    pub fn new(root: PathBuf, host_root: PathBuf, metrics: Arc<Metrics>) -> Self {
        Self {
            root,
            held_open: HashMap::new(),
            keeper: Keeper::new(metrics.clone()),
            checkpoints: CheckpointReader::new(host_root, metrics.clone()),
            metrics,
            throttle: LogThrottle::every_minute(),
        }
    }

    /// Returns what shipping must hear of the job.
    pub fn perform(&mut self, job: LogJob) -> Option<LogInput> {
        let mut result = None;
        match job {
            LogJob::Scan(scan) => {
                let containers = scan.containers.iter();
                let found =
                    containers.flat_map(|(container, restarts)| self.scan(&scan, container, *restarts)).collect();
                result = Some(LogInput::Scanned(scan.pod.uid, found));
            }
            LogJob::Forget { uid, unlink } => {
                self.held_open.retain(|(owner, _), _| *owner != uid);
                self.keeper.forget(&uid);
                if unlink {
                    self.remove(|_| Ok(vec![uid.to_string()]));
                }
            }
            LogJob::ReadCheckpoints { consumers, wanted } => {
                result = Some(self.checkpoints.read_all(consumers, &wanted))
            }
            LogJob::KeepOnly(held) => {
                let is_left_over = |uid: &String| held.binary_search_by(|held| (**held).cmp(uid)).is_err();
                self.remove(|root| Ok(kept::uids(root)?.into_iter().filter(is_left_over).collect()));
            }
        }
        self.metrics.kept_log_bytes.set(self.keeper.bytes() as i64);
        result
    }

    fn remove(&mut self, which: impl FnOnce(&Dir) -> io::Result<Vec<String>>) {
        let remove_all = || {
            let Some(root) = optional(Dir::root(&self.root))? else { return Ok(()) };
            // One failure must not keep the others from being tried.
            let results: Vec<_> = which(&root)?.iter().map(|uid| kept::remove(&root, uid)).collect();
            results.into_iter().collect()
        };
        if let Err(error) = remove_all() {
            self.warn("cannot remove kept logs", &error);
        }
    }

    fn scan(&mut self, scan: &LogScan, container: &str, restarts: u32) -> Vec<RunLog> {
        self.try_scan(scan, container).unwrap_or_else(|error| {
            self.warn("cannot read a pod's logs", &error);
            let tail = scan.read_tails.then_some(LogTail::Unreadable);
            vec![RunLog { container: container.into(), restart: restarts, tail, ..RunLog::default() }]
        })
    }

    fn try_scan(&mut self, scan: &LogScan, container: &str) -> io::Result<Vec<RunLog>> {
        let root = Dir::root(&self.root)?;
        let dir = files::container_dir(&root, &scan.pod, container)?;
        let live = dir.as_ref().map(files::runs).transpose()?.unwrap_or_default();
        let kept = self.keeper.keep(&root, scan, container, (dir.as_ref(), &live)).unwrap_or_else(|error| {
            self.metrics.kept_logs.with(["error"]).inc();
            self.warn("cannot keep a pod's logs", &error);
            None
        });
        let (mut runs, mut kept_logs) = (Runs::new(), HashMap::new());
        for (kept, restart) in kept.iter().flat_map(|kept| kept.restarts().into_iter().map(move |run| (kept, run))) {
            let run = kept.files(restart)?;
            let log = RunLog {
                files: run.measure(),
                is_kept: true,
                only_kept: !live.contains_key(&restart),
                offer: kept.offered(restart),
                note: kept.note(restart),
                ..RunLog::default()
            };
            runs.insert(restart, run);
            kept_logs.insert(restart, log);
        }
        // For a tail the most direct source wins. The kept files also have what the kubelet has compressed.
        let key = (scan.pod.uid.clone(), container.into());
        runs.extend(self.held_open.remove(&key).unwrap_or_default().into_iter().chain(live));
        let mut found = Vec::new();
        for (restart, run) in &runs {
            let log = kept_logs.remove(restart).unwrap_or_else(|| RunLog { files: run.measure(), ..RunLog::default() });
            let needs_tail = scan.read_tails || scan.read_kept_tails && log.only_kept;
            let tail = needs_tail.then(|| tail::read(run)).transpose()?;
            found.push(RunLog { container: container.into(), restart: *restart, tail, ..log });
        }
        let open_files = || self.held_open.values().flat_map(Runs::values).map(|run| run.files.len()).sum::<usize>();
        if scan.hold_open && open_files() < MAX_OPEN_FILES {
            runs.values_mut().for_each(|run| drop(run.files.drain(..run.files.len().saturating_sub(READ_GENERATIONS))));
            self.held_open.insert(key, runs);
        }
        Ok(found)
    }

    fn warn(&mut self, what: &'static str, error: &io::Error) {
        if self.throttle.allows(what) {
            warn!("{what} under {} (--log-root): {error}", sanitize_path(&self.root));
        }
    }
}

#[cfg(test)]
mod tests;
