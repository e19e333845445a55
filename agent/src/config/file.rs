//! Reads the operator's small text files.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fs::File, time::Duration};

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use crate::pod::sanitize_path;

const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Reading the file again works for every way of replacing it, a ConfigMap's swap of symlinks included.
pub const POLL: Duration = Duration::from_millis(500);

fn read_text(path: &Path, max_bytes: usize) -> Result<String, String> {
    read_all(File::open(path), path, max_bytes)
}

/// `-` is standard input.
pub fn read_argument(path: &Path, max_bytes: usize) -> Result<String, String> {
    if path == "-" {
        read_all(Ok(io::stdin()), path, max_bytes)
    } else {
        read_text(path, max_bytes)
    }
}

fn read_all(
    source: io::Result<impl Read>,
    path: &Path,
    max_bytes: usize,
) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(max_bytes as u64 + 1).read_to_end(&mut bytes));
    let problem =
        |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", sanitize_path(path));
    if read.map_err(|error| problem(&error))? > max_bytes {
        return Err(problem(&format_args!(
            "it is larger than {} KiB",
            max_bytes / 1024
        )));
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    text.ok_or_else(|| problem(&"it is not UTF-8 text; save it as UTF-8"))
}

/// Reads a file off the main thread, since a mount can hang.
pub struct FileReader {
    pub path: PathBuf,
    max_bytes: usize,
    reading: Option<JoinHandle<Result<String, String>>>,
    /// How many reads in a row have timed out.
    timeouts: u32,
}

impl FileReader {
    pub fn new(path: &Path, max_bytes: usize) -> Self {
        Self {
            path: path.to_owned(),
            max_bytes,
            reading: None,
            timeouts: 0,
        }
    }

    pub async fn read(&mut self) -> Result<String, String> {
        let path = self.path.clone();
        let max_bytes = self.max_bytes;
        let reading = self
            .reading
            .get_or_insert_with(|| spawn_blocking(move || read_text(&path, max_bytes)));
        let Ok(result) = timeout(READ_TIMEOUT, reading).await else {
            // The file may have been replaced. But each new read can hang too, and threads must not pile up.
            self.timeouts = self.timeouts.saturating_add(1);
            if self.timeouts.is_power_of_two() {
                self.reading = None;
            }
            return Err(format!(
                "cannot read {}: no answer in {}s",
                sanitize_path(&self.path),
                READ_TIMEOUT.as_secs()
            ));
        };
        self.reading = None;
        self.timeouts = 0;
        result.expect("reading does not panic")
    }
}
