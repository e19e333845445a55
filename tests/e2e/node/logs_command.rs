//! `podhold logs`, with the chart as it comes. The stories share one install, and run in this order.

use std::fs;

use harness::shipper::Shipper;
use harness::{
    NODE, RunOutput, TestEnv, Value, blocks, json, podhold, pods, run, say, shippers, until,
};

use super::kept_logs::entries;
use super::log_stories::{install, metric, wait_for_shipper};

/// A line that the runtime splits, blank lines, a tab, UTF-8, and no newline at the end.
const AWKWARD: &str = r"printf 'a\tb \n\n\n%040000d\né 日本 🚀\n stdout F \nlast' 7";
const SLEEP: &str = "trap exit TERM; sleep 9999 & wait";
const KUBECTL_FLAGS: [&[&str]; 9] = [
    &[],
    &["-c", "setup"],
    &["-c", "sidecar"],
    &["-c", "first"],
    &["--previous"],
    &["--all-containers"],
    &["--all-containers=true", "--prefix"],
    &["--timestamps"],
    &["--tail", "1"],
];

fn awkward_text() -> String {
    format!("a\tb \n\n\n{:040000}\né 日本 🚀\n stdout F \nlast", 7)
}

fn logs(env: &TestEnv, args: &[&str]) -> RunOutput {
    env.podhold(&[&["logs", "-n", &env.namespace], args].concat())
}

fn list(env: &TestEnv, args: &[&str]) -> Vec<Value> {
    let json = logs(env, &[&["--list", "-o", "json"], args].concat()).ok();
    serde_json::from_value(serde_json::from_str::<Value>(&json).unwrap()["items"].take()).unwrap()
}

#[track_caller]
fn wait_for_result(env: &TestEnv, pod: &str, result: &str) -> Value {
    until(&format!("the log of {pod} is {result}"), || {
        list(env, &[pod, "--result", result]).pop()
    })
}

/// The error must be one sentence.
#[track_caller]
fn assert_refused(output: RunOutput, words: &str) {
    assert_eq!(output.stdout, "");
    let error = output.failed();
    assert!(
        error.contains(words) && error.lines().count() == 1,
        "{error}"
    );
}

/// Returns once the pod has printed its text, and podhold has its log.
fn start(env: &TestEnv, name: &str, text: &str, overlay: Value) -> String {
    let uid = env.create(
        name,
        pods::merge(pods::running(&format!("echo {text}; {SLEEP}")), overlay),
    );
    until("its log can be had", || {
        logs(env, &[name, "--uid", &uid]).stdout == format!("{text}\n")
    });
    uid
}

fn remove(env: &TestEnv, name: &str) {
    env.delete(name);
    env.wait_until_gone(name);
}

fn set_limits(env: &TestEnv, limits: Value) {
    let reloads = metric("config_reloads_total");
    let values = json!({"configCheck": {"enabled": false}, "config": {"limits": limits}});
    env.cluster.helm_install(values).ok();
    until("the agent has the new limits", || {
        metric("config_reloads_total") > reloads
    });
}

fn owned_by_widget(name: &str) -> Value {
    pods::owned_by(
        &json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, "uid": "w"}}),
    )
}

#[test]
#[cfg_attr(not(has_root), ignore = "needs root")]
fn any_log_comes_back_after_its_pod_has_gone() {
    shippers("debian");
    let env = install(json!({}));
    let options = r#"mode="polling" pollingInterval="1""#;
    let mut shipper = Shipper::rsyslog(&env.cluster, "/var/log/containers/*.log", options, "");
    wait_for_shipper();

    after_the_pods_and_the_agent_have_gone(&env);
    a_reader_is_not_taken_for_the_shipper(&env, &shipper);
    a_whole_outage_is_saved_to_a_folder(&env);
    a_reader_that_stops_early_leaves_nothing_behind(&env);
    what_cannot_be_had_gets_one_sentence(&env);
    an_uninstall_leaves_the_unread_logs_on_offer(&env, &mut shipper);
}

fn pod_with_many_containers() -> Value {
    let mut sidecar = pods::container("sidecar", &format!("echo from the sidecar; {SLEEP}"));
    sidecar["restartPolicy"] = "Always".into();
    let script = "echo x >>/v/n; echo try $(wc -l </v/n); echo of the second; [ $(wc -l </v/n) = 2 ] || exit 1";
    let mut second = pods::container("second", &format!("{script}; {SLEEP}"));
    second["volumeMounts"] = json!([{"name": "v", "mountPath": "/v"}]);
    json!({
        "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": "second"}},
        "spec": {
            "restartPolicy": "OnFailure",
            "volumes": [{"name": "v", "emptyDir": {}}],
            "initContainers": [pods::container("setup", "echo from the setup"), sidecar],
            "containers": [pods::container("first", &format!("echo from the first; {SLEEP}")), second],
        },
    })
}

fn after_the_pods_and_the_agent_have_gone(env: &TestEnv) {
    say("Pods come and go, and the agent restarts.");
    let job_pod = env.create_job(
        "train",
        json!({"ttlSecondsAfterFinished": 0}),
        pods::running(AWKWARD),
    );
    let killed = env.create_job(
        "slow",
        json!({"activeDeadlineSeconds": 6}),
        pods::running(&format!("echo slow; {SLEEP}")),
    );
    env.create("many", pod_with_many_containers());
    let doomed = TestEnv::on(&env.cluster);
    doomed.create("bare", pods::running(AWKWARD));
    let earlier = start(env, "twice", "earlier", json!({}));
    remove(env, "twice");
    start(env, "twice", "later", owned_by_widget("\u{1b}[2J/../x"));
    remove(env, "twice");
    doomed.wait_for_phase("bare", "Succeeded");
    wait_for_result(&doomed, "bare", "read");
    let namespace = format!("/api/v1/namespaces/{}", doomed.namespace);
    env.api.delete(&namespace).ok();

    until("the second try has printed", || {
        env.kubectl(&["logs", "many"]).stdout == "try 2\nof the second\n"
    });
    let by_kubectl =
        KUBECTL_FLAGS.map(|flags| env.kubectl(&[&["logs", "many"], flags].concat()).ok());
    assert_eq!(by_kubectl[4], "try 1\nof the second\n");
    remove(env, "many");
    for pod in [&job_pod, &killed] {
        env.wait_until_gone(pod);
    }
    until("the namespace has gone", || {
        env.api.get(&namespace).status == 404
    });
    env.cluster
        .shell("kubectl -n podhold delete pod -l app.kubernetes.io/component=agent")
        .ok();
    env.cluster.wait_for_rollout();

    for target in [&job_pod, "job/train", "jobs.batch/train"] {
        assert_eq!(logs(env, &[target]).ok(), awkward_text(), "{target}");
    }
    assert_eq!(logs(&doomed, &["bare"]).ok(), awkward_text());
    // kubectl takes the containers in no fixed order.
    let sorted = |text: &str| {
        let mut lines: Vec<_> = text.split_inclusive('\n').map(String::from).collect();
        lines.sort();
        lines
    };
    for (flags, expected) in KUBECTL_FLAGS.iter().zip(by_kubectl) {
        let printed = logs(env, &[&["many"], *flags].concat()).ok();
        assert_eq!(sorted(&printed), sorted(&expected), "{flags:?}");
    }
    assert_eq!(
        logs(env, &["many", "--all-containers"]).ok(),
        "from the setup\nfrom the sidecar\nfrom the first\ntry 2\nof the second\n"
    );
    assert_refused(
        logs(env, &["many", "-c", "typo"]),
        "choose with -c from setup, sidecar, first, second",
    );
    assert_refused(
        logs(env, &["many", "-c", "first", "-p"]),
        "has no previous run",
    );
    let twice = logs(env, &["twice"]);
    assert!(twice.stderr.contains(&earlier[..8]), "{twice:?}");
    assert_eq!(twice.ok(), "later\n");
    assert_eq!(
        logs(env, &["twice", "--uid", &earlier[..8]]).ok(),
        "earlier\n"
    );

    let item = wait_for_result(env, "job/train", "read");
    assert_eq!(
        [&item["pod"], &item["owner"], &item["node"]],
        [&job_pod, "Job/train", NODE]
    );
    let table = logs(env, &["--list"]).ok();
    let row = table.lines().find(|row| row.contains(&job_pod)).unwrap();
    let cells: Vec<_> = row.split_whitespace().collect();
    assert_eq!(cells[4..6], ["Job/train", NODE]);
    assert_eq!(cells[7..9], ["39Ki", "read"]);
    let minutes_left: u32 = cells[9].trim_end_matches('m').parse().unwrap();
    assert!((50..=60).contains(&minutes_left), "{row}");
    assert!(table.contains("Widget/\\u{1b}[2J") && !table.contains('\u{1b}'));
    let status = env.podhold(&["status", "-n", &env.namespace, &killed]).ok();
    for words in [
        "Gone",
        "killed by its activeDeadlineSeconds",
        "main: read; kept for",
    ] {
        assert!(status.contains(words), "{status}");
    }
}

fn a_reader_is_not_taken_for_the_shipper(env: &TestEnv, shipper: &Shipper) {
    say("Logs are read by hand while the shipper is frozen.");
    let env = &TestEnv::on(&env.cluster);
    shipper.set_frozen(true);
    start(env, "held", "held:1", pods::of_workflow());
    start(env, "unheld", "unheld:1", owned_by_widget("w"));
    let status = || env.podhold(&["status", "-n", &env.namespace]).ok();
    assert!(status().contains("held") && !status().contains("log-shippers"));
    env.delete("held");
    remove(env, "unheld");
    for pod in ["held", "unheld"] {
        wait_for_result(env, pod, "waiting");
        assert_eq!(logs(env, &[pod]).ok(), format!("{pod}:1\n"));
    }
    until("the hold waits", || status().contains("log-shippers"));
    let other = TestEnv::on(&env.cluster);
    let killed = other.create_job(
        "slow",
        json!({"activeDeadlineSeconds": 4}),
        pods::running(&format!("echo slow; {SLEEP}")),
    );
    until("status shows the deadline", || {
        let table = env.podhold(&["status", "-n", &other.namespace]).ok();
        table.contains(&killed) && table.contains("DeadlineExceeded")
    });

    shipper.set_frozen(false);
    wait_for_result(env, "held", "read");
    wait_for_result(env, "unheld", "late");
    until("both lines have arrived", || {
        shipper.backend.records("held:1").len() >= 2
    });
    assert_eq!(shipper.backend.records("held:1").len(), 2);
    let check = env.podhold(&["check", "-n", &env.namespace]).ok();
    for words in [
        "2 logs in the last hour: 1 read, 1 late",
        "{match: {ownerKinds: [Widget]}, waitFor: [log-shippers]}",
        "no pod is stuck in Pending",
    ] {
        assert!(check.contains(words), "{check}");
    }
}

fn a_whole_outage_is_saved_to_a_folder(env: &TestEnv) {
    say("The manual's commands save every log of the last half hour.");
    start(env, "running", "so far", json!({}));
    let [commands] = blocks("docs/logs.md", "Having a log back");
    let commands = commands
        .replace("team-a", &env.namespace)
        .replace("train-x7k2p", "twice");
    let output = env.cluster.shell(&format!("cd\n{commands}"));
    let all = list(env, &["-A", "--since", "30m"]);
    assert!(all.len() > 10);
    assert!(
        output
            .stderr
            .contains(&format!("[{0}/{0}] rescued/", all.len())),
        "{output:?}"
    );
    assert!(
        output
            .ok()
            .contains(&format!("Saved {} logs in rescued.", all.len()))
    );
    let saved = |item: &Value| {
        let [namespace, pod, uid, container] =
            ["namespace", "pod", "uid", "container"].map(|key| item[key].as_str().unwrap());
        let path = format!(
            "rescued/{namespace}_{pod}_{uid}/{container}/{}.log",
            item["restart"]
        );
        fs::read_to_string(env.cluster.workspace.path(&path)).unwrap()
    };
    let texts: Vec<_> = all.iter().map(saved).collect();
    for text in [
        &awkward_text(),
        "so far\n",
        "try 1\nof the second\n",
        "earlier\n",
    ] {
        assert!(texts.iter().any(|saved| saved == text), "{text:.20}");
    }
    assert_eq!(list(env, &["--since", "0s"]).len(), 1);
    remove(env, "running");
}

fn a_reader_that_stops_early_leaves_nothing_behind(env: &TestEnv) {
    say("A log that fills every buffer on its way is piped into head.");
    let node = env.cluster.node.as_ref().unwrap();
    let uid = env.create("large", json!({}));
    wait_for_result(env, "large", "read");
    // The kubelet would rotate it if the container printed so much.
    let log = node.path(&format!(
        "/var/log/pods/{}_large_{uid}/main/0.log",
        env.namespace
    ));
    let line = format!("2026-01-01T00:00:00Z stdout F {}\n", "x".repeat(999));
    fs::write(&log, line.repeat(32_000)).unwrap();
    assert!(node.runs("sweeper"));
    let head = format!("podhold logs -n {} large | head -c 3", env.namespace);
    assert_eq!(env.cluster.shell(&head).ok(), "xxx");
    until("no process is left in the agent's pod", || {
        !node.runs("serve-logs")
    });
    fs::write(&log, "").unwrap();
}

fn what_cannot_be_had_gets_one_sentence(env: &TestEnv) {
    say("Logs can't be had, each for another reason.");
    assert_refused(logs(env, &["typo"]), "no agent has kept one");
    let reader = env
        .cluster
        .account("reader", "--resource=pods,pods/log --verb=get,list");
    let as_reader = || run(podhold(&reader).args(["logs", "-n", &env.namespace, "job/train"]));
    assert_refused(
        as_reader(),
        "needs create and get on pods/exec in namespace podhold",
    );
    let [grant] = blocks("docs/logs.md", "Who may read them");
    env.cluster
        .shell(&grant.replace("--group=on-call", "--serviceaccount=default:reader"))
        .ok();
    env.cluster
        .account("reader", "--resource=configmaps --verb=get");
    until("that role is enough", || {
        as_reader().stdout == awkward_text()
    });

    let about = json!({"kind": "Pod", "namespace": env.namespace, "name": "elsewhere"});
    let started = json!({"metadata": {"name": "started"}, "involvedObject": about, "source": {"host": "other"}});
    env.api.post(&env.collection("events"), &started).ok();
    assert_refused(logs(env, &["elsewhere"]), "node other has gone");
    let mut twin = env.cluster.agent_pod();
    twin["metadata"] = json!({"name": "other", "labels": {"app.kubernetes.io/name": "podhold", "app.kubernetes.io/component": "agent"}});
    twin["spec"]["nodeName"] = "other".into();
    env.api.post("/api/v1/namespaces/podhold/pods", &twin).ok();
    let other = "/api/v1/namespaces/podhold/pods/other";
    env.api
        .patch(
            &format!("{other}/status"),
            &json!({"status": {"phase": "Running"}}),
        )
        .ok();
    assert_refused(
        logs(env, &["elsewhere"]),
        "the agent on node other does not answer",
    );
    let partial = logs(env, &["--list"]);
    assert!(partial.stdout.contains("Job/train"));
    assert!(
        partial
            .failed()
            .contains("the agent on node other does not answer")
    );
    env.api.delete(&format!("{other}?gracePeriodSeconds=0"));

    set_limits(env, json!({"maxKeptBytes": "30k"}));
    until("the largest log is given up", || {
        logs(env, &["job/train"]).code != Some(0)
    });
    assert_refused(
        logs(env, &["job/train"]),
        "was given up, as the node's kept logs reached limits.maxKeptBytes",
    );
    start(env, "brief", "brief", json!({}));
    remove(env, "brief");
    wait_for_result(env, "brief", "read");
    set_limits(env, json!({"keepLogsFor": "1s"}));
    until("the log has expired", || {
        logs(env, &["brief"]).code != Some(0)
    });
    assert_refused(logs(env, &["brief"]), "has expired");
    assert_eq!(wait_for_result(env, "brief", "read")["kept"], false);
    let folder = env.cluster.workspace.path("none");
    let error = logs(env, &["brief", "--output-dir", folder.to_str().unwrap()]).failed();
    assert!(error.contains("could not get 1 of 1 log"), "{error}");
    set_limits(env, json!({}));
}

fn an_uninstall_leaves_the_unread_logs_on_offer(env: &TestEnv, shipper: &mut Shipper) {
    say("podhold is uninstalled while the shipper is down.");
    let node = env.cluster.node.as_ref().unwrap();
    start(env, "shipped", "shipped", json!({}));
    start(
        env,
        "half",
        "half:1",
        pods::running("echo half:1; trap 'echo half:2; exit' TERM; sleep 9999 & wait"),
    );
    until("the shipper has both", || {
        shipper.backend.has_text("half:1")
    });
    remove(env, "shipped");
    wait_for_result(env, "shipped", "read");
    shipper.stop();
    start(env, "unread", "unread:1", pods::of_workflow());
    env.delete("unread");
    remove(env, "half");
    wait_for_result(env, "unread", "waiting");
    let events = |reason| {
        env.api.items(&format!(
            "/api/v1/namespaces/default/events?fieldSelector=reason={reason}"
        ))
    };
    until("the agent has said that logs wait", || {
        !events("LogsWaiting").is_empty()
    });

    env.cluster
        .shell("helm uninstall podhold --namespace podhold")
        .ok();
    assert_eq!(env.cluster.held_pods(), 0);
    until("the agent has gone", || {
        env.api.items("/api/v1/namespaces/podhold/pods").is_empty()
    });
    assert_eq!(entries(node, "/var/log/podhold", "_").len(), 2);
    shipper.start();
    for line in ["unread:1", "half:2"] {
        until(&format!("{line} arrives"), || {
            shipper.backend.has_text(line)
        });
    }
    assert_eq!(shipper.backend.records("half:1").len(), 1);

    let [event] = &events("LogsLeft")[..] else {
        panic!("there is not one Event")
    };
    assert_eq!(event["involvedObject"]["name"], NODE);
    let (_, command) = event["message"]
        .as_str()
        .unwrap()
        .split_once("run this there: ")
        .unwrap();
    run(node.command("sh").args(["-ec", command])).ok();
    assert!(!node.path("/var/log/podhold").exists());
    for name in [".podhold", "probe", "unread_"] {
        assert_eq!(
            entries(node, "/var/log/containers", name).len(),
            0,
            "{name}"
        );
    }
}
