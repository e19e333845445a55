//! Records: speed, and memory and acknowledgements under too many senders.

use std::{io::Write, time::Instant};

use harness::{Scene, json, now};

use crate::measure::{Spread, cpu_seconds, in_parallel, peak_mib, show};

/// Fluent Bit's JSON lines from twenty containers.
fn batch(uids: &[String], bytes: usize) -> Vec<u8> {
    let (mut body, start) = (Vec::new(), (now() * 1e9) as i128);
    for number in 0_usize.. {
        let kubernetes = json!({
            "pod_name": "etl-20260101-abcde", "namespace_name": "team-a", "pod_id": uids[number % uids.len()], "host": "node-1",
            "labels": {"app": "etl", "job-name": "etl-20260101"}, "container_name": "main", "docker_id": "ab".repeat(32),
            "container_image": "example/etl:1.2.3",
        });
        let time = jiff::Timestamp::from_nanosecond(start + number as i128 * 1001).unwrap().to_string();
        let log = format!("level=info msg=\"wrote partition {number}\" rows=1024 table=events elapsed=12.5ms");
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
    let scene = Scene::alone();
    let mut agent = scene.agent("consumers: {a: , s: {recordFormat: fluent-bit}}\nhold: [{waitFor: [a, s]}]");
    let uids: Vec<_> = (0..200).map(|index| scene.create_held(&format!("pod-{index}"), json!({}))).collect();
    let (process, hook) = (agent.process().id(), harness::Http::new(agent.hook.base.clone()));
    let post = |body: &[u8], encoding| hook.send("POST", "/v1/records/s", &[("Content-Encoding", encoding)], body);

    let (usual, before) = (batch(&uids[..20], 2_000_000), cpu_seconds(process));
    let lines = usual.iter().filter(|byte| **byte == b'\n').count();
    (0..1000).for_each(|_| assert_eq!(post(&usual, "identity").ok()["accepted"], lines));
    let (megabytes, cpu) = (usual.len() as f64 / 1000.0, cpu_seconds(process) - before);
    show("JSON records, for each second of the agent's CPU", format!("{:.0} MB", megabytes / cpu));

    let largest = batch(&uids[..20], 16 << 20);
    let gzip = |plain: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let nested = [&b"{\"a\":"[..], &vec![b'['; (16 << 20) - 5]].concat();
    let bodies = [
        (gzip(&largest), "gzip"),
        (gzip(&nested), "gzip"),
        (gzip(&vec![b' '; 1 << 30]), "gzip"),
        (largest, "identity"),
        (usual, "identity"),
    ];
    let waits = std::thread::scope(|threads| {
        let flood =
            threads.spawn(|| in_parallel(3000, 500, |index| drop(post(&bodies[index % 5].0, bodies[index % 5].1))));
        let time = |uid: &String| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            let started = Instant::now();
            agent.ack("a", uid).ok();
            started.elapsed().as_secs_f64()
        };
        uids.iter().take_while(|_| !flood.is_finished()).map(time).collect::<Vec<_>>()
    });
    show("peak memory under 500 senders of the largest bodies", format!("{:.1} MiB", peak_mib(process)));
    show(&format!("  {} acknowledgements meanwhile", waits.len()), Spread::of(waits).to_string());
}
