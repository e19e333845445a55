//! `podhold logs` on a real node: a large log against `kubectl logs`, and a list over many agents.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use harness::{
    TestEnv, Value, in_parallel, json, podhold, run as run_command, until, until_within,
};

use crate::measure::{peak_mib, show};

const HEADER: &str = "2026-01-01T00:00:00.123456789Z stdout F ";
const LINE_BYTES: u64 = 128;
const TURNS: usize = 3;
const AGENTS: usize = 100;
const LOGS_EACH: usize = 100;

pub fn run() {
    let env = TestEnv::with_node();
    // The last release has no such command.
    if env.podhold(&["logs", "--help"]).code != Some(0) {
        return;
    }
    let node = env.cluster.node.as_ref().unwrap();
    run_command(
        node.command("mount")
            .args(["-o", "remount,size=4g", "/var/log"]),
    )
    .ok();
    env.cluster.load_podhold_image();
    env.cluster
        .helm_install(json!({"configCheck": {"enabled": false}}))
        .ok();
    large_logs(&env);
    many_agents(&env);
}

fn logs(env: &TestEnv, args: &[&str]) -> Command {
    let mut command = podhold(&env.cluster.kubeconfig("admin"));
    command.args(["logs", "-n", &env.namespace]).args(args);
    command
}

/// The kubelet rotates only a running container's log, so this one's is filled after its end.
fn finished_pod(env: &TestEnv, name: &str, bytes: u64) {
    let uid = env.create(name, json!({}));
    env.wait_for_phase(name, "Succeeded");
    until("its log is kept", || {
        run_command(&mut logs(env, &[name])).code == Some(0)
    });
    let path = format!("/var/log/pods/{}_{name}_{uid}/main/0.log", env.namespace);
    let path = env.cluster.node.as_ref().unwrap().path(&path);
    let mut file = BufWriter::new(File::options().append(true).open(path).unwrap());
    for line in 0..bytes / LINE_BYTES {
        writeln!(file, "{HEADER}{line:0>127}").unwrap();
    }
    file.flush().unwrap();
}

/// Returns the seconds that the command takes to print so many bytes.
fn time(mut command: Command, bytes: u64) -> f64 {
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let printed = io::copy(&mut child.stdout.take().unwrap(), &mut io::sink()).unwrap();
    assert!(child.wait().unwrap().success() && printed == bytes);
    started.elapsed().as_secs_f64()
}

fn large_logs(env: &TestEnv) {
    let bytes = 100 << 20;
    finished_pod(env, "large", bytes);
    let mut by_kubectl = 0.0;
    let mut by_podhold = 0.0;
    for _ in 0..TURNS {
        let mut kubectl = env.cluster.tool("kubectl");
        kubectl.args(["logs", "-n", &env.namespace, "large"]);
        by_kubectl += time(kubectl, bytes) / TURNS as f64;
        by_podhold += time(logs(env, &["large"]), bytes) / TURNS as f64;
    }
    show(
        "a log of 100 MiB",
        format!("{by_podhold:.2} s; kubectl logs: {by_kubectl:.2} s"),
    );

    let bytes = 1 << 30;
    finished_pod(env, "huge", bytes);
    let mut child = logs(env, &["huge"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = child.stdout.take().unwrap();
    // The last MiB fills the pipe, so both processes are still there to be measured.
    io::copy(&mut (&mut output).take(bytes - (1 << 20)), &mut io::sink()).unwrap();
    let on_node =
        run_command(Command::new("pgrep").args(["-n", "-f", "^/podhold serve-logs"])).ok();
    let [caller, on_node] = [child.id(), on_node.trim().parse().unwrap()].map(peak_mib);
    io::copy(&mut output, &mut io::sink()).unwrap();
    assert!(child.wait().unwrap().success());
    show(
        "peak memory for a log of 1 GiB",
        format!("the command {caller:.1} MiB, on the node {on_node:.1} MiB"),
    );
}

/// All run on the one node, each with a log root of its own.
fn many_agents(env: &TestEnv) {
    let node = env.cluster.node.as_ref().unwrap();
    let template = env.cluster.agent_pod();
    let agents = "/api/v1/namespaces/podhold/pods";
    in_parallel(AGENTS - 1, 4, |agent| {
        let root = format!("/var/log/node-{agent}");
        fs::create_dir_all(node.path(&format!("{root}/pods"))).unwrap();
        for pod in 0..LOGS_EACH {
            let uid = format!("{agent:08}-0000-0000-0000-{pod:012}");
            let folder = node.path(&format!("{root}/podhold/many_pod-{agent}-{pod}_{uid}/main"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("0.0.kept"), format!("{HEADER}hello\n")).unwrap();
        }
        env.api
            .post(agents, &agent_like(&template, agent, &root))
            .ok();
    });
    let expected = (AGENTS - 1) * LOGS_EACH;
    let list = || {
        let output = run_command(&mut logs(env, &["--list", "-A"]));
        let rows = output.stdout.lines().filter(|row| row.starts_with("many "));
        output.code == Some(0) && rows.count() == expected
    };
    until_within(600, "all agents are ready", || {
        let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        env.api.items(agents).iter().all(is_ready)
    });
    let times = [(); TURNS].map(|()| {
        let started = Instant::now();
        assert!(list());
        started.elapsed().as_secs_f64()
    });
    show(
        &format!("--list over {AGENTS} agents, with {expected} logs"),
        format!("{times:.1?} s"),
    );
}

fn agent_like(template: &Value, number: usize, root: &str) -> Value {
    let mut spec = template["spec"].clone();
    spec["priorityClassName"].take();
    spec["priority"].take();
    let container = &mut spec["containers"][0];
    for key in ["ports", "livenessProbe", "readinessProbe", "resources"] {
        container[key].take();
    }
    container["args"] = json!([
        "agent",
        format!("--node=node-{number}"),
        format!("--log-root={root}"),
        "--log-socket=/dev/shm/logs.sock",
        "--listen=127.0.0.1:0",
        "--metrics-listen=127.0.0.1:0",
    ]);
    let labels =
        json!({"app.kubernetes.io/name": "podhold", "app.kubernetes.io/component": "agent"});
    json!({"metadata": {"name": format!("agent-{number}"), "labels": labels}, "spec": spec})
}
