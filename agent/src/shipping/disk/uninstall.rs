//! Takes podhold's files off the node, except logs that the node's shipper has yet to read. Those stay on offer.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use super::copy::copy_part;
use super::dir::{Dir, optional};
use super::open_files::OpenFiles;
use super::own_folder;
use super::places::{self, HIDDEN_FOLDER};
use crate::pod::Time;
use crate::shipping::file::{FileState, Location, LogFile, Offer};
use crate::shipping::job::FileId;
use crate::shipping::names::{JOURNALS, OWN_FOLDER, Place, probe_pod_folder};
use crate::shipping::pod_logs::PodLogs;
use crate::shipping::run::Run;
use crate::shipping::shippers::NodeNote;

/// Returns the shell command that removes what an uninstall leaves on a node.
pub fn removal_command(log_root: &str) -> String {
    format!(
        "find {log_root}/containers -lname '.podhold/*' -delete; rm -rf {log_root}/{OWN_FOLDER} {log_root}/{HIDDEN_FOLDER}"
    )
}

struct Uninstall {
    root: Dir,
    node: NodeNote,
    has_shipper: bool,
    files: OpenFiles,
    /// The paths of the offers that stay.
    offers: HashSet<String>,
}

/// Returns how many unread files stay.
pub fn uninstall(path: &Path, now: Time) -> io::Result<usize> {
    let Some(root) = optional(Dir::root(path))? else {
        return Ok(0);
    };
    let node = own_folder::node_note(&root);
    let mut work = Uninstall {
        root,
        has_shipper: node.has_shipper(now),
        node,
        files: OpenFiles::new(path.into()),
        offers: HashSet::new(),
    };
    let mut unread = 0;
    for name in own_folder::pod_names(&work.root)? {
        let folder = path.join(OWN_FOLDER).join(name.folder());
        let Some(logs) = own_folder::pod_logs(&work.root, name)? else {
            continue;
        };
        match work.sort_out(logs)? {
            0 => std::fs::remove_dir_all(folder)?,
            count => unread += count,
        }
    }

    for link in places::own_links(&work.root)? {
        if !work.offers.contains(&link) {
            places::withdraw(&work.root, FileId::default(), &link)?;
        }
    }
    for journal in JOURNALS {
        own_folder::remove(&work.root, &format!("{OWN_FOLDER}/{journal}"))?;
    }
    optional(std::fs::remove_dir_all(path.join(probe_pod_folder())))?;
    if unread == 0 {
        optional(std::fs::remove_dir_all(path.join(HIDDEN_FOLDER)))?;
        optional(std::fs::remove_dir_all(path.join(OWN_FOLDER)))?;
    }
    Ok(unread)
}

impl Uninstall {
    /// Offers or removes each of the pod's files. Returns how many stay.
    fn sort_out(&mut self, mut logs: PodLogs) -> io::Result<usize> {
        let is_awaited = self.has_shipper || logs.note.has_declared_shipper();
        let mut runs = std::mem::take(&mut logs.note.runs);
        let mut unread = 0;
        for run in &mut runs {
            let mut files = std::mem::take(&mut run.files);
            for file in &mut files {
                if is_awaited && is_at_risk(file, &logs) {
                    // If this fails, the kept file is still there for a person, or for the next agent.
                    _ = self.offer(file, run, &logs);
                    unread += 1;
                    continue;
                }
                for offer in file.offers() {
                    places::withdraw(&self.root, offer.id.unwrap_or(file.id), &offer.path)?;
                }
                own_folder::remove(&self.root, &file.kept_path(run.name(&logs.name)))?;
            }
            run.files = files;
        }
        logs.note.runs = runs;
        if unread > 0 {
            // So that the agent of a later install knows that a shipper may have read them.
            let path = logs.name.note_path();
            let text = serde_json::to_string(&logs.note)?;
            let (dir, name) = self.root.parent_of(&path, false)?;
            _ = dir.write(name, |note| note.write_all(text.as_bytes()));
        }
        Ok(unread)
    }

    fn offer(&mut self, file: &mut LogFile, run: &Run, logs: &PodLogs) -> io::Result<()> {
        let name = run.name(&logs.name);
        let mut offers = file.offers().to_vec();
        self.offers
            .extend(offers.iter().map(|offer| offer.path.clone()));
        let mut kept = file.kept_path(name);
        let start = file
            .gap
            .as_ref()
            .map_or(file.cursor.read_to, |gap| gap.start);
        if start > 0 {
            if !offers.is_empty() {
                return Ok(());
            }
            let (dir, whole_name) = self.root.parent_of(&kept, false)?;
            let whole = dir.read(whole_name)?;
            kept = name.kept_path(run.next_number.saturating_add(file.number), true);
            let (dir, copy_name) = self.root.parent_of(&kept, false)?;
            dir.write(copy_name, |to| {
                copy_part(&whole, start..file.size, None, to)
            })?;
        }

        for place in Place::BOTH {
            let has_offer = offers.iter().any(|offer| Place::of(&offer.path) == place);
            // A pod that runs on may have an `ephemeral-storage` limit.
            let is_harmless = place == Place::Containers || is_going(logs);
            if has_offer || !is_harmless || !self.node.may_look_in(place) {
                continue;
            }
            let own_name = name.own_offer(place, run.id.as_deref());
            let other_name = name.other_offer(place, file.number);
            let paths = match own_name {
                Some(own_name) if !file.is_rotated => vec![own_name, other_name],
                _ => vec![other_name],
            };
            offers.extend(paths.into_iter().find_map(|path| self.put(&kept, path)));
        }
        if start == 0 && file.ended_at.is_some() && !offers.is_empty() {
            file.state = FileState::Offered(offers);
        }
        Ok(())
    }

    /// `None` if that fails, as when the kubelet still has the name.
    fn put(&mut self, kept: &str, path: String) -> Option<Offer> {
        let id = places::offer(&self.root, &mut self.files, kept, &path).ok()?;
        self.files.close(id);
        self.offers.insert(path.clone());
        Some(Offer { path, id: Some(id) })
    }
}

fn is_going(logs: &PodLogs) -> bool {
    logs.note.is_deleted || logs.note.gone_at.is_some()
}

/// Returns true if the file has unread bytes, and the kubelet will not keep them where shippers look.
fn is_at_risk(file: &LogFile, logs: &PodLogs) -> bool {
    let is_unread = file.result().is_none() && file.unread_bytes() > 0;
    is_unread && file.is_kept() && (is_going(logs) || file.location != Location::Current)
}
