use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::reader::read_matching;
use crate::shipping::checkpoint::CheckpointFormat;
use crate::shipping::checkpoint::CheckpointFormat::*;

const LINK: &str = "/var/log/containers/job-1_team-a_main-abc.log";

/// A copy of the files that the real programs wrote, in a folder whose name needs escaping in a URI.
fn real_files() -> TempDir {
    let folder = tempfile::Builder::new()
        .prefix("a b?c#%41")
        .tempdir()
        .unwrap();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/checkpoints"))
        .unwrap()
        .flatten()
    {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

/// The entries for inode 7.
fn read(path: &Path, format: CheckpointFormat) -> Result<Vec<(String, u64)>, String> {
    let mut checkpoint =
        read_matching(path, format, &[(7, None)].into()).map_err(|error| error.to_string())?;
    let entries = checkpoint.entries.remove(&7).unwrap_or_default();
    assert!(checkpoint.entries.is_empty());
    Ok(entries
        .into_iter()
        .map(|entry| (entry.name.into(), entry.offset))
        .collect())
}

fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .flatten()
        .map(|file| file.path());
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

#[test]
fn what_the_real_programs_wrote_is_read_and_left_untouched() {
    let folder = real_files();
    let before = contents(folder.path());
    for name in [
        "wal.db",
        "stopped.db",
        "locking.db",
        "journal.db",
        "wal*",
        "fluentd.pos",
    ] {
        let format = if name.ends_with(".pos") {
            Fluentd
        } else {
            FluentBit
        };
        assert_eq!(
            read(&folder.path().join(name), format),
            Ok(vec![(LINK.into(), 88)]),
            "{name}"
        );
    }
    assert_eq!(
        read(&folder.path().join("*"), FluentBit).unwrap().len(),
        4,
        "the others are passed over"
    );
    assert!(contents(folder.path()) == before);
}

#[test]
fn a_file_that_is_cut_short_shows_only_what_was_once_true() {
    let folder = real_files();
    for (cut, opened, format) in [
        ("wal.db-wal", "wal.db", FluentBit),
        ("stopped.db", "stopped.db", FluentBit),
        ("fluentd.pos", "fluentd.pos", Fluentd),
    ] {
        let whole = fs::read(folder.path().join(cut)).unwrap();
        for length in (0..whole.len()).step_by(whole.len() / 200 + 1) {
            fs::write(folder.path().join(cut), &whole[..length]).unwrap();
            let entries = read(&folder.path().join(opened), format).unwrap_or_default();
            assert!(
                entries
                    .iter()
                    .all(|(name, offset)| name == LINK && [0, 44, 88].contains(offset)),
                "{cut} {length}"
            );
        }
    }
}

#[test]
fn the_last_line_for_a_path_counts_and_a_dropped_one_is_no_entry() {
    let folder = tempfile::tempdir().unwrap();
    let offsets = |lines: &[&str]| {
        fs::write(folder.path().join("pos"), lines.concat()).unwrap();
        read(&folder.path().join("pos"), Fluentd)
            .unwrap()
            .into_iter()
            .map(|(_, offset)| offset)
            .collect::<Vec<_>>()
    };
    let ten = "/a\t000000000000000a\t0000000000000007\n";
    let two = "/a\t0000000000000002\t0000000000000007\n";
    assert_eq!(
        offsets(&[
            ten,
            "torn\t00\n",
            two,
            "/b\t0000000000000003\t0000000000000008\n"
        ]),
        [2]
    );
    assert_eq!(
        offsets(&[ten, "/a\tffffffffffffffff\t0000000000000007\n"]),
        [0; 0]
    );
    assert_eq!(offsets(&[ten, two.trim_end()]), [10]);
    assert_eq!(offsets(&[]), [0; 0]);
}

#[test]
fn anything_else_is_an_error_that_names_the_cause() {
    let folder = real_files();
    let path = |name: &str| folder.path().join(name);
    rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe"), rustix::fs::Mode::RUSR).unwrap();
    fs::File::create(path("huge"))
        .unwrap()
        .set_len((256 << 20) + 1)
        .unwrap();
    let endless = "CREATE VIEW in_tail_files AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) \
        SELECT 'a' name, i inode, i offset FROM n WHERE i < 0";
    for (name, sql) in [
        ("view.db", endless),
        ("systemd.db", "CREATE TABLE in_systemd_cursor (cursor TEXT)"),
    ] {
        rusqlite::Connection::open(path(name))
            .unwrap()
            .execute_batch(sql)
            .unwrap();
    }
    for number in 0..17 {
        fs::write(path(&format!("many-{number}")), "").unwrap();
    }
    let cases = [
        ("absent", FluentBit, "No such file"),
        ("absent*", Fluentd, "no file has such a name"),
        ("many-*", Fluentd, "at most 16"),
        ("pipe", Fluentd, "not a regular file"),
        ("huge", Fluentd, "larger than 256 MiB"),
        ("fluentd.pos", FluentBit, "not an SQLite database"),
        ("stopped.db", Fluentd, "not a Fluentd pos_file"),
        (
            "systemd.db",
            FluentBit,
            "not the DB of Fluent Bit's tail input",
        ),
        (
            "view.db",
            FluentBit,
            "not the DB of Fluent Bit's tail input",
        ),
    ];
    for (name, format, cause) in cases {
        let error = read(&path(name), format).unwrap_err();
        assert!(error.contains(cause), "{name}: {error}");
    }
}

#[test]
fn a_row_that_was_finished_and_deleted_since_the_last_read_is_found() {
    let folder = real_files();
    let path = folder.path().join("wal.db");
    let shipper = rusqlite::Connection::open(&path).unwrap();
    let cases: [(u64, u64); 4] = [
        (127, 128),
        (32_768, 70_000),
        (1 << 31, 1 << 40),
        (u64::MAX - 5, 90),
    ];
    for (inode, offset) in cases {
        let row = (LINK, offset as i64, inode.cast_signed());
        shipper
            .execute(
                "INSERT INTO in_tail_files (name, offset, inode) VALUES (?, ?, ?)",
                row,
            )
            .unwrap();
        shipper.execute("DELETE FROM in_tail_files", ()).unwrap();
        let found = |size| {
            let checkpoint = read_matching(&path, FluentBit, &[(inode, size)].into()).unwrap();
            checkpoint
                .entries
                .get(&inode)
                .map(|entries| (entries[0].name.to_string(), entries[0].offset))
        };
        assert_eq!(
            [Some(offset), Some(offset + 1), None].map(found),
            [Some((LINK.into(), offset)), None, None]
        );
    }
}
