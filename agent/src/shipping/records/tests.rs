use std::io::Write;

use prost::Message;
use serde_json::json;

use super::batch::{Batch, RecordCounts};
use super::buffer::{Buffer, DecodeError, Encoding, MAX_BODY};
use super::repair;
use super::test_messages::{
    AnyValue, EntryAdapter, ExportLogsServiceRequest, KeyValue, LogRecord, PushRequest, Resource,
    ResourceLogs, ScopeLogs, StreamAdapter, Timestamp,
};
use crate::shipping::records::progress::{RunId, SeenRecord, ShipperProgress};
use crate::{fixtures::config, pod::Time};

const TIME: &str = "2026-03-04T05:06:07.123456789Z";
const NANOS: i64 = 1_772_600_767_123_456_789;
const ID: &str = "0123456789abcdef";
const FILE: &str = "/var/log/pods/team_job-1_u1/main/2.log";

fn read_as(
    format: &str,
    is_json: bool,
    encoding: Encoding,
    body: &[u8],
) -> Result<Batch, DecodeError> {
    let config = config(&format!("consumers: {{a: {{recordFormat: {format}}}}}"));
    let mut buffer = Buffer::new().unwrap();
    buffer.push(body);
    Batch::read(
        config.consumers["a"].record_format.as_ref().unwrap(),
        is_json,
        encoding,
        &mut buffer,
        Time(NANOS),
    )
}

fn read(format: &str, body: impl ToString) -> Batch {
    read_as(
        format,
        true,
        Encoding::Identity,
        body.to_string().as_bytes(),
    )
    .unwrap()
}

/// Asserts that the batch shows exactly the text "hé\n" on stderr of u1's container main, at `TIME`.
#[track_caller]
fn assert_shows_the_line(batch: Batch, run: RunId) {
    let mut expected = ShipperProgress::default();
    expected.add(SeenRecord {
        run,
        is_stderr: true,
        at: Time(NANOS),
        count: 1,
        length: Some(4),
    });
    assert_eq!(
        batch.counts,
        RecordCounts {
            accepted: 1,
            ..RecordCounts::default()
        }
    );
    assert_eq!(
        batch.into_progress(),
        [("u1".into(), "main".into(), expected)]
    );
}

fn fluent_bit() -> String {
    let kubernetes =
        json!({"pod_id": "u1", "container_name": "main", "docker_id": ID, "labels": {"time": "x"}});
    json!({"date": 1.5, "time": TIME, "stream": "stderr", "log": "hé\n", "kubernetes": kubernetes})
        .to_string()
}

#[test]
fn each_json_format_shows_its_line() {
    assert_shows_the_line(read("fluent-bit", fluent_bit()), RunId::from_id(ID));
    let vector = json!({"timestamp": TIME, "stream": "stderr", "message": "hé\n", "file": FILE, "kubernetes": {"pod_uid": "u1", "container_name": "main"}});
    assert_shows_the_line(read("vector", json!([vector])), RunId::Restart(2));
    let kubernetes = json!({"pod_id": "u1", "container_name": "main", "host": "n1"});
    let fluentd = json!({"time": TIME, "stream": "stderr", "message": "hé\n", "docker": {"container_id": ID}, "kubernetes": kubernetes});
    assert_shows_the_line(read("fluentd", fluentd), RunId::from_id(ID));
    let custom = format!(
        r#"{{"a": {{"b.c": "{}"}}, "ns": {NANOS}, "s": "stderr", "t": "h\u00e9\n"}}"#,
        FILE.replace('/', "\\/")
    );
    assert_shows_the_line(
        read(
            "{file: a.b.c, metadata: a, time: ns, stream: s, text: t}",
            custom,
        ),
        RunId::Restart(2),
    );
}

#[test]
fn otlp_shows_its_line_in_both_encodings() {
    let attributes = [
        ("k8s.pod.uid", "u1"),
        ("k8s.container.name", "main"),
        ("k8s.pod.start_time", "then"),
    ];
    let pair = |(key, value): (&str, &str)| json!({"key": key, "value": {"stringValue": value}});
    let restarts = json!({"key": "k8s.container.restart_count", "value": {"intValue": "2"}});
    let record = json!({"timeUnixNano": NANOS.to_string(), "body": {"stringValue": "hé\n"}, "attributes": [pair(("log.iostream", "stderr")), pair(("k8s.pod.uid", "u2"))]});
    let request = |attributes: &[_]| {
        let attributes: Vec<_> = attributes
            .iter()
            .copied()
            .map(pair)
            .chain([restarts.clone()])
            .collect();
        json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}], "resource": {"attributes": attributes}}]})
    };
    assert_shows_the_line(read("otlp", request(&attributes)), RunId::Restart(2));
    assert_eq!(
        read("otlp", request(&attributes[..2])).counts.no_metadata,
        1
    );

    let text = |text: &str| {
        Some(AnyValue {
            string_value: Some(text.into()),
            int_value: None,
        })
    };
    let pair = |(key, value): (&str, &str)| KeyValue {
        key: key.into(),
        value: text(value),
    };
    let two = Some(AnyValue {
        string_value: None,
        int_value: Some(2),
    });
    let restarts = KeyValue {
        key: "k8s.container.restart_count".into(),
        value: two,
    };
    let resource = Some(Resource {
        attributes: attributes.map(pair).into_iter().chain([restarts]).collect(),
    });
    let record = LogRecord {
        time_unix_nano: NANOS as u64,
        body: text("hé\n"),
        attributes: vec![pair(("log.iostream", "stderr"))],
    };
    let logs = ResourceLogs {
        resource,
        scope_logs: vec![ScopeLogs {
            log_records: vec![record],
        }],
    };
    let request = ExportLogsServiceRequest {
        resource_logs: vec![logs.clone()],
    }
    .encode_to_vec();
    // Fields may come in any order, and two encoded messages in a row are one message.
    let parts = [
        ResourceLogs {
            resource: None,
            ..logs.clone()
        },
        ResourceLogs {
            scope_logs: vec![],
            ..logs
        },
    ];
    let mut resource_last = Vec::new();
    prost::encoding::bytes::encode(
        1,
        &parts.map(|part| part.encode_to_vec()).concat(),
        &mut resource_last,
    );
    assert_shows_the_line(
        read_as("otlp", false, Encoding::Identity, &resource_last).unwrap(),
        RunId::Restart(2),
    );
    assert_shows_the_line(
        read_as("otlp", false, Encoding::Identity, &request).unwrap(),
        RunId::Restart(2),
    );
    assert_eq!(
        read_as(
            "otlp",
            false,
            Encoding::Identity,
            &request[..request.len() - 1]
        )
        .unwrap()
        .counts
        .malformed,
        1
    );
}

#[test]
fn loki_shows_its_line_in_both_encodings() {
    let stream = json!({"stream": {"filename": FILE, "stream": "stderr"}, "values": [[NANOS.to_string(), "hé\n", {"trace": "1"}]]});
    assert_shows_the_line(
        read("loki", json!({"streams": [stream]})),
        RunId::Restart(2),
    );

    let labels = format!(
        r#"{{a="\\", b="\", filename=\"/n_p_u2/main/0.log", filename="{FILE}", stream="stderr"}}"#
    );
    let timestamp = Some(Timestamp {
        seconds: NANOS / 1_000_000_000,
        nanos: 123_456_789,
    });
    let entries = vec![EntryAdapter {
        timestamp,
        line: "hé\n".into(),
    }];
    let request = PushRequest {
        streams: vec![StreamAdapter { labels, entries }],
    }
    .encode_to_vec();
    let packed = snap::raw::Encoder::new().compress_vec(&request).unwrap();
    for encoding in [Encoding::Identity, Encoding::Snappy] {
        assert_shows_the_line(
            read_as("loki", false, encoding, &packed).unwrap(),
            RunId::Restart(2),
        );
    }
}

#[test]
fn a_malformed_record_costs_only_itself() {
    let good = fluent_bit();
    let cases = [
        (format!("{good}\r\n\r\n{good}"), 0),
        (format!("\u{feff}{good}{good}"), 0),
        (
            format!(
                "{:#}",
                json!(
                    [&good, &good]
                        .map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap())
                )
            ),
            0,
        ),
        (format!("{good}\n{{\"log\": \"torn\n{good}\n"), 1),
        (format!("[oops\n{good}\n{good}"), 1),
        (format!("[{good}, 7, {good}]"), 1),
        (format!("[\n{good},\n{{oops}},\n{good}\n]"), 1),
        (format!("{good}{good}{{\"a\":"), 1),
    ];
    for (body, malformed) in cases {
        assert_eq!(
            read("fluent-bit", &body).counts,
            RecordCounts {
                accepted: 2,
                malformed,
                ..RecordCounts::default()
            },
            "{body}"
        );
    }
    let not_utf8: Vec<_> = good
        .bytes()
        .map(|byte| if byte < 128 { byte } else { 0xff })
        .collect();
    assert_eq!(
        read_as("fluent-bit", true, Encoding::Identity, &not_utf8)
            .unwrap()
            .counts
            .accepted,
        1
    );
}

#[test]
fn records_without_metadata_or_a_usable_time_are_told_apart() {
    let counts = |format, from: &str, to: &str| {
        let counts = read(format, fluent_bit().replace(from, to)).counts;
        (counts.accepted, counts.no_metadata, counts.no_time)
    };
    assert_eq!(counts("fluent-bit", "pod_id", "x"), (0, 1, 0));
    assert_eq!(
        counts("fluentd", "", ""),
        (0, 1, 0),
        "its pod_id alone proves nothing"
    );
    for time in [
        "1772600767.123",
        "1772600767123",
        "\"yesterday\"",
        "\"2099-01-01T00:00:00Z\"",
        "null",
    ] {
        assert_eq!(
            counts("fluent-bit", &format!("\"{TIME}\""), time),
            (0, 0, 1),
            "{time}"
        );
    }
}

#[test]
fn an_applications_merged_fields_cannot_replace_the_shippers() {
    let with = |fields: &str| format!("{},{fields}}}", fluent_bit().strip_suffix('}').unwrap());
    assert_shows_the_line(
        read(
            "fluent-bit",
            with(r#""time": "2026-01-01T00:00:00Z", "log": 5"#),
        ),
        RunId::from_id(ID),
    );
    for forged in [
        r#""kubernetes": {"pod_id": "u2"}"#,
        r#""kubernetes.container_name": "other""#,
    ] {
        assert_eq!(
            read("fluent-bit", with(forged)).counts,
            RecordCounts {
                malformed: 1,
                ..RecordCounts::default()
            }
        );
    }
}

#[test]
fn each_compression_is_taken_up_to_the_limit_and_no_further() {
    type Pack = fn(&[u8]) -> Vec<u8>;
    fn through<W: Write>(mut encoder: W, plain: &[u8]) -> W {
        encoder.write_all(plain).unwrap();
        encoder
    }
    let packers: [(Encoding, Pack); 4] = [
        (Encoding::Gzip, |plain| {
            through(
                flate2::write::GzEncoder::new(vec![], flate2::Compression::fast()),
                plain,
            )
            .finish()
            .unwrap()
        }),
        (Encoding::Deflate, |plain| {
            through(
                flate2::write::ZlibEncoder::new(vec![], flate2::Compression::fast()),
                plain,
            )
            .finish()
            .unwrap()
        }),
        (Encoding::Snappy, |plain| {
            snap::raw::Encoder::new().compress_vec(plain).unwrap()
        }),
        (Encoding::Snappy, |plain| {
            through(snap::write::FrameEncoder::new(vec![]), plain)
                .into_inner()
                .unwrap()
        }),
    ];
    let mut plain = fluent_bit().into_bytes();
    for (encoding, pack) in packers {
        plain.resize(MAX_BODY, b' ');
        let packed = pack(&plain);
        assert_shows_the_line(
            read_as("fluent-bit", true, encoding, &packed).unwrap(),
            RunId::from_id(ID),
        );
        assert!(
            matches!(
                read_as("fluent-bit", true, encoding, &packed[..40]),
                Err(DecodeError::Corrupt(_))
            ),
            "{encoding:?}"
        );
        plain.push(b' ');
        assert!(matches!(
            read_as("fluent-bit", true, encoding, &pack(&plain)),
            Err(DecodeError::TooLarge)
        ));
    }
}

#[test]
fn endless_nesting_costs_only_its_line() {
    for opening in ["[", "{\"a\": [", "{\"kubernetes\":"] {
        let body = format!("{0}\n{1}\n{0}", fluent_bit(), opening.repeat(100_000));
        assert_eq!(
            read("fluent-bit", body).counts,
            RecordCounts {
                accepted: 2,
                malformed: 1,
                ..RecordCounts::default()
            }
        );
    }
}

#[test]
fn half_a_surrogate_pair_stands_for_one_bad_byte() {
    // Each is four bytes long, like the text that it replaces.
    for text in [
        r"\ud83d\ude00",
        r"ab\udc80\uD83D",
        r"\ud83d\u00e9x",
        r"\\\ude00\\x",
    ] {
        assert_shows_the_line(
            read(
                "fluent-bit",
                format!("[{}]", fluent_bit().replace(r"hé\n", text)),
            ),
            RunId::from_id(ID),
        );
    }
    let mut after_a_backslash = br#""\\ud83d\ude00""#.to_vec();
    assert!(repair::repair(&mut after_a_backslash) && after_a_backslash == br#""\\ud83d\u003f""#);
}

#[test]
fn a_very_deep_value_or_a_very_long_number_costs_nothing() {
    let deep = format!(
        r#"{}"]\"}}"{}"#,
        r#"{"a": ["#.repeat(5000),
        "]}".repeat(5000)
    );
    for odd in [deep, format!("-{}.5e3", "7".repeat(5000))] {
        let record = fluent_bit().replace("1.5", &odd);
        assert_shows_the_line(
            read("fluent-bit", format!("[{record}]")),
            RunId::from_id(ID),
        );
        let stream = json!({"stream": {"filename": FILE, "stream": "stderr"}, "values": [[NANOS.to_string(), "hé\n", true]]});
        assert_shows_the_line(
            read(
                "loki",
                json!({"streams": [stream]})
                    .to_string()
                    .replace("true", &odd),
            ),
            RunId::Restart(2),
        );
    }
}

#[test]
fn an_escaped_key_is_still_that_key() {
    let record =
        format!(r#"{{"a\/\u00e9": {{"f": "{FILE}"}}, "ns": {NANOS}, "s": "stderr", "t": "hé\n"}}"#);
    assert_shows_the_line(
        read("{file: a/é.f, time: ns, stream: s, text: t}", record),
        RunId::Restart(2),
    );
}
