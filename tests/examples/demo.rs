//! Five pods, one real agent, one throwaway control plane. Run it with `tests/demo`.

use harness::shipper::PlayedKind;
use harness::{PlayedNode, json, pods};

const CONFIG: &str = "\
consumers:
  indexer: {}
hold:
  - match: {ownerKinds: [Workflow]}
    waitFor: [log-shippers]
  - match: {labelSelector: indexed}
    waitFor: [indexer]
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

    println!("\n1. No rule selects the pod \"unheld\". It finishes and is deleted.");
    env.create("unheld", json!({}));
    env.finish("unheld");
    env.delete("unheld");
    assert!(env.find("unheld").is_none());
    println!("   It vanished with the delete. A reader that comes now finds nothing.");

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
    println!("   The account of logs, from the agent's log:");
    for line in agent.wait_for_log("accounted for", 2) {
        let [pod, result] = ["pod", "result"].map(|key| line[key].as_str().unwrap());
        show(&format!("pod={pod} result={result}"));
    }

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
