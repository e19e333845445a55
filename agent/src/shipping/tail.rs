//! Reads the last line of a CRI log, whose lines are `<time> <stdout|stderr> <P|F> <text>`.

use crate::pod::Time;

/// The second is tried only if the last line does not begin within the first.
const WINDOWS: [u64; 2] = [64 << 10, 4 << 20];

/// A line of a log file, which the runtime may have split into fragments.
#[derive(Clone, Debug, PartialEq)]
pub struct LogLine {
    pub first: Time,
    pub last: Time,
    pub fragments: u32,
    pub first_length: u32,
    pub length: u32,
    pub has_newline: bool,
    /// Earlier lines with the time `first`: CRI-O stamps all that it reads at once alike.
    pub same_time_lines: u32,
    /// The time and length of the record that holds this line's end, if Vector puts text of the other stream in it.
    pub mixed_record: Option<(Time, u32)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LogTail {
    /// The last line, and the other stream's if it is as late. None for an empty log.
    Lines(Vec<LogLine>),
    Unreadable,
}

impl LogTail {
    /// `read_from` returns the file's bytes from an offset on.
    pub fn read(size: u64, mut read_from: impl FnMut(u64) -> Option<Vec<u8>>) -> Self {
        let in_window = |window| {
            let start = size.saturating_sub(window);
            last_lines(&read_from(start)?, start == 0)
        };
        let lines = if size == 0 {
            Some(vec![])
        } else {
            WINDOWS.into_iter().find_map(in_window)
        };
        lines.map_or(Self::Unreadable, Self::Lines)
    }

    pub fn is_unreadable(&self) -> bool {
        *self == Self::Unreadable
    }

    pub fn all_lines(&self, check: impl Fn(&LogLine) -> bool) -> bool {
        matches!(self, Self::Lines(lines) if lines.iter().all(check))
    }
}

struct Fragment {
    time: Time,
    is_stderr: bool,
    is_final: bool,
    length: u32,
}

fn fragment(line: &[u8]) -> Option<Fragment> {
    let mut parts = line.splitn(4, |byte| *byte == b' ');
    let time = Time::parse(str::from_utf8(parts.next()?).ok()?)?;
    let is_stderr = match parts.next()? {
        b"stdout" => false,
        b"stderr" => true,
        _ => return None,
    };
    let is_final = match parts.next()? {
        [b'F'] | [b'F', b':', ..] => true,
        [b'P'] | [b'P', b':', ..] => false,
        _ => return None,
    };
    Some(Fragment {
        time,
        is_stderr,
        is_final,
        length: parts.next().map_or(0, <[u8]>::len) as u32,
    })
}

/// `None` if the end is not in CRI's format, or if the last line begins before `bytes` do.
pub fn last_lines(bytes: &[u8], is_whole_file: bool) -> Option<Vec<LogLine>> {
    let whole_lines = if is_whole_file {
        bytes
    } else {
        &bytes[memchr::memchr(b'\n', bytes)? + 1..]
    };
    let backwards = whole_lines
        .strip_suffix(b"\n")
        .unwrap_or(whole_lines)
        .rsplit(|byte| *byte == b'\n');
    let mut is_complete = is_whole_file;
    let newest_first: Vec<_> = backwards
        .map_while(|line| {
            fragment(line).or_else(|| {
                is_complete = true;
                None
            })
        })
        .collect();

    let (last, began) = line_at(&newest_first, 0)?;
    if !began && !is_complete {
        return None;
    }
    // The streams are written by separate threads, so the other one's last line can be the later one.
    let other = newest_first
        .iter()
        .position(|fragment| fragment.is_stderr != newest_first[0].is_stderr);
    let other = other
        .and_then(|index| line_at(&newest_first, index))
        .map(|(line, _)| line)
        .filter(|line| line.last > last.first);
    Some([last].into_iter().chain(other).collect())
}

/// The line that ends with the fragment at `index`, and whether its beginning is among these fragments.
/// Output that ends with no newline leaves a line with no final fragment.
fn line_at(newest_first: &[Fragment], index: usize) -> Option<(LogLine, bool)> {
    let (end, earlier) = newest_first[index..].split_first()?;
    let mut line = LogLine {
        first: end.time,
        last: end.time,
        fragments: 1,
        first_length: end.length,
        length: end.length,
        has_newline: end.is_final,
        same_time_lines: 0,
        mixed_record: mixed_record(newest_first, index),
    };
    let mut same_stream = earlier
        .iter()
        .filter(|fragment| fragment.is_stderr == end.is_stderr)
        .peekable();
    while let Some(part) = same_stream.next_if(|fragment| !fragment.is_final) {
        line = LogLine {
            first: part.time,
            first_length: part.length,
            fragments: line.fragments + 1,
            length: line.length + part.length,
            ..line
        };
    }
    line.same_time_lines = earlier
        .iter()
        .filter(|fragment| fragment.is_final && fragment.time == line.first)
        .count() as u32;
    // A lone final fragment after 64 KiB of the other stream is a line of its own, or a safe mistake.
    let began = same_stream.peek().is_some() || line.fragments == 1 && !earlier.is_empty();
    Some((line, began))
}

/// Vector joins a partial fragment to whatever follows it in the file, of either stream, under the first one's time.
fn mixed_record(newest_first: &[Fragment], index: usize) -> Option<(Time, u32)> {
    let end = newest_first[..=index]
        .iter()
        .rposition(|fragment| fragment.is_final)
        .unwrap_or(0);
    let partial = newest_first[end + 1..]
        .iter()
        .take_while(|fragment| !fragment.is_final)
        .count();
    let parts = &newest_first[end..=end + partial];
    let [stdout, stderr] = [false, true].map(|is_stderr| {
        parts
            .iter()
            .filter(|part| part.is_stderr == is_stderr)
            .map(|part| part.length)
            .sum::<u32>()
    });
    // Otherwise the length could not tell it from another shipper's record of one stream.
    (stdout > 0 && stderr > 0).then_some((parts[partial].time, stdout + stderr))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line begins with its time in nanoseconds.
    fn log(lines: &[&str]) -> String {
        let stamp = |line: &&str| {
            line.split_once(' ')
                .map(|(nanos, rest)| format!("{} {rest}\n", Time(nanos.parse().unwrap())))
        };
        lines.iter().filter_map(stamp).collect()
    }

    fn tail(content: &str) -> LogTail {
        LogTail::read(content.len() as u64, |start| {
            Some(content.as_bytes()[start as usize..].into())
        })
    }

    fn spans(content: &str) -> Vec<(i64, i64, u32)> {
        let LogTail::Lines(lines) = tail(content) else {
            panic!("unreadable")
        };
        lines
            .iter()
            .map(|line| (line.first.0, line.last.0, line.same_time_lines))
            .collect()
    }

    #[test]
    fn finds_the_last_line_with_its_fragments() {
        assert_eq!(spans(&log(&["1 stdout F a", "2 stdout F "])), [(2, 2, 0)]);
        assert_eq!(
            spans(&log(&[
                "1 stdout F a",
                "2 stdout P b",
                "3 stderr F x",
                "4 stdout F c"
            ])),
            [(2, 4, 0), (3, 3, 0)]
        );
        assert_eq!(
            spans(&log(&["1 stdout F a", "2 stdout P no newline"])),
            [(2, 2, 0)]
        );
        assert_eq!(
            spans(log(&["1 stdout F a", "2 stdout F torn"]).trim_end()),
            [(2, 2, 0)]
        );
        assert_eq!(
            spans(&log(&["5 stdout F a", "5 stderr F b", "5 stdout F c"])),
            [(5, 5, 2)]
        );
        assert_eq!(
            spans("1970-01-01T02:00:00.000000007+02:00 stdout F x\n"),
            [(7, 7, 0)]
        );
    }

    #[test]
    fn the_other_stream_counts_only_if_it_is_later() {
        assert_eq!(spans(&log(&["1 stderr F a", "2 stdout F b"])), [(2, 2, 0)]);
        assert_eq!(
            spans(&log(&["2 stdout F b", "1 stderr F a"])),
            [(1, 1, 0), (2, 2, 0)]
        );
    }

    #[test]
    fn a_partial_fragment_before_the_other_stream_makes_a_mixed_record() {
        let mixed = |lines: &[&str]| -> Vec<_> {
            let lines = last_lines(log(lines).as_bytes(), true).unwrap();
            lines
                .iter()
                .map(|line| line.mixed_record.map(|(time, length)| (time.0, length)))
                .collect()
        };
        assert_eq!(
            mixed(&["1 stdout F a", "2 stdout P bb", "3 stderr P c"]),
            [Some((2, 3))]
        );
        assert_eq!(mixed(&["3 stdout P bb", "2 stderr F c"]), [Some((3, 3)); 2]);
        assert_eq!(
            mixed(&["1 stdout P a", "2 stderr F b", "3 stdout F c"]),
            [None, Some((1, 2))]
        );
        for lines in [
            ["1 stdout P a", "2 stdout F b"],
            ["1 stdout F a", "2 stderr P b"],
            ["1 stdout P a", "2 stderr F "],
        ] {
            assert_eq!(mixed(&lines), [None]);
        }
    }

    #[test]
    fn a_line_longer_than_the_first_window_is_followed_to_its_beginning() {
        let long = |fragments: i64| {
            let parts = (1..=fragments)
                .map(|time| log(&[&format!("{time} stdout P {}", "x".repeat(16384))]));
            log(&["0 stdout F a"]) + &parts.collect::<String>()
        };
        assert_eq!(spans(&long(20)), [(1, 20, 0)]);
        assert_eq!(tail(&long(300)), LogTail::Unreadable);
    }

    #[test]
    fn a_last_line_with_no_newline_shows() {
        let has_newline = |lines: &[&str]| tail(&log(lines)).all_lines(|line| line.has_newline);
        assert!(has_newline(&[]) && has_newline(&["1 stdout P a", "2 stdout F b"]));
        assert!(!has_newline(&["1 stdout F a", "2 stdout P b"]));
    }

    #[test]
    fn other_formats_are_unreadable() {
        for content in [
            "\n",
            "{\"log\":\"docker\"}\n",
            "1970-01-01T00:00:00Z stdout X a\n",
            &(log(&["1 stdout F a"]) + "1970-"),
        ] {
            assert_eq!(tail(content), LogTail::Unreadable, "{content}");
        }
    }
}
