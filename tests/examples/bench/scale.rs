//! Memory and throughput with 12,000 pods on one node.

use std::{sync::Mutex, time::Instant};

use harness::{Daemon, TestEnv, in_parallel, json, until_within};

use crate::measure::{CONCURRENCY, WAIT_FOR_A, bare_patch, batch_pod, cpu_seconds, peak_mib, show};

const SIZES: [usize; 3] = [120, 1200, 12_000];
const MOST: usize = SIZES[2];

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
            // The second finalizer keeps the pods, so that bare patches and releases do the same work.
            let uid = env.create(
                &format!("pod-{index}"),
                batch_pod(&env.node, &["example.com/bare", "example.com/keep"]),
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

    let agent = &mut agents[2];
    agent.kill();
    let bare = in_parallel(MOST, CONCURRENCY, |index| {
        bare_patch(big, &format!("pod-{index}"), "example.com/bare")
    });
    agent.restart();
    let uids = uids.into_inner().unwrap();
    let started = Instant::now();
    let hook = agent.hook.clone();
    let cpu =
        |agent: &mut Daemon| [agent.process().id(), first.cluster.api_server_id()].map(cpu_seconds);
    let before = cpu(agent);
    in_parallel(MOST / 1000, MOST / 1000, |batch| {
        let acks: Vec<_> = uids[batch * 1000..][..1000]
            .iter()
            .map(|uid| json!({"consumer": "a", "uid": uid}))
            .collect();
        hook.post("/v1/acks", &json!(acks)).ok();
    });
    wait_for(agent, "releases_total", MOST);
    let acked = started.elapsed().as_secs_f64();
    let after = cpu(agent);
    show(
        "bare patches",
        format!("{:.0} a second", MOST as f64 / bare),
    );
    show(
        "releases, all acknowledged at once",
        format!(
            "{:.0} a second, {:.0}% of that",
            MOST as f64 / acked,
            100.0 * bare / acked
        ),
    );
    show(
        "  CPU meanwhile",
        format!(
            "agent {:.1} s, API server {:.1} s",
            after[0] - before[0],
            after[1] - before[1]
        ),
    );
    show(
        "  agent's peak memory",
        format!("{:.1} MiB", peak_mib(agent.process().id())),
    );
}
