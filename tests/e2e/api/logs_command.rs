//! What `podhold logs` does with agents that no real node would have. The node tier has the rest.

use std::{fs, os::unix::fs::PermissionsExt};

use harness::log_root::LogRoot;
use harness::{PlayedExec, TestEnv, Value, binary, json, until};

fn listed(pod: &str, container: &str) -> Value {
    json!({
        "namespace": "n", "pod": pod, "uid": "0b0f6a52-7c1e-4d0a-9a55-3f2f0d7c9e11", "container": container, "restart": 0,
        "owner": "Job/\u{1b}[2J", "result": "read", "kept": true, "partial": false, "held": false, "containerIndex": 0,
    })
}

fn frame(kind: u8, bytes: &[u8]) -> Vec<u8> {
    [&[kind][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

#[test]
fn no_name_from_an_agent_leads_out_of_the_folder_and_half_a_log_is_an_error() {
    let root = LogRoot::on(TestEnv::with_all_pods());
    let folder = root.files.folder().display();
    let script = format!(
        "#!/bin/sh\nread -r request; case $request in *list*) cat {folder}/list; read -r _;; *) cat {folder}/text;; esac"
    );
    let program = root.files.write("agent", script);
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let exec = PlayedExec::start(&root, &program);
    let answer_with = |log: Value| {
        let list = frame(b'D', json!([log]).to_string().as_bytes());
        root.files.write("list", [list, frame(b'Z', b"")].concat());
    };
    root.files.write("text", frame(b'D', b"the first half"));
    let out = root.files.path("out/deep");
    let save = || exec.logs(&["--output-dir", out.to_str().unwrap()]).failed();

    for log in [
        listed("../../p", "main"),
        listed("p", "../../c"),
        listed("p\u{1b}", "main"),
    ] {
        answer_with(log);
        assert!(save().contains("names no pod can have"));
        assert_eq!(fs::read_dir(&out).unwrap().count(), 0);
        assert_eq!(fs::read_dir(root.files.path("out")).unwrap().count(), 1);
    }

    answer_with(listed("p", "main"));
    assert!(exec.logs(&["--list"]).ok().contains("Job/\\u{1b}[2J"));
    let printed = exec.logs(&["p"]);
    assert_eq!(printed.stdout, "the first half");
    assert!(printed.failed().contains("its answer was cut off"));
    assert!(save().contains("could not get 1 of 1 log"));
    let saved = out.join("n_p_0b0f6a52-7c1e-4d0a-9a55-3f2f0d7c9e11/main");
    assert_eq!(fs::read_dir(saved).unwrap().count(), 0);
}

#[test]
fn a_rotated_log_is_printed_whole_and_one_that_is_not_to_be_kept_is_not() {
    let root = LogRoot::on(TestEnv::with_all_pods());
    let env = &root.env;
    let config =
        "hold: [{match: {labelSelector: secret}, delay: 1h, keepLogs: false}, {delay: 1h}]";
    let mut agent = root.agent(&format!("{config}\nlimits: {{maxHold: 1h}}"));
    let exec = PlayedExec::start(&root, &binary());

    let (log, _) = root.kept_pod("rotated");
    root.print(&log, "stdout P", "split by ");
    fs::rename(&log.path, log.path.with_extension("log.20260101-000000")).unwrap();
    root.print(&log, "stdout F", "the rotation");
    root.wait_until_linked(&log, 1);
    assert_eq!(
        exec.logs(&["rotated"]).ok(),
        "rotated\nsplit by the rotation\n"
    );

    env.create_held("secret", json!({"metadata": {"labels": {"secret": ""}}}));
    let log = root.log("secret", "main", 0);
    root.print(&log, "stdout F", "a password");
    env.set_status("secret", log.pod_running());
    until("it is listed", || {
        exec.logs(&["--list"]).ok().contains("secret")
    });
    let refused = exec.logs(&["secret"]);
    assert_eq!(refused.stdout, "");
    assert!(refused.failed().contains("its rule has keepLogs: false"));

    agent.kill();
    assert!(exec.logs(&["--list"]).ok().contains("rotated"));
    assert!(
        exec.logs(&["rotated"])
            .failed()
            .contains("the agent does not answer")
    );
}
