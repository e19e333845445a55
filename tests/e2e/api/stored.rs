//! What a release stored is still read whole. Never change these fixtures: add to them.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use harness::log_root::{LogRoot, texts};
use harness::{TestEnv, Value, json, pods, seconds_of, until};

const CONFIG: &str = "consumers: {a: , b: }\nlimits: {maxHold: 36500d}";
const STOPPED: &str = "2026-12-25T23:05:01Z";
const TERMS: &str = r#""waitFor":["a","b"],"successOnly":["a"],"delay":"1.5s","ackTimeout":"876000h","keepLogs":true"#;

/// Gives a new pod these facts in format 1. Each is the annotation's name and its own fields.
fn restore(env: &TestEnv, name: &str, facts: &[(&str, &str)]) -> String {
    let uid = env.create(name, json!({}));
    let annotation = |(fact, fields): &(&str, &str)| {
        let comma = if fields.is_empty() { "" } else { "," };
        (
            format!("podhold.io/state.{fact}"),
            format!(r#"{{"v":1,"uid":"{uid}"{comma}{fields}}}"#),
        )
    };
    let is_released = facts.iter().any(|(fact, _)| *fact == "released");
    let finalizers = if is_released {
        json!([])
    } else {
        json!([pods::FINALIZER])
    };
    env.edit(name, json!({"annotations": facts.iter().map(annotation).collect::<Value>(), "finalizers": finalizers}));
    uid
}

#[test]
fn the_state_on_pods_in_format_1_is_read_whole() {
    let env = TestEnv::shared();
    let undrained = r#""logs":[{"consumer":"b","container":"main","why":"logMissing"}]"#;
    let problems = r#""consumers":[{"consumer":"b","why":"refused","detail":"no token"}]"#;
    let half_acked = [
        ("terms", TERMS),
        ("ack.a", ""),
        ("undrained", undrained),
        ("problems", problems),
    ];
    restore(&env, "half-acked", &half_acked);
    restore(
        &env,
        "own-stop",
        &[
            ("terms", TERMS),
            ("stopped", r#""at":"2026-12-25T23:05:01.657891076Z""#),
        ],
    );
    restore(
        &env,
        "expired",
        &[
            ("terms", TERMS),
            ("ack.a", ""),
            ("released", r#""outcome":"expired","missing":["b"]"#),
        ],
    );
    restore(
        &env,
        "manual",
        &[("terms", TERMS), ("released", r#""outcome":"manual""#)],
    );
    env.set_status(
        "half-acked",
        pods::finished("Succeeded", seconds_of(&json!(STOPPED))),
    );
    env.date_writes("half-acked", STOPPED);
    env.set_status("own-stop", json!({"phase": "Failed"}));

    let terms: Value = serde_json::from_str(&format!("{{{TERMS}}}")).unwrap();
    let shown = [
        ("half-acked", "terms", terms),
        ("half-acked", "waitingFor", json!(["b"])),
        ("half-acked", "deadline", json!("2126-12-01T23:05:01Z")),
        (
            "half-acked",
            "undrained",
            json!([{"consumer": "b", "container": "main", "why": "logMissing"}]),
        ),
        (
            "half-acked",
            "problems",
            json!([{"consumer": "b", "why": "refused", "detail": "no token"}]),
        ),
        ("own-stop", "waitingFor", json!(["b"])),
        (
            "own-stop",
            "deadline",
            json!("2126-12-01T23:05:01.657891076Z"),
        ),
        ("expired", "outcome", json!("expired")),
        ("expired", "acked", json!(["a"])),
        ("expired", "missing", json!(["b"])),
        ("manual", "outcome", json!("manual")),
    ];
    for (name, field, expected) in shown {
        let status = env
            .podhold(&["status", "-n", &env.namespace, name, "-o", "json"])
            .ok();
        assert_eq!(
            serde_json::from_str::<Value>(&status).unwrap()[field],
            expected,
            "{name} {field}"
        );
    }

    let agent = env.agent(&format!("{CONFIG}\nhold: [{{delay: 1h}}]"));
    for name in ["half-acked", "own-stop"] {
        agent.ack("b", pods::uid(&env.get(name))).ok();
        assert_eq!(env.wait_for_release(name)["outcome"], "acked");
    }
    env.wait_until_idle();
    assert!(
        ["expired", "manual"]
            .iter()
            .all(|name| !pods::is_held(&env.get(name))),
        "a released pod was held again"
    );
}

#[test]
fn an_upgrade_in_mid_hold_moves_no_deadline_and_loses_no_acknowledgement() {
    let env = TestEnv::shared();
    let terms = r#""waitFor":["a","b"],"delay":"0s","ackTimeout":"9m""#;
    for name in ["running", "stopped", "unselected"] {
        restore(&env, name, &[("terms", terms), ("ack.a", "")]);
    }
    env.edit("unselected", json!({"labels": {"free": ""}}));
    env.finish("stopped");
    let status = |name| -> Value {
        serde_json::from_str(
            &env.podhold(&["status", "-n", &env.namespace, name, "-o", "json"])
                .ok(),
        )
        .unwrap()
    };
    let deadline = status("stopped")["deadline"].take();

    let agent =
        env.agent("consumers: {a: , b: }\nhold: [{match: {labelSelector: '!free'}, waitFor: [a, b], ackTimeout: 8m}]");
    let running = env.wait_for("running", "has the new terms", |pod| {
        pods::state(pod, "Hold")["ackTimeout"] == "8m"
    });
    env.wait_for_release("unselected");
    assert_eq!(
        (
            &status("unselected")["terms"],
            &env.get("unselected")["status"]["conditions"]
        ),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(status("running")["terms"]["ackTimeout"], "8m", "{running}");
    assert!(deadline.is_string() && agent.holds("consumer=b")["items"][0]["deadline"] == deadline);
    env.finish("running");
    for name in ["running", "stopped"] {
        agent.ack("b", pods::uid(&env.get(name))).ok();
        assert_eq!(env.wait_for_release(name)["outcome"], "acked");
    }
}

#[test]
fn a_held_pod_is_migrated_once_and_then_its_annotations_count_for_nothing() {
    let env = TestEnv::shared();
    let stopped = format!(r#""at":"{STOPPED}""#);
    let facts = [
        ("terms", TERMS),
        ("ack.a", ""),
        ("stopped", &stopped),
        ("lost-logs", ""),
    ];
    restore(&env, "old", &facts);
    env.set_status("old", json!({"phase": "Succeeded"}));
    let status = |name| -> Value {
        let output = env.podhold(&["status", "-n", &env.namespace, name, "-o", "json"]);
        let mut status: Value = serde_json::from_str(&output.ok()).unwrap();
        status["why"].take();
        status
    };
    let before = status("old");
    let mut agent = env.agent(&format!(
        "{CONFIG}\nhold: [{{waitFor: [b], ackTimeout: 1h}}]"
    ));
    env.wait_for("old", "has lost its annotations", |pod| {
        pod["metadata"]["annotations"].is_null()
    });
    assert_eq!(status("old"), before);

    env.create_held("new", json!({}));
    env.finish("new");
    for name in ["old", "new"] {
        let before = status(name);
        let uid = &before["uid"];
        let forged = json!({
            "podhold.io/state.ack.b": json!({"v": 1, "uid": uid}).to_string(),
            "podhold.io/state.released": json!({"v": 1, "uid": uid, "outcome": "acked"}).to_string(),
            "podhold.io/state.stopped": json!({"v": 1, "uid": uid, "at": "2001-01-01T00:00:00Z"}).to_string(),
            "podhold.io/state.terms": json!({"v": 1, "uid": uid, "waitFor": [], "delay": "0s", "ackTimeout": "0s"}).to_string(),
        });
        env.edit(name, json!({"annotations": forged}));
        agent.restart();
        env.wait_until_idle();
        assert!(pods::is_held(&env.get(name)));
        assert_eq!(status(name), before);
    }
    let writes = env.writes();
    assert_eq!(
        writes
            .iter()
            .filter(|write| write.ends_with(" old"))
            .count(),
        1,
        "{writes:?}"
    );
}

#[test]
fn the_state_on_pods_in_format_2_is_read_whole() {
    let env = TestEnv::shared();
    let uid = env.create(
        "half-acked",
        json!({"metadata": {"finalizers": [pods::FINALIZER]}}),
    );
    let facts = [
        ("Hold", format!(",{TERMS}")),
        ("Acked.a", String::new()),
        (
            "Stopped",
            r#","at":"2026-12-25T23:05:01.657891076Z""#.into(),
        ),
        (
            "Problems",
            r#","consumers":[{"consumer":"b","why":"refused","detail":"no token"}]"#.into(),
        ),
    ];
    let conditions = facts.map(|(fact, fields)| {
        json!({"type": format!("podhold.io/{fact}"), "status": "True", "message": format!(r#"{{"v":2,"uid":"{uid}"{fields}}}"#)})
    });
    env.set_status(
        "half-acked",
        json!({"phase": "Succeeded", "conditions": conditions}),
    );
    let status = env
        .podhold(&["status", "-n", &env.namespace, "half-acked", "-o", "json"])
        .ok();
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(
        (&status["waitingFor"], &status["deadline"]),
        (&json!(["b"]), &json!("2126-12-01T23:05:01.657891076Z"))
    );
    assert_eq!(status["problems"][0]["detail"], "no token");
}

#[test]
fn kept_logs_in_format_1_are_offered() {
    let id = "d36a7c5d".repeat(8);
    let lines = [
        "2026-12-25T23:05:01.1Z stdout F before the rotation\n",
        "2026-12-25T23:05:01.2Z stdout F last words\n",
    ];
    for (was_offered, has_note) in [(false, false), (true, false), (false, true)] {
        let root = LogRoot::new();
        let uid = restore(&root.env, "kept", &[("terms", TERMS), ("ack.a", "")]);
        let keep = |name: &str, text: &str| {
            root.files
                .write(&format!("podhold/{uid}/main/{name}"), text)
        };
        keep("0.0.kept", lines[0]);
        keep("0.1.kept", lines[1]);
        let link = root.files.path(&format!(
            "containers/kept_{}_main-{id}.log",
            root.env.namespace
        ));
        if was_offered {
            keep("0.offer", &lines.concat());
            symlink(format!("../podhold/{uid}/main/0.offer"), &link).unwrap();
        }
        let mut status = pods::finished("Succeeded", harness::now());
        if has_note {
            // Only the note still has the container's ID, which the offer's name needs.
            keep(
                "0.note",
                &format!(r#"{{"id":"{id}","offsets":[{{"consumer":"b","inode":1,"offset":2}}]}}"#),
            );
        } else {
            status["containerStatuses"][0]["containerID"] = format!("containerd://{id}").into();
        }
        root.env.set_status("kept", status);

        root.env.create("shipper", harness::shipper::shipper_pod());
        let agent = root.agent(CONFIG);
        until("the kept files are counted", || {
            agent.metric("kept_log_bytes") > 0.0
        });
        until("the last file is offered under the old name", || {
            texts(&link).is_some_and(|lines| lines.contains(&"last words".into()))
        });
        let mut offered: Vec<_> = root
            .own_links("kept_")
            .iter()
            .flat_map(|link| texts(link).unwrap())
            .collect();
        offered.sort();
        assert_eq!(offered, ["before the rotation", "last words"]);
        agent.ack("b", &uid).ok();
        read_as_a_tailer(&root);
    }
}

/// Returns once podhold has seen that, and has taken its offers away.
fn read_as_a_tailer(root: &LogRoot) {
    let tailed: Vec<_> = root
        .own_links("kept_")
        .iter()
        .map(|link| fs::File::open(link).unwrap())
        .collect();
    for mut file in &tailed {
        std::io::copy(&mut file, &mut std::io::sink()).unwrap();
    }
    until("the offers have gone", || {
        root.own_links("kept_").is_empty()
    });
    assert_eq!(root.kept_pods().len(), 1);
}

#[test]
fn kept_logs_in_format_2_are_offered_from_where_the_shipper_was() {
    let root = LogRoot::new();
    let uid = "0b0f6a52-7c1e-4d0a-9a55-3f2f0d7c9e11";
    let id = "d36a7c5d".repeat(8);
    let lines =
        "2026-12-25T23:05:01.1Z stdout F read\n2026-12-25T23:05:01.2Z stdout F last words\n";
    let file = fs::metadata(
        root.files
            .write(&format!("podhold/{uid}/main/0.1.kept"), lines),
    )
    .unwrap();
    let created = jiff::Timestamp::try_from(file.created().unwrap()).unwrap();
    let state = include_str!("kept-logs-format-2.json").replace("$INODE", &file.ino().to_string());
    let state = state
        .replace("$CREATED", &created.to_string())
        .replace("$NAMESPACE", &root.env.namespace);
    root.files.write(&format!("podhold/{uid}/pod.json"), state);
    root.files.write(
        "podhold/node.json",
        format!(r#"{{"shipperSeenAt":"{created}","isPolled":false}}"#),
    );

    let agent = root.agent("limits: {keepLogsFor: 36500d}");
    let link = root.files.path(&format!(
        "containers/kept_{}_main-{id}.log",
        root.env.namespace
    ));
    assert_eq!(until("the log is offered", || texts(&link)), ["last words"]);
    assert_eq!(agent.metric("log_shipper_present"), 1.0);
    read_as_a_tailer(&root);
    agent.wait_for_metric(
        &format!(
            "logs_total{{namespace=\"{}\",result=\"late\"}}",
            root.env.namespace
        ),
        1,
    );
}

#[test]
fn kept_logs_in_format_3_are_offered_from_where_the_shipper_was() {
    let root = LogRoot::new();
    let namespace = &root.env.namespace;
    let folder = format!("podhold/{namespace}_kept_0b0f6a52-7c1e-4d0a-9a55-3f2f0d7c9e11");
    let lines =
        "2026-12-25T23:05:01.1Z stdout F read\n2026-12-25T23:05:01.2Z stdout F last words\n";
    let note = include_str!("kept-logs-format-3.json");
    let now = jiff::Timestamp::now();
    let shippers = format!(
        r#"{{"seenAt":"{now}","candidates":{{"suspects":[],"tried":[]}},"styles":[null,null],"position":"end","knownStart":"{now}"}}"#
    );
    root.files.write(&format!("{folder}/main/0.1.kept"), lines);
    root.files.write(&format!("{folder}/note.json"), note);
    root.files.write("podhold/shippers.json", shippers);

    let agent = root.agent("limits: {keepLogsFor: 36500d}");
    let id = "d36a7c5d".repeat(8);
    let link = root
        .files
        .path(&format!("containers/kept_{namespace}_main-{id}.log"));
    assert_eq!(until("the log is offered", || texts(&link)), ["last words"]);
    read_as_a_tailer(&root);
    let late = format!("logs_total{{namespace=\"{namespace}\",result=\"late\"}}");
    agent.wait_for_metric(&late, 1);
}
