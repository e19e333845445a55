//! How soon the agent acts, and what it costs the API server.

use std::{process::Command, sync::Mutex, time::Duration};

use harness::{TestEnv, in_parallel, json, now, pods, timestamp};

use crate::measure::{
    Percentiles, Timeline, WAIT_FOR_A, bare_patch, batch_pod, paced, peak_mib, show,
};

pub fn run() {
    let env = TestEnv::alone();
    acknowledgement(&env);
    lateness(&TestEnv::on(&env.cluster));
}

fn acknowledgement(env: &TestEnv) {
    // With fewer, chance moves the ratio of the medians by several hundredths.
    const PODS: usize = 2000;
    const REST: Duration = Duration::from_millis(20);
    let agent = env.agent(WAIT_FOR_A);
    let timeline = Timeline::start(env);
    let uids = Mutex::new(vec![String::new(); PODS]);
    in_parallel(PODS, 4, |index| {
        let held = format!("held-{index}");
        let bare = format!("bare-{index}");
        let uid = env.create(&held, batch_pod(&env.node, &[]));
        uids.lock().unwrap()[index] = uid;
        env.create(&bare, batch_pod("no-agent", &["example.com/bare"]));
        timeline.wait(&held, "held");
        for name in [held, bare] {
            env.finish(&name);
            env.delete(&name);
        }
    });
    agent.wait_for_metric("waiting_pods", PODS);
    let time = |name: &str, act: &dyn Fn()| {
        // A machine that has just been idle is slower, so both kinds begin after the same rest.
        std::thread::sleep(REST);
        let started = now();
        act();
        timeline.wait(name, "gone") - started
    };
    let pair = |(index, uid): (usize, &String)| {
        let held = format!("held-{index}");
        let bare = format!("bare-{index}");
        (
            time(&held, &|| assert_eq!(agent.ack("a", uid).status, 200)),
            time(&bare, &|| bare_patch(env, &bare, "example.com/bare")),
        )
    };
    let (acked, bare): (Vec<_>, Vec<_>) = uids
        .into_inner()
        .unwrap()
        .iter()
        .enumerate()
        .map(pair)
        .unzip();
    let acked = Percentiles::of(acked);
    let bare = Percentiles::of(bare);
    show("acknowledgement to pod gone", acked.to_string());
    show("bare finalizer patch to pod gone", bare.to_string());
    show(
        "ratio of the medians",
        format!("{:.2}", acked.median / bare.median),
    );

    let own = || {
        env.cluster
            .audit()
            .into_iter()
            .filter(|entry| entry["userAgent"].as_str().unwrap().starts_with("podhold/"))
    };
    let writes = own()
        .filter(|entry| !["get", "list", "watch"].contains(&entry["verb"].as_str().unwrap()))
        .count();
    show(
        "writes for each pod",
        format!("{:.2}", writes as f64 / PODS as f64),
    );
}

fn lateness(env: &TestEnv) {
    const WAIT: f64 = 3.0;
    let timeline = Timeline::start(env);
    let measure = |kind: &str, is_deleted: bool| {
        let due = Mutex::new(Vec::new());
        paced(500, 10.0, |index| {
            let name = format!("{kind}-{index}");
            env.create(
                &name,
                pods::merge(
                    batch_pod(&env.node, &[]),
                    json!({"metadata": {"labels": {kind: ""}}}),
                ),
            );
            // kube-cleanup-operator dates the stop by this condition.
            let stopped = now().floor();
            let unready = json!([{"type": "Ready", "status": "False", "lastTransitionTime": timestamp(stopped)}]);
            env.set_status(
                &name,
                pods::merge(
                    pods::finished("Succeeded", stopped),
                    json!({"conditions": unready}),
                ),
            );
            if is_deleted {
                timeline.wait(&name, "held");
                env.delete(&name);
            }
            due.lock().unwrap().push((name, stopped + WAIT));
        });
        show(
            &format!("lateness of {kind}"),
            Percentiles::of(
                due.into_inner()
                    .unwrap()
                    .iter()
                    .map(|(name, due)| timeline.wait(name, "gone") - due),
            )
            .to_string(),
        );
    };
    let rules = format!(
        "hold: [{{match: {{labelSelector: delay}}, delay: {WAIT}}}]\nttl: [{{match: {{labelSelector: ttl}}, afterSuccess: {WAIT}}}]"
    );
    let mut agent = env.agent(&format!("{rules}\nlimits: {{removalsPerMinute: 1000}}"));
    measure("delay", true);
    measure("ttl", false);
    show(
        "  the agent's peak memory",
        format!("{:.1} MiB", peak_mib(agent.process().id())),
    );
    drop(agent);

    if let Some(program) = std::env::var_os("PODHOLD_TEST_CLEANUP_OPERATOR") {
        let workspace = &env.cluster.workspace;
        workspace.write(
            ".kube/config",
            std::fs::read(env.cluster.kubeconfig("admin")).unwrap(),
        );
        let mut operator = Command::new(program);
        operator.env_clear().env("HOME", workspace.folder()).args([
            "-run-outside-cluster",
            "-legacy-mode=false",
            "-listen-addr=127.0.0.1:0",
        ]);
        operator.args([
            format!("-namespace={}", env.namespace),
            format!("-delete-orphaned-pods-after={WAIT}s"),
        ]);
        let operator = workspace.spawn("kube-cleanup-operator", &mut operator);
        measure("kube-cleanup-operator", false);
        show(
            "  its peak memory",
            format!("{:.1} MiB", peak_mib(operator.id())),
        );
    }
}
