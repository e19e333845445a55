//! JSON records, as an array or as lines, read by field paths in one pass.

use jiter::{Jiter, JiterResult, Peek};
use strum::VariantArray;

use super::batch::{Batch, RecordLine, RecordOrigin, parse_time};
use super::json::{STDERR, scalar, text_length};
use super::paths::FieldPaths;
use crate::{shipping::record_format::RecordField, shipping::records::progress::RunId};

const MAX_NESTED_ARRAYS: usize = 8;

pub fn read(paths: &FieldPaths, body: &[u8], batch: &mut Batch) {
    let mut rest = body.trim_ascii_start();
    if let [b'[', ..] | [b'{', b'\n' | b'\r', ..] = rest {
        let mut json = Jiter::new(rest);
        let Err(error) = read_records(paths, &mut json, 0, batch).and_then(|()| json.finish())
        else {
            return;
        };
        // Whatever stands on later lines can still be read line by line.
        batch.counts.malformed += 1;
        rest = rest.get(error.index..).unwrap_or_default();
        rest = &rest[memchr::memchr(b'\n', rest).unwrap_or(rest.len())..];
    }
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', rest).chain([rest.len()]) {
        let line = rest[std::mem::replace(&mut start, end + 1)..end].trim_ascii();
        let line = line.strip_suffix(b",").unwrap_or(line);
        batch.counts.malformed += u64::from(line != b"]" && read_line(paths, line, batch).is_err());
    }
}

/// Some senders put nothing between one record and the next.
fn read_line(paths: &FieldPaths, line: &[u8], batch: &mut Batch) -> JiterResult<()> {
    let mut json = Jiter::new(line);
    while json.finish().is_err() {
        read_records(paths, &mut json, 0, batch)?;
    }
    Ok(())
}

/// A record, or an array of them.
fn read_records(
    paths: &FieldPaths,
    json: &mut Jiter,
    nesting: usize,
    batch: &mut Batch,
) -> JiterResult<()> {
    match json.peek()? {
        Peek::Object => {
            let mut found = RecordFields::default();
            read_object(paths, 0, json, &mut found)?;
            found.add_to(batch, paths);
        }
        Peek::Array if nesting < MAX_NESTED_ARRAYS => {
            let mut item = json.known_array()?;
            while item.is_some() {
                read_records(paths, json, nesting + 1, batch)?;
                item = json.array_step()?;
            }
        }
        other => {
            json.known_skip(other)?;
            batch.counts.malformed += 1;
        }
    }
    Ok(())
}

/// The raw JSON of each field of one record.
#[derive(Default)]
struct RecordFields<'a> {
    values: [Option<&'a [u8]>; RecordField::VARIANTS.len()],
    is_ambiguous: bool,
}

impl<'a> RecordFields<'a> {
    /// A shipper that merges an application's JSON into the record can repeat a key. Its own time comes first;
    /// two different origins mean that one is forged.
    fn set(&mut self, field: RecordField, value: &'a [u8]) {
        let first = *self.values[field as usize].get_or_insert(value);
        self.is_ambiguous |= first != value
            && !matches!(
                field,
                RecordField::Time | RecordField::Stream | RecordField::Text
            );
    }

    fn add_to(self, batch: &mut Batch, paths: &FieldPaths) {
        if self.is_ambiguous {
            return batch.counts.malformed += 1;
        }
        let get = |field: RecordField| {
            self.values[field as usize]
                .and_then(scalar)
                .filter(|text| !text.is_empty())
        };
        let [uid, container, file, id] = [
            RecordField::Uid,
            RecordField::Container,
            RecordField::File,
            RecordField::ContainerId,
        ]
        .map(get);
        let of_file = file.as_deref().and_then(RecordOrigin::of_file);
        let origin = || {
            let is_missing = self.values[RecordField::Metadata as usize]
                .is_none_or(|raw| matches!(raw, b"null" | b"\"\"" | b"{}"));
            let uid = if paths.has(RecordField::Uid) {
                uid.as_deref()?
            } else {
                of_file?.uid
            };
            // Metadata that is cached by name can be a predecessor's.
            if paths.has(RecordField::Metadata) && is_missing
                || of_file.is_some_and(|file| file.uid != uid)
            {
                return None;
            }
            let run = of_file
                .map(|file| file.run)
                .or(id.as_deref().map(RunId::from_id))
                .unwrap_or_default();
            Some(RecordOrigin {
                uid,
                container: container
                    .as_deref()
                    .or(of_file.map(|file| file.container))?,
                run,
            })
        };
        let line = RecordLine {
            time: get(RecordField::Time).and_then(|text| parse_time(&text)),
            is_stderr: self.values[RecordField::Stream as usize] == Some(STDERR),
            length: self.values[RecordField::Text as usize].and_then(text_length),
        };
        batch.add(origin(), line);
    }
}

fn read_object<'a>(
    paths: &FieldPaths,
    level: usize,
    json: &mut Jiter<'a>,
    found: &mut RecordFields<'a>,
) -> JiterResult<()> {
    let mut next = json
        .next_object_bytes()?
        .map(|key| paths.segment(level, key));
    while let Some(segment) = next {
        let kind = json.peek()?;
        let start = json.current_index();
        match segment.and_then(|segment| segment.inner) {
            Some(inner) if kind == Peek::Object => read_object(paths, inner, json, found)?,
            _ => json.known_skip(kind)?,
        }
        for field in segment.iter().flat_map(|segment| &segment.fields) {
            found.set(*field, json.slice_to_current(start));
        }
        next = json.next_key_bytes()?.map(|key| paths.segment(level, key));
    }
    Ok(())
}
