//! Brings a run's files in line with the kubelet's folder. It goes by the files, since a pod's status can be wrong.

use std::time::Duration;

use super::account::{Doubt, LogResult};
use super::file::{FileState, Location, LogFile};
use super::job::{FileId, Holders};
use super::names::KubeletFile;
use super::poll::Poll;
use super::run::Run;
use super::tailing::Reader;
use super::timing::{MIN_ROTATION_INTERVAL, POLL_EVERY};
use crate::pod::Time;

/// No kubelet is set to rotate a log that is smaller.
const MIN_ROTATED_SIZE: u64 = 64 << 10;

/// What the kubelet has of one run.
pub struct RunListing<'a> {
    /// Oldest first.
    pub entries: Vec<Entry<'a>>,
    /// It has compressed a file, which no shipper reads.
    pub has_compressed: bool,
    /// The container's start, by the node's clock.
    pub started_at: Option<Time>,
}

/// A file of the kubelet's.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: FileId,
    pub name: KubeletFile<'a>,
}

/// What podhold knew of the pod before this listing.
#[derive(Clone, Copy, PartialEq)]
pub enum History {
    /// It has only just been selected. What ended longer ago than this is not podhold's concern.
    Selected { ack_timeout: Duration },
    /// It was selected before this agent started.
    Restored,
    /// This agent has listed its folders before, or selected it before any container started.
    Followed,
}

impl Entry<'_> {
    fn location(&self) -> Location {
        if self.name.rotated.is_some() {
            Location::Rotated
        } else {
            Location::Current
        }
    }
}

impl Run {
    pub fn merge(&mut self, listing: RunListing, history: History, poll: &Poll) {
        let is_first_listing = self.next_number == 0;
        let mut new = listing.entries;
        let mut vanished = None;
        for file in self
            .files
            .iter_mut()
            .filter(|file| file.removed_at().is_none())
        {
            let Some(index) = new.iter().position(|entry| is_same(file, entry, poll)) else {
                if file.state == FileState::Live && file.location == Location::Current {
                    vanished = Some((file.id, file.size));
                }
                file.location = Location::Removed(poll.now);
                if let Some(open) = &mut file.open {
                    open.retry_at = poll.now;
                }
                continue;
            };
            let entry = new.remove(index);
            file.location = entry.location();
            file.is_rotated |= file.location == Location::Rotated;
            if file.open.is_none()
                && !file.is_kept()
                && let Some(facts) = poll.seen.files.get(&entry.id)
            {
                file.on_opened(entry.id, facts, poll);
            }
        }
        let mut has_lost_track =
            vanished.is_some_and(|(id, size)| may_lack_successor(id, size, new.first(), poll));
        for entry in new {
            self.adopt(entry, history, poll);
        }
        // The kubelet can be set to keep as few as two files, so only its age shows that a file was the first.
        if let Some(first) = self
            .files
            .first()
            .filter(|first| is_first_listing && first.is_rotated && first.result().is_none())
        {
            has_lost_track |= listing.has_compressed
                || first
                    .created
                    .zip(listing.started_at)
                    .is_none_or(|(created, started)| started + POLL_EVERY < created);
        }
        if has_lost_track && history != History::Followed {
            self.doubt(Doubt::UnseenRotation);
        }
    }

    fn adopt(&mut self, entry: Entry, history: History, poll: &Poll) {
        let Some(facts) = poll.seen.files.get(&entry.id) else {
            return;
        };
        let mut file = LogFile {
            number: self.next_number,
            size: facts.size,
            location: entry.location(),
            is_rotated: entry.name.rotated.is_some(),
            was_unwatched: history != History::Followed,
            ..LogFile::default()
        };
        file.on_opened(entry.id, facts, poll);
        if let Some(earlier) = self
            .files
            .iter_mut()
            .rfind(|earlier| earlier.copy_of.is_none())
        {
            earlier.is_rotated = true;
            // A tailer follows a rotation without waiting for its next scan.
            if earlier.state == FileState::Live && earlier.cursor.reader != Reader::Anyone {
                file.cursor.reader = Reader::AfterScan;
            }
            // A shipper that has the earlier file open began before this one did, and so has not skipped it.
            let holders = poll
                .seen
                .files
                .get(&earlier.id)
                .and_then(|facts| facts.holders);
            // But the kubelet has it open too, to compress it just before it rotates this one.
            let may_be_compressing = facts.size >= MIN_ROTATED_SIZE;
            if earlier.state == FileState::Live
                && history == History::Restored
                && holders == Some(Holders::Readers)
                && !may_be_compressing
                && let Some(open) = &mut file.open
            {
                open.tailing.on_findable(poll.now);
            }
        }
        if let History::Selected { ack_timeout } = history {
            let ended_long_ago = match file.is_rotated {
                true => poll.time_of(facts.modified) + ack_timeout < poll.now,
                false => self.is_counted,
            };
            if ended_long_ago {
                // It is kept, but neither awaited nor offered. A run gets its worst file's result,
                // so `Read` changes nothing there.
                file.state = FileState::Done(LogResult::Read);
                file.ended_at = Some(poll.now);
            }
        }
        self.add_file(file);
    }
}

/// The file that the runtime wrote to has gone, and `next` is the oldest that came after it.
/// Returns true if another may have come and gone between them.
fn may_lack_successor(id: FileId, known_size: u64, next: Option<&Entry>, poll: &Poll) -> bool {
    let facts = poll.seen.files.get(&id);
    let Some(next) = next else {
        return facts.map_or(known_size, |facts| facts.size) >= MIN_ROTATED_SIZE;
    };
    let next_created = poll
        .seen
        .files
        .get(&next.id)
        .and_then(|facts| facts.created);
    facts
        .zip(next_created)
        .is_none_or(|(facts, created)| facts.modified + MIN_ROTATION_INTERVAL <= created)
}

fn is_same(file: &LogFile, entry: &Entry, poll: &Poll) -> bool {
    if file.is_kept() || file.open.is_some() {
        return entry.id == file.id;
    }
    // Nothing kept its inode from being used again while no agent ran, and a device's number can change.
    let created = poll.seen.files.get(&entry.id).map(|facts| facts.created);
    entry.id.inode == file.id.inode && created == Some(file.created)
}
