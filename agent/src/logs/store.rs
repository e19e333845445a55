//! Does the engine's jobs on log files. Every call blocks on the disk.

use std::{collections::HashMap, io, path::PathBuf, sync::Arc};

use tracing::{info, warn};

use super::{
    dir::{Dir, optional},
    files::{self, Runs},
    kept::{self, KeptLogs},
    tail,
};
use crate::{
    decide::{
        engine::Input,
        retention::{self, READ_GENERATIONS},
    },
    model::{
        log::{LogJob, LogScan, LogTail, RunLog},
        pod::Uid,
        text::sanitize_path,
    },
    telemetry::{labels::KeptLogResult, metrics::Metrics, throttle::LogThrottle},
};

/// With the connections, well under the usual limit of 1,024 descriptors.
const MAX_OPEN_FILES: usize = 512;

pub struct LogStore {
    root: PathBuf,
    /// By pod and container.
    held_open: HashMap<(Uid, Box<str>), Runs>,
    kept_bytes: HashMap<(Uid, Box<str>), u64>,
    metrics: Arc<Metrics>,
    throttle: LogThrottle<&'static str>,
}

impl LogStore {
    pub fn new(root: PathBuf, metrics: Arc<Metrics>) -> Self {
        Self {
            root,
            held_open: HashMap::new(),
            kept_bytes: HashMap::new(),
            metrics,
            throttle: LogThrottle::every_minute(),
        }
    }

    /// Returns what the engine must hear of it.
    pub fn perform(&mut self, job: LogJob) -> Option<Input> {
        let mut result = None;
        match job {
            LogJob::Scan(scan) => {
                let containers = scan.containers.iter();
                let found =
                    containers.flat_map(|(container, restarts)| self.scan(&scan, container, *restarts)).collect();
                result = Some(Input::LogsScanned { uid: scan.pod.uid, found });
            }
            LogJob::Forget { uid, unlink } => {
                self.held_open.retain(|(owner, _), _| *owner != uid);
                self.kept_bytes.retain(|(owner, _), _| *owner != uid);
                if unlink {
                    self.remove(|_| Ok(vec![uid.to_string()]));
                }
            }
            LogJob::KeepOnly(held) => {
                let is_left_over = |uid: &String| held.binary_search_by(|held| (**held).cmp(uid)).is_err();
                self.remove(|root| Ok(kept::uids(root)?.into_iter().filter(is_left_over).collect()));
            }
        }
        self.metrics.kept_log_bytes.set(self.kept_bytes.values().sum::<u64>() as i64);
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
        self.try_scan(scan, container, restarts).unwrap_or_else(|error| {
            self.warn("cannot read a pod's logs", &error);
            let tail = scan.read_tails.then_some(LogTail::Unreadable);
            vec![RunLog { container: container.into(), restart: restarts, only_kept: false, tail }]
        })
    }

    fn try_scan(&mut self, scan: &LogScan, container: &str, restarts: u32) -> io::Result<Vec<RunLog>> {
        let root = Dir::root(&self.root)?;
        let dir = files::container_dir(&root, &scan.pod, container)?;
        let live = dir.as_ref().map(files::runs).transpose()?.unwrap_or_default();
        let kept = self.keep(&root, scan, (container, restarts), dir.as_ref(), &live).unwrap_or_else(|error| {
            self.metrics.kept_logs.with(KeptLogResult::Error).inc();
            self.warn("cannot keep a pod's logs", &error);
            Runs::new()
        });
        let only_kept: Vec<_> = kept.keys().filter(|restart| !live.contains_key(restart)).copied().collect();

        // The most direct source of each run wins.
        let key = (scan.pod.uid.clone(), container.into());
        let mut runs: Runs =
            kept.into_iter().chain(self.held_open.remove(&key).unwrap_or_default()).chain(live).collect();
        let mut found = Vec::new();
        for (restart, run) in &runs {
            let tail = scan.read_tails.then(|| tail::read(run)).transpose()?;
            found.push(RunLog {
                container: container.into(),
                restart: *restart,
                only_kept: only_kept.contains(restart),
                tail,
            });
        }
        let open_files = || self.held_open.values().flat_map(Runs::values).map(|run| run.files.len()).sum::<usize>();
        if scan.hold_open && open_files() < MAX_OPEN_FILES {
            runs.values_mut().for_each(|run| drop(run.files.drain(..run.files.len().saturating_sub(READ_GENERATIONS))));
            self.held_open.insert(key, runs);
        }
        Ok(found)
    }

    /// Returns the files that are kept.
    fn keep(
        &mut self,
        root: &Dir,
        scan: &LogScan,
        (container, restarts): (&str, u32),
        dir: Option<&Dir>,
        live: &Runs,
    ) -> io::Result<Runs> {
        let Some(cap) = scan.keep_bytes else { return Ok(Runs::new()) };
        let Some(mut kept) = KeptLogs::open(root, &scan.pod.uid, container, !live.is_empty())? else {
            return Ok(Runs::new());
        };
        let retention_of =
            |restart| scan.runs.iter().find(|run| *run.container == *container && run.restart == restart);
        for ((restart, run), dir) in live.iter().zip(dir.into_iter().cycle()) {
            kept.link(*restart, dir, run)?;
        }
        for restart in kept.restarts() {
            let is_read = retention_of(restart).is_some_and(|run| run.is_read);
            let generations = retention::generations_to_keep(restart, restarts, live.contains_key(&restart), is_read);
            kept.trim(restart, generations)?;
        }

        let key = (scan.pod.uid.clone(), container.into());
        self.kept_bytes.remove(&key);
        let room = cap.saturating_sub(self.kept_bytes.values().sum());
        let mut usage = kept.usage(live);
        let evicted = usage.evict(room);
        evicted.iter().try_for_each(|key| kept.evict(*key))?;
        let bytes = usage.bytes();
        self.kept_bytes.extend((bytes > 0).then_some((key, bytes)));
        if !evicted.is_empty() {
            self.metrics.kept_logs.with(KeptLogResult::Dropped).inc_by(evicted.len() as u64);
            self.warn("dropping kept logs", &io::Error::other("limits.maxKeptBytes is reached"));
        }
        let mut room_for_copies = room.saturating_sub(bytes);
        for restart in kept.restarts() {
            let Some(id) = retention_of(restart).and_then(|run| run.offer_as.as_deref()) else { continue };
            if kept.offer(root, &scan.pod, (container, restart, id), room_for_copies)? {
                room_for_copies = room_for_copies.saturating_sub(bytes);
                self.metrics.kept_logs.with(KeptLogResult::Offered).inc();
                info!(pod = %scan.pod, container, "offering a removed log again");
            }
        }
        kept.restarts().into_iter().map(|restart| Ok((restart, kept.files(restart)?))).collect()
    }

    fn warn(&mut self, what: &'static str, error: &io::Error) {
        if self.throttle.allows(what) {
            warn!("{what} under {} (--log-root): {error}", sanitize_path(&self.root));
        }
    }
}

#[cfg(test)]
mod tests;
