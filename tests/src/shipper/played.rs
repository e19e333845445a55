//! A tailer that behaves as Fluent Bit does, or as Vector does, for the tests that can't have the real ones.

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

/// Fluent Bit lets go of a rotated or removed file after this long, read or not.
const ROTATE_WAIT: Duration = Duration::from_secs(6);
/// As Fluent Bit's `Exclude_Path`.
const EXCLUDED: &str = "_sidecar-";

#[derive(Clone, Copy, PartialEq)]
pub enum PlayedKind {
    /// It tails `containers/`, and skips to the end of each file that it first finds at its start.
    FluentBit,
    /// The same, with a pos_file under the log root.
    FluentBitWithCheckpoint,
    /// It goes by the list of pods, and so opens no probe. It reads from the beginning, remembers
    /// its offsets where podhold can't see them, and lets go of a removed file once it has read it.
    PodList,
}

impl PlayedKind {
    pub fn fluent_bit(has_checkpoint: bool) -> Self {
        if has_checkpoint {
            Self::FluentBitWithCheckpoint
        } else {
            Self::FluentBit
        }
    }
}

#[derive(Clone, Copy)]
pub struct PlayedSettings {
    pub kind: PlayedKind,
    pub scan_every: Duration,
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
        if state.settings.kind == PlayedKind::FluentBit {
            state.saved.clear();
        }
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
        let target = fs::read_link(link).unwrap_or(link.into());
        let path = target.strip_prefix("/var/log").map_or_else(
            |_| link.with_file_name("").join(&target),
            |rest| self.root.join(rest),
        );
        fs::metadata(&path).ok().map(|found| (path, found.ino()))
    }

    fn scan(&mut self, is_starting: bool) {
        self.next_scan = Some(Instant::now() + self.settings.scan_every);
        let list = |folder: PathBuf| {
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        let mut links: Vec<_> = match self.settings.kind {
            PlayedKind::PodList => {
                let pods = list(self.root.join("pods"))
                    .filter(|pod| !pod.to_string_lossy().contains("podhold-probe"));
                pods.flat_map(list).flat_map(list).collect()
            }
            _ => list(self.root.join("containers")).collect(),
        };
        links.retain(|link| link.extension().is_some_and(|extension| extension == "log"));
        links.retain(|link| !link.to_string_lossy().contains(EXCLUDED));
        links.sort();
        for link in links {
            self.open(
                &link,
                is_starting && self.settings.kind != PlayedKind::PodList,
            );
        }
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
        // Only Fluent Bit opens new files while it is paused.
        if self.is_paused && self.settings.kind == PlayedKind::PodList {
            return;
        }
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
            let is_due = is_lost
                && match self.settings.kind {
                    PlayedKind::PodList => tail.offset == tail.file.metadata().unwrap().len(),
                    _ => tail.lost_at.get_or_insert_with(Instant::now).elapsed() > ROTATE_WAIT,
                };
            if is_due {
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
        if self.settings.kind == PlayedKind::FluentBitWithCheckpoint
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
