//! Picks the reader for a body by its record format.

use super::buffer::{Buffer, DecodeError, Encoding};
use super::{batch::Batch, fields, loki, otlp, paths::FieldPaths, repair};
use crate::{pod::Time, shipping::record_format::RecordFormat};

impl Batch {
    pub fn read(
        format: &RecordFormat,
        is_json: bool,
        encoding: Encoding,
        body: &mut Buffer,
        latest_valid_time: Time,
    ) -> Result<Self, DecodeError> {
        body.decode(encoding)?;
        // Loki's protobuf is in a snappy block whether or not a header says so.
        if *format == RecordFormat::Loki && !is_json && encoding != Encoding::Snappy {
            body.decode(Encoding::Snappy)?;
        }
        let is_json = is_json || matches!(format, RecordFormat::Fields(_));
        let batch = Self::parse(format, is_json, body.bytes(), latest_valid_time);
        if is_json && batch.counts.malformed > 0 && repair::repair(body.bytes_mut()) {
            return Ok(Self::parse(
                format,
                is_json,
                body.bytes(),
                latest_valid_time,
            ));
        }
        Ok(batch)
    }

    fn parse(format: &RecordFormat, is_json: bool, body: &[u8], latest_valid_time: Time) -> Self {
        let mut batch = Self::new(latest_valid_time);
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let is_whole = match format {
            RecordFormat::Fields(paths) => {
                fields::read(&FieldPaths::new(paths), json, &mut batch);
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
}
