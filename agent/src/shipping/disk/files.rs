//! Finds the kubelet's log files of a container: `pods/<namespace>_<pod>_<uid>/<container>/<restart>.log`.

use std::{collections::BTreeMap, fs::File, io, os::unix::fs::MetadataExt};

use super::dir::{Dir, optional};
use crate::{pod::PodRef, shipping::log::LogFile};

const MAX_ENTRIES: usize = 256;
/// The kubelet keeps two runs, and five files of each.
const MAX_RUNS: usize = 4;
const MAX_FILES: usize = 8;

/// The files of one run, oldest first: rotated ones, then the current one.
#[derive(Default)]
pub struct RunFiles {
    pub files: Vec<(String, File)>,
    /// There are older lines too, in files that the kubelet has compressed.
    pub has_compressed: bool,
}

impl RunFiles {
    pub fn measure(&self) -> Vec<LogFile> {
        self.files.iter().map(|(_, file)| measure(file)).collect::<Option<_>>().unwrap_or_default()
    }
}

pub fn measure(file: &File) -> Option<LogFile> {
    file.metadata().ok().map(|metadata| LogFile { inode: metadata.ino(), size: metadata.len() })
}

pub type Runs = BTreeMap<u32, RunFiles>;

pub fn container_dir(root: &Dir, pod: &PodRef, container: &str) -> io::Result<Option<Dir>> {
    let pod_dir = format!("{}_{}_{}", pod.namespace, pod.name, pod.uid);
    optional(root.open_dir("pods").and_then(|pods| pods.open_dir(&pod_dir)?.open_dir(container)))
}

/// A run whose current file is gone is being removed, and is left out.
pub fn runs(dir: &Dir) -> io::Result<Runs> {
    let names = dir.names(MAX_ENTRIES)?;
    let mut restarts: Vec<u32> = names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
    restarts.sort_unstable();
    let mut runs = Runs::new();
    for restart in restarts.into_iter().rev().take(MAX_RUNS) {
        let current = format!("{restart}.log");
        let Some(current_file) = optional(dir.read(&current))? else { continue };
        // A rotated file's name ends in its time, so the order of names is the order of lines.
        let rotated = names.iter().filter(|name| name.strip_prefix(&current).is_some_and(|rest| rest.starts_with('.')));
        let (compressed, plain): (Vec<_>, Vec<_>) =
            rotated.partition(|name| name.ends_with(".gz") || name.ends_with(".tmp"));
        let mut files = Vec::new();
        for name in &plain[plain.len().saturating_sub(MAX_FILES)..] {
            files.extend(optional(dir.read(name))?.map(|file| (name.to_string(), file)));
        }
        files.push((current, current_file));
        runs.insert(restart, RunFiles { files, has_compressed: !compressed.is_empty() });
    }
    Ok(runs)
}
