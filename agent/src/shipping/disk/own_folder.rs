//! Finds what agents have put in podhold's folder.
//!
//! Anything with a name that podhold never gives is left alone, and no link is followed.

use std::io::{self, Read};

use super::dir::{DRAFT, Dir, optional};
use super::open_files::OpenFiles;
use super::places;
use crate::pod::labels;
use crate::shipping::job::{KeptFile, KeptPod, LeftoverProbe, Leftovers};
use crate::shipping::names::{
    KeptName, NODE_NOTE, OWN_FOLDER, Place, PodName, probe_number, probe_pod_folder,
};
use crate::shipping::pod_logs::PodLogs;
use crate::shipping::shippers::NodeNote;

pub const MAX_ENTRIES: usize = 1 << 20;
const MAX_NOTE: u64 = 16 << 20;

pub fn leftovers(root: &Dir, files: &mut OpenFiles) -> io::Result<Leftovers> {
    let mut found = Leftovers {
        node_note: read_note(root, NODE_NOTE),
        ..Leftovers::default()
    };
    for name in pod_names(root)? {
        found.pods.extend(kept_pod(root, name, Drafts::Remove)?);
    }
    let mut paths = places::own_links(root)?;
    let probe_folder = format!("{}/probe", probe_pod_folder());
    if let Some(dir) = optional(root.walk(&probe_folder, false))? {
        for name in dir.names(MAX_ENTRIES)? {
            paths.push(format!("{probe_folder}/{name}"));
        }
    }
    for path in paths {
        let real = places::real_path(&path);
        if let Some(number) = probe_number(&path)
            && let Ok((dir, _)) = root.parent_of(&real, false)
            && let Ok(id) = files.add_probe(&dir, &real)
        {
            let place = Place::of(&path);
            found.probes.push(LeftoverProbe { place, number, id });
        } else if Place::of(&path) == Place::Containers {
            found.offers.push(path);
        }
    }
    Ok(found)
}

pub fn read_note(root: &Dir, path: &str) -> Option<String> {
    let (dir, name) = root.parent_of(path, false).ok()?;
    io::read_to_string(dir.read(name).ok()?.take(MAX_NOTE)).ok()
}

/// What to do with files that are not whole. While an agent runs, it may be writing them.
#[derive(Clone, Copy, PartialEq)]
pub enum Drafts {
    Remove,
    Leave,
}

pub fn node_note(root: &Dir) -> NodeNote {
    let text = read_note(root, NODE_NOTE).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

pub fn pod_names(root: &Dir) -> io::Result<Vec<PodName>> {
    let Ok(own) = root.open_dir(OWN_FOLDER) else {
        return Ok(vec![]);
    };
    let folders = own.names(MAX_ENTRIES)?;
    Ok(folders
        .iter()
        .filter_map(|folder| PodName::from_folder(folder))
        .collect())
}

/// `None` if the pod has no folder.
pub fn kept_pod(root: &Dir, name: PodName, drafts: Drafts) -> io::Result<Option<KeptPod>> {
    let own = root.open_dir(OWN_FOLDER);
    let Ok(dir) = own.and_then(|own| own.open_dir(&name.folder())) else {
        return Ok(None);
    };
    let note = read_note(root, &name.note_path());
    let files = kept_files(&dir, drafts)?;
    Ok(Some(KeptPod { name, note, files }))
}

/// Reads a pod's logs as an agent that starts now would, and changes nothing.
pub fn pod_logs(root: &Dir, name: PodName) -> io::Result<Option<PodLogs>> {
    let Some(kept) = kept_pod(root, name, Drafts::Leave)? else {
        return Ok(None);
    };
    let mut logs = PodLogs::from_note(kept.name, kept.note.as_deref());
    logs.adopt_files(kept.files, &mut vec![]);
    Ok(Some(logs))
}

/// Returns the files in a pod's folder, in the order of their numbers.
pub fn kept_files(pod: &Dir, drafts: Drafts) -> io::Result<Vec<KeptFile>> {
    let tidy = |dir: &Dir| {
        if drafts == Drafts::Remove {
            _ = dir.remove_file(DRAFT);
        }
    };
    let mut files = vec![];
    tidy(pod);
    for container in pod.names(MAX_ENTRIES)? {
        if !labels::is_dns_label(&container) {
            continue;
        }
        let Ok(dir) = pod.open_dir(&container) else {
            continue;
        };
        tidy(&dir);
        for file_name in dir.names(MAX_ENTRIES)? {
            if let Some(name) = KeptName::parse(&file_name)
                && let Ok(entry) = dir.stat(&file_name)
            {
                files.push(KeptFile {
                    container: container.as_str().into(),
                    name,
                    id: entry.id,
                    size: entry.size,
                });
            }
        }
    }
    files.sort_unstable_by_key(|file| file.name);
    Ok(files)
}

/// Removes a file in podhold's folder, and the folders that this leaves empty.
pub fn remove(root: &Dir, path: &str) -> io::Result<()> {
    let Some((dir, name)) = optional(root.parent_of(path, false))? else {
        return Ok(());
    };
    optional(dir.remove_file(name))?;
    let mut rest = path;
    while let Some((folder, _)) = rest.rsplit_once('/')
        && folder != OWN_FOLDER
    {
        let (parent, name) = root.parent_of(folder, false)?;
        if parent.remove_dir(name).is_err() {
            break;
        }
        rest = folder;
    }
    Ok(())
}
