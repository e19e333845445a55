//! OTLP's ExportLogsServiceRequest, as protobuf or JSON.
//!
//! Only a resource says where a record is from. A record's own attributes can come from its text.

use std::borrow::Cow;

use super::batch::{Batch, RecordLine, RecordOrigin, parse_time};
use super::json::{for_each, member, members, read_each, scalar, text_length};
use super::protobuf::{field, for_each_message};
use crate::{pod::Time, shipping::records::progress::RunId};

const STREAM: &str = "log.iostream";

#[derive(Default)]
struct OtlpResource<'a> {
    uid: Option<Cow<'a, str>>,
    container: Option<Cow<'a, str>>,
    restart: Option<u32>,
    /// The UID comes from the file's path; the start time only from the API server.
    has_metadata: bool,
}

impl<'a> OtlpResource<'a> {
    fn set(&mut self, key: &str, value: Option<Cow<'a, str>>) {
        match key {
            "k8s.pod.uid" => self.uid = value,
            "k8s.container.name" => self.container = value,
            "k8s.container.restart_count" => {
                self.restart = value.and_then(|count| count.parse().ok())
            }
            "k8s.pod.start_time" => self.has_metadata = value.is_some_and(|time| !time.is_empty()),
            _ => {}
        }
    }

    fn origin(&self) -> Option<RecordOrigin<'_>> {
        if !self.has_metadata {
            return None;
        }
        let run = self.restart.map_or(RunId::Unknown, RunId::Restart);
        Some(RecordOrigin {
            uid: self.uid.as_deref()?,
            container: self.container.as_deref()?,
            run,
        })
    }
}

/// The numbers are those of the fields in opentelemetry-proto's logs.proto and common.proto.
pub fn read_protobuf(request: &[u8], batch: &mut Batch) -> Option<()> {
    for_each_message(request, 1, |resource_logs| {
        let mut resource = OtlpResource::default();
        for_each_message(resource_logs, 1, |message| {
            protobuf_attributes(message, 1, |key, value| resource.set(key, value))
        })?;
        for_each_message(resource_logs, 2, |scope_logs| {
            for_each_message(scope_logs, 2, |record| {
                let mut line = RecordLine {
                    time: field(record, 1)
                        .and_then(|time| time.number()?.try_into().ok())
                        .map(Time),
                    length: field(record, 5)
                        .and_then(|body| field(body.bytes()?, 1)?.bytes())
                        .map(<[u8]>::len),
                    is_stderr: false,
                };
                match protobuf_attributes(record, 6, |key, value| {
                    line.is_stderr |= is_stderr(key, value)
                }) {
                    Some(()) => batch.add(resource.origin(), line),
                    None => batch.counts.malformed += 1,
                }
                Some(())
            })
        })
    })
}

fn is_stderr(key: &str, value: Option<Cow<str>>) -> bool {
    key == STREAM && value.as_deref() == Some("stderr")
}

fn protobuf_attributes<'a>(
    message: &'a [u8],
    number: u64,
    mut each: impl FnMut(&str, Option<Cow<'a, str>>),
) -> Option<()> {
    for_each_message(message, number, |pair| {
        let any = field(pair, 2)
            .and_then(|value| value.bytes())
            .unwrap_or_default();
        let text = field(any, 1)
            .and_then(|text| text.text())
            .map(Cow::Borrowed);
        let value = text.or_else(|| Some(field(any, 3)?.number()?.to_string().into()));
        each(
            field(pair, 1)
                .and_then(|key| key.text())
                .unwrap_or_default(),
            value,
        );
        Some(())
    })
}

pub fn read_json(request: &[u8], batch: &mut Batch) -> Option<()> {
    read_each(
        members(request, ["resourceLogs"])?[0],
        batch,
        |resource_logs, batch| {
            let [described, scopes] = members(resource_logs, ["resource", "scopeLogs"])?;
            let mut resource = OtlpResource::default();
            json_attributes(member(described, "attributes"), |key, value| {
                resource.set(key, value)
            })?;
            read_each(scopes, batch, |scope_logs, batch| {
                read_each(
                    members(scope_logs, ["logRecords"])?[0],
                    batch,
                    |record, batch| {
                        let [time, body, attributes] =
                            members(record, ["timeUnixNano", "body", "attributes"])?;
                        let mut line = RecordLine {
                            time: time.and_then(|time| parse_time(&scalar(time)?)),
                            length: member(body, "stringValue").and_then(text_length),
                            is_stderr: false,
                        };
                        json_attributes(attributes, |key, value| {
                            line.is_stderr |= is_stderr(key, value)
                        })?;
                        batch.add(resource.origin(), line);
                        Some(())
                    },
                )
            })
        },
    )
}

fn json_attributes<'a>(
    attributes: Option<&'a [u8]>,
    mut each: impl FnMut(&str, Option<Cow<'a, str>>),
) -> Option<()> {
    for_each(attributes, |pair| {
        let [key, any] = members(pair, ["key", "value"]).unwrap_or_default();
        let [text, number] = any
            .and_then(|any| members(any, ["stringValue", "intValue"]))
            .unwrap_or_default();
        each(
            &key.and_then(scalar).unwrap_or_default(),
            text.or(number).and_then(scalar),
        );
    })
}
