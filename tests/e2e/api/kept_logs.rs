//! The safety rules of `keepLogs`, on a disk that the test lays out.

use std::{fs, os::unix::fs::symlink};

use harness::log_root::{Log, LogRoot, texts};
use harness::{json, pods, until};

use crate::api::records::send;

const KEEP: &str = "consumers: {shipper: {recordFormat: fluent-bit}}\nhold: [{waitFor: [shipper], ackTimeout: 9m}]";

#[test]
fn a_log_that_a_shipper_has_open_is_not_offered_and_nothing_is_overwritten() {
    let root = LogRoot::new();
    let agent = root.agent(KEEP);
    let [open, taken, unread] = ["open", "taken", "unread"].map(|name| (name, root.kept_pod(name)));
    let held_open = fs::File::open(&open.1.0.path).unwrap();
    fs::write(root.link("taken", &taken.1.0), "someone else's").unwrap();
    for (name, (log, _)) in [&open, &taken, &unread] {
        root.remove_pod_folder(log);
        root.env.set_status(name, log.pod_succeeded());
    }

    assert_eq!(
        until("it is offered", || texts(&root.link("unread", &unread.1.0))),
        ["unread"]
    );
    assert_eq!(
        until("the other is offered by another name", || texts(
            &root.own_links("taken_").pop()?
        )),
        ["taken"]
    );
    assert!(root.own_links("open_").is_empty());
    drop(held_open);
    until("it is offered once the shipper has let go", || {
        root.link("open", &open.1.0).exists()
    });

    for (name, (_, record)) in [&open, &taken, &unread] {
        send(&agent, &[record]);
        assert_eq!(root.env.wait_for_release(name)["outcome"], "acked");
    }
    until("the offers have gone", || {
        root.own_links("_main-").is_empty()
    });
    assert_eq!(
        fs::read_to_string(root.link("taken", &taken.1.0)).unwrap(),
        "someone else's"
    );
    let size = |log: &Log| fs::metadata(root.kept_path(log, 0)).unwrap().len() as usize;
    agent.wait_for_metric(
        "kept_log_bytes",
        size(&open.1.0) + size(&taken.1.0) + size(&unread.1.0),
    );
}

#[test]
fn a_restart_lets_go_of_a_pod_that_is_no_longer_selected_and_of_nothing_else() {
    let root = LogRoot::new();
    let mut agent = root.agent(KEEP);
    let [(gone, _), (held, _)] = ["gone", "held"].map(|name| root.kept_pod(name));
    agent.kill();
    root.env
        .edit("gone", json!({"annotations": {"podhold.io/skip": "hold"}}));
    let foreign = [
        "podhold/notes.txt",
        "elsewhere/main/0.0.kept",
        "podhold/00000000-0000-0000-0000-000000000000/main/mine.txt",
    ];
    let foreign = foreign.map(|name| root.files.write(name, "keep"));
    symlink(
        "../elsewhere",
        root.files
            .path("podhold/11111111-0000-0000-0000-000000000000"),
    )
    .unwrap();

    agent.restart();
    let has_folder = |log: &Log| root.kept_folder(log).exists();
    until("its links have gone", || !has_folder(&gone));
    assert!(has_folder(&held) && gone.path.exists() && foreign.iter().all(|path| path.exists()));
}

#[test]
fn links_are_not_followed_and_a_dry_run_makes_none() {
    let root = LogRoot::new();
    let agent = root.agent(KEEP);
    root.env.create_held("job", json!({}));
    let log = root.log("job", "other", 0);
    symlink(
        root.files.write("secret/0.log", "secret").parent().unwrap(),
        log.path.parent().unwrap().with_file_name("main"),
    )
    .unwrap();
    until("the agent has refused it", || {
        !agent.logged("cannot read a pod's logs").is_empty()
    });
    drop(agent);

    let dry = root
        .env
        .unstarted_agent(KEEP)
        .env("PODHOLD_LOG_ROOT", root.files.folder())
        .env("PODHOLD_DRY_RUN", "1")
        .start();
    root.env.create("dry", json!({}));
    let log = root.log("dry", "main", 0);
    root.env.set_status("dry", log.pod_succeeded());
    dry.wait_for_metric("releases_total{outcome=\"acked\"}", 1);
    assert!(root.kept_pods().is_empty());
    assert!(!pods::is_held(&root.env.get("dry")));
}
