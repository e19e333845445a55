//! Copies a log, or a part of one, where a link won't do.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::{fs::File, ops::Range};

const MAX_TIME_LENGTH: u64 = 64;

pub fn copy_whole(mut from: &File, to: &mut File) -> io::Result<()> {
    from.rewind()?;
    io::copy(&mut from, to).map(drop)
}

pub fn copy_part(mut from: &File, range: Range<u64>, to: &mut File) -> io::Result<()> {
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
        let [mut from, mut to] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        from.write_all(content).unwrap();
        copy_part(&from, range, &mut to).unwrap();
        to.rewind().unwrap();
        io::read_to_string(to).unwrap()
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
