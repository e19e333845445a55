//! Copies a log, or a part of one, where a link won't do.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::{fs::File, ops::Range};

use crate::pod::Time;

const MAX_TIME_LENGTH: u64 = 64;

pub fn copy_whole(mut from: &File, to: &mut File) -> io::Result<()> {
    from.rewind()?;
    io::copy(&mut from, to).map(drop)
}

pub fn copy_part(
    mut from: &File,
    mut range: Range<u64>,
    written_by: Option<Time>,
    to: &mut File,
) -> io::Result<()> {
    if let Some(time) = written_by {
        range.end = first_line_after(time, from, &range)?;
    }
    from.seek(SeekFrom::Start(range.start))?;
    let mut part = BufReader::new(from.take(range.end - range.start));
    if range.start == 0 {
        let mut time = vec![];
        part.by_ref()
            .take(MAX_TIME_LENGTH)
            .read_until(b' ', &mut time)?;
        change_last_digit(&mut time);
        to.write_all(&time)?;
    }
    io::copy(&mut part, to).map(drop)
}

/// Returns where that line begins, or else the end of the range.
fn first_line_after(time: Time, mut file: &File, range: &Range<u64>) -> io::Result<u64> {
    file.seek(SeekFrom::Start(range.start))?;
    let mut lines = BufReader::new(file.take(range.end - range.start));
    let mut position = range.start;
    loop {
        let mut head = vec![];
        let mut length = lines
            .by_ref()
            .take(MAX_TIME_LENGTH)
            .read_until(b'\n', &mut head)?;
        let written_at = String::from_utf8_lossy(&head)
            .split(' ')
            .next()
            .and_then(Time::parse);
        if length == 0 || written_at > Some(time) {
            return Ok(position);
        }
        if !head.ends_with(b"\n") {
            length += lines.skip_until(b'\n')?;
        }
        position += length as u64;
    }
}

/// Some shippers know a file by its first bytes, and would take the copy for the file that they skipped.
/// So the first line's time gets one more digit where it has room, or else another nanosecond.
fn change_last_digit(time: &mut Vec<u8>) {
    let Some(fraction) = memchr::memchr(b'.', time).map(|dot| dot + 1) else {
        return;
    };
    let digits = time[fraction..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    match &mut time[fraction + digits - 1] {
        _ if digits < 9 => time.insert(fraction + digits, b'0'),
        last @ b'9' => *last = b'0',
        last => *last += 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(content: &[u8], range: Range<u64>) -> String {
        copied_by(content, range, None)
    }

    fn copied_by(content: &[u8], range: Range<u64>, written_by: Option<Time>) -> String {
        let [mut from, mut to] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        from.write_all(content).unwrap();
        copy_part(&from, range, written_by, &mut to).unwrap();
        to.rewind().unwrap();
        io::read_to_string(to).unwrap()
    }

    #[test]
    fn a_copy_ends_before_the_first_line_that_is_too_late() {
        let long = "x".repeat(20_000);
        let early = format!(
            "no time\n2026-01-01T00:00:01Z stdout F {long}\n2026-01-01T02:00:02+02:00 stdout F\n"
        );
        let log = format!("{early}2026-01-01T00:00:02.1Z stdout F late\n");
        let copy = |time| copied_by(log.as_bytes(), 0..log.len() as u64, Time::parse(time));
        assert_eq!(copy("2026-01-01T00:00:00Z"), "no time\n");
        assert_eq!(copy("2026-01-01T00:00:02Z"), early);
        assert_eq!(copy("2026-01-01T00:00:03Z"), log);
    }

    #[test]
    fn a_copy_of_a_logs_start_differs_only_below_ten_nanoseconds() {
        for (time, changed) in [
            ("01.123456788Z", "01.123456789Z"),
            ("01.123456789+02:00", "01.123456780+02:00"),
            ("01.5Z", "01.50Z"),
        ] {
            let log = format!("2026-01-01T00:00:{time} stdout F 1.5 a\nsecond\nthird\n");
            let end = log.find("third").unwrap() as u64;
            assert_eq!(
                copied(log.as_bytes(), 0..end),
                format!("2026-01-01T00:00:{changed} stdout F 1.5 a\nsecond\n")
            );
            assert_eq!(copied(log.as_bytes(), end - 7..end), "second\n");
        }
        assert_eq!(copied(b"no time\n", 0..8), "no time\n");
    }
}
