//! A client, a pipe, a file or a connection that stalls stops nothing else.

use std::{
    fs,
    io::{ErrorKind, Read},
    net::TcpStream,
    process::Command,
};

use harness::{Http, Relay, TestEnv, Workspace, free_port, in_parallel, json, pods, run, until};
use serde_json::Value;

use crate::WAIT_FOR_A;

#[test]
fn clients_that_stall_lock_nobody_out() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let uid = env.create_held("job", json!({}));
    let stalled = agent.stall_connections();
    let anew = |client: &Http| Http::new(client.base.clone());
    assert_eq!(anew(&agent.probes).get("/healthz").status, 200);
    anew(&agent.hook)
        .post("/v1/acks", &json!({"consumer": "a", "uid": uid}))
        .ok();

    let is_open = |mut stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        stream
            .read(&mut [0])
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    assert!(
        stalled.iter().filter(|stream| is_open(stream)).count() > 300,
        "the answers waited for their timeouts"
    );
}

#[test]
fn work_goes_on_while_nobody_reads_standard_error() {
    let env = TestEnv::shared();
    let address = format!("127.0.0.1:{}", free_port());
    let mut agent = env
        .unstarted_agent("hold: [{}]")
        .env("PODHOLD_METRICS_LISTEN", &address);
    agent.probes = Http::new(format!("http://{address}"));
    let (_unread, stderr) = std::io::pipe().unwrap();
    let mut process =
        env.cluster
            .workspace
            .spawn_with_stderr("podhold", &mut agent.command, stderr);
    agent.wait_until_ready();

    // Each is a line in the log.
    let unknown: Value = (0..16)
        .map(|number| (format!("podhold.io/unknown-{number}"), ""))
        .collect();
    in_parallel(300, 4, |number| {
        drop(env.create(&format!("pod-{number}"), pods::annotated(unknown.clone())))
    });
    agent.wait_for_metric("holds_total", 300);
    assert!(agent.metric("dropped_log_lines_total") > 0.0);
    assert!(process.terminate().success());
}

#[test]
fn a_file_that_never_answers_blocks_nothing() {
    let env = TestEnv::shared();
    let files = Workspace::default();
    let token = files.write("token", "t");
    let config = files.write(
        "config",
        format!("consumers: {{a: {{tokenFile: {token:?}}}}}\nhold: [{{}}]"),
    );
    let mut agent = env
        .unstarted_agent("")
        .env("PODHOLD_CONFIG", &config)
        .start();
    for path in [token, config] {
        run(Command::new("mkfifo").arg(files.path("pipe"))).ok();
        fs::rename(files.path("pipe"), path).unwrap();
    }
    until("both reads have timed out", || {
        agent.logged("no answer in").len() == 2
    });
    env.create_held("job", json!({}));
    files.write("config", "limits: {maxHold: 0s}");
    env.wait_for_release("job");
    assert!(agent.process().terminate().success());
}

#[test]
fn an_idle_agent_notices_a_silent_connection_and_never_says_404_meanwhile() {
    let env = TestEnv::shared();
    let relay = Relay::start(&env.cluster);
    let agent = env
        .unstarted_agent(WAIT_FOR_A)
        .env("KUBECONFIG", &relay.kubeconfig)
        .start();
    agent.wait_for_metric("watch_up", 1);
    relay.silence_open_connections();
    env.create_held("unnoticed", json!({}));
    assert_eq!(
        agent.metric("watch_lists_total"),
        1.0,
        "the watch was left to its own timeout"
    );

    env.wait_until_idle();
    relay.silence_open_connections();
    let uid = env.create("asked-about", json!({}));
    until("the acknowledgement is stored", || {
        let answer = agent.ack("a", &uid);
        assert!([200, 503].contains(&answer.status), "{answer:?}");
        answer.status == 200
    });
    assert_eq!(
        agent
            .ack("a", "00000000-0000-0000-0000-000000000000")
            .status,
        404
    );
}
