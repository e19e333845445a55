//! Brings a run's files in line with the kubelet's folder. It goes by the files, since a pod's status can be wrong.

use super::account::LogResult;
use super::context::{Effects, Look, PodTerms};
use super::file::{FileState, Location, LogFile};
use super::job::{ActionResult, DiskAction, Inode};
use super::{names::KubeletFile, run::Run};

/// The kubelet keeps no more rotated files than this by default, so with so many there may have been older ones.
const MAX_ROTATED: usize = 4;

/// A file of the kubelet's.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub inode: Inode,
    pub parsed: KubeletFile<'a>,
}

impl Run {
    /// `entries` are the run's, oldest first.
    pub fn merge(
        &mut self,
        folder: &str,
        entries: &[Entry],
        terms: PodTerms,
        look: &Look,
        out: &mut Effects,
    ) {
        self.adopt_compressed(look);
        for file in self.files.iter_mut().filter(|file| file.copy_depth == 0) {
            let entry = entries.iter().find(|entry| entry.inode == file.inode);
            file.location = entry.map_or(Location::Removed, location_of);
            if let Some(time) = entry.and_then(|entry| entry.parsed.rotated) {
                file.rotated_as.get_or_insert_with(|| time.into());
            }
        }
        let is_new = |entry: &&Entry| {
            entry
                .parsed
                .rotated
                .is_none_or(|time| Some(time) > self.last_rotated.as_deref())
        };
        let is_unknown = |entry: &&Entry| self.files.iter().all(|file| file.inode != entry.inode);
        let new: Vec<_> = entries.iter().filter(is_new).filter(is_unknown).collect();
        let is_inherited = |inode| {
            look.seen
                .files
                .get(&inode)
                .is_some_and(|facts| look.created(facts) < terms.known_since)
        };
        let has_unknown_past =
            self.next_generation == 0 && new.iter().any(|entry| is_inherited(entry.inode));
        if new
            .iter()
            .filter(|entry| entry.parsed.rotated.is_some())
            .count()
            >= MAX_ROTATED
        {
            self.worst = self.worst.max(Some(LogResult::Unverified));
        }
        for entry in new {
            let Some(time) = entry.parsed.rotated.filter(|_| entry.parsed.is_compressed) else {
                self.adopt(entry, has_unknown_past, look);
                continue;
            };
            let is_unnamed = |file: &&mut LogFile| {
                file.copy_depth == 0
                    && file.location == Location::Removed
                    && file.rotated_as.is_none()
            };
            match self.files.iter_mut().find(is_unnamed) {
                // It was rotated and compressed while no agent looked.
                Some(file) => file.rotated_as = Some(time.into()),
                None if entries.iter().any(|other| {
                    other.parsed.rotated == Some(time) && !other.parsed.is_compressed
                }) => {}
                None if has_unknown_past => {
                    self.worst = self.worst.max(Some(LogResult::Unverified))
                }
                None => {
                    self.opening.push(format!("{folder}/{}", entry.name));
                    out.actions
                        .extend(self.opening.last().cloned().map(DiskAction::Open));
                }
            }
        }
        if let Some(latest) = entries
            .iter()
            .filter_map(|entry| entry.parsed.rotated)
            .max()
        {
            self.last_rotated = self.last_rotated.take().max(Some(latest.into()));
        }
    }

    fn adopt(&mut self, entry: &Entry, has_unknown_past: bool, look: &Look) {
        let Some(facts) = look.seen.files.get(&entry.inode) else {
            return;
        };
        let mut file = LogFile::new(entry.inode, self.next_generation, facts, look);
        (file.location, file.rotated_as) =
            (location_of(entry), entry.parsed.rotated.map(Into::into));
        if has_unknown_past && facts.size > 0 {
            (file.is_in_doubt, file.checked_until) = (true, look.now);
            // The shipper has most likely read it long ago, and an offer would repeat it.
            if file.location == Location::Rotated {
                (file.state, file.sealed_at) = (FileState::Assumed, Some(look.now));
            }
        }
        self.next_generation += 1;
        self.files.push(file);
    }

    fn adopt_compressed(&mut self, look: &Look) {
        for path in std::mem::take(&mut self.opening) {
            let Some((&inode, facts)) = (match look.seen.results.get(&path) {
                Some(ActionResult::Made(inode)) => look.seen.files.get_key_value(inode),
                _ => None,
            }) else {
                self.worst = self.worst.max(Some(LogResult::Unverified));
                continue;
            };
            let mut file = LogFile::new(inode, self.next_generation, facts, look);
            (file.is_compressed, file.rotated_as, file.sealed_at) =
                (true, Some(Box::default()), Some(look.now));
            file.add_gap(0..file.size);
            self.next_generation += 1;
            self.files.insert(0, file);
        }
    }
}

fn location_of(entry: &Entry) -> Location {
    if entry.parsed.rotated.is_some() {
        Location::Rotated
    } else {
        Location::Current
    }
}
