//! What podhold costs the real Fluent Bit.
//!
//! A machine's speed drifts by more than that cost. So two Fluent Bits do the same work at the same time, only one of
//! them for held pods, and they swap places after each turn.

use std::fs;

use harness::{TestEnv, Value, json, pods, shipper::Shipper, until, until_within};

use crate::{
    lines::{CONFIG, can_run},
    measure::{cpu_seconds, show},
};

const SIDES: [&str; 2] = ["a", "b"];
const GATES: &str = "/run/gates";
/// One turn's ratio varies by about 5%, and the result has to show a cost of 2%.
const TURNS: usize = 60;
const PODS: usize = 20;
/// Few enough that the test node does not rotate a log, which could lose lines.
const LINES: usize = 5000;

/// It tails only that side's pods, and has a database and a port of its own.
fn start(env: &TestEnv, side: usize) -> Shipper {
    let changes = [
        (
            "containers/*.log",
            &format!("containers/{}-*_{}_*.log", SIDES[side], env.namespace)[..],
        ),
        ("HTTP_Port 2020", &format!("HTTP_Port {}", 2020 + side)),
    ];
    let tail = format!(
        "DB /var/log/{}-{}.db\nRefresh_Interval 1",
        env.namespace, SIDES[side]
    );
    Shipper::fluent_bit(&env.cluster, &tail, &changes)
}

/// The pods have no labels or annotations, so that any cost of podhold's is as large a share as it can be.
pub fn run() {
    if !can_run() {
        return;
    }
    let env = &TestEnv::with_node();
    let shippers = [0, 1].map(|side| start(env, side));
    let turns: Vec<_> = (0..TURNS)
        .map(|number| turn(env, &shippers, number))
        .collect();
    let total = |of: fn(&[(f64, usize); 2]) -> f64| turns.iter().map(of).sum::<f64>();
    let held = total(|turn| turn[0].0);
    let other = total(|turn| turn[1].0);
    let ratios: Vec<_> = turns.iter().map(|[held, other]| held.0 / other.0).collect();
    let ratio = held / other;
    let error = (ratios
        .iter()
        .map(|turn| (turn - ratio).powi(2))
        .sum::<f64>()
        / (TURNS * (TURNS - 1)) as f64)
        .sqrt();
    show(
        "Fluent Bit's CPU",
        format!(
            "{held:.2} s against {other:.2} s: {ratio:.3} times, with a standard error of {error:.3}"
        ),
    );
    let [held, other] = [
        total(|turn| turn[0].1 as f64),
        total(|turn| turn[1].1 as f64),
    ]
    .map(|bytes| bytes / (TURNS * PODS * LINES) as f64);
    show(
        "  bytes in a record",
        format!("{held:.0} against {other:.0}"),
    );
}

/// A pod that prints its lines over five seconds, once the file `gate` is on the node.
fn printing_after(gate: &str) -> Value {
    let script = format!(
        "until [ -e /gates/{gate} ]; do sleep 0.5; done; for n in $(seq 10); do seq {}; sleep 0.5; done",
        LINES / 10
    );
    let mount = json!({"volumeMounts": [{"name": "gates", "mountPath": "/gates"}]});
    let volume = json!({"name": "gates", "hostPath": {"path": GATES, "type": "DirectoryOrCreate"}});
    json!({"spec": {"containers": [pods::merge(pods::container("main", &script), mount)], "volumes": [volume]}})
}

/// The CPU seconds and the bytes shipped: first of the held side, then of the other.
fn turn(env: &TestEnv, shippers: &[Shipper; 2], number: usize) -> [(f64, usize); 2] {
    let sides = [number % 2, 1 - number % 2];
    let agent = env.agent(CONFIG);
    let gate = format!("{}-{number}", env.namespace);
    let names: Vec<_> = (0..2 * PODS)
        .map(|pod| format!("{}-{number}-{pod}", SIDES[pod % 2]))
        .collect();
    for (pod, name) in names.iter().enumerate() {
        let owner = if pod % 2 == sides[0] {
            pods::of_workflow()
        } else {
            json!({})
        };
        env.create(name, pods::merge(printing_after(&gate), owner));
    }
    // A record's size depends on how much of its pod's status was there at the look-up.
    for name in &names {
        env.wait_for_phase(name, "Running");
    }
    let cpu = || sides.map(|side| cpu_seconds(shippers[side].process().id()));
    let before = cpu();
    fs::write(
        env.cluster
            .node
            .as_ref()
            .unwrap()
            .path(&format!("{GATES}/{gate}")),
        "",
    )
    .unwrap();
    until_within(180, "every line has arrived", || {
        shippers
            .iter()
            .all(|shipper| shipper.backend.line_count() == PODS * LINES)
    });
    // The agent reads the checkpoint until it releases, so that time counts too.
    agent.wait_for_metric("releases_total{outcome=\"acked\"}", PODS);
    let after = cpu();
    let bytes = sides.map(|side| shippers[side].backend.clear());
    for name in &names {
        env.delete(name);
    }
    until("the pods have gone", || {
        env.api.items(&env.collection("pods")).is_empty()
    });
    [0, 1].map(|index| (after[index] - before[index], bytes[index]))
}
