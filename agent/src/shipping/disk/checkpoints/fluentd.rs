//! Fluentd's `pos_file`: on each line a path, an offset and an inode, with tabs between and the numbers in hex.

use std::io::{self, BufRead, Read};

use super::entries::{Entries, MAX_NAME, other_format};

/// The offset of a file that Fluentd no longer follows.
const DROPPED: u64 = u64::MAX;
const MAX_LINE: u64 = MAX_NAME as u64 + 64;
/// A file that begins with so many bad lines is something else.
const MAX_BAD_LINES: usize = 16;

/// Fluentd rewrites the file in place, so a line may be torn. That costs only the line.
pub(super) fn read(mut file: impl BufRead, entries: &mut Entries) -> io::Result<()> {
    let mut line = Vec::new();
    let mut has_entry = false;
    let mut bad_lines = 0;
    while (has_entry || bad_lines < MAX_BAD_LINES)
        && file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? > 0
    {
        match parse_line(&line) {
            Some(Position {
                name,
                offset,
                inode,
            }) => {
                entries.set(name, inode, (offset != DROPPED).then_some(offset));
                has_entry = true;
            }
            None => bad_lines += 1,
        }
        line.clear();
    }
    if has_entry || bad_lines == 0 {
        Ok(())
    } else {
        Err(other_format("a Fluentd pos_file"))
    }
}

pub struct Position<'a> {
    name: &'a [u8],
    offset: u64,
    inode: u64,
}

pub fn parse_line(line: &[u8]) -> Option<Position<'_>> {
    let mut fields = line.strip_suffix(b"\n")?.rsplitn(3, |byte| *byte == b'\t');
    let mut number = || u64::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok();
    let inode = number()?;
    let offset = number()?;
    let name = fields.next()?;
    Some(Position {
        name,
        offset,
        inode,
    })
}
