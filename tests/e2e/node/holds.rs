use std::process::Command;

use harness::{TestEnv, json, pods, run};

use crate::WAIT_FOR_BOTH;

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn a_deleted_pod_keeps_its_logs_through_a_crash_until_curl_acknowledges_it() {
    let env = TestEnv::with_node();
    let mut agent = env.agent(WAIT_FOR_BOTH);
    let curl = |hook: &str, consumer: &str, uid: &str| {
        let ack = json!({"consumer": consumer, "uid": uid}).to_string();
        run(Command::new("curl").args([
            "-fsS",
            "--noproxy",
            "*",
            "-d",
            &ack,
            &format!("{hook}/v1/acks"),
        ]))
        .ok()
    };
    let uid = env.create_held("job", pods::running("echo last words"));
    env.wait_for_phase("job", "Succeeded");
    env.kubectl(&["delete", "pod", "job", "--wait=false"]).ok();
    curl(&agent.hook.base, "a", &uid);
    env.wait_for("job", "has lost its sandbox", |pod| {
        pods::condition(pod, "PodReadyToStartContainers").unwrap()["status"] == "False"
    });
    env.wait_until_idle();
    let before = agent.holds("consumer=b&wait=30s")["items"].clone();

    agent.restart();
    assert_eq!(env.kubectl(&["logs", "job"]).ok(), "last words\n");
    env.cluster.node.as_ref().unwrap().restart_kubelet();
    env.create(
        "after-the-restart",
        pods::annotated(json!({"podhold.io/skip": "hold"})),
    );
    env.wait_for_phase("after-the-restart", "Succeeded");
    assert_eq!(agent.holds("consumer=a")["items"], json!([]));
    assert_eq!(agent.holds("consumer=b")["items"], before);
    assert!(before[0]["deadline"].is_string());

    curl(&agent.hook.base, "b", &uid);
    env.wait_until_gone("job");
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn the_clock_starts_at_the_real_stop_however_a_pod_ends() {
    let env = TestEnv::with_node();
    let agent = env.agent(WAIT_FOR_BOTH);
    let mut too_large = pods::container("main", "true");
    too_large["resources"] = json!({"requests": {"cpu": "999"}});
    env.create_held("rejected", json!({"spec": {"containers": [too_large]}}));
    // A kubelet that has just started can leave a rejected pod Pending for some seconds, and that has no stop yet.
    env.wait_for_phase("rejected", "Failed");
    env.create_held(
        "no-volume",
        json!({"spec": {"volumes": [{"name": "v", "secret": {"secretName": "absent"}}], "containers": [mounting()]}}),
    );
    env.create_held("running", pods::running("sleep 9999"));
    env.create_held(
        "crashing",
        pods::merge(
            pods::running("exit 1"),
            json!({"spec": {"restartPolicy": "Always"}}),
        ),
    );
    env.wait_for("crashing", "last crashed a while ago", |pod| {
        let status = &pod["status"]["containerStatuses"][0];
        let ends = [&status["state"], &status["lastState"]]
            .map(|state| &state["terminated"]["finishedAt"]);
        status["restartCount"].as_u64() >= Some(1)
            && ends
                .iter()
                .find(|end| end.is_string())
                .is_some_and(|end| harness::seconds_of(end) + 5.0 < harness::now())
    });

    let deleted = harness::now().floor();
    for name in &["no-volume", "running", "crashing", "rejected"] {
        env.delete(name);
    }
    for name in ["no-volume", "running", "crashing"] {
        env.wait_for_phase(name, "Failed");
    }
    env.wait_until_idle();
    let holds = agent.holds("consumer=a");
    let holds = holds["items"].as_array().unwrap();
    assert_eq!(holds.len(), 4);
    for hold in holds {
        let stopped = harness::seconds_of(&hold["deadline"]) - 600.0;
        assert_eq!(
            stopped >= deleted,
            hold["name"] != "rejected",
            "{hold} against a delete at {deleted}"
        );
    }
}

pub fn mounting() -> harness::Value {
    pods::merge(
        pods::container("main", "sleep 9999"),
        json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}),
    )
}
