//! What 100 agents cost one API server: starting together, through its restart, and idle.

use std::{collections::BTreeMap, time::Instant};

use harness::{Daemon, TestEnv, in_parallel, until_within};

use crate::measure::{CONCURRENCY, WAIT_FOR_A, batch_pod, cpu_seconds, show};

const AGENTS: usize = 100;
const PODS_EACH: usize = 30;
const IDLE_SECONDS: u64 = 30;

pub fn run() {
    let env = TestEnv::alone();
    let cluster = &env.cluster;
    in_parallel(AGENTS * PODS_EACH, CONCURRENCY, |index| {
        drop(env.create(
            &format!("pod-{index}"),
            batch_pod(&format!("node-{}", index % AGENTS), &[]),
        ))
    });
    // No pod is selected, so that what is measured is the agents' own presence.
    let config = WAIT_FOR_A.replace("{waitFor", "{match: {labelSelector: absent}, waitFor");
    let mut agents: Vec<_> = (0..AGENTS)
        .map(|index| {
            Daemon::new(
                cluster,
                &["agent", "--node", &format!("node-{index}")],
                &config,
            )
        })
        .collect();
    let phase = |name: &str, work: &mut dyn FnMut()| {
        let logged = cluster.audit().len();
        let cpu = cpu_seconds(cluster.api_server_id());
        let started = Instant::now();
        work();
        let took = started.elapsed().as_secs_f64();
        let cpu = cpu_seconds(cluster.api_server_id()) - cpu;
        let mut requests = BTreeMap::<_, usize>::new();
        for entry in cluster.audit()[logged..].iter().filter(|entry| {
            (entry["verb"] == "watch") == (entry["stage"] == "ResponseStarted")
                || entry["responseStatus"]["code"] == 429
        }) {
            *requests
                .entry(format!(
                    "{} {}",
                    entry["verb"].as_str().unwrap(),
                    entry["responseStatus"]["code"]
                ))
                .or_default() += 1;
        }
        show(
            name,
            format!("{took:.1} s; API server's CPU {cpu:.2} s; {requests:?}"),
        );
    };
    let idle = &mut || std::thread::sleep(std::time::Duration::from_secs(IDLE_SECONDS));
    let until_watching = |agents: &[Daemon], lists: f64| {
        for agent in agents {
            until_within(300, "it watches", || {
                agent.metric("watch_up") == 1.0 && agent.metric("watch_lists_total") >= lists
            });
        }
    };

    phase("idle, with no agent", idle);
    phase("100 agents start together", &mut || {
        std::thread::scope(|threads| {
            for agent in &mut agents {
                drop(threads.spawn(|| agent.launch()));
            }
        });
        until_watching(&agents, 1.0);
    });
    phase("idle, with 100 agents", idle);
    TestEnv::on(cluster);
    let count = |series| agents.iter().map(|agent| agent.metric(series)).sum::<f64>();
    let before = count("api_requests_total");
    cluster.restart_api_server();
    phase(
        "from a restarted API server being ready until all watch",
        &mut || until_watching(&agents, 2.0),
    );
    show(
        "  tries for each agent over the whole restart",
        format!(
            "{:.1}",
            (count("api_requests_total") - before) / AGENTS as f64
        ),
    );
}
