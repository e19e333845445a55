//! Whether a shipper has sent the last line of every log of a pod.
//!
//! A record proves a line only by carrying that line's exact time, to the nanosecond. Log text can forge a
//! record's fields but cannot know that time in advance, so a forgery can delay a release and never hasten it.

use serde::{Deserialize, Serialize};

use super::{
    pod::{Container, Pod},
    state::Consumer,
    time::Time,
};

/// For each stream of each run. More than one, since a line's fragments have different times.
const LATEST_TIMES: usize = 4;
const MAX_SIGHTINGS: usize = 32;
/// A shipper may replace a character that was cut in two where a long line was split.
const REPLACED_BYTES: u32 = 8;

/// Which run of a container a record says it is from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Run {
    #[default]
    Unknown,
    Restart(u32),
    /// The first 12 digits of the runtime's ID.
    Id(u64),
}

impl Run {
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
pub struct Sighting {
    pub run: Run,
    pub is_stderr: bool,
    pub at: Time,
    pub count: u32,
    /// Of the longest text with this time, where records show their text.
    pub length: Option<u32>,
}

/// The latest records that one shipper has sent for one container. No text is kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress(Vec<Sighting>);

impl Progress {
    pub fn note(&mut self, new: Sighting) {
        let is_sibling = |old: &Sighting| (old.run, old.is_stderr) == (new.run, new.is_stderr);
        if let Some(same) = self.0.iter_mut().find(|old| old.at == new.at && is_sibling(old)) {
            (same.count, same.length) = (same.count.saturating_add(new.count), same.length.max(new.length));
            return;
        }
        let is_crowded = self.0.iter().filter(|old| is_sibling(old)).count() >= LATEST_TIMES;
        if !is_crowded && self.0.len() < MAX_SIGHTINGS {
            return self.0.push(new);
        }
        let oldest = self.0.iter_mut().filter(|old| !is_crowded || is_sibling(old)).min_by_key(|old| old.at);
        if let Some(oldest) = oldest.filter(|oldest| oldest.at < new.at) {
            *oldest = new;
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|sighting| self.note(sighting));
    }

    fn of_run(&self, container: &Container, restart: u32) -> impl Iterator<Item = &Sighting> {
        self.0.iter().filter(move |sighting| sighting.run.may_be(container, restart))
    }

    pub fn shows_any_of(&self, container: &Container, restart: u32) -> bool {
        self.of_run(container, restart).next().is_some()
    }

    /// Shippers give a joined line its first fragment's time or its last one's; some send each fragment.
    fn shows(&self, line: &Line, container: &Container, restart: u32) -> bool {
        let at = |time: Time| self.of_run(container, restart).filter(move |sighting| sighting.at == time);
        if line.first != line.last && at(line.last).next().is_some() {
            return true;
        }
        let count = at(line.first).fold(0_u32, |sum, sighting| sum.saturating_add(sighting.count));
        let is_only_the_first_fragment = line.fragments > 1
            && count < line.twins + line.fragments
            && at(line.first)
                .filter_map(|sighting| sighting.length)
                .max()
                .is_some_and(|length| length != line.length && length.abs_diff(line.first_length) <= REPLACED_BYTES);
        count > line.twins && !is_only_the_first_fragment
    }
}

/// A line of a log file, which the runtime may have split into fragments.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub first: Time,
    pub last: Time,
    pub fragments: u32,
    pub first_length: u32,
    pub length: u32,
    /// Earlier lines with the time `first`: CRI-O stamps all that it reads at once alike.
    pub twins: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Tail {
    /// The last line, and the other stream's if it is as late. None for an empty log.
    Lines(Vec<Line>),
    Unreadable,
}

/// What the disk holds of one run of one container.
#[derive(Clone, Debug, PartialEq)]
pub struct RunLog {
    pub container: Box<str>,
    pub restart: u32,
    /// The kubelet has removed it, and podhold has kept it.
    pub only_kept: bool,
    /// Read only once the pod has stopped.
    pub tail: Option<Tail>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Doubt {
    LastLineNotSent,
    LogMissing,
    LogUnreadable,
    StillRunning,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Undrained {
    pub consumer: Consumer,
    pub container: Box<str>,
    pub why: Doubt,
}

impl std::fmt::Display for Undrained {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { consumer, container, why } = self;
        match why {
            Doubt::LastLineNotSent => {
                write!(f, "container {container}: {consumer} has not sent its last line with pod metadata")
            }
            Doubt::LogMissing => write!(f, "container {container}: its log is missing"),
            Doubt::LogUnreadable => write!(f, "container {container}: its log cannot be read"),
            Doubt::StillRunning => write!(f, "container {container}: its status shows no end"),
        }
    }
}

/// The containers of a stopped pod that are not drained. A line older than `forgiven_before` counts as
/// sent: its record went to an earlier process.
pub fn doubts<'a>(
    pod: &'a Pod,
    logs: &[RunLog],
    progress: impl Fn(&str) -> Option<&'a Progress>,
    forgiven_before: Time,
) -> Vec<(&'a Container, Doubt)> {
    let doubt = |container: &Container| {
        let runs = || logs.iter().filter(|log| log.container == container.name);
        let is_sent = |line: &Line, restart| {
            line.last < forgiven_before
                || progress(&container.name).is_some_and(|seen| seen.shows(line, container, restart))
        };
        if container.is_running {
            return Some(Doubt::StillRunning);
        }
        // Older runs count only while their files exist: the kubelet removes those as a matter of course.
        if container.has_run() && runs().all(|log| log.restart < container.restarts) {
            return Some(Doubt::LogMissing);
        }
        runs().find_map(|log| match &log.tail {
            Some(Tail::Lines(lines)) => {
                lines.iter().any(|line| !is_sent(line, log.restart)).then_some(Doubt::LastLineNotSent)
            }
            _ => Some(Doubt::LogUnreadable),
        })
    };
    pod.containers.iter().filter_map(|container| Some((container, doubt(container)?))).collect()
}

#[cfg(test)]
mod tests;
