use harness::{Scene, Value, json, pods};

use crate::{WAIT_FOR_A, WAIT_FOR_BOTH};

#[test]
fn status_says_who_is_held_for_whom_and_who_is_stuck() {
    let scene = Scene::shared();
    let agent =
        scene.agent(&format!("{WAIT_FOR_BOTH}\npending: [{{timeout: never, causes: {{ImagePull: {{timeout: 0}}}}}}]"));
    let status = |args: &[&str]| scene.podhold(&[&["status", "-n", &scene.namespace], args].concat());
    assert!(status(&[]).ok().starts_with("No held or stuck pods"));

    let unheld = || pods::annotated(json!({"podhold.io/skip": "hold"}));
    agent.ack("a", &scene.create_held("held", json!({}))).ok();
    let stopped = scene.finish("held");
    scene.create("plain", unheld());
    scene.create("stuck", unheld());
    scene.set_status("stuck", pods::waiting("ErrImagePull", "no \u{1b}[2J such image"));
    scene.wait_for("stuck", "is flagged", |pod| pods::stuck(pod).is_some());

    let table = status(&[]).ok();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(
        rows.len() == 3 && rows[1][3..6] == ["Succeeded", "yes", "b"] && rows[2].last() == Some(&"ImagePull"),
        "{table}"
    );
    assert!(status(&["stuck"]).ok().contains(r"ImagePull: no \u{1b}[2J such image"));
    let held: Value = serde_json::from_str(&status(&["held", "-o", "json"]).ok()).unwrap();
    assert_eq!((&held["acked"], &held["waitingFor"]), (&json!(["a"]), &json!(["b"])));
    assert_eq!(harness::seconds_of(&held["deadline"]), stopped + 600.0);
    assert!(scene.podhold(&["status", "-A"]).ok().contains(&scene.namespace));
    assert!(status(&["absent"]).failed().contains("there is no pod absent in namespace"));
}

#[test]
fn release_ends_holds_for_good_and_touches_nothing_else() {
    let scene = Scene::alone();
    let elsewhere = Scene::on(&scene.cluster);
    let _agents = [scene.agent(WAIT_FOR_A), elsewhere.agent(WAIT_FOR_A)];
    for name in ["one", "two"] {
        scene.create_held(name, json!({"metadata": {"finalizers": ["example.com/other"]}}));
    }
    elsewhere.create_held("three", json!({}));
    let held = || [scene.get("one"), scene.get("two"), elsewhere.get("three")].map(|pod| pods::is_held(&pod));

    assert!(scene.podhold(&["release"]).failed().contains("--all"));
    scene.podhold(&["release", "-n", &scene.namespace, "one"]).ok();
    scene.settle();
    assert_eq!(held(), [false, true, true]);
    assert!(scene.podhold(&["release", "-n", &scene.namespace, "one"]).ok().contains("is not held"));
    scene.podhold(&["release", "--node", &scene.node]).ok();
    assert_eq!(held(), [false, false, true]);
    assert!(scene.podhold(&["release", "--all"]).ok().ends_with("1 released; no hold is left\n"));
    elsewhere.settle();
    assert_eq!(held(), [false; 3]);
    assert_eq!(scene.get("two")["metadata"]["finalizers"], json!(["example.com/other"]));
    assert_eq!(scene.wait_for_release("two")["outcome"], "manual");
}
