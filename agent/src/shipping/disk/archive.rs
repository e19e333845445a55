//! Reads the node's kept logs for `podhold logs`. It runs in a process of its own beside the agent, and changes nothing.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::dir::Dir;
use super::lending::Loan;
use super::{journal_file, own_folder};
use crate::shipping::catalog::Catalog;
use crate::shipping::file::LogFile;
use crate::shipping::listed_log::ListedLog;
use crate::shipping::log_filter::LogFilter;
use crate::shipping::names::PodName;
use crate::shipping::pod_logs::PodLogs;
use crate::shipping::run::Run;
use crate::shipping::text::{TextOptions, write_text};

pub struct Archive {
    pub root: PathBuf,
    /// Where the agent lends its files.
    pub socket: PathBuf,
    /// `None` if the configuration can't be read.
    pub keep_logs_for: Option<Duration>,
}

/// Where a file's bytes are.
struct Located {
    path: String,
    size: u64,
}

impl Archive {
    pub fn list(&self, filter: &LogFilter) -> io::Result<Vec<ListedLog>> {
        let root = Dir::root(&self.root)?;
        let has_shipper = own_folder::node_note(&root).has_shipper(filter.asked_at);
        let mut catalog = Catalog::new(filter, has_shipper, self.keep_logs_for);
        journal_file::read(&root, |entry| catalog.add_entry(entry))?;
        for name in own_folder::pod_names(&root)? {
            if filter.may_select(&name)
                && let Some(logs) = own_folder::pod_logs(&root, name)?
            {
                catalog.add_pod(&logs, |run, file| {
                    Some(locate(&root, &logs, run, file)?.size)
                });
            }
        }
        Ok(catalog.into_logs())
    }

    pub fn write_log(
        &self,
        pod: PodName,
        container: &str,
        restart: u32,
        options: &TextOptions,
        out: impl Write,
    ) -> io::Result<()> {
        let root = Dir::root(&self.root)?;
        let mut paths = vec![];
        if let Some(logs) = own_folder::pod_logs(&root, pod)?
            && let Some(run) = logs.runs_of(container).find(|run| run.restart == restart)
        {
            let located = run
                .originals()
                .filter_map(|file| locate(&root, &logs, run, file));
            paths.extend(located.map(|found| found.path));
        }
        if paths.is_empty() {
            return Err(io::Error::other("it has just been removed"));
        }
        let loan = Loan::take(&self.socket, &paths)?;
        write_text(|| loan.readers(), options, out)
    }
}

fn locate(root: &Dir, logs: &PodLogs, run: &Run, file: &LogFile) -> Option<Located> {
    if file.is_kept() {
        return Some(Located {
            path: file.kept_path(run.name(&logs.name)),
            size: file.size,
        });
    }
    if !logs.note.keep_logs || file.removed_at().is_some() {
        return None;
    }
    // Where `pods/` is a file system of its own, only the kubelet has a name for it so far.
    let folder = logs.name.kubelet_folder(&run.container);
    let dir = root.walk(&folder, false).ok()?;
    for name in dir.names(own_folder::MAX_ENTRIES).ok()? {
        if let Ok(entry) = dir.stat(&name)
            && entry.id.inode == file.id.inode
        {
            return Some(Located {
                path: format!("{folder}/{name}"),
                size: entry.size,
            });
        }
    }
    None
}
