use harness::{Scene, json, now, pods};

#[test]
fn holds_with_no_agent_are_swept_by_their_stored_terms_and_not_before() {
    let scene = Scene::alone();
    let agent = scene.agent("consumers: {a: , b: }\nhold: [{waitFor: [a, b], ackTimeout: 3s}]");
    let other = json!({"metadata": {"finalizers": ["example.com/other"]}});
    agent.ack("a", &scene.create_held("finished", other.clone())).ok();
    scene.create_held("never-stops", other);
    scene.create_held("not-deleted", json!({}));
    scene.create_held("long-terms", pods::annotated(json!({"podhold.io/delay": "9m"})));
    drop(agent);

    // Its own rules would hold nothing, and two at once must do no harm.
    let sweepers = [scene.sweeper("2s", ""), scene.sweeper("2s", "")];
    let stopped = scene.finish("finished");
    scene.finish("not-deleted");
    scene.finish("long-terms");
    ["finished", "never-stops", "long-terms"].iter().for_each(|name| scene.delete(name));

    let release = scene.wait_for_release("finished");
    assert!(now() >= stopped + 3.0 + 2.0);
    assert_eq!((&release["outcome"], &release["missing"]), (&json!("swept"), &json!(["b"])));
    assert_eq!(scene.wait_for_release("never-stops")["missing"], json!(["a", "b"]));
    assert_eq!(scene.get("finished")["metadata"]["finalizers"], json!(["example.com/other"]));
    assert!(scene.wait_for_event("finished", "HoldExpired").ends_with("from b"));
    assert!(sweepers.iter().map(|sweeper| sweeper.metric("missed_acks_total{consumer=\"b\"}")).sum::<f64>() >= 2.0);
    assert!(pods::is_held(&scene.get("not-deleted")) && pods::is_held(&scene.get("long-terms")));

    scene.delete("not-deleted");
    scene.wait_until_gone("not-deleted");
    sweepers[0].reconfigure("limits: {maxHold: 0s}");
    scene.wait_until_gone("long-terms");
}

#[test]
fn finalizers_that_no_agent_has_seen_are_swept() {
    let scene = Scene::alone();
    let sweeper = scene.sweeper("1s", "hold: [{delay: 9m}]");
    let from_template = |overlay| pods::merge(json!({"metadata": {"finalizers": [pods::FINALIZER]}}), overlay);
    scene.create("never-bound", from_template(json!({"spec": {"nodeName": ""}})));
    scene.create("unselected", from_template(pods::annotated(json!({"podhold.io/skip": "hold"}))));
    scene.create("selected", from_template(pods::annotated(json!({"podhold.io/delay": "4s"}))));
    scene.create("no-stop-time", from_template(pods::annotated(json!({"podhold.io/delay": "1s"}))));
    for number in 0..20 {
        scene.create(&format!("bystander-{number}"), json!({}));
        scene.finish(&format!("bystander-{number}"));
    }
    scene.finish("unselected");
    scene.set_status("no-stop-time", json!({"phase": "Failed"}));
    let stopped = scene.finish("selected");

    let names = ["never-bound", "unselected", "no-stop-time", "selected"];
    names.iter().for_each(|name| scene.delete(name));
    names.iter().for_each(|name| scene.wait_until_gone(name));
    assert!(now() >= stopped + 4.0 + 1.0);
    sweeper.wait_for_metric("releases_total{outcome=\"swept\"}", 4);
    sweeper.wait_for_metric("tracked_pods", 0);
}
