//! What keeping logs costs the agent, beside a tailer that opens each file five times a second.

use std::{
    fs,
    io::{Read, Write},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::sleep,
    time::Duration,
};

use harness::{TestEnv, Workspace, in_parallel, json, now, pods, shipper::shipper_pod, until};

use crate::measure::{batch_pod, cpu_seconds, peak_mib, show};

const CONFIG: &str = "hold: [{match: {labelSelector: '!shipper'}, waitFor: [log-shippers]}]";
const MEASURED_FOR: Duration = Duration::from_secs(60);

pub fn run() {
    for count in [110, 1100] {
        measure(count);
    }
    for count in [0, 1000, 10_000] {
        measure_kept(count);
    }
}

/// The logs of pods that have gone, on a node with no shipper.
fn measure_kept(count: usize) {
    let env = TestEnv::alone();
    let files = Workspace::default();
    fs::create_dir(files.path("pods")).unwrap();
    for number in 0..count {
        let path = format!("podhold/team-a_train-{number}_{number:036x}/main/0.0.kept");
        files.write(&path, "2026-01-01T00:00:00Z stdout F hello\n");
    }
    let mut agent = env
        .unstarted_agent(CONFIG)
        .env("PODHOLD_LOG_ROOT", files.folder())
        .start();
    let process = agent.process().id();
    agent.wait_for_metric("kept_log_bytes", 36 * count);
    sleep(Duration::from_secs(5));
    show(
        &format!("agent that keeps {count} logs of pods that have gone"),
        usage_of(process),
    );
}

fn usage_of(process: u32) -> String {
    let started = now();
    let cpu = cpu_seconds(process);
    sleep(MEASURED_FOR);
    let share = (cpu_seconds(process) - cpu) / (now() - started);
    format!(
        "{:.1} MiB, {:.2}% of a core",
        peak_mib(process),
        100.0 * share
    )
}

/// As the OpenTelemetry Collector does: it opens every log, reads its start if it has one, and closes it.
fn poll(root: &Path) {
    let list = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    for path in list(&root.join("pods"))
        .flat_map(|pod| list(&pod))
        .flat_map(|container| list(&container))
    {
        _ = fs::File::open(path).and_then(|mut file| file.read(&mut [0; 1000]));
    }
}

fn measure(count: usize) {
    let env = TestEnv::alone();
    let files = Workspace::default();
    env.create(
        "shipper",
        pods::merge(
            shipper_pod(),
            json!({"metadata": {"labels": {"shipper": ""}}}),
        ),
    );
    let log_of = |number: usize| {
        let name = format!("pod-{number}");
        format!(
            "pods/{}_{name}_{}/main/0.log",
            env.namespace,
            pods::uid(&env.get(&name))
        )
    };
    in_parallel(count, 4, |number| {
        let name = format!("pod-{number}");
        let mut status = pods::started();
        env.create(&name, batch_pod(&env.node, &[]));
        status["containerStatuses"][0]["containerID"] =
            json!(format!("containerd://{number:064x}"));
        env.set_status(&name, status);
    });
    // Open for writing, as the runtime has them.
    let open = |number| {
        fs::File::options()
            .append(true)
            .open(files.write(&log_of(number), ""))
            .unwrap()
    };
    let logs: Vec<_> = (0..count).map(open).collect();
    let mut agent = env
        .unstarted_agent(CONFIG)
        .env("PODHOLD_LOG_ROOT", files.folder())
        .start();
    let process = agent.process().id();
    let is_over = AtomicBool::new(false);
    let every = |period: Duration, work: &dyn Fn()| {
        while !is_over.load(Relaxed) {
            let started = now();
            work();
            sleep(period.saturating_sub(Duration::from_secs_f64(now() - started)));
        }
    };
    let print = || {
        for mut log in &logs {
            log.write_all(b"2026-01-01T00:00:00Z stdout F hello\n")
                .unwrap()
        }
    };
    std::thread::scope(|threads| {
        threads.spawn(|| every(Duration::from_millis(200), &|| poll(files.folder())));
        threads.spawn(|| every(Duration::from_secs(1), &print));
        agent.wait_for_metric("holds_total", count);
        // Its other entry is the node's note.
        until("each log is kept", || {
            fs::read_dir(files.path("podhold")).is_ok_and(|kept| kept.count() == count + 1)
        });
        sleep(Duration::from_secs(5));
        show(
            &format!("agent that keeps the logs of {count} running pods"),
            usage_of(process),
        );
        is_over.store(true, Relaxed);
    });
}
