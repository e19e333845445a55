//! Entry to podhold's own parsers for `tests/fuzz`. It is compiled only for fuzzing and for tests.

use serde_json::json;

use crate::hold::{
    FINALIZER, FORMAT_1_TERMS, HoldState, PROBLEMS, RELEASED, STOPPED, TERMS, UNDRAINED,
};
use crate::pod::{LabelSelector, Labels, Time, duration, sanitize};
use crate::shipping::{Batch, Buffer, Encoding, RecordFormat, last_lines, parse_line, search_wal};
use crate::{config::Config, engine::Snapshot};

/// The first byte picks the parser. None may panic, and what one accepts must make sense.
pub fn parse(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else {
        return;
    };
    let text = String::from_utf8_lossy(bytes);
    match choice {
        b'd' => {
            if let Ok(parsed) = duration::parse(&text) {
                assert_eq!(duration::parse(&duration::format(parsed)), Ok(parsed));
            }
        }
        b's' => {
            let labels: Labels = [("app", "etl"), ("n", "3")].into_iter().collect();
            if let Err(message) =
                LabelSelector::parse(&text).map(|selector| selector.matches(&labels))
            {
                assert_eq!(message, sanitize(&message, usize::MAX));
            }
        }
        b'a' => {
            let kinds = [
                TERMS,
                STOPPED,
                RELEASED,
                UNDRAINED,
                PROBLEMS,
                "podhold.io/Acked.a",
            ];
            let conditions = kinds.map(|kind| json!({"type": kind, "message": text}));
            let metadata = json!({"uid": "u1", "finalizers": [FINALIZER], "annotations": {FORMAT_1_TERMS: text}});
            let pod =
                json!({"metadata": metadata, "status": {"conditions": conditions}}).to_string();
            let state = HoldState::read(&serde_json::from_str(&pod).unwrap());
            assert!(text.contains("u1") || state.release.is_none() && state.acks.is_empty());
        }
        b't' => {
            for line in [true, false]
                .into_iter()
                .filter_map(|is_whole| last_lines(bytes, is_whole))
                .flatten()
            {
                assert!(line.first_length <= line.length && line.length as usize <= bytes.len());
            }
        }
        b'c' => {
            for error in Config::parse(&text).err().into_iter().flatten() {
                assert!(!error.to_string().contains(char::is_control));
            }
        }
        b'P' => assert!(parse_line(bytes).is_none() || bytes.ends_with(b"\n")),
        b'W' => assert!(search_wal(bytes, 7, 88).iter().all(|offset| *offset == 88)),
        b'p' => drop(Snapshot::read(bytes, None)),
        b'f' => records("fluent-bit", true, Encoding::Identity, bytes),
        b'v' => records("vector", true, Encoding::Identity, bytes),
        b'o' | b'O' => records("otlp", *choice == b'o', Encoding::Identity, bytes),
        b'l' => records("loki", true, Encoding::Identity, bytes),
        b'L' => records(
            "loki",
            false,
            Encoding::Snappy,
            &snap::raw::Encoder::new().compress_vec(bytes).unwrap(),
        ),
        _ => {}
    }
}

fn records(format: &str, is_json: bool, encoding: Encoding, bytes: &[u8]) {
    let mut body = Buffer::new().unwrap();
    body.push(bytes);
    let batch = Batch::read(
        &RecordFormat::named(format).unwrap(),
        is_json,
        encoding,
        &mut body,
        Time(i64::MAX),
    )
    .unwrap();
    assert!(batch.counts.accepted >= batch.into_progress().len() as u64);
}

#[test]
fn every_seed_and_every_cut_of_it_passes() {
    let seeds: Vec<_> =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fuzz/seeds"))
            .unwrap()
            .collect();
    assert!(!seeds.is_empty());
    for seed in seeds
        .into_iter()
        .map(|seed| std::fs::read(seed.unwrap().path()).unwrap())
    {
        for length in 0..=seed.len() {
            parse(&seed[..length]);
        }
    }
}
