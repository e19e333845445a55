use std::{fs, os::unix::fs::symlink};

use harness::{TestEnv, Workspace, json, podhold, pods, run};

#[test]
fn a_reload_changes_running_pods_and_leaves_stopped_ones() {
    let env = TestEnv::shared();
    let agent = env.agent("hold: [{delay: 9m}]");
    env.create_held("running", json!({}));
    env.create_held("stopped", json!({}));
    env.finish("stopped");

    agent.reconfigure("hold: [{delay: 8m}]");
    env.wait_for("running", "has the new terms", |pod| {
        pods::state(pod, "Hold")["delay"] == "8m"
    });
    agent.reconfigure("");
    env.wait_for_release("running");
    let stopped = env.get("stopped");
    assert!(pods::is_held(&stopped) && pods::state(&stopped, "Hold")["delay"] == "9m");

    agent.reconfigure("hold: [{delay: 8m}]");
    env.wait_for("running", "is held again", pods::is_held);
    agent.reconfigure("hold: [{delay: 8m}]\nlimits: {maxHold: 0s}");
    agent.wait_for_metric("held_pods", 0);
    assert!(!pods::is_held(&env.get("stopped")));
}

#[test]
fn a_config_maps_symlink_swap_is_followed_and_a_bad_file_is_not() {
    let env = TestEnv::shared();
    let volume = Workspace::default();
    let publish = |version: &str, content: &str| {
        volume.write(&format!("{version}/config.yaml"), content);
        symlink(version, volume.path("..data_tmp")).unwrap();
        fs::rename(volume.path("..data_tmp"), volume.path("..data")).unwrap();
    };
    publish("..1", "");
    symlink("..data/config.yaml", volume.path("config.yaml")).unwrap();
    let agent = env
        .unstarted_agent("")
        .env("PODHOLD_CONFIG", volume.path("config.yaml"))
        .start();
    publish("..2", "hold: [{delay: 9m}]");
    env.create_held("before", json!({}));

    publish("..3", "hold: [{delay: soon}]");
    agent.wait_for_metric("config_valid", 0);
    env.create_held("after", json!({}));
    agent.wait_for_log("config.yaml:1:9: hold[0].delay", 1);
    assert_eq!(agent.metric("config_reloads_total{result=\"error\"}"), 1.0);
    publish("..4", "hold: [{delay: 9m}]");
    agent.wait_for_metric("config_valid", 1);
}

#[test]
fn a_template_carries_its_own_policy_and_a_bad_annotation_gets_one_event() {
    let env = TestEnv::shared();
    let mut agent = env.agent("consumers: {a: }");
    env.create_held(
        "good",
        pods::annotated(json!({"podhold.io/wait-for": "a", "podhold.io/ack-timeout": "45"})),
    );
    assert_eq!(pods::state(&env.get("good"), "Hold")["ackTimeout"], "45s");

    env.create(
        "bad",
        pods::annotated(json!({"podhold.io/delay": "5 min\n\u{1b}[31m"})),
    );
    let message = env.wait_for_event("bad", "AnnotationIgnored");
    assert!(
        message.contains(r#"podhold.io/delay is ignored: "5 min\n\u{1b}[31m" is not a duration"#),
        "{message}"
    );
    agent.restart();
    agent.wait_for_metric("api_requests_total{verb=\"create\"}", 1);
    assert_eq!(
        (
            env.events("bad", "AnnotationIgnored").len(),
            pods::is_held(&env.get("bad"))
        ),
        (1, false)
    );
}

#[test]
fn check_config_lists_every_error_with_its_location() {
    let files = Workspace::default();
    let check = |content: &[u8]| {
        run(podhold(&files.path("unused"))
            .arg("check-config")
            .arg(files.write("c.yaml", content)))
    };
    assert!(
        check(b"\xef\xbb\xbfhold:\r\n  - delay: \"90\"\r\npending:\r\n")
            .ok()
            .ends_with("c.yaml: ok\n")
    );
    assert!(
        check(b"hold: [{delay: 1h}]")
            .ok()
            .contains("limits.maxHold cuts the holds of hold[0] to 10m")
    );

    let errors = check(b"hold:\n  - match: {ownerKinds: [Deployment]}\n    dealy: 5s\n").failed();
    let lines: Vec<_> = errors.lines().collect();
    assert!(
        lines.len() == 2
            && lines[0].contains("c.yaml:2:26")
            && lines[0].ends_with("use ReplicaSet"),
        "{errors}"
    );
    assert!(
        lines[1].contains("c.yaml:3:5: hold[0].dealy: unknown key"),
        "{errors}"
    );
    let empty_variable = check(b"ttl: [{match: {namespaces: }, afterSuccess: 0s}]").failed();
    assert!(
        empty_variable.contains("ttl[0].match.namespaces: it is empty"),
        "{empty_variable}"
    );
    let bare = check(b"ttl: [{match: , afterSuccess: 0s}]");
    assert!(
        bare.code == Some(0) && bare.stderr.contains("warning"),
        "{bare:?}"
    );
    assert!(
        check(b"\xff\xfeh\0o\0")
            .failed()
            .contains("save it as UTF-8")
    );
}
