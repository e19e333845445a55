//! The built-in consumer `log-shippers`, with a played kubelet and a played tailer on a real disk.

use std::{fs, os::unix::fs::symlink};

use harness::log_root::{Log, LogRoot, texts};
use harness::shipper::PlayedKind::{FluentBit, FluentBitWithCheckpoint, PodList};
use harness::shipper::shipper_pod;
use harness::{PlayedNode, json, now, pods, until};

const CONFIG: &str =
    "hold: [{match: {ownerKinds: [Workflow]}, waitFor: [log-shippers], ackTimeout: 9m}]";

#[test]
fn with_no_shipper_a_log_is_kept_and_neither_awaited_nor_counted() {
    let root = LogRoot::new();
    root.env.create("kube-proxy-x7k2p", shipper_pod());
    let agent = root.agent(CONFIG);
    root.env.create_held("job", pods::of_workflow());
    let log = root.log("job", "main", 0);
    root.print(&log, "stdout F", "hello");
    root.env.set_status("job", log.pod_succeeded());
    assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
    root.env.wait_until_idle();
    assert_eq!(root.env.writes(), ["patch pods job"; 2]);
    root.wait_until_linked(&log, 0);
    assert_eq!(
        agent.metric("logs_total") + agent.metric("log_shipper_present"),
        0.0
    );
}

#[test]
fn a_pod_that_is_killed_before_a_scan_is_offered_and_kubectl_logs_acknowledges_nothing() {
    let node = PlayedNode::new(CONFIG, FluentBit);
    let log = node.start("job", "main", 10);
    node.wait_for_fresh_probe();
    // A reader that has read to the end, and is slow to let go.
    let mut follower = fs::File::open(&log.path).unwrap();
    std::io::copy(&mut follower, &mut std::io::sink()).unwrap();
    node.kill("job", &log);
    until("it has waited for longer than settle", || {
        node.agent.metric("oldest_unread_log_seconds") > 8.0
    });
    assert!(pods::is_held(&node.root.env.get("job")));
    drop(follower);
    node.scan_once_offered("job_", 1);
    node.root.env.wait_until_gone("job");
    node.assert_account("read", 1);
    node.assert_arrived_once("job", 10);
    until("the offer has gone", || {
        node.root.own_links("job_").is_empty()
    });
    assert_eq!(texts(&node.root.kept_path(&log, 0)).unwrap().len(), 10);
}

#[test]
fn a_pod_that_is_already_tailed_is_not_offered_and_costs_two_writes() {
    let node = PlayedNode::new(CONFIG, FluentBit);
    let log = node.start("job", "main", 9);
    node.wait_for_fresh_probe();
    node.tailer.scan_now();
    node.root.print(&log, "stdout F", "job:last words");
    node.kill("job", &log);
    node.root.env.wait_until_gone("job");
    node.assert_account("read", 1);
    node.assert_arrived_once("job", 10);
    assert_eq!(node.agent.metric("kept_logs_total"), 0.0);
    // Two for the hold. The third, if any, detached the pod.
    assert!(
        (2..=3).contains(&node.root.env.writes().len()),
        "{:?}",
        node.root.env.writes()
    );
}

#[test]
fn files_that_are_rotated_before_a_scan_are_offered_while_the_pod_runs() {
    let node = PlayedNode::new(CONFIG, FluentBitWithCheckpoint);
    let log = node.start("job", "main", 0);
    let rotated = |round: u32| {
        log.path
            .with_extension(format!("log.20260101-00000{round}"))
    };
    for round in 0..7 {
        for line in 0..1100 {
            _ = node
                .root
                .print(&log, "stdout F", &format!("job:{round}.{line}"))
        }
        node.root.wait_until_linked(&log, round);
        if round == 5 {
            node.scan_once_offered("job_", 5);
        }
        until("the tailer follows it", || {
            round < 5 || node.backend.has_text(&format!("job:{round}.1099"))
        });
        fs::rename(&log.path, rotated(round)).unwrap();
        fs::write(&log.path, "").unwrap();
        _ = fs::remove_file(rotated(round.wrapping_sub(1)));
    }
    node.root.env.set_status("job", log.pod_succeeded());
    assert_eq!(node.root.env.wait_for_release("job")["outcome"], "acked");
    node.assert_account("read", 1);
    node.assert_arrived_once("job", 7700);
}

#[test]
fn what_a_shipper_skips_at_its_start_is_offered_and_never_called_read_unread() {
    for kind in [FluentBit, FluentBitWithCheckpoint] {
        let node = PlayedNode::new(CONFIG, kind);
        node.tailer.stop();
        let [finished, running] = ["finished", "running"].map(|name| node.start(name, "main", 10));
        node.root
            .env
            .set_status("finished", finished.pod_succeeded());
        node.tailer.start();
        until("both are offered", || {
            ["finished_", "running_"]
                .iter()
                .all(|name| node.root.own_links(name).len() == 1)
        });
        assert!(
            pods::is_held(&node.root.env.get("finished")) && node.agent.metric("logs_total") == 0.0
        );
        node.root
            .print(&running, "stdout F", "running:after the restart");
        node.tailer.scan_now();
        until("the last line has arrived", || {
            node.backend.has_text("running:after the restart")
        });
        node.root.env.set_status("running", running.pod_succeeded());
        node.assert_account("read", 2);
        node.assert_arrived_once("finished", 10);
        node.assert_arrived_once("running", 11);
    }
}

#[test]
fn a_skip_shows_even_for_a_log_that_began_while_the_agent_was_down_too() {
    let mut node = PlayedNode::new(CONFIG, FluentBitWithCheckpoint);
    node.root.env.create_held("job", pods::of_workflow());
    node.agent.kill();
    node.tailer.stop();
    let log = node.root.log("job", "main", 0);
    symlink(&log.path, node.root.link("job", &log)).unwrap();
    node.root.print(&log, "stdout F", "job:1");
    node.root.env.set_status("job", log.pod_succeeded());
    node.tailer.start();
    node.agent.restart();
    node.scan_once_offered("job_", 1);
    assert_eq!(node.root.env.wait_for_release("job")["outcome"], "acked");
    node.assert_arrived_once("job", 1);
}

#[test]
fn a_log_outlasts_its_hold_its_pod_and_the_agent_and_is_then_late() {
    let mut node = PlayedNode::new(&CONFIG.replace("9m", "2s"), FluentBitWithCheckpoint);
    node.tailer.stop();
    let log = node.start("job", "main", 10);
    node.kill("job", &log);
    assert!(
        node.root
            .env
            .wait_for_event("job", "HoldExpired")
            .contains("no shipper has its log open")
    );
    node.root.env.wait_until_gone("job");
    node.agent.restart();
    node.tailer.start();
    node.scan_once_offered("job_", 1);
    node.assert_account("late", 1);
    node.assert_arrived_once("job", 10);
    until("the offer has gone", || {
        node.root.own_links("job_").is_empty()
    });
    assert_eq!(texts(&node.root.kept_path(&log, 0)).unwrap().len(), 10);
}

#[test]
fn a_last_line_with_no_newline_settles_for_ten_seconds() {
    let node = PlayedNode::new(CONFIG, FluentBitWithCheckpoint);
    let open = node.start("open", "main", 1);
    node.root.print(&open, "stdout P", "x");
    node.root.env.set_status("open", open.pod_succeeded());
    let scanned = now();
    node.tailer.scan_now();
    assert_eq!(node.root.env.wait_for_release("open")["outcome"], "acked");
    assert!(node.root.env.last_write_time("open") >= scanned + 10.0);
    node.assert_account("read", 1);
}

#[test]
fn over_the_cap_the_largest_pod_loses_with_the_true_reason_and_waits_for_nothing() {
    let node = PlayedNode::new(
        &format!("{CONFIG}\nlimits: {{maxKeptBytes: 100k}}"),
        FluentBitWithCheckpoint,
    );
    let env = &node.root.env;
    let agent = &node.agent;
    let pods = [("noisy", 1100), ("loud", 800), ("small", 200)]
        .map(|(name, lines)| (name, node.start(name, "main", lines)));
    let sizes = pods
        .each_ref()
        .map(|(_, log)| fs::metadata(&log.path).unwrap().len());
    assert!(
        sizes[0] + sizes[1] <= 100_000 && sizes.iter().sum::<u64>() > 100_000,
        "{sizes:?}"
    );
    for (name, log) in &pods {
        node.kill(name, log);
    }

    let message = env.wait_for_event("noisy", "LogsLost");
    let expected = format!(
        "{} bytes of the log of container main in pod {}/noisy (owner Workflow/w)",
        sizes[0], env.namespace
    );
    assert!(
        message.starts_with(&expected) && message.contains("limits.maxKeptBytes"),
        "{message}"
    );
    env.wait_until_gone("noisy");
    let line = agent.wait_for_log("logs are lost", 1).remove(0);
    assert_eq!(
        json!([line["owner"], line["container"], line["bytes"]]),
        json!(["Workflow/w", "main", sizes[0]])
    );
    agent.wait_for_metric(
        &format!(
            "lost_log_bytes_total{{namespace=\"{}\",reason=\"maxKeptBytes\"}}",
            env.namespace
        ),
        sizes[0] as usize,
    );
    until("both others are offered", || {
        ["loud_", "small_"]
            .iter()
            .all(|name| node.root.own_links(name).len() == 1)
    });
    node.tailer.scan_now();
    node.assert_account("read", 2);
    node.assert_account("lost", 1);
    node.assert_arrived_once("small", 200);
    assert!(env.events("noisy", "HoldExpired").is_empty());
}

#[test]
fn a_pod_with_a_lost_log_counts_for_its_ttl_as_missed_even_after_a_restart() {
    let config = format!(
        "{CONFIG}\nttl: [{{match: {{labelSelector: tidy}}, afterSuccess: 0s, afterMissedAck: 1h}}]"
    );
    let mut node = PlayedNode::new(&config, FluentBit);
    let tidy =
        json!({"metadata": {"labels": {"tidy": "", "workflows.argoproj.io/completed": "true"}}});
    let [missing, empty] = ["missing", "empty"].map(|name| {
        node.root
            .env
            .create_held(name, pods::merge(pods::of_workflow(), tidy.clone()));
        if name == "empty" {
            node.root.log(name, "main", 0)
        } else {
            Log::unwritten(&node.root, name, "main", 0)
        }
    });
    node.root.env.set_status("missing", missing.pod_succeeded());
    assert!(
        node.root
            .env
            .wait_for_event("missing", "LogsLost")
            .contains("removed before an agent could keep it")
    );
    node.root.env.wait_for_release("missing");
    node.agent.restart();
    node.root.env.set_status("empty", empty.pod_succeeded());
    node.root.env.wait_until_gone("empty");
    assert!(
        node.root
            .env
            .podhold(&["status", "-n", &node.root.env.namespace, "missing"])
            .ok()
            .contains("LogsLost")
    );
}

#[test]
fn a_log_is_lost_after_keep_logs_for_and_at_once_where_keep_logs_is_off() {
    let rules = "hold: [{match: {labelSelector: unkept}, waitFor: [log-shippers], keepLogs: false}, {delay: 1s}]";
    let node = PlayedNode::new(&format!("{rules}\nlimits: {{keepLogsFor: 4s}}"), FluentBit);
    let [kept, unkept] = ["kept", "unkept"].map(|name| node.start(name, "main", 1));
    node.root
        .env
        .edit("unkept", json!({"labels": {"unkept": ""}}));
    node.root
        .env
        .wait_for("unkept", "has its new terms", |pod| {
            pods::state(pod, "Hold")["keepLogs"].is_null()
        });
    node.kill("unkept", &unkept);
    node.root.remove_pod_folder(&kept);
    node.root.env.set_status("kept", kept.pod_succeeded());
    assert!(
        node.root
            .env
            .wait_for_event("unkept", "LogsLost")
            .contains("keepLogs is off")
    );
    assert!(
        node.root
            .env
            .wait_for_event("kept", "LogsLost")
            .contains("limits.keepLogsFor")
    );
    until("nothing is left", || {
        !node.root.kept_path(&kept, 0).exists() && node.root.own_links("kept_").is_empty()
    });
}

#[test]
fn a_log_root_that_is_missing_or_unwritable_is_named_once_and_holds_still_work() {
    for (is_missing, cause) in [(true, "cannot open pods/"), (false, "cannot write")] {
        let root = LogRoot::new();
        if is_missing {
            fs::remove_dir(root.files.path("pods")).unwrap()
        } else {
            _ = root.files.write("podhold", "")
        }
        root.env.create("shipper", shipper_pod());
        let agent = root.agent(&CONFIG.replace("9m", "6s"));
        root.env.create_held("job", pods::of_workflow());
        let log = if is_missing {
            Log::unwritten(&root, "job", "main", 0)
        } else {
            root.log("job", "main", 0)
        };
        if !is_missing {
            root.print(&log, "stdout F", "hello");
            root.env.set_status("job", log.pod_running());
            until("it has failed to link the log", || {
                agent.metric("kept_logs_total{result=\"error\"}") > 0.0
            });
            // Whoever keeps a probe open is a shipper.
            let probe = until("there is a probe", || root.own_links("probe").pop());
            let _tailer = fs::File::open(probe).unwrap();
            agent.wait_for_metric("log_shipper_present", 1);
            root.remove_pod_folder(&log);
        }
        root.env.set_status("job", log.pod_succeeded());
        root.env.wait_for_release("job");
        let result = if is_missing { "unknown" } else { "lost" };
        agent.wait_for_metric(
            &format!(
                "logs_total{{namespace=\"{}\",result=\"{result}\"}}",
                root.env.namespace
            ),
            1,
        );
        assert!(
            agent.wait_for_log("--log-root", 1)[0]["message"]
                .as_str()
                .unwrap()
                .contains(cause)
        );
        assert_eq!(agent.metric("log_root_usable"), 0.0);
    }
}

#[test]
fn a_pod_that_mounts_the_logs_and_ships_nothing_causes_no_warning() {
    let root = LogRoot::new();
    root.env.create("azure-cns", shipper_pod());
    let agent = root.agent(&CONFIG.replace("9m", "6s"));
    root.env.create_held("job", pods::of_workflow());
    let log = root.log("job", "main", 0);
    root.print(&log, "stdout F", "hello");
    let stopped = now();
    root.env.set_status("job", log.pod_succeeded());
    assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
    assert!(
        root.env.last_write_time("job") >= stopped + 3.0,
        "it had no chance"
    );
    root.env.wait_until_idle();
    assert!(root.env.events("job", "HoldExpired").is_empty());
    assert_eq!(
        agent.metric("logs_total") + agent.metric("log_shipper_present"),
        0.0
    );
}

#[test]
fn a_young_pod_that_a_shipper_with_no_probe_tails_is_not_offered() {
    let node = PlayedNode::new(CONFIG, PodList);
    let log = node.start("job", "main", 9);
    node.tailer.scan_now();
    node.root.print(&log, "stdout F", "job:last words");
    node.kill("job", &log);
    node.root.env.wait_until_gone("job");
    node.assert_account("read", 1);
    node.assert_arrived_once("job", 10);
    assert_eq!(node.agent.metric("kept_logs_total"), 0.0);
}

#[test]
fn kubectl_logs_counts_for_nothing_while_a_shipper_with_no_probe_is_down() {
    let node = PlayedNode::new(CONFIG, PodList);
    let log = node.start("job", "main", 5);
    node.tailer.scan_now();
    until("the shipper has read half", || {
        node.backend.has_text("job:4")
    });
    node.tailer.stop();
    for line in 5..10 {
        node.root.print(&log, "stdout F", &format!("job:{line}"));
    }
    node.root.env.set_status("job", log.pod_succeeded());
    until("it has waited for longer than settle", || {
        fs::read(&log.path).unwrap();
        node.agent.metric("oldest_unread_log_seconds") > 8.0
    });
    assert!(pods::is_held(&node.root.env.get("job")));
    node.tailer.start();
    assert_eq!(node.root.env.wait_for_release("job")["outcome"], "acked");
    node.assert_arrived_once("job", 10);
}

#[test]
fn a_log_that_podhold_cannot_open_is_unknown() {
    let node = PlayedNode::new(&CONFIG.replace("9m", "2s"), FluentBit);
    node.root.env.create_held("job", pods::of_workflow());
    let log = Log::unwritten(&node.root, "job", "main", 0);
    fs::create_dir_all(log.path.parent().unwrap()).unwrap();
    symlink("/var/lib/docker/containers/0-json.log", &log.path).unwrap();
    node.root.env.set_status("job", log.pod_succeeded());
    node.assert_account("unknown", 1);
    node.agent
        .wait_for_metric("unreadable_logs_total{reason=\"link\"}", 1);
}

#[test]
fn a_new_rule_counts_no_run_whose_log_had_gone_before_it() {
    let node = PlayedNode::new("hold: []", FluentBit);
    let env = &node.root.env;
    env.create("job", pods::of_workflow());
    let [crashed, current] = [2, 3].map(|restart| node.root.log("job", "main", restart));
    let mut status = current.pod_running();
    status["containerStatuses"][0]["lastState"] = current.ended_after(&crashed)["lastState"].take();
    env.set_status("job", status);
    node.agent.reconfigure(CONFIG);
    node.root.wait_until_linked(&current, 0);
    env.set_status("job", current.pod_succeeded());
    env.wait_for_release("job");
    // The two logs that are there are empty.
    node.assert_account("read", 2);
    assert_eq!(node.agent.metric("logs_total"), 2.0);
    assert!(env.events("job", "LogsLost").is_empty());
}

#[test]
fn a_log_whose_note_a_power_cut_has_emptied_arrives() {
    let mut node = PlayedNode::new(&CONFIG.replace("9m", "2s"), FluentBit);
    let log = node.start("job", "main", 10);
    node.kill("job", &log);
    node.root.env.wait_until_gone("job");
    node.agent.kill();
    node.tailer.stop();
    fs::write(node.root.kept_folder(&log).join("note.json"), "").unwrap();
    node.agent.restart();
    until("the offer from before has gone", || {
        node.root.own_links("job_").is_empty()
    });
    node.tailer.start();
    node.scan_once_offered("job_", 1);
    node.assert_account("unknown", 1);
    node.assert_arrived_once("job", 10);
}

#[test]
fn a_rule_with_nothing_to_hold_keeps_any_pods_log_and_writes_nothing() {
    let node = PlayedNode::new(
        "hold: [{match: {labelSelector: unkept}, delay: 0s, keepLogs: false}, {delay: 0s}]",
        FluentBit,
    );
    let root = &node.root;
    let env = &node.root.env;
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "s", "uid": "s", "controller": true});
    let pods = [
        ("unkept", json!({"labels": {"unkept": ""}})),
        (
            "skipped",
            json!({"annotations": {"podhold.io/skip": "hold"}}),
        ),
        ("stateful", json!({"ownerReferences": [owner]})),
    ];
    let [unkept, skipped, stateful] = pods.map(|(name, metadata)| {
        env.create(name, json!({"metadata": metadata}));
        let log = root.log(name, "main", 0);
        root.print(&log, "stdout F", &format!("{name}:1"));
        env.set_status(name, log.pod_running());
        log
    });
    root.wait_until_linked(&stateful, 0);
    assert!(!root.kept_folder(&unkept).exists() && !root.kept_folder(&skipped).exists());
    env.force_delete("stateful");
    root.remove_pod_folder(&stateful);
    node.scan_once_offered("stateful_", 1);
    node.assert_account("late", 1);
    node.assert_arrived_once("stateful", 1);
    assert_eq!(env.writes(), [""; 0]);
}

#[test]
fn an_offer_leads_nowhere_outside_the_folders_that_every_shipper_mounts() {
    let node = PlayedNode::new(CONFIG, FluentBit);
    node.kill("job", &node.start("job", "main", 1));
    until("it is offered", || !node.root.own_links("job_").is_empty());
    let containers = fs::canonicalize(node.root.files.path("containers")).unwrap();
    for link in node.root.own_links("") {
        // A probe may have been replaced meanwhile.
        assert!(
            fs::canonicalize(&link).map_or(true, |file| file.starts_with(&containers)),
            "{link:?}"
        );
    }
    assert_eq!(texts(&node.root.own_links("job_")[0]).unwrap(), ["job:0"]);
}

#[test]
fn a_log_arrives_though_someone_removes_its_kept_file_and_then_its_offer() {
    let node = PlayedNode::new(CONFIG, FluentBit);
    let log = node.start("job", "main", 10);
    node.root.wait_until_linked(&log, 0);
    fs::remove_file(node.root.kept_path(&log, 0)).unwrap();
    node.kill("job", &log);
    let offer = until("it is offered", || node.root.own_links("job_").pop());
    fs::remove_file(offer).unwrap();
    node.scan_once_offered("job_", 1);
    node.assert_account("read", 1);
    node.assert_arrived_once("job", 10);
}

#[test]
fn a_pod_whose_name_is_too_long_for_a_folder_has_no_unreadable_log() {
    let root = LogRoot::new();
    let agent = root.agent(CONFIG);
    let name = "a".repeat(253);
    root.env.create_held(&name, pods::of_workflow());
    root.env.finish(&name);
    root.env.wait_for_release(&name);
    // It is polled after the first.
    root.env.create_held("job", pods::of_workflow());
    let log = root.log("job", "main", 0);
    root.env.set_status("job", log.pod_running());
    root.wait_until_linked(&log, 0);
    assert_eq!(agent.metric("unreadable_logs_total"), 0.0);
}

#[test]
fn with_no_shipper_a_log_that_is_dropped_for_lack_of_room_leaves_a_trace() {
    let root = LogRoot::new();
    let agent = root.agent(&format!("{CONFIG}\nlimits: {{maxKeptBytes: 1Ki}}"));
    root.env.create_held("job", pods::of_workflow());
    let log = root.log("job", "main", 0);
    root.print(&log, "stdout F", &"x".repeat(2000));
    root.env.set_status("job", log.pod_succeeded());
    root.wait_until_linked(&log, 0);
    root.remove_pod_folder(&log);
    root.env.force_delete("job");
    agent.wait_for_metric("kept_logs_total{result=\"dropped\"}", 1);
    assert_eq!(agent.metric("logs_total"), 0.0);
}
