//! Model shippers, which scan, pause, restart, skip and exclude as the real ones were seen to.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::disk::{Disk, LINE};
use crate::pod::Time;
use crate::shipping::checkpoint::{Checkpoint, CheckpointEntry};
use crate::shipping::job::FileId;

pub const EXCLUDED: &str = "sidecar";

#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub folder: &'static str,
    /// It tails only the paths that have this in them.
    pub only: &'static str,
    /// It looks only into the folders of the pods that it knows, and so opens no probe.
    pub goes_by_pod_list: bool,
    pub scan_every: Duration,
    /// It lets go of a rotated or removed file after this long.
    pub rotate_wait: Duration,
    /// It does so even if it has not read that file to its end.
    pub drops_unread: bool,
    /// podhold can read its offsets.
    pub has_checkpoint: bool,
    /// It remembers its offsets over a restart.
    pub remembers: bool,
    /// It reads the files that it finds at its start from their beginning.
    pub reads_from_head: bool,
    /// For each new file. It reads no other file until it has opened them all.
    pub opening_takes: Duration,
    /// Of each file, in a tenth of a second.
    pub lines_per_step: usize,
    /// It opens every file at each scan, and knows a file by its first bytes.
    pub reopens: bool,
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const FLUENT_BIT: Model = Model {
    folder: "containers/",
    only: "",
    goes_by_pod_list: false,
    scan_every: seconds(60),
    rotate_wait: seconds(6),
    drops_unread: true,
    has_checkpoint: false,
    remembers: false,
    reads_from_head: false,
    opening_takes: seconds(0),
    lines_per_step: 160,
    reopens: false,
};
pub const FLUENT_BIT_WITH_DB: Model = Model {
    has_checkpoint: true,
    remembers: true,
    opening_takes: Duration::from_millis(200),
    ..FLUENT_BIT
};
pub const FLUENTD: Model = Model {
    reads_from_head: true,
    opening_takes: seconds(1),
    ..FLUENT_BIT_WITH_DB
};
pub const RSYSLOG: Model = Model {
    scan_every: seconds(0),
    rotate_wait: seconds(0),
    drops_unread: false,
    has_checkpoint: false,
    opening_takes: seconds(0),
    ..FLUENTD
};
pub const RSYSLOG_UNDER_PODS: Model = Model {
    folder: "pods/",
    ..RSYSLOG
};
pub const COLLECTOR: Model = Model {
    folder: "pods/",
    scan_every: Duration::from_millis(200),
    rotate_wait: seconds(0),
    drops_unread: false,
    lines_per_step: usize::MAX,
    reopens: true,
    ..FLUENT_BIT
};
pub const COLLECTOR_WITH_STORAGE: Model = Model {
    remembers: true,
    reads_from_head: true,
    ..COLLECTOR
};
/// As Vector and Alloy do.
pub const BY_POD_LIST: Model = Model {
    goes_by_pod_list: true,
    scan_every: seconds(15),
    rotate_wait: seconds(1),
    ..RSYSLOG_UNDER_PODS
};
pub const MODELS: [Model; 8] = [
    FLUENT_BIT,
    FLUENT_BIT_WITH_DB,
    FLUENTD,
    RSYSLOG,
    RSYSLOG_UNDER_PODS,
    COLLECTOR,
    COLLECTOR_WITH_STORAGE,
    BY_POD_LIST,
];

struct Tail {
    path: String,
    /// In bytes, with those of a line that has no end yet.
    position: u64,
    offset: u64,
    lost_at: Option<Time>,
}

pub struct Shipper {
    pub model: Model,
    pub is_up: bool,
    pub is_paused: bool,
    /// It does nothing at all, as under SIGSTOP.
    pub is_frozen: bool,
    is_starting: bool,
    next_scan: Time,
    /// What a slow scan has yet to reach, the next one last.
    unopened: Vec<String>,
    tails: BTreeMap<(u64, u64), Tail>,
    saved: HashMap<FileId, (String, u64)>,
    /// How often each line has arrived.
    pub delivered: HashMap<u64, u32>,
}

fn key(id: FileId) -> (u64, u64) {
    (id.device, id.inode)
}

impl Shipper {
    pub fn new(model: Model) -> Self {
        Self {
            model,
            is_up: true,
            is_paused: false,
            is_frozen: false,
            is_starting: true,
            next_scan: Time(0),
            unopened: vec![],
            tails: BTreeMap::new(),
            saved: HashMap::new(),
            delivered: HashMap::new(),
        }
    }

    fn open_files(&self) -> Vec<FileId> {
        self.tails
            .keys()
            .map(|&(device, inode)| FileId { device, inode })
            .collect()
    }

    pub fn stop(&mut self, disk: &mut Disk) {
        for id in self.open_files() {
            disk.close(id);
        }
        self.tails.clear();
        self.unopened.clear();
        if !self.model.remembers {
            self.saved.clear();
        }
        self.is_up = false;
        self.is_paused = false;
        self.is_starting = true;
        self.next_scan = Time(0);
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let mut checkpoint = Checkpoint::default();
        for (id, (path, offset)) in &self.saved {
            let entry = CheckpointEntry {
                name: path.as_str().into(),
                offset: *offset,
            };
            checkpoint.entries.entry(id.inode).or_default().push(entry);
        }
        checkpoint
    }

    /// `pod_folders` are those of the pods that the API server has, or had a short while ago.
    pub fn step(&mut self, disk: &mut Disk, pod_folders: impl Fn() -> Vec<String>) {
        let now = disk.now;
        // Only Fluent Bit and its like open new files while they are paused.
        if !self.is_up
            || self.is_frozen
            || self.is_paused && (self.model.reopens || self.model.goes_by_pod_list)
        {
            return;
        }
        let is_scan = self.next_scan <= now;
        if is_scan {
            self.next_scan = now + self.model.scan_every;
            self.scan(disk, pod_folders);
        }
        if !self.unopened.is_empty() {
            if now.0 % self.model.opening_takes.as_nanos() as i64 == 0
                && let Some(path) = self.unopened.pop()
                && let Some(id) = disk.resolve(&path)
            {
                self.find(disk, path, id);
            }
            return;
        }
        self.is_starting = false;
        for id in self.open_files() {
            if !self.is_paused && (is_scan || !self.model.reopens) {
                self.read(disk, id);
            }
            self.follow_rotation(disk, id);
        }
    }

    fn scan(&mut self, disk: &mut Disk, pod_folders: impl Fn() -> Vec<String>) {
        let mut found = disk.glob(self.model.folder);
        found.retain(|(path, _)| !path.contains(EXCLUDED) && path.contains(self.model.only));
        if self.model.goes_by_pod_list {
            let folders = pod_folders();
            found.retain(|(path, _)| folders.iter().any(|folder| path.starts_with(folder)));
        }
        for (path, id) in found {
            if self.model.opening_takes.is_zero() || self.tails.contains_key(&key(id)) {
                self.find(disk, path, id);
            } else {
                self.unopened.insert(0, path);
            }
        }
    }

    fn follow_rotation(&mut self, disk: &mut Disk, id: FileId) {
        let tail = self.tails.get_mut(&key(id)).unwrap();
        let path = tail.path.clone();
        let successor = disk.resolve(&path);
        if successor == Some(id) {
            tail.lost_at = None;
            return;
        }
        let is_due = *tail.lost_at.get_or_insert(disk.now) + self.model.rotate_wait <= disk.now;
        if is_due && (self.model.drops_unread || tail.position >= disk.file(id).size()) {
            self.tails.remove(&key(id));
            self.saved.remove(&id);
            disk.close(id);
        }
        if !self.model.reopens
            && let Some(successor) = successor
        {
            self.find(disk, path, successor);
        }
    }

    fn find(&mut self, disk: &mut Disk, path: String, id: FileId) {
        if self.model.reopens {
            let first_bytes = |id| {
                (
                    disk.files[&id].lines.first().copied(),
                    disk.files[&id].variant,
                )
            };
            let is_known = self
                .open_files()
                .into_iter()
                .any(|other| first_bytes(other) == first_bytes(id));
            let is_empty = disk.file(id).size() == 0;
            if is_known || is_empty {
                disk.open(id);
                if !is_empty {
                    disk.read(id);
                }
                disk.close(id);
                return;
            }
        }
        if self.tails.contains_key(&key(id)) {
            return;
        }
        disk.open(id);
        if self.model.reopens {
            disk.read(id);
        }
        let offset = match self.saved.get(&id) {
            Some((_, offset @ 1..)) => *offset,
            _ if self.is_starting && !self.model.reads_from_head => disk.file(id).size(),
            _ => 0,
        };
        if !self.is_paused {
            disk.read_nothing(id);
        }
        self.saved.insert(id, (path.clone(), offset));
        self.tails.insert(
            key(id),
            Tail {
                path,
                position: offset,
                offset,
                lost_at: None,
            },
        );
    }

    fn read(&mut self, disk: &mut Disk, id: FileId) {
        let tail = self.tails.get_mut(&key(id)).unwrap();
        let file = disk.file(id);
        if tail.position >= file.size() {
            return;
        }
        for line in file
            .lines
            .iter()
            .skip((tail.offset / LINE) as usize)
            .take(self.model.lines_per_step)
        {
            *self.delivered.entry(*line).or_default() += 1;
            tail.offset += LINE;
        }
        let is_at_last_line = tail.offset / LINE >= file.lines.len() as u64;
        tail.position = if is_at_last_line {
            file.size()
        } else {
            tail.offset
        };
        self.saved.insert(id, (tail.path.clone(), tail.offset));
        disk.read(id);
    }
}
