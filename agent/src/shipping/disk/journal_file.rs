//! The journal's two files. When the newer is full, it takes the older one's place.

use std::io::{self, BufRead, BufReader, Read, Write};

use super::dir::{Dir, optional};
use crate::shipping::journal::JournalEntry;
use crate::shipping::names::{JOURNALS, OWN_FOLDER};

/// Room for over 5,000 logs in each file.
const MAX_BYTES: u64 = 4 << 20;

pub fn append(root: &Dir, line: &str) -> io::Result<()> {
    let [older, newer] = JOURNALS;
    let own = root.walk(OWN_FOLDER, true)?;
    if optional(own.stat(newer))?.is_some_and(|entry| entry.size >= MAX_BYTES) {
        own.rename(newer, older)?;
    }
    own.append(newer)?.write_all(line.as_bytes())
}

/// Hands over the entries, oldest first. A damaged line is left out.
pub fn read(root: &Dir, mut each: impl FnMut(JournalEntry)) -> io::Result<()> {
    let Some(own) = optional(root.open_dir(OWN_FOLDER))? else {
        return Ok(());
    };
    for name in JOURNALS {
        let Some(file) = optional(own.read(name))? else {
            continue;
        };
        for line in BufReader::new(file.take(2 * MAX_BYTES)).split(b'\n') {
            if let Ok(entry) = serde_json::from_slice(&line?) {
                each(entry);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(restart: u32) -> String {
        let pod = r#"{"uid":"u","namespace":"n","name":"p"}"#;
        format!(
            "\n{{\"at\":\"2026-01-01T00:00:00Z\",\"pod\":{pod},\"container\":\"main\",\"restart\":{restart},\"fact\":{{\"counted\":\"read\"}}}}"
        )
    }

    #[test]
    fn it_keeps_the_last_two_files_and_outlasts_a_damaged_line() {
        let folder = tempfile::tempdir().unwrap();
        let root = Dir::root(folder.path()).unwrap();
        let damage = format!("\n{{{}", " ".repeat(MAX_BYTES as usize));
        for text in [
            &line(0),
            &damage,
            &line(1),
            "\n{\"at",
            &line(2),
            &damage,
            &line(3),
        ] {
            append(&root, text).unwrap();
        }
        let mut restarts = vec![];
        read(&root, |entry| restarts.push(entry.restart)).unwrap();
        assert_eq!(restarts, [1, 2, 3]);
    }
}
