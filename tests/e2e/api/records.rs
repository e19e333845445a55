use std::{fs, process::Command};

use harness::log_root::{Log, LogRoot};
use harness::{Daemon, Http, Value, in_parallel, json, pods, repository, run, shippers, until};

pub const SHIPPER: &str = "consumers: {shipper: {recordFormat: fluent-bit}}\nhold: [{waitFor: [shipper], ackTimeout: 9m}]";

pub fn send(agent: &Daemon, records: &[&Value]) {
    assert_eq!(
        agent.hook.post("/v1/records/shipper", &json!(records)).ok()["accepted"],
        records.len()
    );
}

fn undrained(env: &harness::TestEnv) -> Vec<String> {
    let note = env.wait_reasons("job");
    note["logs"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|log| {
            format!(
                "{} {}",
                log["container"].as_str().unwrap(),
                log["why"].as_str().unwrap()
            )
        })
        .collect()
}

#[test]
fn records_sent_while_the_pod_ran_release_it_at_its_stop_in_two_writes() {
    let root = LogRoot::new();
    let agent = root.agent(SHIPPER);
    root.env.create_held("job", json!({}));
    let log = root.log("job", "main", 0);
    send(
        &agent,
        &[
            &root.print(&log, "stdout F", "one"),
            &root.print(&log, "stderr F", "two"),
        ],
    );
    root.env.set_status("job", log.pod_succeeded());
    assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
    root.env.wait_until_idle();
    assert_eq!(root.env.writes(), ["patch pods job"; 2]);
}

#[test]
fn every_container_that_ran_must_be_drained_and_status_names_the_rest() {
    let root = LogRoot::new();
    let env = &root.env;
    let agent = root.agent(SHIPPER);
    let containers = ["main", "quiet", "never-ran"].map(|name| pods::container(name, "true"));
    env.create_held(
        "job",
        json!({"spec": {"initContainers": [pods::container("init", "true")], "containers": containers}}),
    );
    let [init, crashed, quiet] = ["init", "main", "quiet"].map(|name| root.log("job", name, 0));
    let init_line = root.print(&init, "stdout F", "rotated away");
    fs::rename(&init.path, init.path.with_extension("log.20260101-000000")).unwrap();
    fs::write(&init.path, "").unwrap();
    let crash = root.print(&crashed, "stderr F", "panic");
    let main = root.log("job", "main", 1);
    let first_fragment = root.print(&main, "stdout P", &"x".repeat(16384));
    root.print(&main, "stdout P", "and no newline, which makes it long");

    let statuses = [
        main.ended_after(&crashed),
        quiet.ended(),
        pods::container_status("never-ran", json!({"waiting": {}})),
    ];
    env.set_status(
        "job",
        json!({"phase": "Failed", "initContainerStatuses": [init.ended()], "containerStatuses": statuses}),
    );
    let mut unenriched = init_line.clone();
    unenriched["kubernetes"].take();
    agent.hook.post("/v1/records/shipper", &unenriched).ok();
    send(&agent, &[&crash, &first_fragment]);
    harness::until("its note names both", || {
        undrained(env) == ["init lastLineNotSent", "main lastLineNotSent"]
    });

    send(
        &agent,
        &[&pods::merge(
            first_fragment,
            json!({"log": format!("{}and no newline, which makes it long", "x".repeat(16384))}),
        )],
    );
    harness::until("its note names one", || {
        undrained(env) == ["init lastLineNotSent"]
    });
    let status = env.podhold(&["status", "-n", &env.namespace, "job"]).ok();
    assert!(
        status.contains("container init: shipper has not sent its last line"),
        "{status}"
    );
    send(&agent, &[&init_line]);
    assert_eq!(env.wait_for_release("job")["outcome"], "acked");
}

#[test]
fn an_unreadable_log_or_a_forged_record_runs_the_hold_to_its_deadline() {
    let root = LogRoot::new();
    let env = &root.env;
    let agent = root.agent(&SHIPPER.replace("9m", "4s"));
    let names = ["linked", "victim", "hasty"];
    let [linked, victim, hasty] = names.map(|name| {
        env.create_held(name, json!({}));
        if name == "linked" {
            Log::unwritten(&root, name, "main", 0)
        } else {
            root.log(name, "main", 0)
        }
    });
    fs::create_dir_all(linked.path.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(root.files.write("elsewhere", ""), &linked.path).unwrap();

    // Each forger knows what it never could: the very time of the line that it wants to vouch for.
    let victims = root.print(&victim, "stdout F", "v");
    let first = root.print(&hasty, "stdout F", "1");
    let last = root.print(&hasty, "stdout F", "2");
    let merged = |a: &Value, b: &Value| {
        format!(
            "{},{}\n",
            a.to_string().strip_suffix('}').unwrap(),
            &b.to_string()[1..]
        )
    };
    let body = [
        merged(&victims, &first),
        merged(&first, &victims),
        merged(&first, &json!({"time": last["time"]})),
    ]
    .concat();
    agent
        .hook
        .send("POST", "/v1/records/shipper", &[], body.as_bytes())
        .ok();

    for (name, log) in names.iter().zip([linked, victim, hasty]) {
        env.set_status(name, log.pod_succeeded());
    }
    for (name, why) in names
        .iter()
        .zip(["cannot be read", "has not sent", "has not sent"])
    {
        let message = env.wait_for_event(name, "HoldExpired");
        assert!(
            message.contains("container main") && message.contains(why),
            "{name}: {message}"
        );
    }
}

#[test]
fn a_log_that_is_removed_before_the_stop_is_reported_is_still_judged() {
    let root = LogRoot::new();
    let env = &root.env;
    let mut agent = root.agent(SHIPPER);
    env.create_held(
        "job",
        json!({"spec": {"terminationGracePeriodSeconds": 600}}),
    );
    let log = root.log("job", "main", 0);
    env.set_status("job", log.pod_running());
    send(&agent, &[&root.print(&log, "stdout F", "working")]);
    env.delete("job");
    let descriptors = format!("/proc/{}/fd", agent.process().id());
    until("the agent has the log open", || {
        fs::read_dir(&descriptors)
            .unwrap()
            .flatten()
            .any(|fd| fs::read_link(fd.path()).is_ok_and(|path| path == log.path))
    });
    let last_words = root.print(&log, "stdout F", "last words");
    root.remove_pod_folder(&log);
    env.set_status("job", log.pod_succeeded());
    harness::until("its note names its log", || {
        undrained(env) == ["main lastLineNotSent"]
    });
    send(&agent, &[&last_words]);
    assert_eq!(env.wait_for_release("job")["outcome"], "acked");
}

#[test]
fn after_a_restart_an_old_line_counts_as_sent_only_if_a_tailer_has_its_log() {
    let root = LogRoot::new();
    let env = &root.env;
    let mut agent = root.agent(SHIPPER);
    let logs = ["tailed", "unseen"].map(|name| {
        env.create_held(name, json!({}));
        let log = root.log(name, "main", 0);
        fs::write(
            &log.path,
            format!(
                "{} stdout F hello\n",
                harness::timestamp(harness::now() - 3600.0)
            ),
        )
        .unwrap();
        (name, log)
    });
    let _tailer = fs::File::open(&logs[0].1.path).unwrap();
    agent.restart();
    for (name, log) in logs.iter().rev() {
        env.set_status(name, log.pod_succeeded());
    }
    assert_eq!(env.wait_for_release("tailed")["outcome"], "acked");
    assert!(pods::is_held(&env.get("unseen")));
}

#[test]
fn bad_batches_are_counted_refused_or_explained_once() {
    let root = LogRoot::new();
    let agent = root.agent(
        "consumers: {plain: , bare: {recordFormat: vector}, coarse: {recordFormat: {uid: u, container: c, time: t}}}",
    );
    let post = |consumer: &str, encoding: &str, body: &[u8]| {
        agent.hook.send(
            "POST",
            &format!("/v1/records/{consumer}"),
            &[("Content-Encoding", encoding)],
            body,
        )
    };
    for _ in 0..3 {
        assert_eq!(
            post("bare", "identity", b"{\"message\": \"hunter2\"}\n{oops\n").ok()["malformed"],
            1
        );
        post(
            "coarse",
            "identity",
            br#"{"u": "1", "c": "main", "t": 1772600767.5}"#,
        )
        .ok();
    }
    for series in [
        "bare\",result=\"no_metadata",
        "bare\",result=\"malformed",
        "coarse\",result=\"no_time",
    ] {
        assert_eq!(
            agent.metric(&format!("records_total{{consumer=\"{series}")),
            3.0
        );
    }
    agent.wait_for_log("no pod metadata", 1);
    agent.wait_for_log("no usable time", 1);
    assert!(!agent.log().contains("hunter2"));

    let cases = [
        (
            post("bare", "gzip", b"not gzip at all"),
            400,
            "cannot decompress",
        ),
        (post("bare", "zstd", b"x"), 400, "zstd"),
        (post("bare", "identity", b"<xml/>"), 400, "recordFormat"),
        (post("plain", "identity", b"{}"), 400, "has no recordFormat"),
    ];
    for (answer, status, cause) in cases {
        assert!(
            answer.status == status && answer.text.contains(cause),
            "{answer:?}"
        );
    }
}

#[test]
#[cfg_attr(not(has_pip), ignore = "needs Python with pip")]
fn the_opentelemetry_sdk_releases_a_hold_once_its_resource_has_metadata() {
    let sdk = shippers("python");
    let root = LogRoot::new();
    let agent = root.agent(&SHIPPER.replace("fluent-bit", "otlp"));
    let uid = root.env.create_held("job", json!({}));
    let log = root.log("job", "main", 0);
    root.print(&log, "stdout F", "one");
    root.print(&log, "stderr F", "two");
    root.env.set_status("job", log.pod_succeeded());
    let export = |resource: &Value| {
        let mut python = Command::new("python3");
        python
            .env("PYTHONPATH", &sdk)
            .env("NO_PROXY", "*")
            .arg(repository().join("tests/e2e/api/send_otlp.py"));
        let output = run(python
            .arg(format!("{}/v1/records/shipper/v1/logs", agent.hook.base))
            .arg(resource.to_string())
            .arg(&log.path));
        assert_eq!((output.code, output.stderr.as_str()), (Some(0), ""));
    };
    let resource =
        json!({"k8s.pod.uid": uid, "k8s.container.name": "main", "k8s.container.restart_count": 0});
    export(&resource);
    assert_eq!(
        agent.metric("records_total{consumer=\"shipper\",result=\"no_metadata"),
        2.0
    );
    assert!(pods::is_held(&root.env.get("job")));
    export(&pods::merge(
        resource,
        json!({"k8s.pod.start_time": "2026-01-01T00:00:00Z"}),
    ));
    assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
}

#[test]
fn no_small_batch_is_dropped_when_two_hundred_come_at_once() {
    let root = LogRoot::new();
    let agent = root.agent(SHIPPER);
    root.env.create_held("job", json!({}));
    let record = root.print(&root.log("job", "main", 0), "stdout F", "hello");
    let body = json!(vec![record; 20]);
    let base = &agent.hook.base;
    let all_ready = std::sync::Barrier::new(200);
    in_parallel(200, 200, |_| {
        let hook = Http::new(base.clone());
        all_ready.wait();
        assert_eq!(hook.post("/v1/records/shipper", &body).ok()["accepted"], 20);
    });
    assert_eq!(agent.metric("dropped_batches_total"), 0.0);
}

/// Helm merges maps, and replaces a string or a list whole.
#[test]
fn each_recipe_aims_at_the_hook_and_sets_only_keys_of_podholds_own() {
    fn foreign_values(value: &Value) -> usize {
        let Some(fields) = value.as_object() else {
            return 1;
        };
        fields
            .iter()
            .filter(|(key, _)| !key.contains("podhold"))
            .map(|(_, value)| foreign_values(value))
            .sum()
    }
    for name in ["vector", "opentelemetry"] {
        let values = harness::yaml(
            &fs::read_to_string(repository().join(format!("daemonset/shippers/{name}.yaml")))
                .unwrap(),
        );
        assert_eq!(foreign_values(&values), 0, "{name}");
        let text = values.to_string();
        assert!(
            [
                "/v1/records/shipper",
                "9740",
                "PODHOLD_HOST",
                "PODHOLD_TOKEN"
            ]
            .iter()
            .all(|part| text.contains(part)),
            "{name}"
        );
    }
}
