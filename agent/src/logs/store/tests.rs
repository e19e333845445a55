use std::{fs, os::unix::fs::symlink, path::Path};

use tempfile::TempDir;

use super::*;
use crate::{
    fixtures::running,
    model::{log::RunRetention, pod::PodRef},
};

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
        let node = Self { store: LogStore::new(root.path().into(), Arc::new(Metrics::new())), root };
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
    fn rotate_through(&mut self, texts: &[&str], is_read: bool) {
        for (number, text) in texts.iter().enumerate() {
            let _ = fs::rename(self.live("0.log"), self.live(&format!("0.log.{number}")));
            fs::write(self.live("0.log"), line(text)).unwrap();
            self.scan(0, u64::MAX, is_read, false);
        }
    }

    fn remove_live_logs(&self) {
        fs::remove_dir_all(self.path("pods")).unwrap();
    }

    fn scan(&mut self, restarts: u32, cap: u64, is_read: bool, offer: bool) -> Vec<RunLog> {
        let scan = LogScan {
            pod: PodRef { uid: UID.into(), ..running().id },
            containers: vec![("main".into(), restarts)],
            read_tails: true,
            hold_open: false,
            keep_bytes: Some(cap),
            runs: vec![RunRetention {
                container: "main".into(),
                restart: 0,
                is_read,
                offer_as: offer.then(|| "abc".into()),
            }],
        };
        let Some(Input::LogsScanned { found, .. }) = self.store.perform(LogJob::Scan(Box::new(scan))) else { panic!() };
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
    node.rotate_through(&["one", "two"], false);
    assert_eq!((node.kept(), node.store.metrics.kept_log_bytes.get()), (vec!["0.0.kept".into(), "0.1.kept".into()], 0));
    node.remove_live_logs();
    let found = node.scan(0, u64::MAX, false, true);
    assert!(
        matches!(&found[..], [RunLog { only_kept: true, tail: Some(LogTail::Lines(lines)), .. }] if lines.len() == 1)
    );
    assert_eq!(fs::read_to_string(node.path(OLD_NAME)).unwrap(), line("one") + &line("two"));

    node.store.perform(LogJob::Forget { uid: UID.into(), unlink: true });
    assert!(names(&node.path("podhold")).is_empty() && names(&node.path("containers")).is_empty());
    assert_eq!(node.store.metrics.kept_log_bytes.get(), 0);
}

#[test]
fn a_run_keeps_five_files_until_it_is_read_and_none_after_two_restarts() {
    let mut node = Node::new();
    node.rotate_through(&["a"; 7], false);
    assert_eq!(node.kept(), (2..7).map(|generation| format!("0.{generation}.kept")).collect::<Vec<_>>());
    node.remove_live_logs();
    node.scan(1, u64::MAX, true, false);
    assert_eq!(node.kept(), ["0.5.kept", "0.6.kept"]);
    node.scan(2, u64::MAX, false, false);
    assert_eq!(node.kept(), [""; 0]);
}

#[test]
fn under_the_cap_the_last_words_stay() {
    // No room for a joined copy; then no room for the older file either.
    for (files_that_fit, dropped) in [(3, 0), (1, 1)] {
        let mut node = Node::new();
        node.rotate_through(&["one", "two"], false);
        node.remove_live_logs();
        node.scan(0, files_that_fit * line("one").len() as u64, false, true);
        assert_eq!(fs::read_to_string(node.path(OLD_NAME)).unwrap(), line("two"));
        assert_eq!(node.store.metrics.kept_logs.with(KeptLogResult::Dropped).get(), dropped);
    }
}

#[test]
fn nothing_foreign_is_overwritten_followed_or_removed() {
    let mut node = Node::new();
    node.rotate_through(&["one"], false);
    node.remove_live_logs();
    let foreign =
        [OLD_NAME, &format!("podhold/{UID}/main/notes.txt"), "elsewhere/main/0.0.kept"].map(|name| node.path(name));
    for path in &foreign {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "foreign").unwrap();
    }
    symlink("../elsewhere", node.path(&format!("podhold/{}", UID.replace('1', "2")))).unwrap();
    node.scan(0, u64::MAX, false, true);
    node.store.perform(LogJob::KeepOnly(vec![UID.into()]));
    assert_eq!(node.kept(), ["0.0.kept", "0.offer", "notes.txt"]);
    node.store.perform(LogJob::KeepOnly(vec![]));
    assert_eq!(node.kept(), ["notes.txt"]);
    assert!(foreign.iter().all(|path| fs::read_to_string(path).unwrap() == "foreign"));
}
