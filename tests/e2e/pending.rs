use harness::{TestEnv, json, now, pods, timestamp};

#[test]
fn a_stuck_pod_is_flagged_once_and_unflagged_when_it_starts() {
    let env = TestEnv::shared();
    let agent =
        env.agent("pending: [{timeout: never, causes: {ImagePull: {timeout: 2s}, ContainerConfig: {timeout: 2s}}}]");
    env.create("job", json!({}));
    let created = harness::seconds_of(&env.get("job")["metadata"]["creationTimestamp"]);
    env.set_status("job", pods::waiting("ErrImagePull", &"é".repeat(2000)));
    let pod = env.wait_for("job", "is flagged", |pod| pods::stuck(pod) == Some("ImagePull"));
    assert!(now() >= created + 2.0);
    assert!(pods::condition(&pod, "podhold.io/Stuck").unwrap()["message"].as_str().unwrap().starts_with("éé"));
    assert!(env.wait_for_event("job", "StuckPending").starts_with("ImagePull: éé"));
    agent.wait_for_metric(&format!("stuck_pods{{namespace=\"{}\",cause=\"ImagePull\"}}", env.namespace), 1);

    env.set_status("job", pods::waiting("CreateContainerConfigError", "no secret"));
    env.wait_for("job", "has its new cause", |pod| pods::stuck(pod) == Some("ContainerConfig"));
    env.set_status("job", pods::started());
    let pod = env.wait_for("job", "is unflagged", |pod| pods::stuck(pod).is_none());
    assert!(pods::condition(&pod, "podhold.io/Stuck").is_none());
    agent.wait_for_metric("stuck_pods", 0);
    assert_eq!((env.events("job", "StuckPending").len(), agent.metric("pending_actions_total")), (1, 1.0));
}

#[test]
fn a_slow_pod_gets_its_true_cause_once_an_event_gives_it() {
    let env = TestEnv::shared();
    let _agent = env.agent("pending: [{timeout: 0s}]");
    let uid = env.create("job", json!({}));
    env.wait_for("job", "is slow", |pod| pods::stuck(pod) == Some("Slow"));
    let event = json!({
        "metadata": {"name": "job.1"},
        "involvedObject": {"kind": "Pod", "namespace": env.namespace, "name": "job", "uid": uid},
        "reason": "FailedAttachVolume",
        "message": "the disk is in another zone",
        "lastTimestamp": timestamp(now()),
    });
    env.api.post(&env.collection("events"), &event).ok();
    let pod = env.wait_for("job", "has its cause", |pod| pods::stuck(pod) == Some("Volume"));
    assert_eq!(pods::condition(&pod, "podhold.io/Stuck").unwrap()["message"], "the disk is in another zone");
}
