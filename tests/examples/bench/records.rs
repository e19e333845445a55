//! Records: speed, and memory and acknowledgements under too many senders.

use std::{
    io::Write,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use harness::{Http, TestEnv, json, now};

use crate::measure::{Percentiles, cpu_seconds, peak_mib, show};

/// Fluent Bit's JSON lines from twenty containers.
fn batch(uids: &[String], bytes: usize) -> Vec<u8> {
    let mut body = Vec::new();
    let start = (now() * 1e9) as i128;
    for number in 0_usize.. {
        let kubernetes = json!({
            "pod_name": "etl-20260101-abcde", "namespace_name": "team-a", "pod_id": uids[number % uids.len()], "host": "node-1",
            "labels": {"app": "etl", "job-name": "etl-20260101"}, "container_name": "main", "docker_id": "ab".repeat(32),
            "container_image": "example/etl:1.2.3",
        });
        let time = jiff::Timestamp::from_nanosecond(start + number as i128 * 1001)
            .unwrap()
            .to_string();
        let log = format!(
            "level=info msg=\"wrote partition {number}\" rows=1024 table=events elapsed=12.5ms"
        );
        let line =
            json!({"date": now(), "time": time, "stream": "stdout", "_p": "F", "log": log, "kubernetes": kubernetes})
                .to_string();
        if body.len() + line.len() >= bytes {
            break;
        }
        writeln!(body, "{line}").unwrap();
    }
    body
}

pub fn run() {
    let env = TestEnv::alone();
    let mut agent =
        env.agent("consumers: {a: , s: {recordFormat: fluent-bit}}\nhold: [{waitFor: [a, s]}]");
    let uids: Vec<_> = (0..200)
        .map(|index| env.create_held(&format!("pod-{index}"), json!({})))
        .collect();
    let process = agent.process().id();
    let hook = Http::new(agent.hook.base.clone());
    let post = |body: &[u8], encoding| {
        hook.send(
            "POST",
            "/v1/records/s",
            &[("Content-Encoding", encoding)],
            body,
        )
    };

    let usual = batch(&uids[..20], 2_000_000);
    let before = cpu_seconds(process);
    let lines = usual.iter().filter(|byte| **byte == b'\n').count();
    for _ in 0..1000 {
        assert_eq!(post(&usual, "identity").ok()["accepted"], lines);
    }
    let megabytes = usual.len() as f64 / 1000.0;
    let cpu = cpu_seconds(process) - before;
    show(
        "JSON records, for each second of the agent's CPU",
        format!("{:.0} MB", megabytes / cpu),
    );

    let largest = batch(&uids[..20], 16 << 20);
    let gzip = |plain: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let nested = [&b"{\"a\":"[..], &vec![b'['; (16 << 20) - 5]].concat();
    let long_key = [&b"{\"\\n"[..], &vec![b'k'; (16 << 20) - 8], b"\":1}"].concat();
    let bodies = [
        (gzip(&long_key), "gzip"),
        (gzip(&largest), "gzip"),
        (gzip(&nested), "gzip"),
        (gzip(&vec![b' '; 1 << 30]), "gzip"),
        (largest, "identity"),
        (usual, "identity"),
    ];
    let is_over = AtomicBool::new(false);
    let waits = std::thread::scope(|threads| {
        let flood = || bodies.iter().cycle().take_while(|_| !is_over.load(Relaxed));
        for sender in 0..500 {
            threads.spawn(move || {
                keep_to_one_core();
                for (body, encoding) in flood().skip(sender % 6) {
                    drop(post(body, encoding));
                }
            });
        }
        let waits: Vec<_> = uids
            .iter()
            .filter_map(|uid| time_acknowledgement(&hook, uid))
            .collect();
        is_over.store(true, Relaxed);
        waits
    });
    show(
        "peak memory under 500 senders of the largest bodies",
        format!("{:.1} MiB", peak_mib(process)),
    );
    let failed = uids.len() - waits.len();
    show(
        "  acknowledgements meanwhile",
        format!(
            "{}; {failed} of {} failed",
            Percentiles::of(waits),
            uids.len()
        ),
    );
}

/// On a new connection. Timed by curl, since a thread of this process would wait for the senders' locks.
fn time_acknowledgement(hook: &Http, uid: &str) -> Option<f64> {
    let mut curl = Command::new("curl");
    curl.args([
        "--noproxy",
        "*",
        "--silent",
        "--output",
        "/dev/null",
        "--write-out",
        "%{http_code} %{time_total}",
    ]);
    curl.arg("--data")
        .arg(json!({"consumer": "a", "uid": uid}).to_string())
        .arg(format!("{}/v1/acks", hook.base));
    harness::run(&mut curl)
        .stdout
        .strip_prefix("200 ")?
        .parse()
        .ok()
}

/// Otherwise 500 threads starve the API server, and that is all that the acknowledgements would show.
fn keep_to_one_core() {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
        let allowed = sched_getaffinity(None).unwrap();
        let mut one = CpuSet::new();
        one.set(
            (0..CpuSet::MAX_CPU)
                .find(|core| allowed.is_set(*core))
                .unwrap(),
        );
        sched_setaffinity(None, &one).unwrap();
    }
}
