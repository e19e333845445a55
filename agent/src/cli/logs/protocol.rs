//! What `podhold logs` and `podhold serve-logs` say to each other.
//!
//! A request is one line of JSON. Its answer is a row of frames, each with a kind, a length and so many bytes.
//! The last frame says how it ended, so that an answer which is cut short can't pass for a whole one.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use crate::shipping::{LogFilter, PodName, TextOptions};

pub const DATA: u8 = b'D';
pub const END: u8 = b'Z';
/// Its bytes are the error's text.
pub const ERROR: u8 = b'E';
pub const MAX_FRAME: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// The answer is a JSON list of logs.
    List(LogFilter),
    /// The answer is a JSON summary of that list.
    Summarize(LogFilter),
    /// The answer is the text of one run.
    Read {
        pod: PodName,
        container: Box<str>,
        restart: u32,
        options: TextOptions,
    },
}

pub fn write_frame(out: &mut impl Write, kind: u8, bytes: &[u8]) -> io::Result<()> {
    out.write_all(&[kind])?;
    out.write_all(&(bytes.len() as u32).to_be_bytes())?;
    out.write_all(bytes)?;
    out.flush()
}

/// Writes all that it is given as frames of data.
pub struct DataFrames<W>(pub W);

impl<W: Write> Write for DataFrames<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(MAX_FRAME);
        write_frame(&mut self.0, DATA, &bytes[..length])?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
