//! OTLP's ExportLogsServiceRequest, as protobuf or JSON.
//!
//! Only a resource says where a record is from. A record's own attributes can come from its text.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Batch, Entry, Origin,
    json::{self, read_each, scalar, text_length},
    parse_time,
    protobuf::{field, for_each_message},
};
use crate::decide::{drain::Run, time::Time};

const STREAM: &str = "log.iostream";

#[derive(Default)]
struct Resource<'a> {
    uid: Option<Cow<'a, str>>,
    container: Option<Cow<'a, str>>,
    restart: Option<u32>,
    /// The UID comes from the file's path; the start time only from the API server.
    has_metadata: bool,
}

impl<'a> Resource<'a> {
    fn set(&mut self, key: &str, value: Option<Cow<'a, str>>) {
        match key {
            "k8s.pod.uid" => self.uid = value,
            "k8s.container.name" => self.container = value,
            "k8s.container.restart_count" => self.restart = value.and_then(|count| count.parse().ok()),
            "k8s.pod.start_time" => self.has_metadata = value.is_some_and(|time| !time.is_empty()),
            _ => {}
        }
    }

    fn origin(&self) -> Option<Origin<'_>> {
        let run = self.restart.map_or(Run::Unknown, Run::Restart);
        Some(Origin {
            uid: self.uid.as_deref().filter(|_| self.has_metadata)?,
            container: self.container.as_deref()?,
            run,
        })
    }
}

/// The numbers are those of the fields in opentelemetry-proto's logs.proto and common.proto.
pub fn read_protobuf(request: &[u8], batch: &mut Batch) -> Option<()> {
    for_each_message(request, 1, |resource_logs| {
        let mut resource = Resource::default();
        for_each_message(resource_logs, 1, |message| {
            protobuf_attributes(message, 1, |key, value| resource.set(key, value))
        })?;
        for_each_message(resource_logs, 2, |scope_logs| {
            for_each_message(scope_logs, 2, |record| {
                let mut entry = Entry {
                    time: field(record, 1).and_then(|time| time.number()?.try_into().ok()).map(Time),
                    length: field(record, 5).and_then(|body| field(body.bytes()?, 1)?.bytes()).map(<[u8]>::len),
                    is_stderr: false,
                };
                match protobuf_attributes(record, 6, |key, value| entry.is_stderr |= is_stderr(key, value)) {
                    Some(()) => batch.add(resource.origin(), entry),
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
        let any = field(pair, 2).and_then(|value| value.bytes()).unwrap_or_default();
        let text = field(any, 1).and_then(|text| text.text()).map(Cow::Borrowed);
        let value = text.or_else(|| Some(field(any, 3)?.number()?.to_string().into()));
        each(field(pair, 1).and_then(|key| key.text()).unwrap_or_default(), value);
        Some(())
    })
}

/// The fields of every level in one type, left raw so that nothing is collected.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Node<'a> {
    resource_logs: Option<&'a RawValue>,
    resource: Option<&'a RawValue>,
    scope_logs: Option<&'a RawValue>,
    log_records: Option<&'a RawValue>,
    time_unix_nano: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
    attributes: Option<&'a RawValue>,
    key: Option<&'a RawValue>,
    value: Option<&'a RawValue>,
    string_value: Option<&'a RawValue>,
    int_value: Option<&'a RawValue>,
}

fn node(raw: Option<&RawValue>) -> Node<'_> {
    raw.and_then(|raw| Node::deserialize(raw).ok()).unwrap_or_default()
}

pub fn read_json(request: &str, batch: &mut Batch) -> Option<()> {
    let request: Node = serde_json::from_str(request).ok()?;
    read_each(request.resource_logs, batch, |resource_logs: Node, batch| {
        let mut resource = Resource::default();
        json_attributes(&node(resource_logs.resource), |key, value| resource.set(key, value))?;
        read_each(resource_logs.scope_logs, batch, |scope_logs: Node, batch| {
            read_each(scope_logs.log_records, batch, |record: Node, batch| {
                let mut entry = Entry {
                    time: record.time_unix_nano.and_then(|time| parse_time(&scalar(time.get())?)),
                    length: node(record.body).string_value.and_then(|text| text_length(text.get())),
                    is_stderr: false,
                };
                json_attributes(&record, |key, value| entry.is_stderr |= is_stderr(key, value))?;
                batch.add(resource.origin(), entry);
                Some(())
            })
        })
    })
}

fn json_attributes<'a>(owner: &Node<'a>, mut each: impl FnMut(&str, Option<Cow<'a, str>>)) -> Option<()> {
    json::for_each(owner.attributes, |pair| {
        let pair = node(Some(pair));
        let any = node(pair.value);
        let key = pair.key.and_then(|key| scalar(key.get())).unwrap_or_default();
        each(&key, any.string_value.or(any.int_value).and_then(|value| scalar(value.get())));
    })
}
