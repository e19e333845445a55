//! What a checkpoint consumer costs the agent, and how soon it releases. The benchmark plays Fluent Bit.

use std::{fs, os::unix::fs::MetadataExt, sync::Mutex};

use harness::{TestEnv, Workspace, json, now, pods, shipper::TAIL_TABLE};
use rusqlite::Connection;

use crate::measure::{
    Percentiles, Timeline, WAIT_FOR_A, batch_pod, cpu_seconds, paced, peak_mib, show,
};

const PODS: usize = 120;
const SETTLE: f64 = 1.0;

pub fn run() {
    let env = TestEnv::alone();
    let files = Workspace::default();
    let database = Connection::open(files.write("state/flb.db", "")).unwrap();
    database
        .execute_batch(&format!(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; {TAIL_TABLE}"
        ))
        .unwrap();
    let line = "2026-01-01T00:00:00Z stdout F hello\n";
    for number in 0..PODS {
        let name = format!("pod-{number}");
        let id = format!("{number:064x}");
        let uid = env.create(&name, batch_pod(&env.node, &[pods::FINALIZER]));
        let log = files.write(
            &format!("pods/{}_{name}_{uid}/main/0.log", env.namespace),
            line,
        );
        let link = format!("/var/log/containers/{name}_{}_main-{id}.log", env.namespace);
        let row = (number as i64, link, fs::metadata(log).unwrap().ino() as i64);
        database
            .execute("INSERT INTO in_tail_files VALUES (?, ?, 0, ?)", row)
            .unwrap();
        let mut status = pods::finished("Succeeded", now());
        status["containerStatuses"][0]["containerID"] = json!(format!("containerd://{id}"));
        env.set_status(&name, status);
        env.delete(&name);
    }
    // Grows the WAL to nearly the 4 MB at which SQLite starts it over, so that each read is about as slow as it gets.
    for offset in 1..=650 {
        database
            .execute(
                "UPDATE in_tail_files SET offset = ? WHERE id = 0",
                [offset % 2],
            )
            .unwrap();
    }
    show(
        "the checkpoint's WAL",
        format!(
            "{} bytes",
            fs::metadata(files.path("state/flb.db-wal")).unwrap().len()
        ),
    );

    let checkpoint = format!(
        "{{a: {{checkpoint: {{format: fluent-bit, path: /state/flb.db, settle: {SETTLE}}}}}}}"
    );
    let start = |config: &str| {
        let agent = env
            .unstarted_agent(config)
            .env("PODHOLD_LOG_ROOT", files.folder());
        let agent = agent.env("PODHOLD_HOST_ROOT", files.folder()).start();
        agent.wait_for_metric("waiting_pods", PODS);
        agent
    };
    let mut without = start(WAIT_FOR_A);
    without.wait_for_metric("api_requests_total{verb=\"patch\"}", PODS);
    show(
        "agent at 120 pods, without a checkpoint",
        format!("{:.1} MiB", peak_mib(without.process().id())),
    );
    drop(without);

    let mut agent = start(&WAIT_FOR_A.replace("{a: }", &checkpoint));
    let timeline = Timeline::start(&env);
    let database = Mutex::new(database);
    let completed = Mutex::new(Vec::new());
    let started = now();
    let cpu = cpu_seconds(agent.process().id());
    paced(PODS, 7.0, |number| {
        let row = [line.len() as i64, number as i64];
        database
            .lock()
            .unwrap()
            .execute("UPDATE in_tail_files SET offset = ? WHERE id = ?", row)
            .unwrap();
        completed
            .lock()
            .unwrap()
            .push((format!("pod-{number}"), now()));
    });
    let lateness = |(name, at): (String, f64)| timeline.wait(&name, "gone") - at - SETTLE;
    let lateness = Percentiles::of(completed.into_inner().unwrap().into_iter().map(lateness));
    let share = (cpu_seconds(agent.process().id()) - cpu) / (now() - started);
    show(
        "  with one",
        format!(
            "{:.1} MiB, {:.1}% of a core",
            peak_mib(agent.process().id()),
            100.0 * share
        ),
    );
    show(
        "checkpoint complete to pod gone, beyond settle",
        lateness.to_string(),
    );
}
