//! Finds what is in podhold's folder, and takes it all off the node at an uninstall.

use std::io::{self, Read};
use std::path::Path;

use super::dir::{Dir, optional};
use super::open_files::OpenFiles;
use crate::pod::labels;
use crate::shipping::job::{Inode, Leftovers};
use crate::shipping::names::{
    NODE_STATE, OWN_FOLDER, POD_STATE, PROBE_FOLDER, parse_kept_name, probe_pod_folder,
};
use crate::shipping::restore::stored_pods;

const MAX_ENTRIES: usize = 1 << 20;
const MAX_TEXT: u64 = 16 << 20;
/// A file has this name until it is whole.
pub const DRAFT: &str = "draft";

/// Anything with a name that podhold never gives is left out, and so left alone.
pub fn leftovers(root: &Dir, files: &mut OpenFiles) -> io::Result<Leftovers> {
    let mut found = Leftovers::default();
    let mut folders = vec![OWN_FOLDER.to_owned()];
    while let Some(folder) = folders.pop() {
        // A link in place of a folder is not followed.
        let Ok(dir) = root.walk(&folder, false) else {
            continue;
        };
        let depth = folder.matches('/').count();
        for (name, _) in dir.entries(MAX_ENTRIES)? {
            let path = format!("{folder}/{name}");
            let has_suffix = |suffix| {
                name.strip_suffix(suffix)
                    .is_some_and(|digits| digits.parse::<u32>().is_ok())
            };
            if name == DRAFT || depth == 2 && has_suffix(".joining") {
                _ = dir.remove_file(&name);
            } else if path == NODE_STATE
                || depth == 1 && name == POD_STATE
                || depth == 2 && has_suffix(".note")
            {
                let text = dir
                    .read(&name)
                    .and_then(|file| io::read_to_string(file.take(MAX_TEXT)));
                found.texts.insert(path, text.unwrap_or_default());
            } else if folder == PROBE_FOLDER
                || depth == 2 && (parse_kept_name(&name).is_some() || has_suffix(".offer"))
            {
                found
                    .files
                    .extend(files.add(&dir, &path).map(|inode| (path, inode)));
            } else if path == PROBE_FOLDER
                || depth == 0 && is_uid(&name)
                || depth == 1 && labels::is_dns_label(&name)
            {
                folders.push(path);
            }
        }
    }
    if let Some(containers) = optional(root.open_dir("containers"))? {
        for (name, _) in containers.entries(MAX_ENTRIES)? {
            found.symlinks.extend(
                own_target(&containers, &name).map(|target| (format!("containers/{name}"), target)),
            );
        }
    }
    Ok(found)
}

fn is_uid(name: &str) -> bool {
    name.len() == 36
        && name
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Returns the path that a link in `containers/` leads to, if that is in podhold's folder.
pub fn own_target(containers: &Dir, name: &str) -> Option<String> {
    let target = containers.symlink_target(name)?;
    target
        .strip_prefix("../")
        .filter(|path| path.split('/').next() == Some(OWN_FOLDER))
        .map(Into::into)
}

pub fn withdraw(root: &Dir, inode: Inode, path: &str) -> io::Result<()> {
    let Some((dir, name)) = optional(root.parent_of(path, false))? else {
        return Ok(());
    };
    if own_target(&dir, name).is_some() || dir.inode_of(name) == Some(inode) {
        optional(dir.remove_file(name))?;
    }
    Ok(())
}

/// Removes the kept logs, the offers and the probes. Returns how many logs no shipper had finished.
pub fn remove_everything(path: &Path) -> io::Result<usize> {
    let Some(root) = optional(Dir::root(path))? else {
        return Ok(0);
    };
    let (found, mut unread) = (leftovers(&root, &mut OpenFiles::new(path.into()))?, 0);
    for pod in stored_pods(&found) {
        for file in pod.files().filter(|file| !file.offers.is_empty()) {
            file.offers
                .iter()
                .try_for_each(|offer| withdraw(&root, file.inode, offer))?;
            unread += usize::from(file.read_at().is_none());
        }
    }
    found
        .symlinks
        .iter()
        .try_for_each(|(link, _)| withdraw(&root, 0, link))?;
    for folder in [probe_pod_folder(), OWN_FOLDER.into()] {
        optional(std::fs::remove_dir_all(path.join(folder)))?;
    }
    Ok(unread)
}
