//! A tailer of `containers/` that behaves as Fluent Bit does, for the tests that can't have the real one.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use serde_json::json;

use crate::Backend;

/// It lets go of a rotated or removed file after this long, read or not.
const ROTATE_WAIT: Duration = Duration::from_secs(6);
/// As Fluent Bit's `Exclude_Path`.
const EXCLUDED: &str = "_sidecar-";

#[derive(Clone, Copy)]
pub struct PlayedSettings {
    pub scan_every: Duration,
    /// A pos_file under the log root.
    pub has_checkpoint: bool,
}

struct Tail {
    link: PathBuf,
    file: File,
    offset: u64,
    unfinished_line: Vec<u8>,
    lost_at: Option<Instant>,
}

struct State {
    root: PathBuf,
    backend: Backend,
    settings: PlayedSettings,
    /// `None` while it is down.
    next_scan: Option<Instant>,
    is_paused: bool,
    tails: BTreeMap<u64, Tail>,
    saved: BTreeMap<u64, (PathBuf, u64)>,
}

/// It does not read from the head: it skips to the end of each file that it first finds at its start.
pub struct PlayedTailer(Arc<Mutex<State>>);

impl PlayedTailer {
    pub fn new(root: PathBuf, backend: Backend, settings: PlayedSettings) -> Self {
        let (tails, saved) = Default::default();
        let state = Arc::new(Mutex::new(State {
            root,
            backend,
            settings,
            next_scan: None,
            is_paused: false,
            tails,
            saved,
        }));
        let weak: Weak<Mutex<State>> = Arc::downgrade(&state);
        std::thread::spawn(move || {
            while weak
                .upgrade()
                .map(|state| state.lock().unwrap().step())
                .is_some()
            {
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        Self(state)
    }

    pub fn start(&self) {
        self.0.lock().unwrap().scan(true);
    }

    pub fn stop(&self) {
        let mut state = self.0.lock().unwrap();
        state.next_scan = None;
        state.tails.clear();
        let has_checkpoint = state.settings.has_checkpoint;
        state.saved.retain(|_, _| has_checkpoint);
    }

    /// It then opens new files, and reads none.
    pub fn set_paused(&self, is_paused: bool) {
        self.0.lock().unwrap().is_paused = is_paused;
    }

    pub fn scan_now(&self) {
        self.0.lock().unwrap().scan(false);
    }
}

impl State {
    /// The kubelet's links have the path that the node sees.
    fn resolve(&self, link: &Path) -> Option<(PathBuf, u64)> {
        let target = fs::read_link(link).ok()?;
        let path = target.strip_prefix("/var/log").map_or_else(
            |_| link.with_file_name("").join(&target),
            |rest| self.root.join(rest),
        );
        fs::metadata(&path).ok().map(|found| (path, found.ino()))
    }

    fn scan(&mut self, is_starting: bool) {
        self.next_scan = Some(Instant::now() + self.settings.scan_every);
        let mut links: Vec<_> = fs::read_dir(self.root.join("containers"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        links.sort();
        links
            .iter()
            .filter(|link| !link.to_string_lossy().contains(EXCLUDED))
            .for_each(|link| self.open(link, is_starting));
        self.saved.retain(|inode, _| self.tails.contains_key(inode));
        self.save();
    }

    fn open(&mut self, link: &Path, is_starting: bool) {
        let Some((path, inode)) = self
            .resolve(link)
            .filter(|(_, inode)| !self.tails.contains_key(inode))
        else {
            return;
        };
        let Some(mut file) = File::open(path)
            .ok()
            .filter(|file| file.metadata().unwrap().ino() == inode)
        else {
            return;
        };
        let start = match self.saved.get(&inode) {
            Some((old, offset @ 1..)) if old == link => SeekFrom::Start(*offset),
            _ if is_starting => SeekFrom::End(0),
            _ => SeekFrom::Start(0),
        };
        let offset = file.seek(start).unwrap();
        self.tails.insert(
            inode,
            Tail {
                link: link.into(),
                file,
                offset,
                unfinished_line: vec![],
                lost_at: None,
            },
        );
    }

    fn step(&mut self) {
        let Some(next_scan) = self.next_scan else {
            return;
        };
        if next_scan <= Instant::now() {
            self.scan(false);
        }
        for inode in self.tails.keys().copied().collect::<Vec<_>>() {
            let link = self.tails[&inode].link.clone();
            let is_lost = self
                .resolve(&link)
                .is_none_or(|(_, current)| current != inode);
            let tail = self.tails.get_mut(&inode).unwrap();
            if !self.is_paused {
                tail.read(&self.backend);
            }
            if is_lost && tail.lost_at.get_or_insert_with(Instant::now).elapsed() > ROTATE_WAIT {
                _ = (self.tails.remove(&inode), self.saved.remove(&inode));
            } else if is_lost {
                self.open(&link, false);
            }
        }
        self.save();
    }

    fn save(&mut self) {
        self.saved.extend(
            self.tails
                .iter()
                .map(|(inode, tail)| (*inode, (tail.link.clone(), tail.offset))),
        );
        let line = |(inode, (link, offset)): (&u64, &(PathBuf, u64))| {
            format!("{}\t{offset:016x}\t{inode:016x}\n", link.display())
        };
        let draft = self.root.join("played.draft");
        // On a full disk the old offsets stay.
        if self.settings.has_checkpoint
            && fs::write(&draft, self.saved.iter().map(line).collect::<String>()).is_ok()
        {
            _ = fs::rename(draft, self.root.join("played.pos"));
        }
    }
}

impl Tail {
    fn read(&mut self, backend: &Backend) {
        (&self.file)
            .take(256 << 10)
            .read_to_end(&mut self.unfinished_line)
            .unwrap();
        let end = self
            .unfinished_line
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |last| last + 1);
        let lines: Vec<_> = self.unfinished_line.drain(..end).collect();
        self.offset += end as u64;
        let record = |line: &str| format!("{}\n", json!({"log": line.splitn(4, ' ').nth(3)}));
        backend.add(
            String::from_utf8_lossy(&lines)
                .lines()
                .map(record)
                .collect(),
        );
    }
}
