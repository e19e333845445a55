//! Puts offers and probes where shippers look, and takes them away again.
//!
//! Under `pods/` such a file has the name itself, as the kubelet's do. In `containers/` the name is
//! a symbolic link, as the kubelet's are, and the file is in a hidden folder beside it. So no link
//! leads out of the two folders, which are all that some shippers and kubelets can see.

use std::io::{self, ErrorKind, Write};

use super::copy::copy_whole;
use super::dir::{Dir, optional};
use super::open_files::OpenFiles;
use crate::shipping::job::FileId;
use crate::shipping::names::Place;

const HIDDEN: &str = ".podhold";
pub const HIDDEN_FOLDER: &str = "containers/.podhold";
const MAX_ENTRIES: usize = 1 << 20;

/// Returns the path of the file that shippers find at `path`. No hidden name ends in `.log`.
pub fn real_path(path: &str) -> String {
    match path.strip_prefix("containers/") {
        Some(name) => format!("{HIDDEN_FOLDER}/{}", name.trim_end_matches(".log")),
        None => path.to_owned(),
    }
}

pub fn offer(root: &Dir, files: &mut OpenFiles, kept: &str, path: &str) -> io::Result<FileId> {
    let (kept_dir, kept_name) = root.parent_of(kept, false)?;
    let kept_id = files.add(&kept_dir, kept)?;
    let (dir, name) = vacate(root, path)?;
    files.unseen(kept_id, |file| {
        match dir.hard_link(&name, &kept_dir, kept_name) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                dir.write(&name, |to| copy_whole(file, to))
            }
            linked => linked,
        }
    })?;
    let id = files.add(&dir, &real_path(path))?;
    publish(root, path).inspect_err(|_| {
        if id != kept_id {
            files.close(id);
        }
    })?;
    Ok(id)
}

pub fn create_probe(root: &Dir, files: &mut OpenFiles, path: &str) -> io::Result<FileId> {
    // A byte shows whether a shipper reads the files that it opens. But the OpenTelemetry
    // Collector, which looks under pods/, would send it as a record.
    let content: &[u8] = match Place::of(path) {
        Place::Containers => b" ",
        Place::Pods => b"",
    };
    let (dir, name) = vacate(root, path)?;
    dir.write(&name, |file| file.write_all(content))?;
    let id = files.add_probe(&dir, &real_path(path))?;
    publish(root, path).inspect_err(|_| files.close(id))?;
    Ok(id)
}

/// Returns the folder and the name for the file that shippers are to find at `path`, if that is free.
fn vacate(root: &Dir, path: &str) -> io::Result<(Dir, String)> {
    let (dir, name) = root.parent_of(path, true)?;
    if dir.id_of(name).is_some() {
        return Err(ErrorKind::AlreadyExists.into());
    }
    let real = real_path(path);
    let (dir, name) = root.parent_of(&real, true)?;
    if Place::of(path) == Place::Containers {
        optional(dir.remove_file(name))?;
    }
    Ok((dir, name.to_owned()))
}

/// Makes the link in `containers/`. It comes last, so that no shipper finds a file before podhold watches it.
fn publish(root: &Dir, path: &str) -> io::Result<()> {
    let Some(name) = path.strip_prefix("containers/") else {
        return Ok(());
    };
    let target = format!("{HIDDEN}/{}", name.trim_end_matches(".log"));
    let linked = root.open_dir("containers")?.symlink(name, &target);
    linked.inspect_err(|_| _ = withdraw(root, FileId::default(), path))
}

pub fn withdraw(root: &Dir, id: FileId, path: &str) -> io::Result<()> {
    let Some((dir, name)) = optional(root.parent_of(path, false))? else {
        return Ok(());
    };
    if Place::of(path) == Place::Pods {
        if dir.id_of(name).is_some_and(|found| found.inode == id.inode) {
            optional(dir.remove_file(name))?;
        }
        return Ok(());
    }
    if is_own_link(&dir, name) {
        optional(dir.remove_file(name))?;
    }
    if let Some((hidden, hidden_name)) = optional(root.parent_of(&real_path(path), false))? {
        optional(hidden.remove_file(hidden_name))?;
    }
    Ok(())
}

fn is_own_link(containers: &Dir, name: &str) -> bool {
    let target = containers.symlink_target(name).unwrap_or_default();
    target.split('/').next() == Some(HIDDEN)
}

/// Returns the paths of podhold's links in `containers/`, and removes hidden files that have none.
pub fn own_links(root: &Dir) -> io::Result<Vec<String>> {
    let Some(hidden) = optional(root.walk(HIDDEN_FOLDER, false))? else {
        return Ok(vec![]);
    };
    let containers = root.open_dir("containers")?;
    for name in hidden.names(MAX_ENTRIES)? {
        if !is_own_link(&containers, &format!("{name}.log")) {
            _ = hidden.remove_file(&name);
        }
    }
    let mut names = containers.names(MAX_ENTRIES)?;
    names.retain(|name| is_own_link(&containers, name));
    Ok(names
        .iter()
        .map(|name| format!("containers/{name}"))
        .collect())
}

/// Makes again the links in `containers/` that something else has removed.
pub fn restore_links(root: &Dir) -> io::Result<()> {
    let Some(hidden) = optional(root.walk(HIDDEN_FOLDER, false))? else {
        return Ok(());
    };
    let containers = root.open_dir("containers")?;
    for name in hidden.names(MAX_ENTRIES)? {
        let link = format!("{name}.log");
        if containers.id_of(&link).is_none() {
            containers.symlink(&link, &format!("{HIDDEN}/{name}"))?;
        }
    }
    Ok(())
}
