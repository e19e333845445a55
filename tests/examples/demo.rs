//! Four pods, one real agent, one throwaway control plane. Run it with `tests/demo`.

use harness::{TestEnv, json, now, pods};

const CONFIG: &str = "\
consumers:
  indexer: {}
hold:
  - match: {labelSelector: demo=ack}
    waitFor: [indexer]
  - match: {labelSelector: demo=delay}
    delay: 5s
pending:
  - timeout: 3s
";

fn show(text: &str) {
    text.lines().for_each(|line| println!("     | {line}"));
}

fn main() {
    println!("Starting etcd and an API server on loopback. Your own cluster is not touched.");
    let env = TestEnv::alone();
    println!("Starting the agent with this configuration. There is no kubelet: the demo sets each pod's status.");
    show(CONFIG);
    let agent = env.agent(CONFIG);
    let labelled = |value: &str| json!({"metadata": {"labels": {"demo": value}}});
    let status = |name: &str| show(&env.podhold(&["status", "-n", &env.namespace, name]).ok());

    println!("\n1. No rule selects the pod \"unheld\". It finishes and is deleted.");
    env.create("unheld", json!({}));
    env.finish("unheld");
    env.delete("unheld");
    assert!(env.find("unheld").is_none());
    println!("   It vanished with the delete. A reader that comes now finds nothing.");

    println!("\n2. The pod \"indexed\" waits for the consumer \"indexer\". It finishes and is deleted.");
    let uid = env.create_held("indexed", labelled("ack"));
    env.finish("indexed");
    env.delete("indexed");
    println!("   It is still there. podhold status indexed:");
    status("indexed");
    println!("   The consumer sends POST /v1/acks {}", json!({"consumer": "indexer", "uid": uid}));
    let sent = now();
    show(&agent.ack("indexer", &uid).text);
    env.wait_until_gone("indexed");
    println!("   The pod was gone {:.0} ms later.", (now() - sent) * 1000.0);

    println!("\n3. The pod \"delayed\" is held for 5 s. It finishes and is deleted.");
    env.create_held("delayed", labelled("delay"));
    let stopped = env.finish("delayed");
    env.delete("delayed");
    env.wait_until_gone("delayed");
    println!("   It went {:.1} s after it stopped.", now() - stopped);

    println!("\n4. The pod \"stuck\" cannot pull its image. Waiting 3 s for the flag.");
    env.create("stuck", json!({}));
    env.set_status("stuck", pods::waiting("ImagePullBackOff", "Back-off pulling image \"etl:lastest\""));
    let event = env.wait_for_event("stuck", "StuckPending");
    println!("   It has the label podhold.io/stuck={} and a Warning Event:", pods::stuck(&env.get("stuck")).unwrap());
    show(&event);

    println!("\nDone. Stopping everything and removing its files.");
}
