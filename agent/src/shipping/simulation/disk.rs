//! A model of the node's disk, and of what its kernel shows.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::pod::Time;
use crate::shipping::account::Unreadable;
use crate::shipping::job::*;
use crate::shipping::names::*;
use crate::shipping::tail::LogTail;

/// Each line has this many bytes.
pub const LINE: u64 = 100;

#[derive(Clone, Default)]
pub struct File {
    /// Each line is a number that no other has.
    pub lines: Vec<u64>,
    /// Bytes with no newline after them.
    pub padding: u64,
    pub created: Time,
    pub modified: Time,
    /// When it last got or lost a name.
    pub changed: Time,
    pub accessed: Time,
    pub has_writer: bool,
    pub readers: u32,
    /// Grows with each copy of a log's start, as its first bytes change.
    pub variant: u32,
    pub links: u64,
}

impl File {
    pub fn size(&self) -> u64 {
        self.lines.len() as u64 * LINE + self.padding
    }
}

#[derive(Default)]
pub struct Disk {
    pub now: Time,
    pub files: HashMap<FileId, File>,
    /// When each line was written, by its number.
    pub line_times: Vec<Time>,
    /// podhold's own names in `containers/` are here too, since their links lead nowhere else.
    pub names: BTreeMap<String, FileId>,
    /// The kubelet's links in `containers/`.
    pub symlinks: BTreeMap<String, String>,
    pub notes: BTreeMap<String, String>,
    /// The files that the agent has open, each with what has happened to it since the last poll.
    pub watched: HashMap<FileId, ActivityLog>,
    /// The kernel merges an event with the same one just before it.
    last_event: Option<(FileId, FileEvent)>,
    /// The kernel's queue is full, and takes no event until the next poll.
    pub has_overflowed: bool,
    pub is_full: bool,
    /// `pods/` is a file system of its own.
    pub has_two_mounts: bool,
    /// As before Linux 5.3.
    pub has_no_leases: bool,
    /// Each open comes just after the agent has asked who has the file, and just before it takes the events.
    pub has_late_opens: bool,
    /// The logs are mounted `noatime`.
    pub has_no_access_times: bool,
    /// The kubelet's files are links that lead out of the agent's mounts.
    pub is_behind_links: bool,
    last_inode: u64,
}

impl Disk {
    fn device_of(&self, path: &str) -> u64 {
        u64::from(self.has_two_mounts && path.starts_with("pods/"))
    }

    pub fn create(&mut self, path: &str, file: File) -> FileId {
        let device = self.device_of(path);
        self.last_inode += 1;
        let id = FileId {
            device,
            inode: self.last_inode,
        };
        self.files.insert(
            id,
            File {
                created: self.now,
                modified: self.now,
                accessed: self.now,
                links: 0,
                ..file
            },
        );
        self.add_name(path, id);
        id
    }

    pub fn add_name(&mut self, path: &str, id: FileId) {
        self.remove_name(path);
        self.file(id).links += 1;
        self.file(id).changed = self.now;
        self.names.insert(path.into(), id);
    }

    pub fn remove_name(&mut self, path: &str) -> Option<FileId> {
        let id = self.names.remove(path)?;
        self.file(id).links -= 1;
        self.file(id).changed = self.now;
        self.notify(id, FileEvent::Unlink);
        Some(id)
    }

    pub fn file(&mut self, id: FileId) -> &mut File {
        self.files.get_mut(&id).unwrap()
    }

    pub fn resolve(&self, path: &str) -> Option<FileId> {
        self.names
            .get(self.symlinks.get(path).map_or(path, String::as_str))
            .copied()
    }

    pub fn paths_under(&self, folder: &str) -> Vec<String> {
        let from = self
            .names
            .range(folder.to_owned()..)
            .map(|(path, _)| path.clone());
        from.take_while(|path| path.starts_with(folder)).collect()
    }

    /// Returns what a shipper's pattern matches in a folder, in the order of the names.
    pub fn glob(&self, folder: &str) -> Vec<(String, FileId)> {
        let mut paths = self.paths_under(folder);
        paths.extend(
            self.symlinks
                .keys()
                .filter(|path| path.starts_with(folder))
                .cloned(),
        );
        paths.retain(|path| path.ends_with(".log"));
        paths.sort();
        paths
            .into_iter()
            .filter_map(|path| self.resolve(&path).map(|id| (path, id)))
            .collect()
    }

    fn notify(&mut self, id: FileId, event: FileEvent) {
        if let Some(log) = self.watched.get_mut(&id)
            && !self.has_overflowed
            && self.last_event.replace((id, event)) != Some((id, event))
        {
            log.add(event);
        }
    }

    pub fn open(&mut self, id: FileId) {
        self.file(id).readers += 1;
        self.notify(id, FileEvent::Open);
    }

    /// A read at the end of a file makes no event, and yet sets the access time.
    pub fn read_nothing(&mut self, id: FileId) {
        // A step's reads come after its writes.
        let now = self.now + Duration::from_nanos(1);
        let has_access_times = !self.has_no_access_times;
        let file = self.file(id);
        if has_access_times && file.accessed <= file.modified.max(file.changed) {
            file.accessed = now;
        }
    }

    pub fn read(&mut self, id: FileId) {
        self.read_nothing(id);
        self.notify(id, FileEvent::Read);
    }

    pub fn close(&mut self, id: FileId) {
        self.file(id).readers -= 1;
        self.notify(id, FileEvent::Close);
    }

    pub fn opened_since(&self) -> Vec<FileId> {
        let watched = self.watched.iter();
        let opened = watched.filter(|(_, log)| log.activity.opens > 0);
        opened.map(|(id, _)| *id).collect()
    }

    pub fn perform(&mut self, job: &LogJob) -> Observation {
        let mut seen = Observation {
            node_time: self.now,
            is_blind: self.has_no_leases,
            ..Observation::default()
        };
        let mut opened = vec![];
        for action in &job.actions {
            let result = self.act(action.clone());
            if let Some(ActionResult::Made(id)) = result {
                self.watched.entry(id).or_default();
                opened.push(id);
            }
            seen.results
                .extend(action.path().map(String::from).zip(result));
        }
        if job.restore.is_some() {
            let leftovers = self.leftovers();
            opened.extend(leftovers.probes.iter().map(|probe| probe.id));
            self.watched
                .extend(opened.iter().map(|id| (*id, ActivityLog::default())));
            seen.leftovers = Some(leftovers);
        }
        for folder in &job.folders {
            if folder.unless_written.is_none_or(|id| {
                !self.watched.contains_key(&id) || !self.files[&id].has_writer || self.has_no_leases
            }) {
                seen.folders
                    .insert(folder.path.clone(), self.list(folder, &mut opened));
            }
        }
        let of_opened = opened.into_iter().map(|id| FileQuery {
            id,
            needs_tail: false,
        });
        for query in job.files.iter().copied().chain(of_opened) {
            if !seen.files.contains_key(&query.id) {
                seen.files
                    .extend(self.measure(query).map(|facts| (query.id, facts)));
            }
        }
        for probe in &job.pings {
            let after_reads = self.now + Duration::from_nanos(2);
            self.file(*probe).padding += 1;
            self.file(*probe).modified = after_reads;
        }
        self.last_event = None;
        seen.has_lost_events = std::mem::take(&mut self.has_overflowed);
        seen
    }

    fn list(&mut self, folder: &FolderQuery, opened: &mut Vec<FileId>) -> Listing {
        let mut listing = vec![];
        for path in self.paths_under(&format!("{}/", folder.path)) {
            let id = self.names[&path];
            let name = path.rsplit('/').next().unwrap();
            if KubeletFile::parse(name).is_some() && !folder.known.contains(&id) {
                if self.is_behind_links {
                    return Err(Unreadable::Link);
                }
                self.watched.entry(id).or_default();
                opened.push(id);
            }
            listing.push((name.to_owned(), id));
        }
        Ok(listing)
    }

    fn leftovers(&self) -> Leftovers {
        let mut found = Leftovers {
            node_note: self.notes.get(NODE_NOTE).cloned(),
            ..Leftovers::default()
        };
        let mut pods = BTreeMap::new();
        for path in self.paths_under("podhold/").iter().chain(self.notes.keys()) {
            let parts: Vec<_> = path.split('/').collect();
            let Some(name) = PodName::from_folder(parts[1]) else {
                continue;
            };
            let note = self.notes.get(&name.note_path()).cloned();
            let pod = pods.entry(name.folder()).or_insert(KeptPod {
                name,
                note,
                files: vec![],
            });
            if let Some(id) = self.names.get(path) {
                let name = KeptName::parse(parts[3]).unwrap();
                pod.files.push(KeptFile {
                    container: parts[2].into(),
                    name,
                    id: *id,
                    size: self.files[id].size(),
                });
                pod.files.sort_by_key(|file| file.name);
            }
        }
        found.pods = pods.into_values().collect();
        for (path, id) in &self.names {
            if let Some(number) = probe_number(path) {
                let place = Place::of(path);
                found.probes.push(LeftoverProbe {
                    place,
                    number,
                    id: *id,
                });
            } else if path.starts_with("containers/") {
                found.offers.push(path.clone());
            }
        }
        found
    }

    fn measure(&mut self, FileQuery { id, needs_tail }: FileQuery) -> Option<FileFacts> {
        let activity = std::mem::take(&mut self.watched.get_mut(&id)?.activity);
        let file = &self.files[&id];
        let is_too_late = self.has_late_opens && activity.ends_with_open;
        let holders = match (file.has_writer, file.readers - u32::from(is_too_late)) {
            (true, _) => Holders::Writer,
            (false, 0) => Holders::Nobody,
            (false, _) => Holders::Readers,
        };
        let mut facts = FileFacts {
            size: file.size(),
            links: file.links,
            created: Some(file.created),
            modified: file.modified,
            accessed: file.accessed,
            activity: None,
            holders: (!self.has_no_leases).then_some(holders),
            tail: (needs_tail && !file.has_writer).then(|| LogTail::Lines(vec![])),
        };
        facts.add_activity(Some(activity));
        Some(facts)
    }

    fn act(&mut self, action: DiskAction) -> Option<ActionResult> {
        match action {
            DiskAction::Open(path) => {
                return Some(
                    self.resolve(&path)
                        .map_or(ActionResult::Failed, ActionResult::Made),
                );
            }
            DiskAction::Link { id, path } => return Some(self.link(id, &path)),
            DiskAction::CopyWhole { id, path } => {
                assert!(
                    self.watched.contains_key(&id),
                    "{path} is copied from a file that is not open"
                );
                let file = self.files[&id].clone();
                return Some(self.write(&path, file));
            }
            DiskAction::CopyPart {
                id,
                range,
                written_by,
                path,
            } => {
                assert!(
                    self.watched.contains_key(&id),
                    "{path} is copied from a file that is not open"
                );
                let from = &self.files[&id];
                let mut lines =
                    from.lines[(range.start / LINE) as usize..(range.end / LINE) as usize].to_vec();
                if let Some(time) = written_by {
                    lines.retain(|line| self.line_times[*line as usize] <= time);
                }
                let variant = from.variant + u32::from(range.start == 0);
                return Some(self.write(
                    &path,
                    File {
                        lines,
                        variant,
                        ..File::default()
                    },
                ));
            }
            DiskAction::Offer { kept, path } => {
                let Some(id) = self.resolve(&kept) else {
                    return Some(ActionResult::Failed);
                };
                return Some(match self.link(id, &path) {
                    ActionResult::OtherDevice => self.write(&path, self.files[&id].clone()),
                    result => result,
                });
            }
            DiskAction::CreateProbe(path) => {
                let padding = u64::from(Place::of(&path) == Place::Containers);
                return Some(self.write(
                    &path,
                    File {
                        padding,
                        ..File::default()
                    },
                ));
            }
            DiskAction::Save { .. } if self.is_full => return Some(ActionResult::DiskFull),
            DiskAction::Save { path, text } => _ = self.notes.insert(path, text),
            DiskAction::Withdraw { id, path } => {
                if Place::of(&path) == Place::Containers || self.names.get(&path) == Some(&id) {
                    self.remove_name(&path);
                }
            }
            DiskAction::Remove(path) => {
                assert!(path.starts_with(OWN_FOLDER), "{path} is not podhold's");
                self.remove_name(&path);
                self.notes.remove(&path);
            }
            DiskAction::Journal(_) => {}
            DiskAction::Close(id) => _ = self.watched.remove(&id),
        }
        None
    }

    fn write(&mut self, path: &str, file: File) -> ActionResult {
        if self.is_full && file.size() > 0 {
            return ActionResult::DiskFull;
        }
        ActionResult::Made(self.create(
            path,
            File {
                readers: 0,
                has_writer: false,
                ..file
            },
        ))
    }

    fn link(&mut self, id: FileId, path: &str) -> ActionResult {
        if self.names.contains_key(path) || self.symlinks.contains_key(path) {
            ActionResult::Taken
        } else if self.files[&id].links == 0 {
            ActionResult::Failed
        } else if self.device_of(path) != id.device {
            ActionResult::OtherDevice
        } else {
            self.add_name(path, id);
            ActionResult::Made(id)
        }
    }
}
