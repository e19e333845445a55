//! Does shipping's jobs on the node's disk. Every call blocks.

use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use tracing::{debug, info, warn};

use super::checkpoints::CheckpointReader;
use super::copy::{copy_part, copy_whole};
use super::dir::{Dir, optional};
use super::lending::Lender;
use super::open_files::OpenFiles;
use super::{journal_file, migrate, own_folder, places};
use crate::kube::system_time;
use crate::pod::sanitize_path;
use crate::shipping::account::Unreadable;
use crate::shipping::inputs::LogInput;
use crate::shipping::job::{
    ActionResult, DiskAction, FileId, FileQuery, FolderQuery, Holders, Leftovers, Listing, LogJob,
    Observation,
};
use crate::shipping::names::{KubeletFile, PodName};
use crate::shipping::timing::RETRY_AFTER;
use crate::telemetry::{LogThrottle, Metrics};

/// The kubelet keeps a few files for a container, and podhold offers some more.
const MAX_ENTRIES: usize = 16_384;
const LINK_TRIES: usize = 2;

pub struct LogStore {
    root: PathBuf,
    files: OpenFiles,
    checkpoints: CheckpointReader,
    /// The latest try to open the log root, or to write under it, failed.
    is_broken: bool,
    links_checked_at: Instant,
    metrics: Arc<Metrics>,
    throttle: LogThrottle<&'static str>,
}

impl LogStore {
    pub fn new(root: PathBuf, host_root: PathBuf, metrics: Arc<Metrics>) -> Self {
        metrics.log_root_usable.set(1);
        metrics
            .kept_logs
            .init([["offered"], ["dropped"], ["error"]]);
        Self {
            files: OpenFiles::new(root.clone()),
            checkpoints: CheckpointReader::new(host_root, root.clone(), metrics.clone()),
            root,
            is_broken: false,
            links_checked_at: Instant::now(),
            metrics,
            throttle: LogThrottle::every_minute(),
        }
    }

    pub fn lender(&self) -> Lender {
        Lender {
            root: self.root.clone(),
            files: self.files.shared.clone(),
        }
    }

    pub fn perform(&mut self, mut job: LogJob) -> LogInput {
        let mut seen = Observation::default();
        let root = self.open_root();
        let mut new_files = vec![];
        for action in job.actions {
            let path = action.path().map(String::from);
            let result = self.act(root.as_ref(), action);
            if let Some(ActionResult::Made(id)) = result {
                new_files.push(id);
            }
            seen.results.extend(path.zip(result));
        }
        if let Some(pods) = job.restore {
            let leftovers = self.restore(root.as_ref(), &pods);
            new_files.extend(leftovers.probes.iter().map(|probe| probe.id));
            seen.leftovers = Some(leftovers);
        }

        self.check_links(root.as_ref());

        let started = cpu_time();
        seen.files.reserve(job.files.len());
        for query in job.files {
            self.measure(query, &mut seen);
        }
        for folder in job.folders {
            let current = folder.unless_written.and_then(|id| seen.files.get(&id));
            if current.is_some_and(|facts| facts.holders == Some(Holders::Writer)) {
                continue;
            }
            let listing = self.list(root.as_ref(), &folder, &mut new_files);
            seen.folders.insert(folder.path, listing);
        }
        for id in new_files {
            self.measure(
                FileQuery {
                    id,
                    needs_tail: false,
                },
                &mut seen,
            );
        }
        // After the sizes, so that a read of what they show is not put off to the next poll.
        self.files.drain();
        for (id, facts) in &mut seen.files {
            self.files.complete(*id, facts);
            job.wanted.entry(id.inode).or_default();
        }
        for probe in job.pings {
            // An answer that came after the measuring would otherwise seem to have left the access time alone.
            if let Some(facts) = seen.files.get_mut(&probe) {
                facts.accessed = self.files.access_time(probe).unwrap_or(facts.accessed);
            }
            if let Err(error) = self.files.ping(probe) {
                self.warn("cannot write to a probe", &error);
            }
        }
        seen.has_lost_events = self.files.take_lost_events();
        seen.is_blind = root.is_none() || self.files.is_blind();
        seen.checkpoints = self.checkpoints.read_all(job.checkpoints, &job.wanted);
        seen.opened_since = self.files.opened_since();
        seen.space = root.and_then(|root| root.space().ok());
        seen.took = cpu_time().saturating_sub(started);
        seen.node_time = system_time();
        LogInput::Observed(seen.into())
    }

    /// A log whose link has gone would lie unopened, and so count as skipped.
    fn check_links(&mut self, root: Option<&Dir>) {
        let Some(root) = root else { return };
        if self.links_checked_at.elapsed() < RETRY_AFTER {
            return;
        }
        self.links_checked_at = Instant::now();
        if let Err(error) = places::restore_links(root) {
            self.warn("cannot offer logs", &error);
        }
    }

    /// A folder with no `pods/` is not the log root, and nothing is written there.
    fn open_root(&mut self) -> Option<Dir> {
        match Dir::root(&self.root).and_then(|root| root.open_dir("pods").map(|_| root)) {
            Ok(root) => Some(root),
            Err(error) => {
                self.set_broken(Some(("cannot open pods/", &error)));
                None
            }
        }
    }

    fn restore(&mut self, root: Option<&Dir>, pods: &[PodName]) -> Leftovers {
        let Some(root) = root else {
            return Leftovers::default();
        };
        if let Err(error) = migrate::to_current_format(root, pods, system_time()) {
            self.warn(
                "cannot migrate the logs that an earlier release kept",
                &error,
            );
        }
        own_folder::leftovers(root, &mut self.files).unwrap_or_else(|error| {
            self.warn("cannot find the kept logs", &error);
            Leftovers::default()
        })
    }

    fn measure(&mut self, query: FileQuery, seen: &mut Observation) {
        if let Entry::Vacant(slot) = seen.files.entry(query.id)
            && let Some(facts) = self.files.measure(query)
        {
            slot.insert(facts);
        }
    }

    fn list(
        &mut self,
        root: Option<&Dir>,
        folder: &FolderQuery,
        opened: &mut Vec<FileId>,
    ) -> Listing {
        let root = root.ok_or(Unreadable::Other)?;
        self.try_list(root, folder, opened).map_err(|error| {
            self.warn("cannot read a pod's logs", &error);
            match error.kind() {
                // Only a link stands where the kubelet's folders or files should be.
                ErrorKind::NotADirectory | ErrorKind::InvalidData => Unreadable::Link,
                ErrorKind::PermissionDenied => Unreadable::Permission,
                _ => Unreadable::Other,
            }
        })
    }

    fn try_list(
        &mut self,
        root: &Dir,
        folder: &FolderQuery,
        opened: &mut Vec<FileId>,
    ) -> io::Result<Vec<(String, FileId)>> {
        let dir = match root.walk(&folder.path, false) {
            // The kubelet can't make a folder whose name is too long either.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::InvalidFilename
                ) =>
            {
                return Ok(vec![]);
            }
            other => other?,
        };
        let mut logs = vec![];
        for name in dir.names(MAX_ENTRIES)? {
            let Some(entry) = optional(dir.stat(&name))? else {
                continue;
            };
            let mut id = entry.id;
            if KubeletFile::parse(&name).is_some() && !folder.known.contains(&id) {
                if entry.is_link {
                    return Err(io::Error::new(
                        ErrorKind::InvalidData,
                        format!("{name} is a symbolic link"),
                    ));
                }
                let path = format!("{}/{name}", folder.path);
                let Some(added) = optional(self.files.add(&dir, &path))? else {
                    continue;
                };
                opened.push(added);
                id = added;
            }
            logs.push((name, id));
        }
        Ok(logs)
    }

    fn act(&mut self, root: Option<&Dir>, action: DiskAction) -> Option<ActionResult> {
        if !matches!(
            action,
            DiskAction::Save { .. } | DiskAction::Journal(_) | DiskAction::Close(_)
        ) {
            debug!("{action:?}");
        }
        let writes_note = matches!(action, DiskAction::Save { .. });
        let error = match self.try_act(root, action) {
            Ok(made) => {
                if writes_note {
                    self.set_broken(None);
                }
                return made.map(ActionResult::Made);
            }
            Err(error) => error,
        };
        let result = match error.kind() {
            ErrorKind::AlreadyExists => ActionResult::Taken,
            ErrorKind::CrossesDevices => ActionResult::OtherDevice,
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                self.warn("cannot keep logs", &error);
                ActionResult::DiskFull
            }
            // The kubelet was faster.
            ErrorKind::NotFound => ActionResult::Failed,
            _ => {
                if writes_note {
                    self.set_broken(Some(("cannot write", &error)));
                } else if !self.is_broken {
                    self.warn("cannot keep logs", &error);
                }
                ActionResult::Failed
            }
        };
        Some(result)
    }

    /// Returns the file that is now at the action's path.
    fn try_act(&mut self, root: Option<&Dir>, action: DiskAction) -> io::Result<Option<FileId>> {
        let root = || root.ok_or(ErrorKind::NotFound);
        let files = &mut self.files;
        match action {
            DiskAction::Open(path) => {
                let real = places::real_path(&path);
                let (dir, _) = root()?.parent_of(&real, false)?;
                files.add(&dir, &real).map(Some)
            }
            DiskAction::Link { id, path } => link(root()?, files, id, &path).map(|()| Some(id)),
            DiskAction::CopyWhole { id, path } => {
                let (dir, name) = root()?.parent_of(&path, true)?;
                dir.write(name, |to| files.unseen(id, |from| copy_whole(from, to)))?;
                files.add(&dir, &path).map(Some)
            }
            DiskAction::CopyPart {
                id,
                range,
                written_by,
                path,
            } => {
                let (dir, name) = root()?.parent_of(&path, true)?;
                dir.write(name, |to| {
                    files.unseen(id, |from| copy_part(from, range, written_by, to))
                })?;
                files.add(&dir, &path).map(Some)
            }
            DiskAction::Offer { kept, path } => {
                places::offer(root()?, files, &kept, &path).map(Some)
            }
            DiskAction::CreateProbe(path) => places::create_probe(root()?, files, &path).map(Some),
            DiskAction::Withdraw { id, path } => {
                places::withdraw(root()?, id, &path).map(|()| None)
            }
            DiskAction::Save { path, text } => {
                let (dir, name) = root()?.parent_of(&path, true)?;
                dir.write(name, |to| to.write_all(text.as_bytes()))
                    .map(|()| None)
            }
            DiskAction::Journal(line) => journal_file::append(root()?, &line).map(|()| None),
            DiskAction::Remove(path) => own_folder::remove(root()?, &path).map(|()| None),
            DiskAction::Close(id) => {
                files.close(id);
                Ok(None)
            }
        }
    }

    /// Says once that the log root is of no use, and once that it is again.
    fn set_broken(&mut self, problem: Option<(&str, &io::Error)>) {
        let root = || sanitize_path(&self.root);
        match problem {
            Some((what, error)) if !self.is_broken => {
                warn!(
                    "no log can be kept: {what} under {} (--log-root): {error}",
                    root()
                )
            }
            None if self.is_broken => info!("logs can be kept again"),
            _ => {}
        }
        self.is_broken = problem.is_some();
        self.metrics.log_root_usable.set((!self.is_broken).into());
    }

    fn warn(&mut self, what: &'static str, error: &io::Error) {
        if self.throttle.allows(what) {
            warn!(
                "{what} under {} (--log-root): {error}",
                sanitize_path(&self.root)
            );
        }
    }
}

/// A link is made by name, and the kubelet may rotate the file at any moment.
fn link(root: &Dir, files: &mut OpenFiles, id: FileId, path: &str) -> io::Result<()> {
    let kubelets = root.walk(files.folder_of(id)?, false)?;
    let (dir, name) = root.parent_of(path, true)?;
    for _ in 0..LINK_TRIES {
        let names = kubelets.names(MAX_ENTRIES)?;
        let Some(original) = names.iter().find(|name| kubelets.id_of(name) == Some(id)) else {
            break;
        };
        if optional(files.unseen(id, |_| dir.hard_link(name, &kubelets, original)))?.is_none() {
            continue;
        }
        if dir.id_of(name) == Some(id) {
            return Ok(());
        }
        dir.remove_file(name)?;
    }
    Err(ErrorKind::NotFound.into())
}

/// Returns the CPU time that this thread has used.
fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}
