//! `podhold plan` against a bare list of the same pods. The part `scale` runs it, since it has the pods.

use std::{io, process::Stdio, time::Instant};

use harness::{TestEnv, podhold};

use crate::measure::{peak_mib, show};

const TURNS: usize = 3;

pub fn run(env: &TestEnv) {
    // The last release has no such command.
    if env.podhold(&["plan", "--help"]).code != Some(0) {
        return;
    }
    let config = env.cluster.workspace.write(
        "plan.yaml",
        "hold: [{delay: 5m}]\nttl: [{afterSuccess: 1h}]",
    );
    let mut bare = 0.0;
    let mut planned = 0.0;
    let mut peak = 0.0_f64;
    for _ in 0..TURNS {
        let started = Instant::now();
        let list = env
            .api
            .open("GET", &env.collection("pods"), &[], &[])
            .unwrap();
        io::copy(&mut list.into_body().into_reader(), &mut io::sink()).unwrap();
        bare += started.elapsed().as_secs_f64();

        let started = Instant::now();
        let mut command = podhold(&env.cluster.kubeconfig("admin"));
        let mut plan = command
            .arg("plan")
            .arg(&config)
            .args(["-n", &env.namespace])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = plan.stdout.take().unwrap();
        // Its output fills the pipe, so it is still there to be measured once it has begun to print.
        io::Read::read_exact(&mut output, &mut [0]).unwrap();
        peak = peak.max(peak_mib(plan.id()));
        io::copy(&mut output, &mut io::sink()).unwrap();
        assert!(plan.wait().unwrap().success());
        planned += started.elapsed().as_secs_f64();
    }
    show(
        "a bare list of those pods, thrown away unread",
        format!("{:.2} s", bare / TURNS as f64),
    );
    show(
        "podhold plan",
        format!(
            "{:.2} s, {:.2} times that; {peak:.1} MiB",
            planned / TURNS as f64,
            planned / bare
        ),
    );
}
