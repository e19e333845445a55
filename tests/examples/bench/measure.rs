//! What the parts of the benchmark share.

use std::{
    collections::HashMap,
    fs,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use harness::{Api, Cluster, TestEnv, Value, in_parallel, json, now, pods, until_within};

pub const WAIT_FOR_A: &str =
    "consumers: {a: }\nhold: [{waitFor: [a], ackTimeout: 1h}]\nlimits: {maxHold: 1h}\npending: []";
/// As many as the agent has in flight.
pub const CONCURRENCY: usize = 8;

pub fn show(what: &str, figure: String) {
    println!("{what:<58} {figure}");
}

/// In milliseconds.
pub struct Percentiles {
    pub least: f64,
    pub median: f64,
    pub p99: f64,
}

impl Percentiles {
    pub fn of(seconds: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = seconds
            .into_iter()
            .map(|seconds| seconds * 1000.0)
            .collect();
        sorted.sort_by(f64::total_cmp);
        let rank = |percent: usize| sorted[(sorted.len() * percent).div_ceil(100) - 1];
        Self {
            least: sorted[0],
            median: rank(50),
            p99: rank(99),
        }
    }
}

impl std::fmt::Display for Percentiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "least {:.1}, median {:.1}, p99 {:.1} ms",
            self.least, self.median, self.p99
        )
    }
}

pub fn peak_mib(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix("VmHWM:")?
                .trim()
                .strip_suffix(" kB")?
                .parse::<f64>()
                .ok()
        })
        .unwrap()
        / 1024.0
}

/// Of all its threads, in user and kernel mode.
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    stat.rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

/// Starts `work` at a steady rate, however long each takes.
pub fn paced(count: usize, per_second: f64, work: impl Fn(usize) + Sync) {
    let started = Instant::now();
    in_parallel(count, 32, |index| {
        std::thread::sleep(
            Duration::from_secs_f64(index as f64 / per_second).saturating_sub(started.elapsed()),
        );
        work(index);
    });
}

/// Removes a finalizer as the agent's own user, so that it is throttled and audited alike.
pub fn bare_patch(env: &TestEnv, name: &str, finalizer: &str) {
    let api = Api(env.api.with_token(&env.cluster.token("podhold")));
    let answer = api.patch(
        &format!("{}/status", env.path(name)),
        &json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [finalizer]}}),
    );
    assert_eq!(answer.status, 200);
}

/// About 6 KB once it has finished, spread over labels, an annotation and the spec.
pub fn batch_pod(node: &str, finalizers: &[&str]) -> Value {
    let labels: HashMap<_, _> = (0..8)
        .map(|number| {
            (
                format!("workflows.example.com/label-{number}"),
                "some-workflow-1234567890",
            )
        })
        .collect();
    let container = pods::merge(
        pods::container("main", "true"),
        json!({"env": [{"name": "TEMPLATE", "value": "x".repeat(1200)}]}),
    );
    json!({
        "metadata": {"labels": labels, "annotations": {"workflows.example.com/outputs": "y".repeat(1200)}, "finalizers": finalizers},
        "spec": {"nodeName": node, "containers": [container]},
    })
}

/// When a watch first showed each pod created, held and gone.
#[derive(Clone, Default)]
pub struct Timeline(Arc<Mutex<HashMap<(String, &'static str), f64>>>);

impl Timeline {
    pub fn start(env: &TestEnv) -> Self {
        let timeline = Self::default();
        let events = env.api.watch(&format!(
            "{}?watch=1&resourceVersion=0",
            env.collection("pods")
        ));
        let times = timeline.0.clone();
        std::thread::spawn(move || {
            for event in events {
                let at = now();
                let pod = &event["object"];
                let name = pod["metadata"]["name"].as_str().unwrap();
                let facts = [
                    ("created", true),
                    ("held", pods::is_held(pod)),
                    ("gone", event["type"] == "DELETED"),
                ];
                for (what, _) in facts.into_iter().filter(|(_, is_so)| *is_so) {
                    times
                        .lock()
                        .unwrap()
                        .entry((name.into(), what))
                        .or_insert(at);
                }
            }
        });
        timeline
    }

    pub fn get(&self, name: &str, what: &'static str) -> Option<f64> {
        self.0.lock().unwrap().get(&(name.into(), what)).copied()
    }

    pub fn wait(&self, name: &str, what: &'static str) -> f64 {
        until_within(300, &format!("{name} is {what}"), || self.get(name, what))
    }
}

/// Runs `work`, and says how busy the machine was meanwhile, and with what.
pub fn cpu_use(cluster: &Cluster, agent: u32, work: impl FnOnce()) -> String {
    let read = || {
        let stat = fs::read_to_string("/proc/stat").unwrap();
        let ticks: Vec<f64> = stat
            .split_whitespace()
            .skip(1)
            .take(8)
            .map(|ticks| ticks.parse().unwrap())
            .collect();
        let all = ticks.iter().sum::<f64>() / 100.0;
        let idle = (ticks[3] + ticks[4]) / 100.0;
        let [api_server, etcd, agent] =
            [cluster.api_server_id(), cluster.etcd_id(), agent].map(cpu_seconds);
        [all, all - idle, api_server, etcd, agent]
    };
    let before = read();
    work();
    let after = read();
    let [busy, api_server, etcd, agent] =
        [1, 2, 3, 4].map(|at| 100.0 * (after[at] - before[at]) / (after[0] - before[0]));
    format!(
        "{busy:.0}% of all cores: API server {api_server:.0}%, etcd {etcd:.0}%, agent {agent:.1}%"
    )
}
