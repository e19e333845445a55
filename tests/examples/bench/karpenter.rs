//! Lives of a node under the real Karpenter: it runs two Jobs in a row, and goes as soon as it is empty.

use std::{collections::BTreeSet, path::PathBuf, process::Command, sync::Mutex};

use harness::shipper::install_fluent_bit;
use harness::workload::LINES_EACH;
use harness::{
    Backend, Http, NODE, NODE_ADDRESS, Process, TestEnv, Value, in_parallel, json, metrics, now,
    pods, seconds_of, until, until_within,
};

use crate::lines;
use crate::measure::show;

const LIVES: usize = 20;
const LINES_OF_LIFE: usize = 2 * LINES_EACH;
const CLUSTERS_AT_ONCE: usize = 3;
const GROUP: &str = "/apis/karpenter.sh/v1";

struct Life {
    lines: usize,
    repeats: usize,
    kept_seconds: f64,
    /// From the last Job's end to the node's.
    outlived_job_by: f64,
    /// From the arrival of the last line to the node's end.
    outlived_lines_by: Option<f64>,
}

fn source() -> Option<PathBuf> {
    std::env::var_os("PODHOLD_TEST_KARPENTER").map(Into::into)
}

pub fn run() {
    if source().is_none() {
        println!("not run: it needs PODHOLD_TEST_KARPENTER");
        return;
    }
    if !lines::can_run() {
        return;
    }
    for (has_podhold, what) in [(true, "with podhold"), (false, "without podhold")] {
        let lives = Mutex::new(vec![]);
        in_parallel(LIVES, CLUSTERS_AT_ONCE, |number| {
            // A cluster takes its thread into its network for good.
            let life = std::thread::spawn(move || live(number, has_podhold));
            let life = life.join().unwrap();
            lives.lock().unwrap().push(life);
        });
        report(what, &lives.into_inner().unwrap());
    }
}

fn report(what: &str, lives: &[Life]) {
    let sum = |figure: fn(&Life) -> usize| lives.iter().map(figure).sum::<usize>();
    show(
        &format!("of {} lines, {what}", LIVES * LINES_OF_LIFE),
        format!(
            "{} arrived, {} twice",
            sum(|life| life.lines),
            sum(|life| life.repeats)
        ),
    );
    let spread = |figure: fn(&Life) -> Option<f64>| {
        let mut seconds: Vec<_> = lives.iter().filter_map(figure).collect();
        seconds.sort_by(f64::total_cmp);
        match seconds.last() {
            Some(most) => format!(
                "median {:.0} s, most {most:.0} s",
                seconds[(seconds.len() - 1) / 2]
            ),
            None => "none".into(),
        }
    };
    show(
        "  kept by the agent",
        spread(|life| Some(life.kept_seconds)),
    );
    show(
        "  from the last Job's end to the node's",
        spread(|life| Some(life.outlived_job_by)),
    );
    show(
        "  from the last line's arrival to the node's end",
        spread(|life| life.outlived_lines_by),
    );
}

fn live(number: usize, has_podhold: bool) -> Life {
    let env = TestEnv::with_node();
    let node = format!("/api/v1/nodes/{NODE}");
    // The node registers anew once its pods wait for it. So the first Job, the agent and the shipper start together.
    env.api.delete(&node).ok();
    create_node_pool(&env);
    let backend = install_fluent_bit(&env.cluster);
    if has_podhold {
        install_podhold(&env);
    }
    // Each life is the same with and without podhold. A quarter of the Jobs take under 4 s.
    let mut random = fastrand::Rng::with_seed(number as u64);
    let mut run_job = |name: &str| {
        let seconds = 60.0 * random.f64().powi(2);
        env.create_job(name, json!({}), job(name, seconds))
    };
    let first = run_job("first");
    env.cluster.node.as_ref().unwrap().restart_kubelet();
    until("the node has registered", || {
        env.api.get(&node).status == 200
    });
    let mut karpenter = start_karpenter(&env);

    env.wait_for_phase(&first, "Succeeded");
    let last = run_job("last");

    let mut ended_at = None;
    let mut arrived_at = None;
    until_within(400, "Karpenter has removed the node", || {
        karpenter.assert_running();
        ended_at = ended_at.or_else(|| end_of(&env.get(&last)));
        if arrived_at.is_none() && distinct_lines(&backend) == LINES_OF_LIFE {
            arrived_at = Some(now());
        }
        env.api.get(&node).status == 404
    });
    let removed_at = now();
    let probes = Http::new(format!("http://{NODE_ADDRESS}:9741"));
    let lines = distinct_lines(&backend);
    let life = Life {
        lines,
        repeats: backend.records("line:").len() - lines,
        kept_seconds: match has_podhold {
            true => metrics::sum(&probes, "node_kept_seconds_total"),
            false => 0.0,
        },
        outlived_job_by: removed_at - ended_at.expect("the Job ends before its node"),
        outlived_lines_by: arrived_at.map(|arrived_at| removed_at - arrived_at),
    };
    println!(
        "life {number}: {lines} lines, {} twice, kept for {} s",
        life.repeats, life.kept_seconds
    );
    if has_podhold && lines < LINES_OF_LIFE {
        // With the node gone, the API server can't give the agent's log.
        let mut shell = env.cluster.node.as_ref().unwrap().command("sh");
        shell.args(["-c", "cat /var/log/pods/podhold_podhold-agent-*/*/*.log"]);
        shell.status().unwrap();
    }
    life
}

/// Prints its first line at its start, and its last at its end.
fn job(name: &str, seconds: f64) -> Value {
    let pause = seconds / (LINES_EACH - 1) as f64;
    pods::running(&format!(
        "echo line:{name}:1; for n in $(seq 2 {LINES_EACH}); do sleep {pause:.2}; echo line:{name}:$n; done"
    ))
}

fn end_of(pod: &Value) -> Option<f64> {
    let finished = &pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"];
    finished.is_string().then(|| seconds_of(finished))
}

fn distinct_lines(backend: &Backend) -> usize {
    let records = backend.records("line:");
    let lines = records.iter().filter_map(|record| record["log"].as_str());
    lines.collect::<BTreeSet<_>>().len()
}

/// The sweeper would run on another node. Here it would keep this one from being empty.
fn install_podhold(env: &TestEnv) {
    env.cluster.load_podhold_image();
    let chart = harness::repository().join("daemonset/chart");
    let script = format!(
        "helm install podhold {} --namespace podhold --create-namespace --no-hooks \
           --set image.repository=localhost/podhold,image.pullPolicy=Never
         kubectl --namespace podhold delete deployment podhold-sweeper",
        chart.display()
    );
    env.cluster.shell(&script).ok();
}

fn class() -> Value {
    json!({"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"})
}

fn requirements() -> Value {
    json!([{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}])
}

fn create_node_pool(env: &TestEnv) {
    for folder in ["pkg/apis/crds", "kwok/apis/crds"] {
        let crds = source().unwrap().join(folder);
        env.kubectl(&["create", "--filename", crds.to_str().unwrap()])
            .ok();
    }
    env.wait_for_crds();
    let named = json!({"metadata": {"name": "default"}});
    let kind = json!({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass"});
    let classes = "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses";
    env.api
        .post(classes, &pods::merge(named.clone(), kind))
        .ok();
    let spec = json!({
        "template": {"spec": {"nodeClassRef": class(), "requirements": requirements()}},
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"},
        // It may make no nodes of its own, since no kubelet would run them.
        "limits": {"cpu": "0"},
    });
    let pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "spec": spec});
    env.api
        .post(&format!("{GROUP}/nodepools"), &pods::merge(named, pool))
        .ok();
}

/// Makes the real node look like one that Karpenter has launched. Its ports are in the cluster's own network.
fn start_karpenter(env: &TestEnv) -> Process {
    let labels = json!({
        "karpenter.sh/nodepool": "default",
        "karpenter.sh/capacity-type": "spot",
        "karpenter.kwok.sh/kwoknodeclass": "default",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "c-1x-amd64-linux",
        "topology.kubernetes.io/zone": "test-zone-a",
    });
    let provider_id = format!("kwok://{NODE}");
    let node = json!({"metadata": {"labels": labels}, "spec": {"providerID": provider_id}});
    env.api.merge(&format!("/api/v1/nodes/{NODE}"), &node).ok();
    let claim = json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": NODE, "labels": labels},
        "spec": {"nodeClassRef": class(), "requirements": requirements()},
    });
    env.api.post(&format!("{GROUP}/nodeclaims"), &claim).ok();
    let launched = json!({
        "type": "Launched", "status": "True", "reason": "Launched", "message": "",
        "lastTransitionTime": harness::timestamp(now()),
    });
    let status = json!({"status": {"providerID": provider_id, "conditions": [launched]}});
    env.api
        .merge(&format!("{GROUP}/nodeclaims/{NODE}/status"), &status)
        .ok();

    let mut command = Command::new(source().unwrap().join("karpenter"));
    command.env_clear().arg("--disable-leader-election");
    command.env("KUBECONFIG", env.cluster.kubeconfig("admin"));
    env.cluster.workspace.spawn("karpenter", &mut command)
}
