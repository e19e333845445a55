//! Runs the commands of docs/getting-started.md, on a cluster that limits the critical priority classes as GKE does.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use harness::{Node, TestEnv, Workspace, json, repository, until_within};
use rusqlite::Connection;

use crate::node::kept_logs::entries;

/// Saves every log as read to its end.
fn play_fluent_bit(node: &Node, files: &Workspace) {
    let path = files.write("flb.db", "");
    let database = Connection::open(&path).unwrap();
    database.execute(harness::shipper::TAIL_TABLE, []).unwrap();
    for link in entries(node, "/var/log/containers", ".log") {
        let log = fs::read_link(&link).and_then(|target| fs::metadata(node.path(&format!("/{}", target.display()))));
        let Ok(log) = log else { continue };
        let row = (
            format!("/var/log/containers/{}", link.file_name().unwrap().display()),
            log.len() as i64,
            log.ino() as i64,
        );
        database.execute("INSERT INTO in_tail_files (name, offset, inode) VALUES (?, ?, ?)", row).unwrap();
    }
    fs::copy(path, node.path("/var/log/flb.new")).unwrap();
    fs::rename(node.path("/var/log/flb.new"), node.path("/var/log/flb_kube.db")).unwrap();
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_page_runs_as_written() {
    let env = TestEnv::with_node();
    let (cluster, node) = (&env.cluster, env.cluster.node.as_ref().unwrap());
    let critical = env.manifest("critical", json!({"spec": {"priorityClassName": "system-node-critical"}}));
    assert!(env.api.post(&env.collection("pods"), &critical).text.contains("insufficient quota"));
    cluster.load_podhold_image();
    node.load_image("docker.io/library/busybox:1.37", Path::new("/run/busybox"), &[]);

    let page = fs::read_to_string(repository().join("docs/getting-started.md")).unwrap();
    let blocks: Vec<_> = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    // The first block names the reader's own image and chart.
    let names = format!("cd; IMAGE=localhost/podhold CHART={}\n", repository().join("daemonset/chart").display());
    let is_over = AtomicBool::new(false);
    let output = std::thread::scope(|threads| {
        threads.spawn(|| {
            until_within(900, "the page has run", || {
                play_fluent_bit(node, &cluster.workspace);
                is_over.load(Relaxed)
            });
        });
        let output = cluster.shell(&(names + &blocks[1..].concat()));
        is_over.store(true, Relaxed);
        output.ok()
    });
    println!("{output}");
    let mut rest = output.as_str();
    for words in ["podhold is working.", "Terminating", "logs acknowledges", "Nothing was changed.", "uninstalled"] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in its place")).1;
    }
    assert_eq!(cluster.held_pods(), 0);
}
