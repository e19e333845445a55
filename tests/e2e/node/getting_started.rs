//! Runs the commands of docs/getting-started.md, on a cluster that limits the critical priority classes as GKE does.

use std::{fs, path::Path, time::Duration};

use harness::shipper::{PlayedSettings, Shipper};
use harness::{TestEnv, json, repository};

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_page_runs_as_written() {
    let env = TestEnv::with_node();
    let (cluster, node) = (&env.cluster, env.cluster.node.as_ref().unwrap());
    let critical = env.manifest("critical", json!({"spec": {"priorityClassName": "system-node-critical"}}));
    assert!(env.api.post(&env.collection("pods"), &critical).text.contains("insufficient quota"));
    cluster.load_podhold_image();
    node.load_image("docker.io/library/busybox:1.37", Path::new("/run/busybox"), &[]);

    let page = fs::read_to_string(repository().join("docs/getting-started.md")).unwrap();
    let blocks: Vec<_> = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    // The first block names the reader's own image and chart.
    let names = format!("cd; IMAGE=localhost/podhold CHART={}\n", repository().join("daemonset/chart").display());
    let shipper = Shipper::played(cluster, PlayedSettings { scan_every: Duration::from_secs(5), has_checkpoint: true });
    let output = cluster.shell(&(names + &blocks[1..].concat())).ok();
    println!("{output}");
    let mut rest = output.as_str();
    for words in [
        "podhold is working.",
        "Terminating",
        "2 logs since the agents started: 2 shipped",
        "Nothing was changed.",
        "  + ttl: [tidy]\n  + ttl.tidy.afterFailure: 1h\n",
        "uninstalled",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in its place")).1;
    }
    assert!(cluster.held_pods() == 0 && shipper.backend.has_text("working"));
}
