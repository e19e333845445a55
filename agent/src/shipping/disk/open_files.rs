//! The logs and probes that podhold has open. An open file can be measured and copied after its name has gone.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use super::dir::Dir;
use super::kernel::{self, Watcher};
use super::shared_files::SharedFiles;
use crate::pod::Time;
use crate::shipping::job::{Activity, ActivityLog, FileFacts, FileId, FileQuery, Holders};
use crate::shipping::names::PROBE_POD;
use crate::shipping::retention::MAX_KEPT_FILES;
use crate::shipping::tail::LogTail;
use crate::telemetry::LogThrottle;

/// For connections, checkpoints and folders.
const SPARE_DESCRIPTORS: u64 = 512;

struct OpenFile {
    file: Arc<File>,
    watch: Option<i32>,
    /// Where it was found.
    folder: Box<str>,
    is_probe: bool,
}

pub struct OpenFiles {
    log_root: PathBuf,
    files: HashMap<FileId, OpenFile>,
    pub shared: SharedFiles,
    limit: usize,
    watcher: io::Result<Watcher>,
    /// By watch: what has happened since the file was last observed.
    activity: HashMap<i32, ActivityLog>,
    has_lost_events: bool,
    throttle: LogThrottle<()>,
}

impl OpenFiles {
    pub fn new(log_root: PathBuf) -> Self {
        Self {
            log_root,
            files: HashMap::new(),
            shared: SharedFiles::default(),
            limit: raise_descriptor_limit().saturating_sub(SPARE_DESCRIPTORS) as usize,
            watcher: Watcher::new(),
            activity: HashMap::new(),
            has_lost_events: false,
            throttle: LogThrottle::once(),
        }
    }

    /// Returns true if the kernel can't show who reads a file.
    pub fn is_blind(&self) -> bool {
        self.watcher.is_err() || !kernel::has_leases()
    }

    fn get(&self, id: FileId) -> io::Result<&OpenFile> {
        self.files
            .get(&id)
            .ok_or_else(|| io::Error::other("the file is not open"))
    }

    pub fn folder_of(&self, id: FileId) -> io::Result<&str> {
        Ok(&self.get(id)?.folder)
    }

    /// Opens the file at `path`, whose folder is `dir`. No file is opened twice, since podhold's
    /// own opening would look like a shipper's.
    pub fn add(&mut self, dir: &Dir, path: &str) -> io::Result<FileId> {
        self.open(dir, path, false)
    }

    pub fn add_probe(&mut self, dir: &Dir, path: &str) -> io::Result<FileId> {
        debug_assert!(path.contains(PROBE_POD), "podhold writes to no log");
        self.open(dir, path, true)
    }

    fn open(&mut self, dir: &Dir, path: &str, is_probe: bool) -> io::Result<FileId> {
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let id = dir.stat(name)?.id;
        if self.files.contains_key(&id) {
            return Ok(id);
        }
        if self.files.len() >= self.limit {
            return Err(io::Error::other(format!(
                "{} logs are open, which is the limit",
                self.limit
            )));
        }
        let file = if is_probe {
            Arc::new(dir.read_and_append(name)?)
        } else {
            self.shared.open(dir, name)?
        };
        let watch = match &self.watcher {
            Ok(watcher) => watcher.watch(&self.log_root.join(path)),
            Err(error) => Err(io::Error::other(error.to_string())),
        };
        // The kubelet has just renamed or removed it. The next poll finds it by its new name.
        if file.metadata()?.ino() != id.inode || dir.id_of(name) != Some(id) {
            return Err(io::ErrorKind::NotFound.into());
        }
        match &watch {
            Ok(watch) => _ = self.activity.insert(*watch, ActivityLog::default()),
            Err(error) if self.throttle.allows(()) => warn!(
                "cannot see shippers read logs, so holds will be longer; raise the node's fs.inotify limits: {error}"
            ),
            Err(_) => {}
        }
        let open = OpenFile {
            file,
            watch: watch.ok(),
            folder: folder.into(),
            is_probe,
        };
        self.files.insert(id, open);
        Ok(id)
    }

    pub fn close(&mut self, id: FileId) {
        if let Some(open) = self.files.remove(&id)
            && let (Some(watch), Ok(watcher)) = (open.watch, &self.watcher)
        {
            watcher.unwatch(watch);
            self.activity.remove(&watch);
        }
    }

    pub fn ping(&self, probe: FileId) -> io::Result<()> {
        (&*self.get(probe)?.file).write_all(b" ")
    }

    /// Takes in the kernel's events.
    pub fn drain(&mut self) {
        let Ok(watcher) = &self.watcher else { return };
        let is_complete = watcher.drain(|watch, event| {
            if let Some(log) = self.activity.get_mut(&watch) {
                log.add(event);
            }
        });
        self.has_lost_events |= !is_complete;
    }

    pub fn take_lost_events(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_events)
    }

    fn activity_of(&mut self, id: FileId) -> Option<&mut ActivityLog> {
        self.activity.get_mut(&self.files.get(&id)?.watch?)
    }

    /// Runs podhold's own reading or linking of a file, and keeps it out of the file's activity.
    pub fn unseen<T>(
        &mut self,
        id: FileId,
        work: impl FnOnce(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        let links = self.link_count(id);
        let accessed = self.access_time(id);
        self.drain();
        let before = self.activity_of(id).copied().unwrap_or_default();
        let result = work(&self.get(id)?.file);
        self.drain();
        // A new name shows as the same event as a lost one.
        let has_only_new_name = self.link_count(id) > links;
        // Another's read shows as the same event as podhold's. On most mounts it also moves the access time.
        let was_accessed =
            self.access_time(id) != accessed && kernel::leaves_access_time(&self.get(id)?.file);
        if let Some(log) = self.activity_of(id) {
            // A process that opened it meanwhile has most likely read it too.
            let new_opens = log.activity.opens - before.activity.opens;
            // Just after an open, the access may be that of a shipper that has skipped to the end.
            let has_read_on = was_accessed && log.activity.opens == 0;
            let new_reads = new_opens + u32::from(has_read_on);
            log.activity.reads = log.activity.reads.min(before.activity.reads + new_reads);
            if has_only_new_name {
                log.is_unlinked &= before.is_unlinked;
            }
        }
        result
    }

    /// Measures the file. Its activity is left out, so that it can be taken after all files are measured.
    pub fn measure(&mut self, query: FileQuery) -> Option<FileFacts> {
        let open = self.files.get(&query.id)?;
        // With no writer left, the size that follows is final.
        let holders = match open.is_probe {
            true => kernel::holders_of_probe(&open.file),
            false => kernel::holders_of_log(&open.file),
        };
        let metadata = open.file.metadata().ok()?;
        let mut facts = FileFacts {
            size: metadata.len(),
            links: metadata.nlink(),
            created: to_time(metadata.created()),
            modified: to_time(metadata.modified()).unwrap_or_default(),
            accessed: to_time(metadata.accessed()).unwrap_or_default(),
            activity: None,
            holders,
            tail: None,
        };
        if query.needs_tail && holders != Some(Holders::Writer) {
            facts.tail = self
                .unseen(query.id, |file| Ok(read_tail(file, facts.size)))
                .ok();
        }
        Some(facts)
    }

    pub fn access_time(&self, id: FileId) -> Option<Time> {
        let metadata = self.files.get(&id)?.file.metadata().ok()?;
        to_time(metadata.accessed())
    }

    fn link_count(&self, id: FileId) -> Option<u64> {
        Some(self.files.get(&id)?.file.metadata().ok()?.nlink())
    }

    /// Adds the events that `drain` has taken in to what `measure` returned, and brings the size up to them.
    pub fn complete(&mut self, id: FileId, facts: &mut FileFacts) {
        let activity = self.take_activity(id);
        facts.add_activity(activity);
        if activity.unwrap_or_default() == Activity::default() {
            return;
        }
        // A line may have been written and read since the measuring. No later event would show that read.
        if let Some(open) = self.files.get(&id)
            && let Ok(metadata) = open.file.metadata()
            && metadata.len() > facts.size
        {
            facts.size = metadata.len();
            facts.tail = None;
        }
    }

    /// Returns the files that were opened after their activity was taken. The events stay for the next poll.
    pub fn opened_since(&mut self) -> Vec<FileId> {
        self.drain();
        let is_opened = |open: &OpenFile| {
            let log = open.watch.and_then(|watch| self.activity.get(&watch));
            log.is_some_and(|log| log.activity.opens > 0)
        };
        let opened = self.files.iter().filter(|(_, open)| is_opened(open));
        opened.map(|(id, _)| *id).collect()
    }

    pub fn take_activity(&mut self, id: FileId) -> Option<Activity> {
        Some(std::mem::take(&mut self.activity_of(id)?.activity))
    }
}

fn read_tail(file: &File, size: u64) -> LogTail {
    LogTail::read(size, |start| {
        let mut bytes = vec![0; (size - start) as usize];
        file.read_exact_at(&mut bytes, start).ok()?;
        Some(bytes)
    })
}

fn to_time(time: io::Result<SystemTime>) -> Option<Time> {
    jiff::Timestamp::try_from(time.ok()?).ok().map(Time::from)
}

/// Returns how many files the process may have open.
fn raise_descriptor_limit() -> u64 {
    // As many again for the files that the kubelet still has.
    let wanted = 2 * MAX_KEPT_FILES + SPARE_DESCRIPTORS;
    let old = getrlimit(Resource::Nofile);
    let old_limit = old.current.unwrap_or(wanted);
    let new_limit = old.maximum.unwrap_or(wanted).min(wanted);
    let new = Rlimit {
        current: Some(new_limit),
        ..old
    };
    if old_limit < new_limit && setrlimit(Resource::Nofile, new).is_ok() {
        return new_limit;
    }
    old_limit.min(wanted)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{Read, Seek, SeekFrom};

    use super::*;

    const LINE: &str = "2026-01-01T00:00:00Z stdout F hello\n";

    /// A log of one line, which podhold watches and a tailer has open.
    struct Fixture {
        folder: tempfile::TempDir,
        tailer: File,
        files: OpenFiles,
        query: FileQuery,
    }

    impl Fixture {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("0.log");
            std::fs::write(&path, LINE).unwrap();
            let tailer = File::open(&path).unwrap();
            let long_ago = std::fs::FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH);
            tailer.set_times(long_ago).unwrap();
            let mut files = OpenFiles::new(folder.path().into());
            let dir = Dir::root(folder.path()).unwrap();
            let query = FileQuery {
                id: files.add(&dir, "./0.log").unwrap(),
                needs_tail: true,
            };
            Self {
                folder,
                tailer,
                files,
                query,
            }
        }

        /// `other` reads on while podhold reads the file too.
        fn reads_seen_with_own(&mut self, other: &File) -> u32 {
            let both_read = |own: &File| {
                read_tail(own, LINE.len() as u64);
                Ok(read_on(other))
            };
            self.files.unseen(self.query.id, both_read).unwrap();
            self.files.take_activity(self.query.id).unwrap().reads
        }
    }

    fn read_on(mut tailer: &File) -> usize {
        tailer.read_to_end(&mut vec![]).unwrap()
    }

    #[test]
    fn podholds_own_read_leaves_no_sign() {
        let mut log = Fixture::new();

        assert!(log.files.measure(log.query).unwrap().tail.is_some());
        assert!(!log.files.measure(log.query).unwrap().shows_read());
        assert_eq!(
            log.files.take_activity(log.query.id),
            Some(Activity::default())
        );
    }

    #[test]
    fn a_tailers_read_shows_even_if_it_comes_during_podholds_own() {
        let mut log = Fixture::new();
        let tailer = log.tailer.try_clone().unwrap();

        assert_eq!(log.reads_seen_with_own(&tailer), 1);
    }

    #[test]
    fn a_skip_during_podholds_own_read_is_no_read() {
        let mut log = Fixture::new();
        let mut skipper = File::open(log.folder.path().join("0.log")).unwrap();
        skipper.seek(SeekFrom::End(0)).unwrap();

        assert_eq!(log.reads_seen_with_own(&skipper), 0);
    }

    #[test]
    fn the_kubelets_removal_shows_even_if_it_comes_during_podholds_linking() {
        for is_removed in [false, true] {
            let mut log = Fixture::new();
            let path = log.folder.path().join("0.log");

            let link = |_: &File| {
                std::fs::hard_link(&path, path.with_extension("kept"))?;
                if is_removed {
                    std::fs::remove_file(&path)?;
                }
                Ok(())
            };
            log.files.unseen(log.query.id, link).unwrap();
            drop(log.tailer);
            log.files.drain();

            let activity = log.files.take_activity(log.query.id).unwrap();
            assert_eq!(activity.closed_after_unlink, is_removed);
        }
    }

    #[test]
    fn a_late_open_shows_at_once_and_again_in_the_next_poll() {
        let mut log = Fixture::new();
        assert_eq!(log.files.opened_since(), []);

        File::open(log.folder.path().join("0.log")).unwrap();

        assert_eq!(log.files.opened_since(), [log.query.id]);
        assert_eq!(log.files.take_activity(log.query.id).unwrap().opens, 1);
    }

    #[test]
    fn a_read_covers_a_line_that_was_written_after_the_measuring() {
        let mut log = Fixture::new();
        let mut facts = log.files.measure(log.query).unwrap();

        let path = log.folder.path().join("0.log");
        let mut runtime = File::options().append(true).open(path).unwrap();
        runtime.write_all(LINE.as_bytes()).unwrap();
        let bytes_read = read_on(&log.tailer);
        log.files.drain();
        log.files.complete(log.query.id, &mut facts);

        assert!(facts.activity.unwrap().reads > 0);
        assert_eq!(facts.size, bytes_read as u64);
        assert_eq!(facts.tail, None, "it is no longer the file's end");
    }
}
