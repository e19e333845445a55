//! Does shipping's jobs on the node's disk. Every call blocks.

use std::io::{self, ErrorKind, Write};
use std::{fs::File, path::PathBuf, sync::Arc, time::Instant};

use tracing::{info, warn};

use super::dir::{Dir, optional};
use super::own_folder::{self, DRAFT};
use super::{checkpoints::CheckpointReader, copy::copy, open_files::OpenFiles};
use crate::shipping::job::{ActionResult, DiskAction, FileQuery, Inode, LogJob, Observation};
use crate::shipping::names::{KubeletFile, OWN_FOLDER};
use crate::telemetry::{LogThrottle, Metrics};
use crate::{kube::system_time, pod::sanitize_path, shipping::inputs::LogInput};

/// The kubelet keeps a few files for a container, and podhold offers some more.
const MAX_ENTRIES: usize = 16_384;
const LINK_TRIES: usize = 2;

pub struct LogStore {
    root: PathBuf,
    files: OpenFiles,
    checkpoints: CheckpointReader,
    /// The latest try to open the log root, or to write under it, failed.
    is_broken: bool,
    metrics: Arc<Metrics>,
    throttle: LogThrottle<&'static str>,
}

impl LogStore {
    pub fn new(root: PathBuf, host_root: PathBuf, metrics: Arc<Metrics>) -> Self {
        metrics.log_root_usable.set(1);
        metrics
            .kept_logs
            .init([["offered"], ["dropped"], ["error"]]);
        let checkpoints = CheckpointReader::new(host_root, root.clone(), metrics.clone());
        Self {
            files: OpenFiles::new(root.clone()),
            root,
            checkpoints,
            is_broken: false,
            metrics,
            throttle: LogThrottle::every_minute(),
        }
    }

    pub fn perform(&mut self, mut job: LogJob) -> LogInput {
        let mut seen = Observation::default();
        // A folder with no pods/ is not the log root, and nothing is written there.
        let root = Dir::root(&self.root).and_then(|root| root.open_dir("pods").map(|_| root));
        let root = root
            .inspect_err(|error| self.set_broken(Some(("cannot open pods/", error))))
            .ok();
        let mut new_files = vec![];
        for action in job.actions {
            let path = action.path().map(String::from);
            let result = self.act(root.as_ref(), action);
            new_files.extend(if let Some(ActionResult::Made(inode)) = result {
                Some(inode)
            } else {
                None
            });
            seen.results.extend(path.zip(result));
        }

        let started = Instant::now();
        if job.restore {
            let found = root
                .as_ref()
                .map(|root| own_folder::leftovers(root, &mut self.files))
                .transpose();
            let found = found
                .inspect_err(|error| self.warn("cannot find the kept logs", error))
                .ok()
                .flatten();
            new_files.extend(
                seen.leftovers
                    .insert(found.unwrap_or_default())
                    .files
                    .values(),
            );
        }
        for folder in job.folders {
            let names = root.as_ref().and_then(|root| {
                self.list(root, &folder)
                    .inspect_err(|error| self.warn("cannot read a pod's logs", error))
                    .ok()
            });
            new_files.extend(names.iter().flatten().map(|(_, inode)| inode));
            seen.folders.insert(folder, names);
        }
        let of_new = |inode| FileQuery {
            inode,
            needs_tail: false,
        };
        for query in job
            .files
            .into_iter()
            .chain(new_files.into_iter().map(of_new))
        {
            if !seen.files.contains_key(&query.inode) {
                seen.files
                    .extend(self.files.measure(query).map(|facts| (query.inode, facts)));
            }
        }
        // After the sizes, so that a read of what they show is not put off to the next look.
        self.files.drain();
        seen.files
            .iter_mut()
            .for_each(|(inode, facts)| facts.activity = self.files.take_activity(*inode));
        seen.files
            .keys()
            .for_each(|inode| _ = job.wanted.entry(*inode).or_default());
        seen.checkpoints = self.checkpoints.read_all(job.checkpoints, &job.wanted);
        seen.space = root.and_then(|root| root.space().ok());
        (seen.took, seen.node_time) = (started.elapsed(), system_time());
        LogInput::Observed(seen.into())
    }

    fn list(&mut self, root: &Dir, folder: &str) -> io::Result<Vec<(String, Inode)>> {
        let Some(dir) = optional(root.walk(folder, false))? else {
            return Ok(vec![]);
        };
        let mut names = vec![];
        for (name, inode) in dir.entries(MAX_ENTRIES)? {
            let is_new_log = !self.files.contains(inode)
                && KubeletFile::parse(&name).is_some_and(|file| !file.is_compressed);
            let inode = if is_new_log {
                optional(self.files.add(&dir, &format!("{folder}/{name}")))?
            } else {
                Some(inode)
            };
            names.extend(inode.map(|inode| (name, inode)));
        }
        Ok(names)
    }

    fn act(&mut self, root: Option<&Dir>, action: DiskAction) -> Option<ActionResult> {
        if let DiskAction::Close(inode) = action {
            self.files.close(inode);
            return None;
        }
        let Some(root) = root else {
            return Some(ActionResult::Failed);
        };
        let writes_own_file = matches!(action, DiskAction::Save { .. } | DiskAction::Create { .. });
        match self.try_act(root, action) {
            Ok(made) => {
                if writes_own_file {
                    self.set_broken(None);
                }
                made.map(ActionResult::Made)
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Some(ActionResult::Taken),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                ) =>
            {
                self.warn("cannot keep logs", &error);
                Some(ActionResult::DiskFull)
            }
            Err(error) => {
                match error.kind() {
                    _ if writes_own_file => self.set_broken(Some(("cannot write", &error))),
                    // The kubelet was faster.
                    ErrorKind::NotFound => {}
                    _ if self.is_broken => {}
                    _ => self.warn("cannot keep logs", &error),
                }
                Some(ActionResult::Failed)
            }
        }
    }

    /// Returns the file that has got a new name.
    fn try_act(&mut self, root: &Dir, action: DiskAction) -> io::Result<Option<Inode>> {
        match action {
            DiskAction::Open(path) => self
                .files
                .add(&root.parent_of(&path, false)?.0, &path)
                .map(Some),
            DiskAction::Keep { inode, path } => self.keep(root, inode, &path),
            DiskAction::HardLink { from, path } => {
                let ((own, original), (dir, name)) =
                    (root.parent_of(&from, false)?, root.parent_of(&path, true)?);
                let inode = own.inode_of(original);
                if inode.is_some() && dir.inode_of(name) == inode {
                    Ok(None)
                } else {
                    dir.hard_link(name, &own, original).map(|()| inode)
                }
            }
            DiskAction::Symlink { path, target } => {
                let (dir, name) = root.parent_of(&path, true)?;
                if own_folder::own_target(&dir, name).as_ref() == Some(&target) {
                    return Ok(None);
                }
                let (own, original) = root.parent_of(&target, false)?;
                let inode = own.inode_of(original).ok_or(ErrorKind::NotFound)?;
                dir.symlink(name, &format!("../{target}"))
                    .map(|()| Some(inode))
            }
            DiskAction::Copy {
                inode,
                range,
                is_compressed,
                path,
            } => {
                let dir = write(root, &path, |to| {
                    self.files
                        .read_unseen(inode, |from| copy(from, range, is_compressed, to))
                })?;
                self.files.add(&dir, &path).map(Some)
            }
            DiskAction::Create { path, size } => {
                let dir = write(root, &path, |to| to.write_all(&b" ".repeat(size)))?;
                self.files.add(&dir, &path).map(Some)
            }
            DiskAction::Append { inode, path } => {
                let (dir, name) = root.parent_of(&path, false)?;
                self.files
                    .open_unseen(inode, || dir.append(name)?.write_all(b" "))
                    .map(|()| None)
            }
            DiskAction::Save { path, text } => {
                write(root, &path, |to| to.write_all(text.as_bytes())).map(|_| None)
            }
            DiskAction::Withdraw { inode, path } => {
                own_folder::withdraw(root, inode, &path).map(|()| None)
            }
            DiskAction::Remove(path) => remove(root, &path).map(|()| None),
            DiskAction::Close(_) => Ok(None),
        }
    }

    /// A link is made by name, and the kubelet may rotate the file at any moment.
    fn keep(&self, root: &Dir, inode: Inode, path: &str) -> io::Result<Option<Inode>> {
        let live = root.walk(self.files.folder_of(inode).unwrap_or_default(), false)?;
        let (dir, name) = root.parent_of(path, true)?;
        if dir.inode_of(name) == Some(inode) {
            return Ok(None);
        }
        for _ in 0..LINK_TRIES {
            let entries = live.entries(MAX_ENTRIES)?;
            let Some((original, _)) = entries.iter().find(|(_, found)| *found == inode) else {
                break;
            };
            if optional(dir.hard_link(name, &live, original))?.is_some() {
                if dir.inode_of(name) == Some(inode) {
                    return Ok(Some(inode));
                }
                dir.remove_file(name)?;
            }
        }
        Err(ErrorKind::NotFound.into())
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

/// The file appears only when it is whole.
fn write(
    root: &Dir,
    path: &str,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<Dir> {
    let (dir, name) = root.parent_of(path, true)?;
    optional(dir.remove_file(DRAFT))?;
    let written = fill(&mut dir.create_new(DRAFT)?).and_then(|()| dir.rename(DRAFT, name));
    written
        .inspect_err(|_| _ = dir.remove_file(DRAFT))
        .map(|()| dir)
}

fn remove(root: &Dir, path: &str) -> io::Result<()> {
    let Some((dir, name)) = optional(root.parent_of(path, false))? else {
        return Ok(());
    };
    optional(dir.remove_file(name))?;
    let folders = path
        .rmatch_indices('/')
        .map(|(end, _)| &path[..end])
        .take_while(|folder| *folder != OWN_FOLDER);
    for folder in folders {
        if root
            .parent_of(folder, false)
            .and_then(|(parent, name)| parent.remove_dir(name))
            .is_err()
        {
            break;
        }
    }
    Ok(())
}
