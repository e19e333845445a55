//! The safety rules of `keepLogs`, on a disk that the test lays out.

use std::{fs, os::unix::fs::symlink};

use harness::{json, pods, until};

use crate::{
    api::log_root::{Log, LogRoot},
    api::records::send,
};

const KEEP: &str =
    "consumers: {shipper: {recordFormat: fluent-bit}}\nhold: [{waitFor: [shipper], ackTimeout: 9m, keepLogs: true}]";

#[test]
fn an_unread_log_is_offered_before_a_partly_read_one_and_nothing_is_overwritten() {
    let root = LogRoot::new();
    let agent = root.agent(KEEP);
    let [(read, first), (taken, _), (unread, record)] = ["read", "taken", "unread"].map(|name| root.kept_pod(name));
    send(&agent, &[&first]);
    root.print(&read, "stdout F", "more");
    fs::write(root.link("taken", &taken), "someone else's").unwrap();
    for (name, log) in [("read", &read), ("taken", &taken), ("unread", &unread)] {
        root.remove_pod_folder(log);
        root.env.set_status(name, log.pod_succeeded());
    }

    let offered = until("it is offered", || fs::read_to_string(root.link("unread", &unread)).ok());
    assert!(offered.ends_with("stdout F unread\n"));
    until("the other offer was tried", || root.files.path(&format!("podhold/{}/main/0.offer", taken.uid)).exists());
    assert!(!root.link("read", &read).exists());
    until("the partly read one is offered, since its shipper has gone quiet", || root.link("read", &read).exists());

    send(&agent, &[&record]);
    assert_eq!(root.env.wait_for_release("unread")["outcome"], "acked");
    root.env.podhold(&["release", "--node", &root.env.node]).ok();
    until("podhold's folder is empty", || fs::read_dir(root.files.path("podhold")).unwrap().count() == 0);
    assert_eq!(fs::read_dir(root.files.path("containers")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(root.link("taken", &taken)).unwrap(), "someone else's");
    agent.wait_for_metric("kept_log_bytes", 0);
}

#[test]
fn a_restart_removes_what_is_left_over_and_only_that() {
    let root = LogRoot::new();
    let mut agent = root.agent(KEEP);
    let [(gone, _), (held, _)] = ["gone", "held"].map(|name| root.kept_pod(name));
    agent.kill();
    root.env.podhold(&["release", "-n", &root.env.namespace, "gone"]).ok();
    let foreign =
        ["podhold/notes.txt", "elsewhere/main/0.0.kept", "podhold/00000000-0000-0000-0000-000000000000/main/mine.txt"];
    let foreign = foreign.map(|name| root.files.write(name, "keep"));
    symlink("../elsewhere", root.files.path("podhold/11111111-0000-0000-0000-000000000000")).unwrap();

    agent.restart();
    let has_folder = |log: &Log| root.files.path(&format!("podhold/{}", log.uid)).exists();
    until("the prune has ended", || !agent.logged("cannot remove kept logs").is_empty());
    assert!(!has_folder(&gone) && has_folder(&held) && gone.path.exists() && foreign.iter().all(|path| path.exists()));
}

#[test]
fn links_are_not_followed_and_a_dry_run_makes_none() {
    let root = LogRoot::new();
    let agent = root.agent(KEEP);
    let uid = root.env.create_held("job", json!({}));
    let log = root.log("job", "other", 0);
    symlink(
        root.files.write("secret/0.log", "secret").parent().unwrap(),
        log.path.parent().unwrap().with_file_name("main"),
    )
    .unwrap();
    until("the agent has refused it", || !agent.logged("cannot read a pod's logs").is_empty());
    drop(agent);

    let dry =
        root.env.unstarted_agent(KEEP).env("PODHOLD_LOG_ROOT", root.files.folder()).env("PODHOLD_DRY_RUN", "1").start();
    root.env.create("dry", json!({}));
    let log = root.log("dry", "main", 0);
    root.env.set_status("dry", log.pod_succeeded());
    dry.wait_for_metric("releases_total{outcome=\"acked\"}", 1);
    assert!([&uid, &log.uid].iter().all(|uid| !root.files.path(&format!("podhold/{uid}")).exists()));
    assert!(!pods::is_held(&root.env.get("dry")));
}
