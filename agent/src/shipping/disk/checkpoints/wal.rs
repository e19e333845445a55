//! Finds the last state of a row that Fluent Bit has deleted.
//!
//! When Fluent Bit resumes after a pause, it reads a log that was removed meanwhile and deletes its row a millisecond
//! later. No query sees the final offset, and the log would be offered and sent twice. But the database's write-ahead
//! log still has each version of the row. SQLite cannot query those, so this searches for the row's bytes.

use std::io::{self, ErrorKind, Read};

use memchr::memmem::Finder;

use super::entries::Entries;

const HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
const MAX_PAGE: usize = 64 << 10;
/// SQLite starts the file over after 1,000 pages.
const MAX_FRAMES: usize = 4096;

/// A row's values follow one another, so a finished log's has its name, its size and its inode side by side.
pub fn find_finished(mut wal: impl Read, entries: &mut Entries) -> io::Result<()> {
    let with_finder = |(inode, size)| {
        (
            inode,
            size,
            Finder::new(&[integer(size), integer(inode)].concat()).into_owned(),
        )
    };
    let sought: Vec<_> = entries.vanished().map(with_finder).collect();
    let mut header = [0; HEADER];
    if sought.is_empty() || !fill(&mut wal, &mut header)? {
        return Ok(());
    }
    let page_size = u32::from_be_bytes([header[8], header[9], header[10], header[11]]) as usize;
    let mut frame = vec![0; FRAME_HEADER + page_size.min(MAX_PAGE)];
    for _ in 0..MAX_FRAMES {
        if !fill(&mut wal, &mut frame)? {
            break;
        }
        for (inode, size, finder) in &sought {
            for at in finder.find_iter(&frame) {
                // The row's header ends in a control character.
                let name = frame[..at]
                    .rsplit(u8::is_ascii_control)
                    .next()
                    .filter(|name| name.starts_with(b"/"));
                name.inspect(|name| entries.set(name, *inode, Some(*size)));
            }
        }
    }
    Ok(())
}

/// For the fuzzer: returns the offsets that a write-ahead log shows for a file with this inode and size.
#[cfg(any(test, fuzzing))]
pub fn search_wal(wal: &[u8], inode: u64, size: u64) -> Vec<u64> {
    let wanted = [(inode, Some(size))].into();
    let mut checkpoint = Default::default();
    let mut entries = Entries::new(&wanted);
    find_finished(wal, &mut entries).expect("reading from memory");
    entries.add_to(&mut checkpoint);
    checkpoint
        .entries
        .into_values()
        .flatten()
        .map(|entry| entry.offset)
        .collect()
}

/// Returns false at the end of the file.
fn fill(file: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match file.read_exact(buffer) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        result => result.map(|()| true),
    }
}

/// As SQLite stores one above 1: signed, big-endian, in the least width that fits.
fn integer(value: u64) -> Vec<u8> {
    let magnitude = value.min(!value);
    let width = [1, 2, 3, 4, 6]
        .into_iter()
        .find(|width| magnitude < 1 << (8 * width - 1))
        .unwrap_or(8);
    value.to_be_bytes()[8 - width..].into()
}
