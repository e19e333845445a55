//! Reduces a batch of a shipper's records to the latest times that it shows for each container.

mod buffer;
mod fields;
mod json;
mod loki;
mod mend;
mod otlp;
mod paths;
mod protobuf;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub use buffer::{Buffer, Encoding, MAX_BODY, Unreadable};
use paths::Paths;
use serde::Serialize;

use crate::decide::{
    config::RecordFormat,
    drain::{Progress, Run, Sighting},
    pod::Uid,
    time::Time,
};

const MAX_CONTAINERS: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub accepted: u64,
    pub no_metadata: u64,
    pub no_time: u64,
    pub malformed: u64,
    /// 1 if some or all of the batch was thrown away.
    pub dropped: u64,
}

/// The container that a record is from, where the shipper attached the pod's metadata.
#[derive(Clone, Copy)]
struct Origin<'a> {
    uid: &'a str,
    container: &'a str,
    run: Run,
}

impl<'a> Origin<'a> {
    /// From `.../<namespace>_<pod>_<uid>/<container>/<restart>.log`, rotated or not.
    fn of_file(path: &'a str) -> Option<Self> {
        let mut parts = path.rsplit('/');
        let restart = parts.next()?.split_once(".log")?.0.parse().ok()?;
        let (container, pod) = (parts.next()?, parts.next()?);
        Some(Self { uid: pod.rsplit_once('_')?.1, container, run: Run::Restart(restart) })
    }
}

#[derive(Default)]
struct Entry {
    time: Option<Time>,
    is_stderr: bool,
    length: Option<usize>,
}

pub struct Batch {
    pub counts: Counts,
    /// Some time had digits below the microsecond, so the shipper does not round them.
    pub has_nanoseconds: bool,
    /// By `<uid>/<container>`.
    seen: HashMap<String, Progress>,
    key: String,
    /// No line can be later. Forged times must not crowd out the real ones.
    horizon: Time,
}

impl Batch {
    pub fn read(
        format: &RecordFormat,
        is_json: bool,
        encoding: Encoding,
        body: &mut Buffer,
        horizon: Time,
    ) -> Result<Self, Unreadable> {
        body.decode(encoding)?;
        // Loki's protobuf is in a snappy block whether or not a header says so.
        if *format == RecordFormat::Loki && !is_json && encoding != Encoding::Snappy {
            body.decode(Encoding::Snappy)?;
        }
        let is_json = is_json || matches!(format, RecordFormat::Fields(_));
        let batch = Self::parse(format, is_json, body.bytes(), horizon);
        if is_json && batch.counts.malformed > 0 && mend::mend(body.bytes_mut()) {
            return Ok(Self::parse(format, is_json, body.bytes(), horizon));
        }
        Ok(batch)
    }

    fn parse(format: &RecordFormat, is_json: bool, body: &[u8], horizon: Time) -> Self {
        let mut batch = Self {
            counts: Counts::default(),
            has_nanoseconds: false,
            seen: HashMap::new(),
            key: String::new(),
            horizon,
        };
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let is_whole = match format {
            RecordFormat::Fields(paths) => {
                fields::read(&Paths::new(paths), json, &mut batch);
                true
            }
            RecordFormat::Otlp if is_json => otlp::read_json(json, &mut batch).is_some(),
            RecordFormat::Otlp => otlp::read_protobuf(body, &mut batch).is_some(),
            RecordFormat::Loki if is_json => loki::read_json(json, &mut batch).is_some(),
            RecordFormat::Loki => loki::read_protobuf(body, &mut batch).is_some(),
        };
        batch.counts.malformed += u64::from(!is_whole);
        batch
    }

    fn add(&mut self, origin: Option<Origin>, entry: Entry) {
        let is_name = |name: &str| (1..=64).contains(&name.len()) && memchr::memchr(b'/', name.as_bytes()).is_none();
        let Some(origin) = origin.filter(|origin| is_name(origin.uid) && is_name(origin.container)) else {
            return self.counts.no_metadata += 1;
        };
        // Whole seconds or milliseconds, taken for nanoseconds, land in January 1970.
        let Some(at) = entry.time.filter(|time| (Time(1 << 56)..=self.horizon).contains(time)) else {
            return self.counts.no_time += 1;
        };
        self.counts.accepted += 1;
        self.has_nanoseconds |= at.0 % 1000 != 0;
        let sighting = Sighting {
            run: origin.run,
            is_stderr: entry.is_stderr,
            at,
            count: 1,
            length: entry.length.map(|length| length as u32),
        };
        self.key.clear();
        self.key.extend([origin.uid, "/", origin.container]);
        if let Some(progress) = self.seen.get_mut(&self.key) {
            progress.note(sighting);
        } else if self.seen.len() < MAX_CONTAINERS {
            self.seen.entry(self.key.clone()).or_default().note(sighting);
        } else {
            self.counts.dropped = 1;
        }
    }

    pub fn into_progress(self) -> Vec<(Uid, Box<str>, Progress)> {
        let split = |(key, progress): (String, _)| {
            key.split_once('/').map(|(uid, container)| (uid.into(), container.into(), progress))
        };
        self.seen.into_iter().filter_map(split).collect()
    }
}

/// RFC 3339, or a whole number of nanoseconds. A float is too coarse to name a line.
fn parse_time(text: &str) -> Option<Time> {
    text.parse().map(Time).ok().or_else(|| Time::parse(text))
}
