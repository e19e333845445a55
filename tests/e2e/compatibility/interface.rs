//! Flags, configurations, routes and metrics.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use harness::{Daemon, HttpResponse, Value, Workspace, json, now, podhold, pods, repository, run, timestamp};

use super::fixtures::{assert_same_as_released, record, recorded, replace};
use crate::log_root::LogRoot;

/// Each flag in a command's help, with its short form, variable, default and choices.
fn flags(help: &str) -> Value {
    let options = help.split_once("Options:").unwrap().1.replace("\n          ", " ");
    let describe = |line: &str| {
        let mut words = line.split([' ', ',']).filter(|word| !word.is_empty());
        let (long, short): (Vec<_>, Vec<_>) =
            words.by_ref().take_while(|word| word.starts_with('-')).partition(|word| word.starts_with("--"));
        let note = |kind: &str| Some(line.split_once(&format!("[{kind}: "))?.1.split_once(']')?.0.to_owned());
        // A default in words, such as "the kubeconfig's", may be reworded.
        let default = note("default").filter(|default| !default.contains(' '));
        let choices = note("possible values").map(|list| list.split(", ").map(String::from).collect::<Vec<_>>());
        let facts = json!({"short": short, "variable": note("env"), "default": default, "choices": choices});
        Some((long.first()?.to_string(), pods::merge(json!({}), facts)))
    };
    options.lines().filter_map(describe).collect()
}

#[test]
fn commands_and_flags_stay() {
    let files = Workspace::default();
    let of = |command: &str| flags(&run(podhold(&files.path("unused")).args([command, "--help"])).ok());
    let commands = ["agent", "sweeper", "check-config", "status", "release"];
    assert_same_as_released("flags", &commands.into_iter().map(|command| (command, of(command))).collect());
}

#[test]
fn documented_configurations_stay_valid() {
    let files = Workspace::default();
    let check = |text: &str| run(podhold(&files.path("unused")).arg("check-config").arg(files.write("c.yaml", text)));
    record("configurations", || {
        let pages = fs::read_dir(repository().join("docs")).unwrap().flatten();
        let mut texts = BTreeSet::new();
        for page in pages.filter_map(|page| fs::read_to_string(page.path()).ok()) {
            for block in page.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
                // A block may also be chart values, or a part of a consumer.
                let value = harness::yaml(block);
                let forms =
                    [block.to_owned(), value["config"].to_string(), json!({"consumers": {"a": value}}).to_string()];
                texts.extend(forms.into_iter().find(|text| text != "null" && check(text).code == Some(0)));
            }
        }
        json!(texts)
    });
    for text in recorded("configurations").iter().flat_map(|texts| texts.as_array().unwrap()) {
        check(text.as_str().unwrap()).ok();
    }
}

/// What a client may rely on. An error's wording is for people.
fn describe(answer: HttpResponse) -> Value {
    fn blank(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(blank),
            Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| match key.as_str() {
                "error" | "next" if field.is_string() => *field = "...".into(),
                _ => blank(field),
            }),
            _ => {}
        }
    }
    let mut body = serde_json::from_str(&answer.text).unwrap_or_default();
    blank(&mut body);
    let headers: BTreeMap<_, _> = ["content-type", "retry-after", "allow", "www-authenticate"]
        .into_iter()
        .filter_map(|name| Some((name, answer.headers.get(name)?.to_str().unwrap())))
        .collect();
    json!({"status": answer.status, "headers": headers, "body": body})
}

#[test]
fn routes_answer_as_they_did() {
    let root = LogRoot::new();
    let env = &root.env;
    let tokens = root.files.write("tokens", "t");
    let config = format!(
        "consumers: {{a: , b: , s: {{recordFormat: fluent-bit}}, o: {{recordFormat: otlp}}, locked: {{tokenFile: {tokens:?}}}}}\n\
         hold: [{{waitFor: [a, s], ackTimeout: 9m}}]"
    );
    let agent = root.agent(&config);
    let mut unready = env.unstarted_agent(&config).env("KUBECONFIG", env.cluster.kubeconfig("nobody"));
    unready.launch();
    let uid = env.create_held("job", json!({"metadata": {"labels": {"l": "1"}, "annotations": {"n": "2"}}}));
    let log = root.log("job", "main", 0);
    let line = root.print(&log, "stdout F", "one");
    root.print(&log, "stdout F", "two");
    let stopped = now().floor();
    env.set_status(
        "job",
        json!({"phase": "Succeeded", "containerStatuses": [log.status(pods::terminated(0, stopped))]}),
    );

    let (hook, probes) = (&agent.hook, &agent.probes);
    let answers = [
        ("holds", hook.get("/v1/holds?consumer=a&wait=30s&limit=5")),
        ("holds, no consumer", hook.get("/v1/holds")),
        ("holds, wrong method", hook.post("/v1/holds", &json!({}))),
        ("holds, not ready", unready.hook.get("/v1/holds?consumer=a")),
        ("ack", agent.ack("a", &uid)),
        ("ack, not awaited", agent.ack("b", &uid)),
        (
            "ack, array",
            hook.post("/v1/acks", &json!([{"consumer": "a", "uid": uid}, {"consumer": "a", "uid": "0"}, 7])),
        ),
        ("ack, no such pod", agent.ack("a", "0")),
        ("ack, unknown consumer", agent.ack("z", &uid)),
        ("ack, no token", agent.ack("locked", &uid)),
        ("ack, token", hook.with_token("t").post("/v1/acks", &json!({"consumer": "locked", "uid": uid}))),
        ("ack, too many", hook.post("/v1/acks", &json!(vec![0; 1001]))),
        ("ack, not ready", unready.ack("a", &uid)),
        ("records", hook.post("/v1/records/s", &json!([line, {}, 7]))),
        ("records, malformed", hook.post("/v1/records/s", &json!(7))),
        ("records, OTLP", hook.post("/v1/records/o/v1/logs", &json!({"resourceLogs": []}))),
        ("openapi", hook.get("/openapi.yaml")),
        ("no such route", hook.get("/v2")),
        ("healthz", probes.get("/healthz")),
        ("readyz", probes.get("/readyz")),
        ("readyz, not ready", unready.probes.get("/readyz")),
        ("metrics", probes.get("/metrics")),
        ("metrics, OpenMetrics", probes.send("GET", "/metrics", &[("Accept", "application/openmetrics-text")], &[])),
    ];
    let answers = answers.into_iter().map(|(case, answer)| (case, describe(answer))).collect();
    let deadline = timestamp(stopped + 540.0);
    let varying = [(&*uid, "UID"), (&env.namespace, "NAMESPACE"), (&log.id, "CONTAINER_ID"), (&deadline, "STOP+9m")];
    assert_same_as_released("routes", &replace(&answers, &varying));
}

/// Every type line, and every series without its value.
fn series(daemon: &Daemon) -> BTreeSet<String> {
    let text = daemon.probes.get("/metrics").text.replace(env!("CARGO_PKG_VERSION"), "VERSION");
    let name = |line: &str| if line.starts_with('#') { line.into() } else { line.rsplit_once(' ').unwrap().0.into() };
    // Which other requests are made, and which fail, depends on timing.
    let is_steady = |line: &&str| {
        !line.starts_with("podhold_api_")
            || line.contains("verb=\"list\"") && !line.contains("code=\"4")
            || line.contains("verb=\"list\",code=\"403\"")
    };
    text.lines().filter(|line| !line.starts_with("# HELP")).filter(is_steady).map(name).collect()
}

#[test]
fn metrics_keep_their_names_types_and_labels() {
    let root = LogRoot::new();
    let env = &root.env;
    let agent = root.agent(
        "consumers: {a: , s: {recordFormat: fluent-bit}}\nhold: [{waitFor: [a], ackTimeout: 9m, keepLogs: true}]\n\
         pending: [{timeout: never, causes: {ImagePull: {timeout: 0s}}}]",
    );
    let mut sweeper = env.unstarted_sweeper("1h", "pending: []").env("KUBECONFIG", env.cluster.kubeconfig("nobody"));
    sweeper.launch();
    let (log, _) = root.kept_pod("waiting");
    root.remove_pod_folder(&log);
    env.set_status("waiting", log.pod_succeeded());
    env.create("stuck", json!({}));
    env.set_status("stuck", pods::waiting("ErrImagePull", "no such image"));
    agent.hook.post("/v1/records/s", &json!([{}])).ok();
    agent.holds("consumer=a");
    agent.ack("a", "0");
    agent.hook.get("/v2");
    for series in ["stuck_pods", "waiting_pods", "kept_logs_total"] {
        agent.wait_for_metric(series, 1);
    }
    harness::until("the sweeper was refused each list", || {
        sweeper.probes.get("/metrics").text.matches("\npodhold_watch_up").count() == 3
            && sweeper.metric("api_errors_total") > 0.0
    });
    let metrics = json!({"agent": series(&agent), "sweeper": series(&sweeper)});
    assert_same_as_released("metrics", &replace(&metrics, &[(&env.namespace, "NAMESPACE")]));
}
