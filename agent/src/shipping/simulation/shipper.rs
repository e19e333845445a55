//! Model shippers, which scan, pause, restart, skip and exclude as the real ones were seen to.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::disk::{Disk, LINE};
use crate::pod::Time;
use crate::shipping::checkpoint::{Checkpoint, CheckpointEntry};
use crate::shipping::job::Inode;

pub const EXCLUDED: &str = "sidecar";
const LINES_PER_STEP: usize = 160;

#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub folder: &'static str,
    /// It tails only the paths that have this in them.
    pub only: &'static str,
    pub scan_every: Duration,
    /// It lets go of a rotated or removed file after this long, read or not.
    pub rotate_wait: Duration,
    /// podhold can read its offsets.
    pub has_checkpoint: bool,
    /// It remembers its offsets over a restart.
    pub remembers: bool,
    /// It reads the files that it finds at its start from their beginning.
    pub reads_from_head: bool,
    /// For each new file. It reads no other file until it has opened them all.
    pub opening_takes: Duration,
    /// It opens every file at each scan, and knows a file by its first bytes.
    pub reopens: bool,
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const FLUENT_BIT: Model = Model {
    folder: "containers/",
    only: "",
    scan_every: seconds(60),
    rotate_wait: seconds(6),
    has_checkpoint: false,
    remembers: false,
    reads_from_head: false,
    opening_takes: seconds(0),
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
    has_checkpoint: false,
    opening_takes: seconds(0),
    ..FLUENTD
};
pub const COLLECTOR: Model = Model {
    folder: "pods/",
    scan_every: Duration::from_millis(200),
    rotate_wait: seconds(0),
    reopens: true,
    ..FLUENT_BIT
};
pub const MODELS: [Model; 6] = [
    FLUENT_BIT,
    FLUENT_BIT_WITH_DB,
    FLUENTD,
    RSYSLOG,
    Model {
        folder: "pods/",
        ..RSYSLOG
    },
    COLLECTOR,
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
    is_starting: bool,
    next_scan: Time,
    /// What a slow scan has yet to reach, the next one last.
    unopened: Vec<String>,
    tails: BTreeMap<Inode, Tail>,
    saved: BTreeMap<Inode, (String, u64)>,
    /// How often each line has arrived.
    pub delivered: HashMap<u64, u32>,
}

impl Shipper {
    pub fn new(model: Model) -> Self {
        let (tails, saved, delivered) = Default::default();
        Self {
            model,
            is_up: true,
            is_paused: false,
            is_starting: true,
            next_scan: Time(0),
            unopened: vec![],
            tails,
            saved,
            delivered,
        }
    }

    pub fn stop(&mut self, disk: &mut Disk) {
        std::mem::take(&mut self.tails)
            .keys()
            .for_each(|inode| disk.close(*inode));
        self.unopened.clear();
        self.saved.retain(|_, _| self.model.remembers);
        (self.is_up, self.is_paused, self.is_starting, self.next_scan) =
            (false, false, true, Time(0));
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let entry = |(inode, (path, offset)): (&Inode, &(String, u64))| {
            (
                *inode,
                vec![CheckpointEntry {
                    name: path.as_str().into(),
                    offset: *offset,
                }],
            )
        };
        Checkpoint {
            entries: self.saved.iter().map(entry).collect(),
        }
    }

    pub fn step(&mut self, disk: &mut Disk, now: Time) {
        // The Collector touches nothing while its backend is down.
        if !self.is_up || self.is_paused && self.model.reopens {
            return;
        }
        let is_scan = self.next_scan <= now;
        if is_scan {
            self.next_scan = now + self.model.scan_every;
            let only = self.model.only;
            for (path, inode) in disk
                .glob(self.model.folder)
                .into_iter()
                .filter(|(path, _)| !path.contains(EXCLUDED) && path.contains(only))
            {
                match !self.model.opening_takes.is_zero() && !self.tails.contains_key(&inode) {
                    true => self.unopened.insert(0, path),
                    false => self.find(disk, path, inode),
                }
            }
        }
        if !self.unopened.is_empty() {
            let next = self
                .unopened
                .pop_if(|_| now.0 % self.model.opening_takes.as_nanos() as i64 == 0);
            return next
                .and_then(|path| Some((disk.resolve(&path)?, path)))
                .into_iter()
                .for_each(|(inode, path)| self.find(disk, path, inode));
        }
        self.is_starting = false;
        for inode in self.tails.keys().copied().collect::<Vec<_>>() {
            if !self.is_paused && (is_scan || !self.model.reopens) {
                self.read(disk, inode);
            }
            let tail = self.tails.get_mut(&inode).unwrap();
            let (path, successor) = (tail.path.clone(), disk.resolve(&tail.path));
            tail.lost_at = (successor != Some(inode)).then(|| tail.lost_at.unwrap_or(now));
            let finishes_first =
                self.model.rotate_wait.is_zero() && tail.position < disk.file(inode).size();
            if tail
                .lost_at
                .is_some_and(|time| time + self.model.rotate_wait <= now)
                && !finishes_first
            {
                _ = (self.tails.remove(&inode), self.saved.remove(&inode));
                disk.close(inode);
            }
            if let Some(successor) =
                successor.filter(|successor| *successor != inode && !self.model.reopens)
            {
                self.find(disk, path, successor);
            }
        }
    }

    fn find(&mut self, disk: &mut Disk, path: String, inode: Inode) {
        if self.model.reopens {
            let start = |disk: &mut Disk, inode| {
                (
                    disk.file(inode).lines.first().copied(),
                    disk.file(inode).variant,
                )
            };
            let own = start(disk, inode);
            let is_duplicate = self
                .tails
                .keys()
                .any(|other| *other != inode && start(disk, *other) == own);
            disk.open(inode);
            if disk.file(inode).size() > 0 {
                disk.read(inode);
            }
            disk.close(inode);
            if is_duplicate || disk.file(inode).size() == 0 {
                return;
            }
        }
        if self.tails.contains_key(&inode) {
            return;
        }
        disk.open(inode);
        let offset = match self.saved.get(&inode) {
            Some((_, offset @ 1..)) => *offset,
            _ if self.is_starting && !self.model.reads_from_head => disk.file(inode).size(),
            _ => 0,
        };
        self.saved.insert(inode, (path.clone(), offset));
        self.tails.insert(
            inode,
            Tail {
                path,
                position: offset,
                offset,
                lost_at: None,
            },
        );
    }

    fn read(&mut self, disk: &mut Disk, inode: Inode) {
        let (tail, file) = (self.tails.get_mut(&inode).unwrap(), disk.file(inode));
        if tail.position >= file.size() {
            return;
        }
        let limit = if self.model.reopens {
            usize::MAX
        } else {
            LINES_PER_STEP
        };
        for line in file
            .lines
            .iter()
            .skip((tail.offset / LINE) as usize)
            .take(limit)
        {
            *self.delivered.entry(*line).or_default() += 1;
            tail.offset += LINE;
        }
        tail.position = if tail.offset / LINE == file.lines.len() as u64 {
            file.size()
        } else {
            tail.offset
        };
        self.saved.insert(inode, (tail.path.clone(), tail.offset));
        disk.read(inode);
    }
}
