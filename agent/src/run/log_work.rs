//! Does the engine's work on log files, one job at a time and off the main thread, since a disk can stall.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::PathBuf,
    rc::Rc,
};

use tokio::{
    sync::mpsc,
    task::{spawn_blocking, spawn_local},
};
use tracing::{info, warn};

use crate::{
    complaints::Complaints,
    decide::{
        drain::{RunLog, Tail},
        engine::{Input, LogJob, LogLook},
        pod::Uid,
    },
    folder::{Folder, optional},
    input::{
        config_file::shown,
        log_files::{self, Runs},
        log_tail,
        mailbox::Mailbox,
    },
    metrics::Metrics,
    output::kept::{self, Kept},
};

/// With the connections, well under the usual limit of 1,024 descriptors.
const MAX_OPEN_FILES: usize = 512;
/// Of a run that nobody has begun to read: as many as the kubelet keeps. Otherwise enough to find the last line.
const UNREAD_GENERATIONS: usize = 5;
const READ_GENERATIONS: usize = 2;

/// The queue is bounded by the engine, which has one look for each pod under way.
pub struct LogWork(mpsc::UnboundedSender<LogJob>);

impl LogWork {
    pub fn start(root: PathBuf, mailbox: Mailbox, metrics: Rc<Metrics>) -> Self {
        let (queue, mut jobs) = mpsc::unbounded_channel();
        spawn_local(async move {
            let mut disk = Disk { root, ..Disk::default() };
            while let Some(job) = jobs.recv().await {
                let input;
                (input, disk) = spawn_blocking(|| (disk.perform(job), disk)).await.expect("log work does not panic");
                metrics.kept_log_bytes.set(disk.kept_bytes.values().sum::<u64>() as i64);
                for (result, count) in std::mem::take(&mut disk.counts) {
                    metrics.kept_logs.of(result).inc_by(count);
                }
                if let Some(input) = input {
                    mailbox.tell(input).await;
                }
            }
        });
        Self(queue)
    }

    pub fn queue(&self, job: LogJob) {
        let _ = self.0.send(job);
    }
}

#[derive(Default)]
struct Disk {
    root: PathBuf,
    /// By pod and container.
    held_open: HashMap<(Uid, Box<str>), Runs>,
    kept_bytes: HashMap<(Uid, Box<str>), u64>,
    counts: BTreeMap<&'static str, u64>,
    complaints: Complaints<&'static str>,
}

impl Disk {
    fn perform(&mut self, job: LogJob) -> Option<Input> {
        let removal = match job {
            LogJob::Look(look) => {
                let found = look
                    .containers
                    .iter()
                    .flat_map(|(container, restarts)| self.look(&look, container, *restarts))
                    .collect();
                return Some(Input::Logs { uid: look.pod.uid, found });
            }
            LogJob::Forget { uid, unlink } => {
                self.held_open.retain(|(owner, _), _| *owner != uid);
                self.kept_bytes.retain(|(owner, _), _| *owner != uid);
                if unlink { self.remove(|_| Ok(vec![uid.to_string()])) } else { Ok(()) }
            }
            LogJob::KeepOnly(held) => self.remove(|root| {
                Ok(kept::uids(root)?
                    .into_iter()
                    .filter(|uid| held.binary_search_by(|held| (**held).cmp(uid)).is_err())
                    .collect())
            }),
        };
        if let Err(error) = removal {
            self.complain("cannot remove kept logs", &error);
        }
        None
    }

    fn remove(&self, which: impl FnOnce(&Folder) -> io::Result<Vec<String>>) -> io::Result<()> {
        let Some(root) = optional(Folder::root(&self.root))? else { return Ok(()) };
        let results: Vec<_> = which(&root)?.iter().map(|uid| kept::remove(&root, uid)).collect();
        results.into_iter().collect()
    }

    fn look(&mut self, look: &LogLook, container: &str, restarts: u32) -> Vec<RunLog> {
        self.try_look(look, container, restarts).unwrap_or_else(|error| {
            self.complain("cannot read a pod's logs", &error);
            let tail = look.read_tails.then_some(Tail::Unreadable);
            vec![RunLog { container: container.into(), restart: restarts, only_kept: false, tail }]
        })
    }

    fn try_look(&mut self, look: &LogLook, container: &str, restarts: u32) -> io::Result<Vec<RunLog>> {
        let root = Folder::root(&self.root)?;
        let folder = log_files::folder_of(&root, &look.pod, container)?;
        let live = folder.as_ref().map(log_files::runs).transpose()?.unwrap_or_default();
        let kept = self.keep(&root, look, (container, restarts), folder.as_ref(), &live).unwrap_or_else(|error| {
            *self.counts.entry("error").or_default() += 1;
            self.complain("cannot keep a pod's logs", &error);
            Runs::new()
        });
        let only_kept: Vec<_> = kept.keys().filter(|restart| !live.contains_key(restart)).copied().collect();

        // The most direct source of each run wins.
        let key = (look.pod.uid.clone(), container.into());
        let mut runs: Runs =
            kept.into_iter().chain(self.held_open.remove(&key).unwrap_or_default()).chain(live).collect();
        let mut found = Vec::new();
        for (restart, run) in &runs {
            let tail = look.read_tails.then(|| log_tail::read(run)).transpose()?;
            found.push(RunLog {
                container: container.into(),
                restart: *restart,
                only_kept: only_kept.contains(restart),
                tail,
            });
        }
        let open_files = || self.held_open.values().flat_map(Runs::values).map(|run| run.files.len()).sum::<usize>();
        if look.hold_open && open_files() < MAX_OPEN_FILES {
            runs.values_mut().for_each(|run| drop(run.files.drain(..run.files.len().saturating_sub(READ_GENERATIONS))));
            self.held_open.insert(key, runs);
        }
        Ok(found)
    }

    /// Returns the files that are kept.
    fn keep(
        &mut self,
        root: &Folder,
        look: &LogLook,
        (container, restarts): (&str, u32),
        folder: Option<&Folder>,
        live: &Runs,
    ) -> io::Result<Runs> {
        let Some(cap) = look.keep_bytes else { return Ok(Runs::new()) };
        let Some(mut kept) = Kept::open(root, &look.pod.uid, container, !live.is_empty())? else {
            return Ok(Runs::new());
        };
        let plan = |restart| look.runs.iter().find(|run| *run.container == *container && run.restart == restart);
        for ((restart, run), folder) in live.iter().zip(folder.into_iter().cycle()) {
            kept.link(*restart, folder, run)?;
        }
        for restart in kept.restarts() {
            // The status names only the last two runs, so an older one has no name to be offered under.
            let generations = match plan(restart) {
                _ if restart.saturating_add(1) < restarts && !live.contains_key(&restart) => 0,
                Some(plan) if plan.is_read => READ_GENERATIONS,
                _ => UNREAD_GENERATIONS,
            };
            kept.trim(restart, generations)?;
        }

        let key = (look.pod.uid.clone(), container.into());
        self.kept_bytes.remove(&key);
        let room = cap.saturating_sub(self.kept_bytes.values().sum());
        let (bytes, dropped) = kept.fit(live, room)?;
        self.kept_bytes.extend((bytes > 0).then_some((key, bytes)));
        if dropped > 0 {
            *self.counts.entry("dropped").or_default() += dropped;
            self.complain("dropping kept logs", &io::Error::other("limits.maxKeptBytes is reached"));
        }
        let mut room_for_copies = room.saturating_sub(bytes);
        for restart in kept.restarts() {
            let Some(id) = plan(restart).and_then(|plan| plan.offer_as.as_deref()) else { continue };
            if kept.offer(root, &look.pod, (container, restart, id), room_for_copies)? {
                room_for_copies = room_for_copies.saturating_sub(bytes);
                *self.counts.entry("offered").or_default() += 1;
                info!(pod = %look.pod, container, "offering a removed log again");
            }
        }
        kept.restarts().into_iter().map(|restart| Ok((restart, kept.files(restart)?))).collect()
    }

    fn complain(&mut self, what: &'static str, error: &io::Error) {
        if self.complaints.is_due(what) {
            warn!("{what} under {} (--log-root): {error}", shown(&self.root));
        }
    }
}
