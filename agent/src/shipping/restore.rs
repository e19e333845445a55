//! Takes over what an earlier agent has left in podhold's folder.
//!
//! `podhold/<uid>/pod.json` has a pod's state, and `podhold/<uid>/<container>/<restart>.<generation>.kept` each file.
//! Format 1 has no `pod.json`, and may have `<restart>.note` and `<restart>.offer` beside a run's files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::account::{LogResult, LossReason};
use super::context::{Effects, Look};
use super::file::{Location, LogFile, Progress};
use super::job::{DiskAction, Inode, Leftovers, Observation};
use super::names::{OWN_FOLDER, POD_STATE, parse_kept_name};
use super::{pod_logs::PodLogs, run::Run};
use crate::pod::{Consumer, Time, Uid};

/// No kubelet is set to rotate a log that is smaller.
const MIN_ROTATED_SIZE: u64 = 64 << 10;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeState {
    pub shipper_seen_at: Option<Time>,
    pub is_polled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Format1Note {
    id: Option<Box<str>>,
    offsets: Vec<Format1Offset>,
}

#[derive(Deserialize)]
struct Format1Offset {
    consumer: Consumer,
    inode: Inode,
    offset: u64,
}

pub fn stored_pods(leftovers: &Leftovers) -> impl Iterator<Item = PodLogs> {
    leftovers.texts.iter().filter_map(|(path, text)| {
        serde_json::from_str::<PodLogs>(text)
            .ok()
            .filter(|pod| *path == pod.name.own_path(POD_STATE))
    })
}

/// Returns the bytes that are kept for each pod that has gone and has no state, as after a restart on a full disk.
pub fn orphans(
    pods: &BTreeMap<Uid, PodLogs>,
    leftovers: &Leftovers,
    seen: &Observation,
) -> BTreeMap<Uid, u64> {
    let mut bytes = BTreeMap::new();
    for (path, inode) in &leftovers.files {
        if let Some((uid, ..)) = split(path).filter(|(uid, ..)| !pods.contains_key(*uid)) {
            *bytes.entry(uid.into()).or_default() +=
                seen.files.get(inode).map_or(0, |facts| facts.size);
        }
    }
    bytes
}

/// Matches the pods' states with the files that are there. Returns what belongs to no pod.
pub fn adopt_files(
    pods: &mut BTreeMap<Uid, PodLogs>,
    leftovers: &Leftovers,
    look: &Look,
) -> Vec<DiskAction> {
    let mut actions = vec![];
    let mut files: Vec<_> = leftovers
        .files
        .iter()
        .filter_map(|(path, inode)| Some((split(path)?, path, *inode)))
        .collect();
    files.sort_by_key(|((.., name), ..)| parse_kept_name(name).ok_or(()));
    for ((uid, container, name), path, inode) in files {
        let offered_restart = name
            .strip_suffix(".offer")
            .and_then(|digits| digits.parse().ok());
        let kept = parse_kept_name(name).map(|(restart, generation)| (restart, Some(generation)));
        let key = kept.or(offered_restart.map(|restart| (restart, None)));
        let (Some(pod), Some((restart, generation)), Some(facts)) =
            (pods.get_mut(uid), key, look.seen.files.get(&inode))
        else {
            let links = leftovers
                .symlinks
                .iter()
                .filter(|(_, target)| target == path);
            actions.extend(links.map(|(link, _)| DiskAction::Withdraw {
                inode,
                path: link.clone(),
            }));
            actions.extend([DiskAction::Remove(path.clone()), DiskAction::Close(inode)]);
            continue;
        };
        let note = leftovers
            .texts
            .get(&pod.name.own_path(&format!("{container}/{restart}.note")));
        let note: Format1Note = note
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        let runs = &mut pod.stored.runs;
        let index = runs
            .iter()
            .position(|run| (&*run.container, run.restart) == (container, restart))
            .unwrap_or_else(|| {
                // Nothing says what became of the run's earlier files.
                runs.push(Run {
                    id: note.id.clone(),
                    worst: Some(LogResult::Unverified),
                    ..Run::new(container, restart)
                });
                runs.len() - 1
            });
        let run = &mut runs[index];
        let index = run
            .files
            .iter()
            .position(|file| file.inode == inode && file.created_on_node == facts.created)
            .unwrap_or_else(|| {
                if offered_restart.is_some() {
                    // An offer in format 1 has all that was unread.
                    run.files
                        .iter_mut()
                        .for_each(|file| file.covered = file.size);
                }
                run.files
                    .iter_mut()
                    .for_each(|earlier| _ = earlier.rotated_as.get_or_insert_default());
                let mut file = LogFile::new(
                    inode,
                    generation.unwrap_or(run.next_generation),
                    facts,
                    look,
                );
                for Format1Offset {
                    consumer, offset, ..
                } in note
                    .offsets
                    .into_iter()
                    .filter(|saved| saved.inode == inode)
                {
                    file.progress.insert(
                        consumer,
                        Progress {
                            offset,
                            ..Progress::default()
                        },
                    );
                }
                file.location = Location::Removed;
                run.next_generation = run.next_generation.max(file.generation + 1);
                run.files.push(file);
                run.files.len() - 1
            });
        let file = &mut run.files[index];
        actions.extend(
            file.kept_as
                .replace(path.clone())
                .filter(|old| old != path)
                .map(DiskAction::Remove),
        );
        for (link, _) in leftovers
            .symlinks
            .iter()
            .filter(|(_, target)| target == path)
        {
            if !file.offers.contains(link) {
                file.offers.push(link.clone());
            }
        }
    }
    let dangling = leftovers
        .symlinks
        .iter()
        .filter(|(_, target)| !leftovers.files.contains_key(target));
    actions.extend(dangling.map(|(link, _)| DiskAction::Withdraw {
        inode: 0,
        path: link.clone(),
    }));
    let is_spent = |path: &&String| {
        path.ends_with(".note")
            || path.ends_with(POD_STATE)
                && !pods
                    .values()
                    .any(|pod| pod.name.own_path(POD_STATE) == **path)
    };
    actions.extend(
        leftovers
            .texts
            .keys()
            .filter(is_spent)
            .cloned()
            .map(DiskAction::Remove),
    );
    actions
}

/// Call at a pod's first look. Accounts for the files that were stored, and are not there.
pub fn drop_vanished(pod: &mut PodLogs, look: &Look, out: &mut Effects) {
    for run in &mut pod.stored.runs {
        let (folder, current) = (
            pod.name.kubelet_folder(&run.container),
            format!("{}.log", run.restart),
        );
        for index in (0..run.files.len()).rev() {
            let file = &mut run.files[index];
            let is_gone = look
                .seen
                .folders
                .get(&folder)
                .is_some_and(|names| names.iter().flatten().all(|(name, _)| *name != current));
            let is_large = look
                .seen
                .files
                .get(&file.inode)
                .is_some_and(|facts| facts.size >= MIN_ROTATED_SIZE);
            // The kubelet may have rotated it, and removed the file after it, while no agent ran.
            file.is_in_doubt |= file.sealed_at.is_none() && is_gone && is_large;
            if look
                .seen
                .files
                .get(&file.inode)
                .is_none_or(|facts| facts.created != file.created_on_node)
            {
                // Its number may be another file's by now.
                (file.inode, file.location) = (0, Location::Removed);
                file.sealed_at.get_or_insert(look.now);
                run.evict(index, LossReason::Missing, out);
            }
        }
    }
}

/// Returns the UID, the container and the name.
fn split(path: &str) -> Option<(&str, &str, &str)> {
    let (uid, rest) = path
        .strip_prefix(OWN_FOLDER)?
        .strip_prefix('/')?
        .split_once('/')?;
    rest.split_once('/')
        .map(|(container, name)| (uid, container, name))
}
