//! Reduces a batch of a shipper's records to the latest times that it shows for each container.

use std::collections::HashMap;

use serde::Serialize;

use crate::pod::{Time, Uid};
use crate::shipping::records::progress::{RunId, SeenRecord, ShipperProgress};

const MAX_CONTAINERS: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordCounts {
    pub accepted: u64,
    pub no_metadata: u64,
    pub no_time: u64,
    pub malformed: u64,
    /// 1 if some or all of the batch was thrown away.
    pub dropped: u64,
}

/// The container that a record is from, where the shipper attached the pod's metadata.
#[derive(Clone, Copy)]
pub struct RecordOrigin<'a> {
    pub uid: &'a str,
    pub container: &'a str,
    pub run: RunId,
}

impl<'a> RecordOrigin<'a> {
    /// From `.../<namespace>_<pod>_<uid>/<container>/<restart>.log`, rotated or not.
    pub fn of_file(path: &'a str) -> Option<Self> {
        let mut parts = path.rsplit('/');
        let restart = parts.next()?.split_once(".log")?.0.parse().ok()?;
        let container = parts.next()?;
        let pod = parts.next()?;
        Some(Self {
            uid: pod.rsplit_once('_')?.1,
            container,
            run: RunId::Restart(restart),
        })
    }
}

#[derive(Default)]
pub struct RecordLine {
    pub time: Option<Time>,
    pub is_stderr: bool,
    pub length: Option<usize>,
}

pub struct Batch {
    pub counts: RecordCounts,
    /// Some time had digits below the microsecond, so the shipper does not round them.
    pub has_nanoseconds: bool,
    /// By `<uid>/<container>`.
    seen: HashMap<String, ShipperProgress>,
    key: String,
    /// No line can be later. Forged times must not crowd out the real ones.
    latest_valid_time: Time,
}

impl Batch {
    pub(super) fn new(latest_valid_time: Time) -> Self {
        Self {
            counts: RecordCounts::default(),
            has_nanoseconds: false,
            seen: HashMap::new(),
            key: String::new(),
            latest_valid_time,
        }
    }

    pub fn add(&mut self, origin: Option<RecordOrigin>, line: RecordLine) {
        let is_name = |name: &str| {
            (1..=64).contains(&name.len()) && memchr::memchr(b'/', name.as_bytes()).is_none()
        };
        let Some(origin) = origin.filter(|origin| is_name(origin.uid) && is_name(origin.container))
        else {
            self.counts.no_metadata += 1;
            return;
        };
        // Whole seconds or milliseconds, taken for nanoseconds, land in January 1970.
        let Some(at) = line
            .time
            .filter(|time| (Time(1 << 56)..=self.latest_valid_time).contains(time))
        else {
            self.counts.no_time += 1;
            return;
        };
        self.counts.accepted += 1;
        self.has_nanoseconds |= at.0 % 1000 != 0;
        let record = SeenRecord {
            run: origin.run,
            is_stderr: line.is_stderr,
            at,
            count: 1,
            length: line.length.map(|length| length as u32),
        };
        self.key.clear();
        self.key.extend([origin.uid, "/", origin.container]);
        if let Some(progress) = self.seen.get_mut(&self.key) {
            progress.add(record);
        } else if self.seen.len() < MAX_CONTAINERS {
            self.seen.entry(self.key.clone()).or_default().add(record);
        } else {
            self.counts.dropped = 1;
        }
    }

    pub fn into_progress(self) -> Vec<(Uid, Box<str>, ShipperProgress)> {
        let split = |(key, progress): (String, _)| {
            key.split_once('/')
                .map(|(uid, container)| (uid.into(), container.into(), progress))
        };
        self.seen.into_iter().filter_map(split).collect()
    }
}

/// RFC 3339, or a whole number of nanoseconds. A float is too coarse to name a line.
pub fn parse_time(text: &str) -> Option<Time> {
    text.parse().map(Time).ok().or_else(|| Time::parse(text))
}
