use harness::{TestEnv, json, now, pods, until};

#[test]
fn a_stuck_pod_is_flagged_once_and_unflagged_when_it_starts() {
    let env = TestEnv::shared();
    let agent =
        env.agent("pending: [{timeout: never, causes: {ImagePull: {timeout: 2s}, ContainerConfig: {timeout: 2s}}}]");
    env.create("job", json!({}));
    let created = harness::seconds_of(&env.get("job")["metadata"]["creationTimestamp"]);
    env.set_status("job", pods::waiting("ErrImagePull", &"é".repeat(2000)));
    let pod = env.wait_for("job", "is flagged", |pod| {
        pods::stuck(pod) == Some("ImagePull")
    });
    assert!(env.last_write_time("job") >= created + 2.0);
    assert!(
        pods::condition(&pod, "podhold.io/Stuck").unwrap()["message"]
            .as_str()
            .unwrap()
            .starts_with("éé")
    );
    assert!(
        env.wait_for_event("job", "StuckPending")
            .starts_with("ImagePull: éé")
    );
    agent.wait_for_metric(
        &format!(
            "stuck_pods{{namespace=\"{}\",cause=\"ImagePull\"}}",
            env.namespace
        ),
        1,
    );

    env.set_status(
        "job",
        pods::waiting("CreateContainerConfigError", "no secret"),
    );
    env.wait_for("job", "has its new cause", |pod| {
        pods::stuck(pod) == Some("ContainerConfig")
    });
    env.set_status("job", pods::started());
    let pod = env.wait_for("job", "is unflagged", |pod| pods::stuck(pod).is_none());
    assert!(pods::condition(&pod, "podhold.io/Stuck").is_none());
    agent.wait_for_metric("stuck_pods", 0);
    until("the new cause has its Event", || {
        env.events("job", "StuckPending").len() == 2
    });
    assert_eq!(agent.metric("pending_actions_total"), 1.0);
}

#[test]
fn each_cause_gets_one_event_however_often_the_cause_changes() {
    let env = TestEnv::shared();
    let agent =
        env.agent("pending: [{timeout: never, causes: {ImagePull: {timeout: 0s}, InvalidImage: {timeout: 0s}}}]");
    env.create("job", json!({}));
    for (reason, cause) in [
        ("ErrImagePull", "ImagePull"),
        ("InvalidImageName", "InvalidImage"),
    ]
    .repeat(3)
    {
        env.set_status("job", pods::waiting(reason, "why"));
        env.wait_for("job", "has its new cause", |pod| {
            pods::stuck(pod) == Some(cause)
        });
    }
    agent.wait_for_metric("api_requests_total{verb=\"create\"}", 6);
    assert_eq!(env.events("job", "StuckPending").len(), 2);
}

#[test]
fn an_unknown_warning_is_quoted_and_fails_no_pod() {
    let env = TestEnv::shared();
    let _agent = env.agent("pending: [{timeout: 0s, action: fail}]");
    env.create("job", json!({}));
    env.wait_for("job", "is slow", |pod| pods::stuck(pod) == Some("Slow"));
    env.add_event("job", "Warning", "NoFreeSlot", "all \x1b[2J taken");
    let pod = env.wait_for("job", "quotes it", |pod| {
        pods::stuck_message(pod) == "Warning NoFreeSlot: all \\u{1b}[2J taken"
    });
    env.wait_until_idle();
    assert!(
        pods::stuck(&pod) == Some("Slow")
            && env.get("job")["spec"]["activeDeadlineSeconds"].is_null()
    );
}

#[test]
fn the_phase_is_left_to_a_live_kubelet_and_a_failed_pod_keeps_its_flag() {
    let env = TestEnv::shared();
    let node = format!("/api/v1/nodes/{}", env.node);
    env.api
        .post("/api/v1/nodes", &json!({"metadata": {"name": env.node}}))
        .ok();
    let set_ready = |status| {
        env.api
            .patch(
                &format!("{node}/status"),
                &json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}),
            )
            .ok()
    };
    set_ready("False");
    let mut agent = env.agent("pending: [{causes: {ImagePull: {timeout: 0s, action: fail}}}]");
    for name in ["stays", "starts"] {
        env.create(name, json!({}));
        env.set_status(name, pods::waiting("ErrImagePull", "why"));
        env.wait_for(name, "has the deadline", |pod| {
            pod["spec"]["activeDeadlineSeconds"] == 1
        });
    }
    until("its Node has been read for both", || {
        env.reads_of(&node) >= 2
    });
    env.set_status("starts", pods::started());
    env.wait_until_idle();
    assert_eq!(
        (
            pods::phase(&env.get("stays")),
            pods::stuck(&env.get("starts"))
        ),
        ("Pending", Some("ImagePull"))
    );

    set_ready("Unknown");
    agent.restart();
    env.wait_for_phase("stays", "Failed");
}

#[test]
fn a_slow_pod_gets_its_true_cause_once_an_event_gives_it() {
    let env = TestEnv::shared();
    let _agent = env.agent("pending: [{timeout: 0s}]");
    env.create("job", json!({}));
    env.wait_for("job", "is slow", |pod| pods::stuck(pod) == Some("Slow"));
    env.add_event(
        "job",
        "Warning",
        "FailedAttachVolume",
        "the disk is in another zone",
    );
    let pod = env.wait_for("job", "has its cause", |pod| {
        pods::stuck(pod) == Some("Volume")
    });
    assert_eq!(
        pods::condition(&pod, "podhold.io/Stuck").unwrap()["message"],
        "the disk is in another zone"
    );
}

#[test]
fn a_mirror_pods_events_are_read_and_written_under_the_uid_that_its_kubelet_uses() {
    let env = TestEnv::shared();
    env.create(
        "static",
        pods::annotated(json!({"kubernetes.io/config.mirror": "5f0e"})),
    );
    let about = json!({"kind": "Pod", "namespace": env.namespace, "name": "static", "uid": "5f0e"});
    let event = json!({
        "metadata": {"name": "mount"}, "involvedObject": about, "type": "Warning", "reason": "FailedMount",
        "message": "no such folder", "lastTimestamp": harness::timestamp(now()),
    });
    env.api.post(&env.collection("events"), &event).ok();
    let _agent = env.agent("pending: [{timeout: 0s}]");
    assert_eq!(
        env.wait_for_event("static", "StuckPending"),
        "Volume: no such folder"
    );
    assert_eq!(
        env.events("static", "StuckPending")[0]["involvedObject"]["uid"],
        "5f0e"
    );
}

#[test]
fn a_flag_that_keeps_being_refused_is_shown_until_it_is_no_longer_needed() {
    let env = TestEnv::shared();
    env.refuse_writes_unless("object.metadata.?labels == oldObject.metadata.?labels");
    let agent = env.agent("pending: [{timeout: 0s, action: fail}]");
    env.create("job", json!({}));
    env.set_status("job", pods::waiting("InvalidImageName", "bad"));
    let refusal = || pods::condition(&env.get("job"), "podhold.io/Refused").cloned();
    assert_eq!(until("the pod shows it", refusal)["reason"], "Flag");
    assert!(
        env.wait_for_event("job", "FlagRefused")
            .contains("refused by the test")
    );
    assert!(
        env.podhold(&["status", "-n", &env.namespace])
            .ok()
            .contains("FlagRefused")
    );
    env.set_status("job", pods::started());
    until("it no longer does", || refusal().is_none());
    agent.wait_for_metric("refused_pods", 0);
}
