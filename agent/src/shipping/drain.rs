//! Whether a shipper has sent the last line of every log of a pod.
//!
//! A record proves a line only by carrying that line's exact time, to the nanosecond. Log text can forge a
//! record's fields but cannot know that time in advance, so a forgery can delay a release and never hasten it.

use super::log::{LogLine, LogTail, RunLog};
use crate::pod::{Consumer, Container, MAX_POD_CONTAINERS, Pod, Time, UndrainedReason};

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
        let digits =
            id.get(memchr::memrchr(b'/', id.as_bytes()).map_or(0, |slash| slash + 1)..).and_then(|id| id.get(..12));
        digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).map_or(Self::Unknown, Self::Id)
    }

    fn may_be(self, container: &Container, restart: u32) -> bool {
        match self {
            Self::Unknown => true,
            Self::Restart(claimed) => claimed == restart,
            Self::Id(_) => container.id_of(restart).is_none_or(|id| Self::from_id(id) == self),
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
        if let Some(same) = self.0.iter_mut().find(|old| old.at == new.at && is_sibling(old)) {
            (same.count, same.length) = (same.count.saturating_add(new.count), same.length.max(new.length));
            return;
        }
        let is_crowded = self.0.iter().filter(|old| is_sibling(old)).count() >= LATEST_TIMES;
        if !is_crowded && self.0.len() < MAX_RECORDS {
            return self.0.push(new);
        }
        let oldest = self.0.iter_mut().filter(|old| !is_crowded || is_sibling(old)).min_by_key(|old| old.at);
        if let Some(oldest) = oldest.filter(|oldest| oldest.at < new.at) {
            *oldest = new;
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|record| self.add(record));
    }

    fn of_run(&self, container: &Container, restart: u32) -> impl Iterator<Item = &SeenRecord> {
        self.0.iter().filter(move |record| record.run.may_be(container, restart))
    }

    pub fn shows_any_of(&self, container: &Container, restart: u32) -> bool {
        self.of_run(container, restart).next().is_some()
    }

    /// Shippers give a joined line its first fragment's time or its last one's; some send each fragment.
    fn shows(&self, line: &LogLine, container: &Container, restart: u32) -> bool {
        let at = |time: Time| self.of_run(container, restart).filter(move |record| record.at == time);
        let is_in_mixed_record =
            line.mixed_record.is_some_and(|(time, length)| at(time).any(|record| record.length == Some(length)));
        if is_in_mixed_record || line.first != line.last && at(line.last).next().is_some() {
            return true;
        }
        let count = at(line.first).fold(0_u32, |sum, record| sum.saturating_add(record.count));
        let is_only_the_first_fragment = line.fragments > 1
            && count < line.same_time_lines + line.fragments
            && at(line.first)
                .filter_map(|record| record.length)
                .max()
                .is_some_and(|length| length != line.length && length.abs_diff(line.first_length) <= REPLACED_BYTES);
        count > line.same_time_lines && !is_only_the_first_fragment
    }
}

/// For a shipper that sends records. A line older than `assume_sent_before` counts as sent: its record went to an
/// earlier process.
pub fn unsent_reason(
    container: &Container,
    log: &RunLog,
    progress: Option<&ShipperProgress>,
    assume_sent_before: Time,
) -> Option<UndrainedReason> {
    let Some(LogTail::Lines(lines)) = &log.tail else { return Some(UndrainedReason::LogUnreadable) };
    let is_sent = |line: &LogLine| {
        line.last < assume_sent_before || progress.is_some_and(|seen| seen.shows(line, container, log.restart))
    };
    (!lines.iter().all(is_sent)).then_some(UndrainedReason::LastLineNotSent)
}

/// The containers of a stopped pod that are not drained. `reason_for_run` judges one run for one shipper.
pub fn undrained_containers<'a, Run: AsRef<RunLog>>(
    pod: &'a Pod,
    runs: &[Run],
    reason_for_run: impl Fn(&Container, &Run) -> Option<UndrainedReason>,
) -> Vec<(&'a Container, UndrainedReason)> {
    let reason_for = |container: &Container| {
        let runs = || runs.iter().filter(|run| run.as_ref().container == container.name);
        if container.is_running {
            return Some(UndrainedReason::StillRunning);
        }
        // There may be more containers, of which podhold knows nothing.
        if pod.containers.len() >= MAX_POD_CONTAINERS {
            return Some(UndrainedReason::LogUnreadable);
        }
        // Older runs count only while their files exist: the kubelet removes those as a matter of course.
        if container.has_run() && runs().all(|run| run.as_ref().restart < container.restarts) {
            return Some(UndrainedReason::LogMissing);
        }
        runs().find_map(|run| reason_for_run(container, run))
    };
    pod.containers.iter().filter_map(|container| Some((container, reason_for(container)?))).collect()
}

/// The records that shippers have sent for one container.
pub struct ContainerRecords {
    shipper: Consumer,
    container: Box<str>,
    pub progress: ShipperProgress,
    pub last_received: Time,
}

#[derive(Default)]
pub struct PodRecords(Vec<ContainerRecords>);

impl PodRecords {
    pub fn get(&self, shipper: &str, container: &str) -> Option<&ContainerRecords> {
        self.0.iter().find(|records| (&*records.shipper, &*records.container) == (shipper, container))
    }

    pub fn add(&mut self, shipper: &Consumer, container: Box<str>, progress: ShipperProgress, now: Time) {
        match self.0.iter_mut().find(|records| records.shipper == *shipper && records.container == container) {
            Some(records) => {
                records.progress.merge(progress);
                records.last_received = now;
            }
            None => self.0.push(ContainerRecords { shipper: shipper.clone(), container, progress, last_received: now }),
        }
    }
}

#[cfg(test)]
mod tests;
