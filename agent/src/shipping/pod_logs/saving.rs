//! Saves a pod's note when it has changed, and reads it back.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::PodLogs;
use super::note::PodNote;
use crate::pod::Time;
use crate::shipping::account::Doubt;
use crate::shipping::file::{LogFile, Storage};
use crate::shipping::job::{ActionResult, DiskAction, KeptFile};
use crate::shipping::listing::History;
use crate::shipping::names::PodName;
use crate::shipping::poll::{Effects, Poll};
use crate::shipping::run::Run;
use crate::shipping::timing::{POLL_WHILE_BUSY, RETRY_AFTER, SETTLE};

/// A running log's cursor is saved when it has moved this far. It matters only if the agent and
/// the shipper are down together, and then a late one repeats lines and loses none.
const SAVE_EVERY_BYTES: u64 = 16 << 10;

impl PodLogs {
    pub fn from_note(name: PodName, note: Option<&str>) -> Self {
        let mut logs = Self::new(name, History::Restored);
        if let Some(note) = note.and_then(|text| serde_json::from_str::<PodNote>(text).ok())
            && !note.shippers.is_empty()
        {
            logs.note = note;
            logs.note.runs.shrink_to_fit();
            for run in &mut logs.note.runs {
                run.files.shrink_to_fit();
            }
        }
        logs.mark_unwatched();
        logs.saved.states = logs.hash_states();
        logs.saved.cursors = logs.hash_cursors();
        logs
    }

    /// Matches the note with the files that are there, which come in the order of their numbers.
    pub fn adopt_files(&mut self, files: Vec<KeptFile>, actions: &mut Vec<DiskAction>) {
        for kept in files {
            let path = self.name.kept_path(&kept.container, kept.name);
            let runs = &mut self.note.runs;
            let known = runs.iter().position(|run| {
                run.container == kept.container && run.restart == kept.name.restart
            });
            let index = known.unwrap_or(runs.len());
            if known.is_none() {
                runs.push(Run::new(&kept.container, kept.name.restart));
            }
            let run = &mut runs[index];
            if run.files.iter().all(|file| file.number != kept.name.number) {
                // The file that it was copied from is offered in its place.
                if kept.name.is_copy {
                    actions.push(DiskAction::Remove(path));
                    continue;
                }
                for earlier in &mut run.files {
                    earlier.is_rotated |= earlier.number < kept.name.number;
                }
                run.doubt(Doubt::NotInNote);
                run.add_file(LogFile {
                    number: kept.name.number,
                    ..LogFile::default()
                });
            }
            for file in run
                .files
                .iter_mut()
                .filter(|file| file.number == kept.name.number)
            {
                file.on_found(kept.id, kept.size);
                file.storage = Storage::Kept;
            }
        }
    }

    /// Has the first job open the files that a shipper may have read while no agent ran.
    pub fn reopen_files(&self, actions: &mut Vec<DiskAction>) {
        for run in &self.note.runs {
            for file in run
                .files
                .iter()
                .filter(|file| file.was_unwatched && file.is_kept())
            {
                file.reopen(run.name(&self.name), actions);
            }
        }
    }

    /// Saves the note if that is due. Returns when it must next be asked.
    pub(super) fn save(&mut self, poll: &Poll, out: &mut Effects) -> Time {
        let now = poll.now;
        if !poll.seen.results.is_empty()
            && let Some(result) = poll.seen.results.get(&self.name.note_path())
        {
            // A full disk soon has room again, and until the note is saved a restart would repeat lines.
            let pause = if *result == ActionResult::DiskFull {
                POLL_WHILE_BUSY
            } else {
                RETRY_AFTER
            };
            self.saved.retry_at = Some(now + pause);
        }
        if self.note.runs.is_empty() {
            return Time::MAX;
        }
        let states = self.hash_states();
        let cursors = self.hash_cursors();
        let due = if states != self.saved.states {
            now
        } else if let Some(retry_at) = self.saved.retry_at {
            retry_at
        } else if cursors != self.saved.cursors {
            self.saved.cursors_after
        } else {
            return Time::MAX;
        };
        if now < due {
            return due;
        }
        if states == self.saved.states {
            self.saved.cursors_after = now + SETTLE;
        }
        self.saved.retry_at = None;
        self.saved.states = states;
        self.saved.cursors = cursors;
        let mut text = serde_json::to_string(&self.note).expect("plain data serializes");
        text.shrink_to_fit();
        // It goes first, so that it names each offer before that exists.
        out.actions.insert(
            0,
            DiskAction::Save {
                path: self.name.note_path(),
                text,
            },
        );
        Time::MAX
    }

    fn hash_states(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let note = &self.note;
        (note.gone_at, note.has_lost, note.keep_logs, &note.shippers).hash(&mut hasher);
        (&note.containers, note.is_awaited, note.is_deleted).hash(&mut hasher);
        for run in &note.runs {
            (
                run.restart,
                run.has_ended,
                run.lacks_part,
                run.is_counted,
                run.worst,
                run.id.is_some(),
                run.is_wanted,
            )
                .hash(&mut hasher);
            for file in &run.files {
                (file.number, &file.state, file.location, &file.gap).hash(&mut hasher);
                (
                    file.cursor.reader,
                    file.cursor.read_to > 0,
                    file.proofs.has_offset(),
                    file.was_unwatched,
                )
                    .hash(&mut hasher);
                file.ended_at.map(|_| file.cursor.read_to).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    fn hash_cursors(&self) -> u64 {
        self.files()
            .map(|file| file.cursor.read_to / SAVE_EVERY_BYTES)
            .sum()
    }
}
