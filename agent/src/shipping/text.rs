//! Turns a container runtime's log file into the container's text, as the kubelet does for `kubectl logs`.
//!
//! Each record of the file is `TIME STREAM TAG TEXT`. The tag `P` means that the next record goes on with the same line.

use std::io::{self, BufRead, Read, Write};

use serde::{Deserialize, Serialize};

use crate::pod::Time;

/// A record can be of any length, so it is read in pieces.
const MAX_PIECE: u64 = 64 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TextOptions {
    /// Goes before each line.
    pub prefix: String,
    pub timestamps: bool,
    pub since: Option<Time>,
    /// Only so many of the last lines.
    pub tail: Option<u64>,
}

struct Record<'a> {
    time: &'a str,
    is_partial: bool,
    text: &'a [u8],
}

impl<'a> Record<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = bytes.splitn(4, |byte| *byte == b' ');
        let time = std::str::from_utf8(fields.next()?).ok()?;
        let stream = fields.next()?;
        let tags = fields.next()?;
        let text = fields.next()?;
        matches!(stream, b"stdout" | b"stderr").then_some(Self {
            time,
            is_partial: tags.starts_with(b"P"),
            text,
        })
    }

    /// What is in no known format is passed on as it is.
    fn raw(text: &'a [u8]) -> Self {
        Self {
            time: "",
            is_partial: false,
            text,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Ended,
    Shown,
    Hidden,
}

struct TextWriter<'a, W> {
    out: W,
    options: &'a TextOptions,
    lines_to_skip: u64,
    /// The lines so far that are recent enough.
    lines: u64,
    line: Line,
}

/// `open` returns a run's files in the order of their lines. With `tail` it is called twice.
pub fn write_text<R: BufRead>(
    open: impl Fn() -> Vec<R>,
    options: &TextOptions,
    out: impl Write,
) -> io::Result<()> {
    let lines_to_skip = match options.tail {
        Some(tail) => copy_files(open(), options, u64::MAX, io::sink())?.saturating_sub(tail),
        None => 0,
    };
    copy_files(open(), options, lines_to_skip, out).map(drop)
}

/// Returns the number of lines, with those that were skipped.
fn copy_files(
    files: Vec<impl BufRead>,
    options: &TextOptions,
    lines_to_skip: u64,
    out: impl Write,
) -> io::Result<u64> {
    let mut writer = TextWriter {
        out,
        options,
        lines_to_skip,
        lines: 0,
        line: Line::Ended,
    };
    for file in files {
        writer.copy(file)?;
    }
    Ok(writer.lines)
}

impl<W: Write> TextWriter<'_, W> {
    fn copy(&mut self, mut file: impl BufRead) -> io::Result<()> {
        let mut piece = vec![];
        let mut begins_record = true;
        let mut is_partial = false;
        loop {
            piece.clear();
            if (&mut file).take(MAX_PIECE).read_until(b'\n', &mut piece)? == 0 {
                return Ok(());
            }
            let mut text = &piece[..];
            if begins_record {
                let record = Record::parse(text).unwrap_or(Record::raw(text));
                if self.line == Line::Ended {
                    self.begin_line(record.time)?;
                }
                is_partial = record.is_partial;
                text = record.text;
            }
            let ends_record = piece.ends_with(b"\n");
            if is_partial {
                text = text.strip_suffix(b"\n").unwrap_or(text);
            }
            if self.line == Line::Shown {
                self.out.write_all(text)?;
            }
            if ends_record && !is_partial {
                self.line = Line::Ended;
            }
            begins_record = ends_record;
        }
    }

    fn begin_line(&mut self, time: &str) -> io::Result<()> {
        self.line = Line::Hidden;
        if let Some(since) = self.options.since
            && Time::parse(time).is_some_and(|time| time < since)
        {
            return Ok(());
        }
        self.lines += 1;
        if self.lines <= self.lines_to_skip {
            return Ok(());
        }
        self.line = Line::Shown;
        self.out.write_all(self.options.prefix.as_bytes())?;
        if self.options.timestamps && !time.is_empty() {
            write_time(time, &mut self.out)?;
        }
        Ok(())
    }
}

/// The runtime leaves out the zeros at the end of a time's fraction, and the kubelet puts them back.
fn write_time(time: &str, out: &mut impl Write) -> io::Result<()> {
    let zone_start = time.rfind(['Z', '+', '-']).unwrap_or(time.len());
    let (local, zone) = time.split_at(zone_start);
    let (seconds, fraction) = local.split_once('.').unwrap_or((local, ""));
    write!(out, "{seconds}.{fraction:0<9}{zone} ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: [&str; 2] = [
        "2026-01-01T00:00:01.5Z stdout F a\tb \n\
         2026-01-01T00:00:02Z stderr F \n\
         2026-01-01T01:00:03.123456789+01:00 stdout P lo\n",
        "2026-01-01T00:00:04Z stdout P n\n\
         2026-01-01T00:00:05Z stdout F g\r\n\
         2026-01-01T00:00:06Z stdout P no newline\n",
    ];

    fn text(files: &[&str], options: TextOptions) -> String {
        let mut out = vec![];
        let open = || files.iter().map(|file| file.as_bytes()).collect();
        write_text(open, &options, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_split_line_is_joined_even_across_a_rotation() {
        assert_eq!(
            text(&LOG, TextOptions::default()),
            "a\tb \n\nlong\r\nno newline"
        );
    }

    #[test]
    fn each_line_gets_the_prefix_and_its_first_time() {
        let options = TextOptions {
            prefix: "> ".into(),
            timestamps: true,
            ..TextOptions::default()
        };
        let expected = "> 2026-01-01T00:00:01.500000000Z a\tb \n\
                        > 2026-01-01T00:00:02.000000000Z \n\
                        > 2026-01-01T01:00:03.123456789+01:00 long\r\n\
                        > 2026-01-01T00:00:06.000000000Z no newline";
        assert_eq!(text(&LOG, options), expected);
    }

    #[test]
    fn tail_and_since_leave_out_whole_lines() {
        let with = |tail, since: &str| {
            let options = TextOptions {
                tail,
                since: Time::parse(since),
                ..TextOptions::default()
            };
            text(&LOG, options)
        };
        assert_eq!(with(Some(0), ""), "");
        assert_eq!(with(Some(2), ""), "long\r\nno newline");
        assert_eq!(with(Some(9), ""), with(None, ""));
        assert_eq!(with(None, "2026-01-01T00:00:04Z"), "no newline");
    }

    #[test]
    fn a_record_of_any_length_and_a_damaged_one_lose_no_byte() {
        let header = "2026-01-01T00:00:01Z stdout P ";
        let exact = MAX_PIECE as usize - header.len();
        for length in [exact - 1, exact, exact + 1, 3 * exact] {
            let long = "x".repeat(length);
            let log = format!("{header}{long}\nin no known format\ncut sho");
            let expected = format!("{long}in no known format\ncut sho");
            assert!(
                text(&[&log], TextOptions::default()) == expected,
                "{length}"
            );
        }
    }
}
