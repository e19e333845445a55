use std::{fs, os::unix::fs::symlink, path::Path};

use tempfile::TempDir;

use super::*;
use crate::shipping::log::{Offer, RunNote, RunRetention};
use crate::{fixtures::running, pod::PodRef};

const UID: &str = "00000000-0000-0000-0000-000000000001";
const OLD_NAME: &str = "containers/job-1_team-a_main-abc.log";

/// A log root with one container, in which the test plays the kubelet.
struct Node {
    root: TempDir,
    store: LogStore,
}

fn line(text: &str) -> String {
    format!("1970-01-01T00:00:01Z stdout F {text}\n")
}

impl Node {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let node = Self { store: LogStore::new(root.path().into(), "/".into(), Arc::new(Metrics::new())), root };
        fs::create_dir_all(node.live("")).unwrap();
        fs::create_dir(node.path("containers")).unwrap();
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn live(&self, name: &str) -> PathBuf {
        self.path(&format!("pods/team-a_job-1_{UID}/main/{name}"))
    }

    /// Writes each line to a new current file, with a scan before each rotation.
    fn rotate_through(&mut self, texts: &[&str]) {
        for (number, text) in texts.iter().enumerate() {
            let _ = fs::rename(self.live("0.log"), self.live(&format!("0.log.{number}")));
            fs::write(self.live("0.log"), line(text)).unwrap();
            self.scan(u64::MAX, 5, None);
        }
    }

    fn remove_live_logs(&self) {
        fs::remove_dir_all(self.path("pods")).unwrap();
    }

    /// `offer` is what has been read already.
    fn scan(&mut self, cap: u64, generations: usize, offer: Option<&[(u64, u64)]>) -> Vec<RunLog> {
        let scan = LogScan {
            pod: PodRef { uid: UID.into(), ..running().id },
            containers: vec![("main".into(), 0)],
            read_tails: true,
            read_kept_tails: true,
            hold_open: false,
            keep_bytes: Some(cap),
            runs: vec![RunRetention {
                container: "main".into(),
                restart: 0,
                generations,
                offer: offer.map(|read| Offer { id: "abc".into(), already_read: read.into() }),
                note: RunNote::default(),
            }],
        };
        let Some(LogInput::Scanned(_, found)) = self.store.perform(LogJob::Scan(Box::new(scan))) else { panic!() };
        found
    }

    fn kept(&self) -> Vec<String> {
        names(&self.path(&format!("podhold/{UID}/main")))
    }
}

fn names(dir: &Path) -> Vec<String> {
    Dir::root(dir).unwrap().names(99).unwrap()
}

#[test]
fn rotated_files_are_joined_in_order_and_offered_under_the_old_name() {
    let mut node = Node::new();
    node.rotate_through(&["one", "two"]);
    assert_eq!((node.kept(), node.store.metrics.kept_log_bytes.get()), (vec!["0.0.kept".into(), "0.1.kept".into()], 0));
    node.remove_live_logs();
    let found = node.scan(u64::MAX, 5, Some(&[]));
    assert!(
        matches!(&found[..], [RunLog { only_kept: true, tail: Some(LogTail::Lines(lines)), .. }] if lines.len() == 1)
    );
    assert_eq!(fs::read_to_string(node.path(OLD_NAME)).unwrap(), line("one") + &line("two"));

    node.store.perform(LogJob::Forget { uid: UID.into(), unlink: true });
    assert!(names(&node.path("podhold")).is_empty() && names(&node.path("containers")).is_empty());
    assert_eq!(node.store.metrics.kept_log_bytes.get(), 0);
}

#[test]
fn a_run_keeps_as_many_of_its_newest_files_as_it_is_told() {
    let mut node = Node::new();
    node.rotate_through(&["a"; 7]);
    assert_eq!(node.kept(), (2..7).map(|generation| format!("0.{generation}.kept")).collect::<Vec<_>>());
    node.remove_live_logs();
    node.scan(u64::MAX, 2, None);
    assert_eq!(node.kept(), ["0.5.kept", "0.6.kept"]);
    node.scan(u64::MAX, 0, None);
    assert_eq!(node.kept(), [""; 0]);
}

#[test]
fn under_the_cap_the_last_words_stay() {
    // No room for a joined copy; then no room for the older file either.
    for (files_that_fit, dropped) in [(3, 0), (1, 1)] {
        let mut node = Node::new();
        node.rotate_through(&["one", "two"]);
        node.remove_live_logs();
        node.scan(files_that_fit * line("one").len() as u64, 5, Some(&[]));
        assert_eq!(fs::read_to_string(node.path(OLD_NAME)).unwrap(), line("two"));
        assert_eq!(node.store.metrics.kept_logs.with(["dropped"]).get(), dropped);
    }
}

#[test]
fn nothing_foreign_is_overwritten_followed_or_removed() {
    let mut node = Node::new();
    node.rotate_through(&["one"]);
    node.remove_live_logs();
    let foreign =
        [OLD_NAME, &format!("podhold/{UID}/main/notes.txt"), "elsewhere/main/0.0.kept"].map(|name| node.path(name));
    for path in &foreign {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "foreign").unwrap();
    }
    symlink("../elsewhere", node.path(&format!("podhold/{}", UID.replace('1', "2")))).unwrap();
    node.scan(u64::MAX, 5, Some(&[]));
    node.store.perform(LogJob::KeepOnly(vec![UID.into()]));
    assert_eq!(node.kept(), ["0.0.kept", "0.offer", "notes.txt"]);
    node.store.perform(LogJob::KeepOnly(vec![]));
    assert_eq!(node.kept(), ["notes.txt"]);
    assert!(foreign.iter().all(|path| fs::read_to_string(path).unwrap() == "foreign"));
}

#[test]
fn only_what_is_unread_is_offered_and_its_copy_counts_toward_the_cap() {
    let mut node = Node::new();
    node.rotate_through(&["one", "two\n1970-01-01T00:00:01Z stdout F three", "four"]);
    node.remove_live_logs();
    let files = node.scan(u64::MAX, 5, None).remove(0).files;
    let read = [(files[0].inode, files[0].size), (files[1].inode, line("two").len() as u64)];
    let offer = node.scan(u64::MAX, 5, Some(&read)).remove(0).offer.unwrap();
    assert_eq!(fs::read_to_string(node.path(OLD_NAME)).unwrap(), line("three") + &line("four"));
    let bytes: u64 = files.iter().chain([&offer]).map(|file| file.size).sum();
    assert_eq!(node.store.metrics.kept_log_bytes.get(), bytes as i64);
}
