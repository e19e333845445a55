//! With the real Fluent Bit on a real node: the lines that podhold saves, and what it costs the shipper.

use std::{thread::sleep, time::Duration};

use harness::{
    Backend, Daemon, NODE_ADDRESS, TestEnv,
    fluent::{Setup, Shipper, TOKEN},
    has_root, in_parallel, pods, snippet, until, until_within,
    workload::Workload,
    yaml,
};

use crate::measure::{cpu_seconds, show};

fn can_run() -> bool {
    let can = has_root() && std::env::var_os("PODHOLD_TEST_FLUENT_BIT").is_some();
    if !can {
        println!("not run: it needs root and PODHOLD_TEST_FLUENT_BIT");
    }
    can
}

/// With the configuration that docs/shippers.md gives under this heading.
fn agent(env: &TestEnv, heading: &str) -> Daemon {
    let token = env.cluster.workspace.write("token", TOKEN);
    let config = yaml(&snippet("docs/shippers.md", heading, 0))["config"].to_string();
    let config = config.replace("/etc/podhold/tokens/shipper", token.to_str().unwrap());
    env.unstarted_agent(&config).env("PODHOLD_LISTEN", format!("{NODE_ADDRESS}:9740")).start()
}

pub fn lines_saved() {
    if !can_run() {
        return;
    }
    let (first, backend) = (TestEnv::with_node(), Backend::start());
    let _fluent_bit = Shipper::fluent_bit(&first.cluster, &backend, Setup::Checkpoint, "");
    for has_podhold in [false, true] {
        let env = TestEnv::on(&first.cluster);
        let _agent = has_podhold.then(|| agent(&env, "Checkpoints"));
        let workload = Workload::new(&env, false);
        in_parallel(100, 3, |number| workload.run_pod(number));
        workload.wait_until_gone();
        // Without a hold, a finished pod's log can outlast the pod, until the next scan finds it.
        sleep(Duration::from_secs(if has_podhold { 3 } else { 63 }));
        let what = if has_podhold { "with podhold" } else { "without podhold" };
        show(&format!("of {} lines, {what}", workload.perfect().arrived), format!("{:?}", workload.tally(&backend)));
    }
}

/// One Fluent Bit process, while podhold comes and goes in turns.
pub fn cpu() {
    const PODS: usize = 20;
    /// Few enough that the test node does not rotate a log, which could lose lines.
    const LINES: usize = 5000;
    if !can_run() {
        return;
    }
    let (first, backend) = (TestEnv::with_node(), Backend::start());
    let fluent_bit = Shipper::fluent_bit(&first.cluster, &backend, Setup::Checkpoint, "Refresh_Interval 1");
    // Fluent Bit copies a pod's annotations into each record, so any hold costs it a little.
    let arms = ["no podhold", "a hold with no consumer", "a checkpoint consumer"];
    let mut seconds = [vec![], vec![], vec![]];
    for arm in [0, 1, 2, 2, 1, 0].repeat(3) {
        let env = TestEnv::on(&first.cluster);
        let agent = match arm {
            0 => None,
            1 => Some(env.agent("hold: [{delay: 5s}]")),
            _ => Some(agent(&env, "Checkpoints")),
        };
        let (lines, cpu) = (backend.line_count(), cpu_seconds(fluent_bit.process.id()));
        let script = format!("for n in $(seq 10); do seq {}; sleep 0.5; done", LINES / 10);
        let names: Vec<_> = (0..PODS).map(|number| format!("pod-{number}")).collect();
        names.iter().for_each(|name| drop(env.create(name, pods::merge(pods::running(&script), pods::of_workflow()))));
        until_within(180, "every line has arrived", || backend.line_count() >= lines + PODS * LINES);
        seconds[arm].push(cpu_seconds(fluent_bit.process.id()) - cpu);
        agent.inspect(|agent| agent.wait_for_metric("releases_total", PODS));
        names.iter().for_each(|name| env.delete(name));
        until("the pods have gone", || env.api.items(&env.collection("pods")).is_empty());
    }
    for (arm, turns) in arms.iter().zip(&seconds) {
        let ratio = seconds[2].iter().sum::<f64>() / turns.iter().sum::<f64>();
        show(
            &format!("Fluent Bit's CPU seconds with {arm}"),
            format!("{turns:.2?}; a checkpoint takes {ratio:.2} times that"),
        );
    }
}
