//! Memory and throughput with 12,000 pods on one node.

use std::{sync::Mutex, time::Instant};

use harness::{Daemon, TestEnv, in_parallel, json, until_within};

use crate::measure::{CONCURRENCY, WAIT_FOR_A, bare_patch, batch_pod, cpu_seconds, peak_mib, show};

const SIZES: [usize; 3] = [120, 1200, 12_000];
const MOST: usize = SIZES[2];
/// Bare patches remove one of these finalizers before the releases, and the other after them.
const BEFORE: &str = "example.com/before";
const AFTER: &str = "example.com/after";

fn wait_for(daemon: &Daemon, series: &str, least: usize) {
    until_within(900, series, || daemon.metric(series) >= least as f64);
}

pub fn run() {
    let first = TestEnv::alone();
    let envs = SIZES.map(|_| TestEnv::on(&first.cluster));
    let mut agents = envs.each_ref().map(|env| env.agent(WAIT_FOR_A));
    let uids = Mutex::new(Vec::new());
    for (env, count) in envs.iter().zip(SIZES) {
        uids.lock().unwrap().clear();
        in_parallel(count, CONCURRENCY, |index| {
            // The last finalizer keeps the pods, so that bare patches and releases do the same work.
            let uid = env.create(
                &format!("pod-{index}"),
                batch_pod(&env.node, &[BEFORE, AFTER, "example.com/keep"]),
            );
            env.finish(&format!("pod-{index}"));
            uids.lock().unwrap().push(uid);
        });
    }
    for (agent, count) in agents.iter().zip(SIZES) {
        wait_for(agent, "waiting_pods", count);
    }
    let big = &envs[2];
    show(
        "a pod's JSON",
        format!("{} bytes", big.get("pod-0").to_string().len()),
    );
    crate::plan::run(big);
    in_parallel(MOST, CONCURRENCY, |index| {
        assert_eq!(
            big.api.delete(&big.path(&format!("pod-{index}"))).status,
            200
        )
    });
    let mut sweeper = Daemon::new(&first.cluster, &["sweeper", "--slack=1s"], WAIT_FOR_A).start();
    wait_for(&sweeper, "api_requests_total{verb=\"get\"}", MOST);

    // A restarted API server has forgotten the versions that the watches would resume from.
    TestEnv::on(&first.cluster);
    first.cluster.restart_api_server();
    for agent in &agents {
        wait_for(agent, "watch_lists_total", 2);
    }
    wait_for(&sweeper, "watch_lists_total{watch=\"held\"}", 2);
    show(
        "sweeper's peak memory, through a relist",
        format!("{:.1} MiB", peak_mib(sweeper.process().id())),
    );
    drop(sweeper);
    for (agent, count) in agents.iter_mut().zip(SIZES) {
        let peak = peak_mib(agent.process().id());
        agent.restart();
        show(
            &format!("agent at {count} pods"),
            format!(
                "peak {peak:.1} MiB through a relist; {:.2} s of CPU to start",
                cpu_seconds(agent.process().id())
            ),
        );
    }

    releases(big, &mut agents[2], &uids.into_inner().unwrap());
}

/// The API server's heap grows with each write, and the machine's speed drifts. So bare patches are timed on both sides.
fn releases(env: &TestEnv, agent: &mut Daemon, uids: &[String]) {
    let bare_patches = |finalizer| {
        in_parallel(MOST, CONCURRENCY, |index| {
            bare_patch(env, &format!("pod-{index}"), finalizer)
        })
    };
    agent.kill();
    let bare_before = bare_patches(BEFORE);
    agent.restart();

    let hook = agent.hook.clone();
    let processes = [agent.process().id(), env.cluster.api_server_id()];
    let cpu_before = processes.map(cpu_seconds);
    let started = Instant::now();
    in_parallel(MOST / 1000, MOST / 1000, |batch| {
        let acks: Vec<_> = uids[batch * 1000..][..1000]
            .iter()
            .map(|uid| json!({"consumer": "a", "uid": uid}))
            .collect();
        hook.post("/v1/acks", &json!(acks)).ok();
    });
    wait_for(agent, "releases_total", MOST);
    let released = started.elapsed().as_secs_f64();
    let cpu_after = processes.map(cpu_seconds);
    let peak = peak_mib(agent.process().id());

    agent.kill();
    let bare_after = bare_patches(AFTER);
    let rate = |seconds: f64| MOST as f64 / seconds;
    show(
        "bare patches, before and after the releases",
        format!(
            "{:.0} and {:.0} a second",
            rate(bare_before),
            rate(bare_after)
        ),
    );
    let bare = (bare_before + bare_after) / 2.0;
    show(
        "releases, all acknowledged at once",
        format!(
            "{:.0} a second, {:.0}% of their mean",
            rate(released),
            100.0 * bare / released
        ),
    );
    show(
        "  CPU meanwhile",
        format!(
            "agent {:.1} s, API server {:.1} s",
            cpu_after[0] - cpu_before[0],
            cpu_after[1] - cpu_before[1]
        ),
    );
    show("  agent's peak memory", format!("{peak:.1} MiB"));
}
