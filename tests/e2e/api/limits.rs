//! Each stated limit: taken at the limit and refused just above it, by a process whose memory is capped.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::Command,
};

use harness::{Daemon, RunOutput, TestEnv, Workspace, binary, json, run, until};

const MAX_RECORDS: usize = 16 << 20;
const MAX_ACKS: usize = 256 << 10;
const CONSUMERS: &str = "consumers: {a: , fb: {recordFormat: fluent-bit}, otlp: {recordFormat: otlp}, \
                         loki: {recordFormat: loki}}\nhold: [{waitFor: [a]}]";

/// The cap is on all private writable memory, touched or not. An allocation past it ends the process.
fn capped(mebibytes: u64) -> Command {
    let mut command = Command::new("sh");
    command
        .args([
            "-c",
            &format!("ulimit -d {} && exec \"$@\"", mebibytes << 10),
            "sh",
        ])
        .arg(binary());
    command
}

pub fn with_memory_cap(mut daemon: Daemon, mebibytes: u64) -> Daemon {
    let mut command = capped(mebibytes);
    command.args(daemon.command.get_args()).envs(
        daemon
            .command
            .get_envs()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    daemon.command = command;
    daemon
}

fn capped_agent(env: &TestEnv, mebibytes: u64) -> Daemon {
    with_memory_cap(env.unstarted_agent(CONSUMERS), mebibytes).start()
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// Sends a request's head and leaves the connection open.
fn begin(agent: &Daemon, request: &str, header: &str) -> TcpStream {
    let mut stream = TcpStream::connect(agent.hook.base.trim_start_matches("http://")).unwrap();
    stream
        .write_all(format!("{request} HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n").as_bytes())
        .unwrap();
    stream
}

fn status(stream: &TcpStream) -> u16 {
    BufReader::new(stream)
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .split(' ')
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_request_over_a_limit_is_refused_without_being_kept() {
    let env = TestEnv::shared();
    let agent = capped_agent(&env, 48);
    let post = |path, encoding, body: &[u8]| {
        agent
            .hook
            .send("POST", path, &[("Content-Encoding", encoding)], body)
    };
    let padded =
        |start: &str, size: usize| [start.as_bytes(), &vec![b' '; size - start.len()]].concat();
    for (over, status) in [(0, 200), (1, 413)] {
        let records = padded("", MAX_RECORDS + over);
        let answers = [
            (
                post("/v1/acks", "identity", &padded("[]", MAX_ACKS + over)),
                "256 KiB",
            ),
            (
                agent.hook.post("/v1/acks", &json!(vec![0; 1000 + over])),
                "at most 1000",
            ),
            (
                post("/v1/records/fb", "gzip", &gzip(&records)),
                "16 MiB after decompression",
            ),
        ];
        for (answer, limit) in answers {
            assert!(
                answer.status == status && answer.text.contains(limit) == (over > 0),
                "{limit}: {answer:?}"
            );
        }
    }
    post("/v1/records/fb", "identity", &padded("", MAX_RECORDS)).ok();
    let one_gibibyte = gzip(&vec![b' '; 1 << 20]).repeat(1024);
    assert_eq!(post("/v1/records/fb", "gzip", &one_gibibyte).status, 413);
    assert_eq!(
        post("/v1/records/loki", "snappy", b"\xff\xff\xff\xff\x0f").status,
        413,
        "it claims 4 GiB"
    );

    // Neither body ever ends, so a hook that waited for it would answer 408.
    for (request, limit) in [
        ("POST /v1/acks", MAX_ACKS),
        ("POST /v1/records/fb", MAX_RECORDS),
    ] {
        assert_eq!(
            status(&begin(
                &agent,
                request,
                &format!("Content-Length: {}", limit + 1)
            )),
            413
        );
        let mut chunked = begin(&agent, request, "Transfer-Encoding: chunked");
        chunked
            .write_all(
                &[
                    format!("{:x}\r\n", limit + 1).as_bytes(),
                    &vec![b' '; limit + 1],
                ]
                .concat(),
            )
            .unwrap();
        assert_eq!(status(&chunked), 413);
    }
    let with_header = |size| {
        status(&begin(
            &agent,
            "GET /openapi.yaml",
            &format!("X: {}", "x".repeat(size)),
        ))
    };
    assert_eq!([63 << 10, 64 << 10].map(with_header), [200, 431]);
    agent.ack("a", &env.create_held("job", json!({}))).ok();
}

#[test]
fn no_json_body_costs_more_memory_than_its_bytes() {
    let env = TestEnv::shared();
    // Room for one body, and not for a copy of it.
    let agent = capped_agent(&env, 30);
    let cases = [
        ("fb", "{\"\\n", b'k', "\": 1}", 200),
        ("fb", "{\"kubernetes\": \"\\n", b'v', "\"}", 200),
        ("fb", "{\"a\": ", b'[', "", 400),
        ("loki", "{\"streams\": [\"", 0x7f, "\"]}", 400),
        ("otlp", "{\"\\n", b'k', "\": 1}", 200),
    ];
    for (consumer, start, filler, end, status) in cases {
        let body = [
            start.as_bytes(),
            &vec![filler; MAX_RECORDS - 32],
            end.as_bytes(),
        ]
        .concat();
        let answer = agent.hook.send(
            "POST",
            &format!("/v1/records/{consumer}"),
            &[("Content-Type", "application/json")],
            &body,
        );
        assert_eq!(answer.status, status, "{start}: {answer:?}");
    }
    assert_eq!(agent.metric("dropped_batches_total"), 0.0);
}

#[test]
fn callers_beyond_their_number_are_turned_away_and_acknowledgements_still_pass() {
    let env = TestEnv::shared();
    let agent = env.agent(CONSUMERS);
    let uid = env.create_held("job", json!({}));
    let crowd = |count, request, header| -> Vec<_> {
        (0..count).map(|_| begin(&agent, request, header)).collect()
    };
    let answered = |route: &str| agent.metric(&format!("hook_requests_total{{route=\"{route}\""));

    let _polls = crowd(65, "GET /v1/holds?consumer=a&wait=60s", "X: x");
    until("a poll is turned away", || answered("holds") > 0.0);
    let _senders = crowd(65, "POST /v1/records/fb", "Content-Length: 1");
    agent.wait_for_metric("dropped_batches_total", 1);
    agent.ack("a", &uid).ok();
    assert_eq!(
        (answered("holds"), agent.metric("dropped_batches_total")),
        (1.0, 1.0)
    );
    assert_eq!(agent.hook.get("/v1/holds?consumer=a").status, 503);
}

#[test]
fn a_file_over_a_limit_is_refused_and_the_limit_named() {
    let files = Workspace::default();
    let check = |content: String| -> RunOutput {
        run(capped(48)
            .arg("check-config")
            .arg(files.write("c.yaml", content)))
    };
    type Make = fn(usize) -> String;
    let limits: [(usize, Make, &str); 7] = [
        (256 << 10, |size| "#".repeat(size), "larger than 256 KiB"),
        (
            32,
            |count| {
                format!(
                    "consumers:{}",
                    (0..count).map(|n| format!("\n  c{n}:")).collect::<String>()
                )
            },
            "at most 32",
        ),
        (
            50,
            |length| format!("consumers: {{{}: }}", "c".repeat(length)),
            "at most 50",
        ),
        (
            256,
            |count| {
                format!(
                    "hold:{}",
                    (0..count)
                        .map(|n| format!("\n- match: {{namespaces: [n{n}]}}"))
                        .collect::<String>()
                )
            },
            "at most 256",
        ),
        (
            50_000,
            |count| {
                format!(
                    "hold: [{{match: {{namespaces: [{}]}}}}]",
                    "a,".repeat(count - 8)
                )
            },
            "too large or too complex",
        ),
        (
            100_000,
            |count| format!("limits: {{removalsPerMinute: {count}}}"),
            "from 0 to 100000",
        ),
        (
            36_500,
            |days| format!("limits: {{maxHold: {days}d}}"),
            "100 years",
        ),
    ];
    for (limit, make, named) in limits {
        check(make(limit)).ok();
        let errors = check(make(limit + 1)).failed();
        assert!(errors.contains(named), "{errors}");
    }
    assert!(
        run(capped(48).args(["check-config", "/dev/zero"]))
            .failed()
            .contains("larger than 256 KiB")
    );
    let doubling = |level: usize| format!("a{}: &a{0} [*a{level}, *a{level}]\n", level + 1);
    let bombs = [
        format!("a0: &a0 x\n{}", (0..60).map(doubling).collect::<String>()),
        format!("a: &a {}\nb: [{}]", "x".repeat(200_000), "*a,".repeat(99)),
        format!("hold: [{}]", "{a: b},".repeat(37_000)),
        format!("[[{}]]", "a,".repeat(130_000)),
        "[".repeat(256 << 10),
    ];
    for bomb in bombs {
        let errors = check(bomb).failed();
        assert!(
            errors.lines().count() == 1 && errors.contains("c.yaml:"),
            "{errors}"
        );
    }

    let env = TestEnv::shared();
    let with_tokens = |size| {
        let tokens = files.write("tokens", "t".repeat(size));
        env.unstarted_agent(&format!("consumers: {{a: {{tokenFile: {tokens:?}}}}}"))
    };
    with_tokens(64 << 10).start();
    with_tokens((64 << 10) + 1)
        .start()
        .wait_for_log("larger than 64 KiB", 1);
}
