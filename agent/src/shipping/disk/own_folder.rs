//! Finds what earlier agents have left on the node, and takes it all off at an uninstall.
//!
//! Anything with a name that podhold never gives is left alone, and no link is followed.

use std::io::{self, Read};
use std::path::Path;

use super::dir::{DRAFT, Dir, optional};
use super::open_files::OpenFiles;
use super::places::{self, HIDDEN_FOLDER};
use crate::pod::labels;
use crate::shipping::job::{FileId, KeptFile, KeptPod, LeftoverProbe, Leftovers};
use crate::shipping::names::{
    KeptName, NODE_NOTE, OWN_FOLDER, Place, PodName, probe_number, probe_pod_folder,
};
use crate::shipping::pod_logs::PodLogs;

pub const MAX_ENTRIES: usize = 1 << 20;
const MAX_NOTE: u64 = 16 << 20;

pub fn leftovers(root: &Dir, files: &mut OpenFiles) -> io::Result<Leftovers> {
    let mut found = Leftovers {
        node_note: read_note(root, NODE_NOTE),
        pods: kept_pods(root)?,
        ..Leftovers::default()
    };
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

fn kept_pods(root: &Dir) -> io::Result<Vec<KeptPod>> {
    let Ok(own) = root.open_dir(OWN_FOLDER) else {
        return Ok(vec![]);
    };
    let mut pods = vec![];
    for folder in own.names(MAX_ENTRIES)? {
        if let Some(name) = PodName::from_folder(&folder)
            && let Ok(dir) = own.open_dir(&folder)
        {
            let note = read_note(root, &name.note_path());
            pods.push(KeptPod {
                name,
                note,
                files: kept_files(&dir)?,
            });
        }
    }
    Ok(pods)
}

/// Returns the files in a pod's folder, in the order of their numbers.
pub fn kept_files(pod: &Dir) -> io::Result<Vec<KeptFile>> {
    let mut files = vec![];
    _ = pod.remove_file(DRAFT);
    for container in pod.names(MAX_ENTRIES)? {
        if !labels::is_dns_label(&container) {
            continue;
        }
        let Ok(dir) = pod.open_dir(&container) else {
            continue;
        };
        _ = dir.remove_file(DRAFT);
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

/// Removes the kept logs, the offers and the probes. Returns how many files no shipper had finished.
pub fn remove_everything(path: &Path) -> io::Result<usize> {
    let Some(root) = optional(Dir::root(path))? else {
        return Ok(0);
    };
    let mut unread = 0;
    for kept in kept_pods(&root)? {
        let logs = PodLogs::from_note(kept.name, kept.note.as_deref());
        for file in logs.files() {
            for offer in file.offers() {
                places::withdraw(&root, offer.id.unwrap_or(file.id), &offer.path)?;
            }
            unread += usize::from(file.is_waiting());
        }
    }
    for link in places::own_links(&root)? {
        places::withdraw(&root, FileId::default(), &link)?;
    }
    for folder in [&probe_pod_folder(), HIDDEN_FOLDER, OWN_FOLDER] {
        optional(std::fs::remove_dir_all(path.join(folder)))?;
    }
    Ok(unread)
}
