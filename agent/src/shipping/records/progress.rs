//! Whether a shipper has sent the last line of a log.
//!
//! A record proves a line only by carrying that line's exact time, to the nanosecond. Log text can forge a
//! record's fields but cannot know that time in advance, so a forgery can delay a release and never hasten it.

use crate::pod::{Consumer, Time};
use crate::shipping::tail::{LogLine, LogTail};

/// For each stream of each run. More than one, since a line's fragments have different times.
const LATEST_TIMES: usize = 4;
/// Room for both streams of every run that can be kept.
const MAX_RECORDS: usize = 160;
/// A shipper may replace a character that was cut in two where a long line was split.
const REPLACED_BYTES: u32 = 8;

/// Which run of a container a record says it is from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RunId {
    #[default]
    Unknown,
    Restart(u32),
    /// The first 12 digits of the runtime's ID.
    Id(u64),
}

impl RunId {
    pub fn from_id(id: &str) -> Self {
        let digits = id
            .get(memchr::memrchr(b'/', id.as_bytes()).map_or(0, |slash| slash + 1)..)
            .and_then(|id| id.get(..12));
        digits
            .and_then(|digits| u64::from_str_radix(digits, 16).ok())
            .map_or(Self::Unknown, Self::Id)
    }

    fn may_be(self, restart: u32, id: Option<&str>) -> bool {
        match self {
            Self::Unknown => true,
            Self::Restart(claimed) => claimed == restart,
            Self::Id(_) => id.is_none_or(|id| Self::from_id(id) == self),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeenRecord {
    pub run: RunId,
    pub is_stderr: bool,
    pub at: Time,
    pub count: u32,
    /// Of the longest text with this time, where records show their text.
    pub length: Option<u32>,
}

/// The latest records that one shipper has sent for one container. No text is kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShipperProgress(Vec<SeenRecord>);

impl ShipperProgress {
    pub fn add(&mut self, new: SeenRecord) {
        let is_sibling = |old: &SeenRecord| (old.run, old.is_stderr) == (new.run, new.is_stderr);
        if let Some(same) = self
            .0
            .iter_mut()
            .find(|old| old.at == new.at && is_sibling(old))
        {
            same.count = same.count.saturating_add(new.count);
            same.length = same.length.max(new.length);
            return;
        }
        let is_crowded = self.0.iter().filter(|old| is_sibling(old)).count() >= LATEST_TIMES;
        if !is_crowded && self.0.len() < MAX_RECORDS {
            self.0.push(new);
            return;
        }
        let oldest = self
            .0
            .iter_mut()
            .filter(|old| !is_crowded || is_sibling(old))
            .min_by_key(|old| old.at);
        if let Some(oldest) = oldest.filter(|oldest| oldest.at < new.at) {
            *oldest = new;
        }
    }

    pub fn merge(&mut self, other: Self) {
        for record in other.0 {
            self.add(record);
        }
    }

    /// `id` is the run's container ID, if records of it can have no other.
    pub fn shows_end_of(&self, tail: &LogTail, restart: u32, id: Option<&str>) -> bool {
        tail.all_lines(|line| self.shows(line, restart, id))
    }

    /// Shippers give a joined line its first fragment's time or its last one's; some send each fragment.
    fn shows(&self, line: &LogLine, restart: u32, id: Option<&str>) -> bool {
        let at = |time: Time| {
            self.0
                .iter()
                .filter(move |record| record.at == time && record.run.may_be(restart, id))
        };
        let is_in_mixed_record = line
            .mixed_record
            .is_some_and(|(time, length)| at(time).any(|record| record.length == Some(length)));
        if is_in_mixed_record || line.first != line.last && at(line.last).next().is_some() {
            return true;
        }
        let count = at(line.first).fold(0_u32, |sum, record| sum.saturating_add(record.count));
        let is_only_the_first_fragment = line.fragments > 1
            && count < line.same_time_lines + line.fragments
            && at(line.first)
                .filter_map(|record| record.length)
                .max()
                .is_some_and(|length| {
                    length != line.length && length.abs_diff(line.first_length) <= REPLACED_BYTES
                });
        count > line.same_time_lines && !is_only_the_first_fragment
    }
}

struct Sent {
    container: Box<str>,
    shipper: Consumer,
    progress: ShipperProgress,
}

/// The records that shippers have sent for one pod.
#[derive(Default)]
pub struct PodRecords(Vec<Sent>);

impl PodRecords {
    pub fn of(&self, container: &str) -> impl Iterator<Item = (&Consumer, &ShipperProgress)> {
        self.0
            .iter()
            .filter(move |sent| *sent.container == *container)
            .map(|sent| (&sent.shipper, &sent.progress))
    }

    pub fn add(&mut self, shipper: &Consumer, container: Box<str>, progress: ShipperProgress) {
        let is_same = |sent: &&mut Sent| sent.container == container && sent.shipper == *shipper;
        match self.0.iter_mut().find(is_same) {
            Some(sent) => sent.progress.merge(progress),
            None => self.0.push(Sent {
                container,
                shipper: shipper.clone(),
                progress,
            }),
        }
    }
}

#[cfg(test)]
mod tests;
