//! Brings what earlier releases kept into the current format. Nothing else knows the old ones.
//!
//! Both kept a pod's files in `podhold/UID/CONTAINER/RESTART.NUMBER.kept`, and offered them by links
//! that led there from `containers/`. Format 2 has the pod's name and state in `pod.json`. Format 1
//! has no name, and may have `RESTART.note` and `RESTART.offer` beside a run's files.
//!
//! A pod's folder gets its new name last, so the next agent repeats a migration that was cut short.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;

use super::dir::{Dir, optional};
use super::own_folder::{Drafts, MAX_ENTRIES, kept_files, read_note};
use super::places;
use crate::pod::{Consumer, Time};
use crate::shipping::account::LogResult;
use crate::shipping::file::{FileState, Location, LogFile};
use crate::shipping::job::KeptFile;
use crate::shipping::names::{
    KeptName, NODE_NOTE, OWN_FOLDER, POD_NOTE, PodName, is_uid, probe_pod_folder,
};
use crate::shipping::pod_logs::PodNote;
use crate::shipping::proofs::Proof;
use crate::shipping::run::Run;
use crate::shipping::shippers::NodeNote;
use crate::shipping::tailing::Reader;

const OLD_POD_NOTE: &str = "pod.json";
const OLD_NODE_NOTE: &str = "node.json";
const OLD_PROBES: &str = "probes";
/// The number that the offer of format 1 gets, after all of its run's files.
const OFFER_NUMBER: u32 = 1_000_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OldPod {
    name: Option<PodName>,
    owner: Option<Box<str>>,
    shippers: Vec<Consumer>,
    gone_at: Option<Time>,
    has_lost: bool,
    runs: Vec<OldRun>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OldRun {
    container: Box<str>,
    restart: u32,
    id: Option<Box<str>>,
    has_ended: bool,
    files: Vec<OldFile>,
    next_generation: u32,
    worst: Option<String>,
    is_wanted: bool,
    is_counted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OldFile {
    generation: u32,
    location: String,
    rotated_as: Option<String>,
    copy_depth: u8,
    sealed_at: Option<Time>,
    /// A word, or an object for a file that a tailer has finished.
    state: Value,
    covered: u64,
    gaps: Vec<Range<u64>>,
    progress: BTreeMap<Consumer, OldOffset>,
    is_in_doubt: bool,
    offers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldOffset {
    consumer: Consumer,
    inode: u64,
    offset: u64,
}

/// A run's note in format 1.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OldRunNote {
    id: Option<Box<str>>,
    offsets: Vec<OldOffset>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OldNode {
    shipper_seen_at: Option<Time>,
}

/// `pods` are the node's, and give their names to the files of format 1.
pub fn to_current_format(root: &Dir, pods: &[PodName], now: Time) -> io::Result<()> {
    let Ok(own) = root.open_dir(OWN_FOLDER) else {
        return Ok(());
    };
    let names = own.names(MAX_ENTRIES)?;
    if !names
        .iter()
        .any(|name| is_uid(name) || name == OLD_NODE_NOTE || name == OLD_PROBES)
    {
        return Ok(());
    }
    let links = old_links(root)?;
    let mut known: HashMap<_, _> = links
        .iter()
        .filter_map(name_in_link)
        .map(|name| (name.uid.clone(), name))
        .collect();
    known.extend(pods.iter().map(|name| (name.uid.clone(), name.clone())));
    // One pod's trouble must not keep the others from being read.
    let mut result = Ok(());
    for uid in names.iter().filter(|name| is_uid(name)) {
        if let Ok(dir) = own.open_dir(uid) {
            result = result.and(migrate_pod(root, &dir, uid, known.get(uid.as_str()), now));
        }
    }
    for (link, _) in links {
        optional(root.open_dir("containers")?.remove_file(&link))?;
    }
    migrate_node(root, &own).and(result)
}

/// Returns the names in `containers/` that lead into podhold's folder, each with the rest of its target.
fn old_links(root: &Dir) -> io::Result<Vec<(String, String)>> {
    let Some(containers) = optional(root.open_dir("containers"))? else {
        return Ok(vec![]);
    };
    let mut links = vec![];
    for name in containers.names(MAX_ENTRIES)? {
        let target = containers.symlink_target(&name).unwrap_or_default();
        if let Some(rest) = target.strip_prefix("../podhold/") {
            links.push((name, rest.to_owned()));
        }
    }
    Ok(links)
}

fn name_in_link((link, target): &(String, String)) -> Option<PodName> {
    let (name, rest) = link.split_once('_')?;
    let (namespace, _) = rest.split_once('_')?;
    let (uid, _) = target.split_once('/')?;
    PodName::from_folder(&format!("{namespace}_{name}_{uid}"))
}

fn migrate_node(root: &Dir, own: &Dir) -> io::Result<()> {
    if let Some(text) = read_note(root, &format!("{OWN_FOLDER}/{OLD_NODE_NOTE}")) {
        let old: OldNode = serde_json::from_str(&text).unwrap_or_default();
        let note = NodeNote {
            seen_at: old.shipper_seen_at,
            ..NodeNote::default()
        };
        let (dir, name) = root.parent_of(NODE_NOTE, false)?;
        dir.write(name, |file| file.write_all(&serde_json::to_vec(&note)?))?;
        own.remove_file(OLD_NODE_NOTE)?;
    }
    for folder in [
        format!("{OWN_FOLDER}/{OLD_PROBES}"),
        format!("{}/probe", probe_pod_folder()),
    ] {
        if let Some(probes) = optional(root.walk(&folder, false))? {
            for name in probes.names(MAX_ENTRIES)? {
                probes.remove_file(&name)?;
            }
        }
    }
    optional(own.remove_dir(OLD_PROBES)).map(drop)
}

fn migrate_pod(
    root: &Dir,
    dir: &Dir,
    uid: &str,
    known: Option<&PodName>,
    now: Time,
) -> io::Result<()> {
    let folder = format!("{OWN_FOLDER}/{uid}");
    let old = read_note(root, &format!("{folder}/{OLD_POD_NOTE}"));
    let old: OldPod = old
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    let stored_name = old
        .name
        .as_ref()
        .and_then(|name| PodName::from_folder(&name.folder()));
    let name = stored_name.or(known.cloned()).unwrap_or_else(|| PodName {
        uid: uid.into(),
        namespace: "unknown".into(),
        name: uid.into(),
    });
    rename_copies(dir, &old)?;
    let files = kept_files(dir, Drafts::Remove)?;
    if files.is_empty() && old.name.is_none() {
        return Ok(());
    }

    let mut note = PodNote {
        owner: old.owner.clone(),
        gone_at: old.gone_at,
        has_lost: old.has_lost,
        ..PodNote::default()
    };
    if !old.shippers.is_empty() {
        note.shippers.clone_from(&old.shippers);
    }
    for run in &old.runs {
        note.runs.push(run_of_format_2(root, run, &files, now)?);
    }
    let of_format_1 = if old.name.is_none() { &files[..] } else { &[] };
    for kept in of_format_1 {
        let text = read_note(
            root,
            &format!("{folder}/{}/{}.note", kept.container, kept.name.restart),
        );
        let run_note = text.and_then(|text| serde_json::from_str(&text).ok());
        let links = dir
            .open_dir(&kept.container)?
            .stat(&kept.name.to_string())?
            .links;
        let location = if links > 1 {
            Location::Current
        } else {
            Location::Removed(now)
        };
        add_file_of_format_1(&mut note.runs, kept, run_note.unwrap_or_default(), location);
    }
    if dir.id_of(POD_NOTE).is_none() {
        dir.write(POD_NOTE, |file| file.write_all(&serde_json::to_vec(&note)?))?;
    }
    root.open_dir(OWN_FOLDER)?.rename(uid, &name.folder())?;
    remove_old_notes(dir)
}

/// Gives a name of the current format to each file that repeats a part of another.
fn rename_copies(pod: &Dir, old: &OldPod) -> io::Result<()> {
    for container in pod.names(MAX_ENTRIES)? {
        let Ok(dir) = pod.open_dir(&container) else {
            continue;
        };
        for name in dir.names(MAX_ENTRIES)? {
            let offered = name
                .strip_suffix(".offer")
                .and_then(|digits| digits.parse().ok());
            let copy = match (offered, KeptName::parse(&name)) {
                (Some(restart), _) => KeptName {
                    restart,
                    number: OFFER_NUMBER,
                    is_copy: true,
                },
                (None, Some(kept)) if is_old_copy(old, &container, kept) => KeptName {
                    is_copy: true,
                    ..kept
                },
                _ => continue,
            };
            dir.rename(&name, &copy.to_string())?;
        }
    }
    Ok(())
}

fn is_old_copy(old: &OldPod, container: &str, name: KeptName) -> bool {
    let runs = old
        .runs
        .iter()
        .filter(|run| *run.container == *container && run.restart == name.restart);
    runs.flat_map(|run| &run.files)
        .any(|file| file.generation == name.number && file.copy_depth > 0)
}

fn remove_old_notes(pod: &Dir) -> io::Result<()> {
    optional(pod.remove_file(OLD_POD_NOTE))?;
    for container in pod.names(MAX_ENTRIES)? {
        let Ok(dir) = pod.open_dir(&container) else {
            continue;
        };
        for name in dir.names(MAX_ENTRIES)? {
            if name.ends_with(".note") || name.ends_with(".joining") {
                dir.remove_file(&name)?;
            }
        }
    }
    Ok(())
}

fn run_of_format_2(root: &Dir, old: &OldRun, files: &[KeptFile], now: Time) -> io::Result<Run> {
    let mut run = Run::new(&old.container, old.restart);
    run.id.clone_from(&old.id);
    run.has_ended = old.has_ended;
    run.next_number = old.next_generation;
    run.is_wanted = old.is_wanted;
    run.is_counted = old.is_counted;
    run.worst = old.worst.as_deref().map(|word| match word {
        "shipped" => LogResult::Read,
        "late" => LogResult::Late,
        "skipped" => LogResult::Skipped,
        "lost" => LogResult::Lost,
        _ => LogResult::Unknown,
    });
    for old_file in &old.files {
        let is_it = |kept: &&KeptFile| {
            kept.container == old.container
                && kept.name.restart == old.restart
                && kept.name.number == old_file.generation
        };
        // One that was not kept is found again in the kubelet's folder.
        let Some(kept) = files.iter().find(is_it) else {
            continue;
        };
        for offer in old_file
            .offers
            .iter()
            .filter(|offer| offer.starts_with("pods/"))
        {
            places::withdraw(root, kept.id, offer)?;
        }
        let file = file_of_format_2(old_file, now);
        run.worst = run.worst.max(file.result());
        if old_file.is_in_doubt {
            run.add_result(LogResult::Unknown);
        }
        run.add_file(file);
    }
    Ok(run)
}

fn file_of_format_2(old: &OldFile, now: Time) -> LogFile {
    let mut file = LogFile {
        number: old.generation,
        copy_of: (old.copy_depth > 0).then_some(old.generation),
        is_rotated: old.rotated_as.is_some(),
        ended_at: old.sealed_at,
        ..LogFile::default()
    };
    file.location = match old.location.as_str() {
        "current" => Location::Current,
        "rotated" => Location::Rotated,
        _ => Location::Removed(now),
    };
    file.cursor.read_to = old.covered;
    if old.covered > 0 && file.location == Location::Current {
        file.cursor.reader = Reader::Shipper;
    }
    file.gap = old
        .gaps
        .first()
        .zip(old.gaps.last())
        .map(|(first, last)| first.start..last.end);
    for (shipper, progress) in &old.progress {
        file.proofs.entry(shipper).offset = progress.offset;
    }
    file.state = match old.state.as_str() {
        _ if old.sealed_at.is_none() => FileState::Live,
        _ if file.gap.is_some() => FileState::Ended,
        Some("waiting") => FileState::Ended,
        Some("assumed") => FileState::Done(LogResult::Unknown),
        Some("skipped") => FileState::Done(LogResult::Skipped),
        Some("lost") => FileState::Done(LogResult::Lost),
        // A tailer has finished it, or its copy has the rest.
        _ => FileState::Done(LogResult::Read),
    };
    file
}

/// Call with a pod's files in the order of their numbers.
fn add_file_of_format_1(
    runs: &mut Vec<Run>,
    kept: &KeptFile,
    note: OldRunNote,
    location: Location,
) {
    let is_its_run =
        |run: &Run| run.container == kept.container && run.restart == kept.name.restart;
    if !runs.iter().any(is_its_run) {
        runs.push(Run::new(&kept.container, kept.name.restart));
    }
    let Some(run) = runs.iter_mut().find(|run| is_its_run(run)) else {
        return;
    };
    run.id = note.id;
    let mut file = LogFile {
        number: kept.name.number,
        location,
        ..LogFile::default()
    };
    for saved in note
        .offsets
        .into_iter()
        .filter(|saved| saved.inode == kept.id.inode)
    {
        file.cursor.read_to = saved.offset;
        file.proofs.0.push(Proof {
            shipper: saved.consumer,
            offset: saved.offset,
            ..Proof::default()
        });
    }
    if kept.name.is_copy {
        // The offer has all of the run that was unread.
        for earlier in &mut run.files {
            earlier.state = FileState::Done(LogResult::Read);
        }
        file.copy_of = Some(OFFER_NUMBER);
    } else if let Some(earlier) = run.files.last_mut() {
        earlier.is_rotated = true;
    }
    run.add_file(file);
}
