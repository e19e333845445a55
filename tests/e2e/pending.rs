use harness::{Scene, json, now, pods, timestamp};

#[test]
fn a_stuck_pod_is_flagged_once_and_unflagged_when_it_starts() {
    let scene = Scene::shared();
    let agent =
        scene.agent("pending: [{timeout: never, causes: {ImagePull: {timeout: 2s}, ContainerConfig: {timeout: 2s}}}]");
    scene.create("job", json!({}));
    let created = harness::seconds_of(&scene.get("job")["metadata"]["creationTimestamp"]);
    scene.set_status("job", pods::waiting("ErrImagePull", &"é".repeat(2000)));
    let pod = scene.wait_for("job", "is flagged", |pod| pods::stuck(pod) == Some("ImagePull"));
    assert!(now() >= created + 2.0);
    assert!(pods::condition(&pod, "podhold.io/Stuck").unwrap()["message"].as_str().unwrap().starts_with("éé"));
    assert!(scene.wait_for_event("job", "StuckPending").starts_with("ImagePull: éé"));
    agent.wait_for_metric(&format!("stuck_pods{{namespace=\"{}\",cause=\"ImagePull\"}}", scene.namespace), 1);

    scene.set_status("job", pods::waiting("CreateContainerConfigError", "no secret"));
    scene.wait_for("job", "has its new cause", |pod| pods::stuck(pod) == Some("ContainerConfig"));
    scene.set_status("job", pods::started());
    let pod = scene.wait_for("job", "is unflagged", |pod| pods::stuck(pod).is_none());
    assert!(pods::condition(&pod, "podhold.io/Stuck").is_none());
    agent.wait_for_metric("stuck_pods", 0);
    assert_eq!((scene.events("job", "StuckPending").len(), agent.metric("pending_actions_total")), (1, 1.0));
}

#[test]
fn a_slow_pod_gets_its_true_cause_once_an_event_gives_it() {
    let scene = Scene::shared();
    let _agent = scene.agent("pending: [{timeout: 0s}]");
    let uid = scene.create("job", json!({}));
    scene.wait_for("job", "is slow", |pod| pods::stuck(pod) == Some("Slow"));
    let event = json!({
        "metadata": {"name": "job.1"},
        "involvedObject": {"kind": "Pod", "namespace": scene.namespace, "name": "job", "uid": uid},
        "reason": "FailedAttachVolume",
        "message": "the disk is in another zone",
        "lastTimestamp": timestamp(now()),
    });
    scene.api.post(&scene.collection("events"), &event).ok();
    let pod = scene.wait_for("job", "has its cause", |pod| pods::stuck(pod) == Some("Volume"));
    assert_eq!(pods::condition(&pod, "podhold.io/Stuck").unwrap()["message"], "the disk is in another zone");
}
