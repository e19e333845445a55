//! Acknowledging from a shipper's checkpoint, which the test writes as the shipper would.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use harness::log_root::{LogRoot, texts};
use harness::{Daemon, json, now, pods, shipper::TAIL_TABLE, until};
use rusqlite::Connection;

fn agent(root: &LogRoot, checkpoint: &str, rule: &str) -> Daemon {
    let config = format!(
        "consumers: {{logs: {{checkpoint: {{{checkpoint}}}}}}}\nhold: [{{waitFor: [logs], {rule}}}]"
    );
    let folder = root.files.folder();
    root.env
        .unstarted_agent(&config)
        .env("PODHOLD_LOG_ROOT", folder)
        .env("PODHOLD_HOST_ROOT", folder)
        .start()
}

const POS_FILE: &str = "format: fluentd, path: /state/pos, settle: 0s";
const KEEP: &str = "ackTimeout: 9m";

/// Replaces the pos_file with these links, each with the file that it leads to and the bytes left unread.
fn save(root: &LogRoot, entries: &[(&Path, &Path, u64)]) {
    let line = |(link, file, unread): &(&Path, &Path, u64)| {
        let file = fs::metadata(file).unwrap();
        format!(
            "{}\t{:016x}\t{:016x}\n",
            link.display(),
            file.len() - unread,
            file.ino()
        )
    };
    root.files
        .write("state/pos", entries.iter().map(line).collect::<String>());
}

fn fluent_bit_database(root: &LogRoot, name: &str, pragmas: &str) -> Connection {
    let database = Connection::open(root.files.write(&format!("state/{name}"), "")).unwrap();
    database.busy_timeout(std::time::Duration::ZERO).unwrap();
    database
        .execute_batch(&format!(
            "PRAGMA synchronous=OFF; PRAGMA {pragmas}; {TAIL_TABLE}"
        ))
        .unwrap();
    database
}

#[test]
fn a_pod_whose_log_the_shipper_has_read_costs_two_writes() {
    let root = LogRoot::new();
    let _agent = agent(&root, POS_FILE, KEEP);
    root.env.create_held("job", json!({}));
    let log = root.log("job", "main", 0);
    root.print(&log, "stdout F", "hello");
    save(&root, &[(&root.link("job", &log), &log.path, 0)]);
    root.env.set_status("job", log.pod_succeeded());
    assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
    root.env.wait_until_idle();
    assert_eq!(root.env.writes(), ["patch pods job"; 2]);
}

#[test]
fn in_every_mode_of_the_database_a_pod_is_released_after_it_has_settled_and_no_update_fails() {
    for pragmas in [
        "journal_mode=WAL",
        "locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL",
        "journal_mode=DELETE",
    ] {
        let root = LogRoot::new();
        let _agent = agent(
            &root,
            "format: fluent-bit, path: /state/flb*.db, settle: 1s",
            "ackTimeout: 9m",
        );
        let database = fluent_bit_database(&root, "flb_kube.db", pragmas);
        root.env.create_held("job", json!({}));
        let log = root.log("job", "main", 0);
        root.print(&log, "stdout P", "no newline");
        let file = fs::metadata(&log.path).unwrap();
        let row = (
            root.link("job", &log).display().to_string(),
            file.ino() as i64,
        );
        database
            .execute(
                "INSERT INTO in_tail_files VALUES (1, ?, 0, ?), (2, 'other', 0, 0)",
                row,
            )
            .unwrap();
        root.env.set_status("job", log.pod_succeeded());

        // As fast as it can, and with no patience for a lock, like Fluent Bit.
        let write_for = |seconds: f64| {
            let end = now() + seconds;
            while now() < end {
                database
                    .execute(
                        "UPDATE in_tail_files SET offset = offset + 1 WHERE id = 2",
                        (),
                    )
                    .unwrap();
            }
        };
        write_for(1.5);
        assert!(pods::is_held(&root.env.get("job")), "{pragmas}");
        let completed = now();
        database
            .execute(
                "UPDATE in_tail_files SET offset = ? WHERE id = 1",
                [file.len() as i64],
            )
            .unwrap();
        assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
        assert!(
            root.env.last_write_time("job") >= completed + 1.0,
            "it did not settle"
        );
    }
}

#[test]
fn every_run_must_be_read_to_its_end_under_its_own_name() {
    let root = LogRoot::new();
    let env = &root.env;
    let mut agent = agent(&root, POS_FILE, "ackTimeout: 9m");
    let containers = ["main", "reused", "quiet"].map(|name| pods::container(name, "true"));
    env.create_held("job", json!({"spec": {"containers": containers}}));
    // A run's log is whole before the next run's exists. One that is empty then has been read.
    let [crashed, main, reused] = [("main", 0), ("main", 1), ("reused", 0)].map(|(name, run)| {
        let log = root.log("job", name, run);
        root.print(&log, "stdout F", "hello");
        log
    });
    let quiet = root.log("job", "quiet", 0);
    let links = [&crashed, &main, &reused].map(|log| root.link("job", log));
    let stale_name = Path::new("/var/log/containers/gone_ns_reused-0123.log");
    save(
        &root,
        &[
            (&links[0], &crashed.path, 1),
            (&links[1], &main.path, 0),
            (stale_name, &reused.path, 0),
        ],
    );
    env.set_status(
        "job",
        json!({"phase": "Failed", "containerStatuses": [main.ended_after(&crashed), reused.ended(), quiet.ended()]}),
    );

    harness::until("it has its note", || !env.wait_reasons("job").is_null());
    let status = env.podhold(&["status", "-n", &env.namespace, "job"]).ok();
    for cause in [
        "logs is behind",
        "main: logs has not read its log to the end",
        "reused: the checkpoint of logs has no entry",
    ] {
        assert!(
            status.contains(cause) && !status.contains("quiet"),
            "{status}"
        );
    }
    agent.restart();
    save(
        &root,
        &[
            (&links[0], &crashed.path, 0),
            (&links[1], &main.path, 0),
            (&links[2], &reused.path, 0),
        ],
    );
    assert_eq!(env.wait_for_release("job")["outcome"], "acked");
}

#[test]
fn an_unreadable_checkpoint_is_named_once() {
    let root = LogRoot::new();
    let env = &root.env;
    let agent = agent(&root, POS_FILE, "ackTimeout: 6s");
    root.files.write("state/pos", "{\"another\": \"format\"}\n");
    let logs = ["one", "two"].map(|name| {
        env.create_held(name, json!({}));
        let log = root.log(name, "main", 0);
        root.print(&log, "stdout F", name);
        (name, log)
    });
    for (name, log) in &logs {
        env.set_status(name, log.pod_succeeded());
    }
    let cause = "the checkpoint of logs cannot be read: /state/pos: it is not a Fluentd pos_file";
    for (name, _) in &logs {
        let message = env.wait_for_event(name, "HoldExpired");
        assert!(
            message.contains(cause) && !message.contains("container main"),
            "{message}"
        );
        assert!(
            env.podhold(&["status", "-n", &env.namespace, name])
                .ok()
                .contains(cause)
        );
    }
    agent.wait_for_log("cannot read the checkpoint", 1);
    assert!(
        agent
            .probes
            .get("/metrics")
            .text
            .contains("podhold_checkpoint_readable{consumer=\"logs\"} 0")
    );
}

#[test]
fn a_removed_log_is_offered_only_once_the_shipper_has_let_go_and_only_its_unread_part() {
    let root = LogRoot::new();
    let env = &root.env;
    let mut agent = agent(&root, POS_FILE, KEEP);
    let [(paused, _), (unseen, _)] = ["paused", "unseen"].map(|name| root.kept_pod(name));
    let read = fs::metadata(&paused.path).unwrap().len();
    root.print(&paused, "stdout F", "last words");
    let link = root.link("paused", &paused);
    let unseen_link = root.link("unseen", &unseen);
    save(
        &root,
        &[(
            &link,
            &paused.path,
            fs::metadata(&paused.path).unwrap().len() - read,
        )],
    );
    let held_open = fs::File::open(&paused.path).unwrap();
    for (name, log) in [("paused", &paused), ("unseen", &unseen)] {
        root.remove_pod_folder(log);
        env.set_status(name, log.pod_succeeded());
    }
    assert_eq!(
        until("the unseen log is offered", || texts(&unseen_link)),
        ["unseen"]
    );
    assert!(!link.exists(), "the shipper still has it open");

    // Both restart, so only podhold's state still has the offset.
    agent.kill();
    drop(held_open);
    save(&root, &[]);
    agent.restart();
    assert_eq!(
        until("the rest is offered", || texts(&link)),
        ["last words"]
    );
    save(&root, &[(&link, &link, 0), (&unseen_link, &unseen_link, 0)]);
    for name in ["paused", "unseen"] {
        assert_eq!(env.wait_for_release(name)["outcome"], "acked");
    }
    until("the offers have gone", || {
        root.own_links("_main-").is_empty()
    });
}

#[test]
fn a_file_that_was_rotated_before_the_shipper_came_is_offered_beside_the_live_one() {
    let root = LogRoot::new();
    let _agent = agent(&root, POS_FILE, KEEP);
    let (log, _) = root.kept_pod("job");
    fs::rename(&log.path, log.path.with_extension("log.20260101-000000")).unwrap();
    root.print(&log, "stdout F", "after the rotation");
    let link = root.link("job", &log);
    save(&root, &[(&link, &log.path, 0)]);
    root.env.set_status("job", log.pod_succeeded());
    let offer = until("it is offered", || root.own_links("job_").pop());
    assert_eq!(
        (texts(&offer).unwrap(), offer.as_os_str().len()),
        (vec!["job".into()], link.as_os_str().len())
    );
    assert!(offer != link && pods::is_held(&root.env.get("job")));
    save(&root, &[(&link, &log.path, 0), (&offer, &offer, 0)]);
    assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
}

#[test]
fn a_removed_log_that_fluent_bit_finishes_and_forgets_at_once_is_not_offered() {
    let root = LogRoot::new();
    let agent = agent(
        &root,
        "format: fluent-bit, path: /state/flb.db, settle: 0s",
        KEEP,
    );
    let database = fluent_bit_database(&root, "flb.db", "journal_mode=WAL");
    let (log, _) = root.kept_pod("job");
    let file = fs::metadata(&log.path).unwrap();
    let row = (
        root.link("job", &log).display().to_string(),
        file.len() as i64,
        file.ino() as i64,
    );
    database
        .execute("INSERT INTO in_tail_files VALUES (1, ?, ?, ?)", row)
        .unwrap();
    database.execute("DELETE FROM in_tail_files", ()).unwrap();
    root.remove_pod_folder(&log);
    root.env.set_status("job", log.pod_succeeded());
    assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
    assert_eq!(agent.metric("kept_logs_total"), 0.0);
}

#[test]
fn check_config_notes_a_settle_that_outlasts_the_hold() {
    let files = harness::Workspace::default();
    for (settle, has_note) in [("2m", true), ("5s", false)] {
        let consumers = format!(
            "consumers: {{logs: {{checkpoint: {{format: fluentd, path: /a/b, settle: {settle}}}}}}}"
        );
        let file = files.write(
            "config",
            format!("{consumers}\nhold: [{{waitFor: [logs]}}]"),
        );
        let output = harness::run(harness::podhold(&file).arg("check-config").arg(&file)).ok();
        assert_eq!(
            output.contains("will expire before consumer logs has settled"),
            has_note,
            "{output}"
        );
    }
}
