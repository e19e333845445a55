//! Five pods, one real agent, one throwaway control plane. Run it with `tests/demo`.

use harness::shipper::PlayedKind;
use harness::{PlayedExec, PlayedNode, binary, json, pods, until};

const CONFIG: &str = "\
consumers:
  indexer: {}
hold:
  - match: {ownerKinds: [Workflow]}
    waitFor: [log-shippers]
  - match: {labelSelector: indexed}
    waitFor: [indexer]
  - delay: 0s
pending:
  - timeout: never
    causes: {ImagePull: {timeout: 3s}}
limits:
  maxKeptBytes: 10k
";

fn show(text: &str) {
    for line in text.lines() {
        println!("     | {line}");
    }
}

fn main() {
    println!(
        "Starting etcd, an API server and the agent on loopback. Your own cluster is not touched."
    );
    println!("The demo plays the kubelet and the log shipper. The agent has this configuration:");
    show(CONFIG);
    let node = PlayedNode::new(CONFIG, PlayedKind::FluentBitWithCheckpoint);
    let env = &node.root.env;
    let agent = &node.agent;

    let exec = PlayedExec::start(&node.root, &binary());

    println!("\n1. The pod \"train\" prints three lines, and is deleted. Nothing holds it.");
    env.create("train", json!({}));
    let log = node.root.log("train", "main", 0);
    for line in ["epoch 1", "epoch 2", "error: out of memory"] {
        node.root.print(&log, "stdout F", line);
    }
    env.set_status("train", log.pod_running());
    node.root.wait_until_linked(&log, 0);
    node.root.remove_pod_folder(&log);
    env.force_delete("train");
    println!("   The pod has gone, and so has the kubelet's file. kubectl logs train:");
    show(&env.kubectl(&["logs", "train"]).failed());
    println!("   podhold logs train:");
    show(&exec.logs(&["train"]).ok());

    println!(
        "\n2. The pod \"killed\" prints 10 lines, and is deleted before the shipper has found its log."
    );
    node.kill("killed", &node.start("killed", "main", 10));
    println!(
        "   The kubelet has removed the log, but the pod is still there. podhold status killed:"
    );
    show(
        &env.podhold(&["status", "-n", &env.namespace, "killed"])
            .ok(),
    );
    node.scan_once_offered("killed_", 1);
    env.wait_until_gone("killed");
    let arrived = node.backend.records("killed:").len();
    println!(
        "   podhold offered the log that it had kept. The shipper sent {arrived} lines, and the pod went."
    );

    println!(
        "\n3. The same happens to \"noisy\", whose log is larger than limits.maxKeptBytes. It gets an Event:"
    );
    node.kill("noisy", &node.start("noisy", "main", 1000));
    show(&env.wait_for_event("noisy", "LogsLost"));
    println!("   The account of logs, from podhold logs --list:");
    show(&until("the loss is on the disk", || {
        Some(exec.logs(&["--list"]).ok()).filter(|list| list.contains(" lost "))
    }));

    println!(
        "\n4. The pod \"indexed\" waits for the consumer \"indexer\". It finishes and is deleted."
    );
    let uid = env.create_held("indexed", json!({"metadata": {"labels": {"indexed": ""}}}));
    env.finish("indexed");
    env.delete("indexed");
    println!(
        "   It goes when the consumer sends POST /v1/acks {}",
        json!({"consumer": "indexer", "uid": uid})
    );
    show(&agent.ack("indexer", &uid).text);
    env.wait_until_gone("indexed");

    println!("\n5. The pod \"stuck\" cannot pull its image. Waiting 3 s for the flag.");
    env.create("stuck", json!({}));
    env.set_status(
        "stuck",
        pods::waiting("ImagePullBackOff", "Back-off pulling image \"etl:lastest\""),
    );
    let event = env.wait_for_event("stuck", "StuckPending");
    println!(
        "   It has the label podhold.io/stuck={} and a Warning Event:",
        pods::stuck(&env.get("stuck")).unwrap()
    );
    show(&event);

    println!("\nDone. Stopping everything and removing its files.");
}
