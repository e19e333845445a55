//! Loki's push request, as protobuf or JSON. Its senders tail only pods whose metadata they have.

use super::batch::{Batch, RecordLine, RecordOrigin, parse_time};
use super::json::{STDERR, for_each, member, members, read_each, scalar, text_length};
use super::protobuf::{field, for_each_message};
use crate::pod::Time;

/// The numbers are those of the fields in Loki's push.proto.
pub fn read_protobuf(request: &[u8], batch: &mut Batch) -> Option<()> {
    for_each_message(request, 1, |stream| {
        let labels = field(stream, 1)
            .and_then(|labels| labels.text())
            .unwrap_or_default();
        let origin = label(labels, "filename").and_then(RecordOrigin::of_file);
        let is_stderr = label(labels, "stream") == Some("stderr");
        for_each_message(stream, 2, |entry| {
            let time = field(entry, 1).and_then(|timestamp| {
                let part = |number| {
                    i64::try_from(
                        field(timestamp.bytes()?, number).map_or(Some(0), |part| part.number())?,
                    )
                    .ok()
                };
                part(1)?
                    .checked_mul(1_000_000_000)?
                    .checked_add(part(2)?)
                    .map(Time)
            });
            batch.add(
                origin,
                RecordLine {
                    time,
                    is_stderr,
                    length: field(entry, 2)
                        .and_then(|line| line.bytes())
                        .map(<[u8]>::len),
                },
            );
            Some(())
        })
    })
}

/// From `{a="x", b="y"}`, still escaped. Other labels are stepped over whole, since their values may imitate this one.
fn label<'a>(labels: &'a str, wanted: &str) -> Option<&'a str> {
    let mut rest = labels.trim().strip_prefix('{')?;
    loop {
        let (name, quoted) = rest.split_once("=\"")?;
        let mut escaped = false;
        let is_end = |c: char| {
            let ends = c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        };
        let value;
        (value, rest) = quoted.split_once(is_end)?;
        if name.trim_matches([',', ' ']) == wanted {
            return Some(value);
        }
    }
}

pub fn read_json(request: &[u8], batch: &mut Batch) -> Option<()> {
    read_each(
        Some(member(Some(request), "streams")?),
        batch,
        |stream, batch| {
            let [labels, values] = members(stream, ["stream", "values"])?;
            let [file, stream] = members(labels?, ["filename", "stream"])?;
            let file = file.and_then(scalar);
            let is_stderr = stream == Some(STDERR);
            read_each(values, batch, |value, batch| {
                // A time, a line, and perhaps metadata.
                let mut time = None;
                let mut line = None;
                for_each(Some(value), |part| {
                    if time.is_none() {
                        time = Some(part);
                    } else if line.is_none() {
                        line = Some(part);
                    }
                })?;
                let time = scalar(time?).and_then(|time| parse_time(&time));
                batch.add(
                    file.as_deref().and_then(RecordOrigin::of_file),
                    RecordLine {
                        time,
                        is_stderr,
                        length: text_length(line?),
                    },
                );
                Some(())
            })
        },
    )
}
