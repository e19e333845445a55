use std::{fs, process::Command};

use harness::{
    Http, TestEnv, Value, Workspace, free_port, json, pods, repository, require_programs, run,
    until, yaml,
};

fn require_prometheus() {
    require_programs(&["prometheus", "promtool"], &["prometheus"]);
}

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

fn alerts() -> Vec<Value> {
    yaml(&read("dashboards/alerts.yaml"))["groups"][0]["rules"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
#[cfg_attr(not(has_prometheus), ignore = "needs Prometheus")]
fn each_alert_has_a_passing_test_and_a_runbook() {
    for alert in alerts() {
        let name = alert["alert"].as_str().unwrap();
        assert!(
            read("dashboards/alerts.test.yaml").contains(&format!("alertname: {name}\n")),
            "{name}"
        );
        assert_eq!(
            alert["annotations"]["runbook_url"],
            format!("docs/operations.md#{}", name.to_lowercase())
        );
        assert!(
            read("docs/operations.md").contains(&format!("## {name}\n")),
            "{name}"
        );
    }
    require_prometheus();
    run(Command::new("promtool")
        .args(["test", "rules"])
        .arg(repository().join("dashboards/alerts.test.yaml")))
    .ok();
}

#[test]
#[cfg_attr(not(has_prometheus), ignore = "needs Prometheus")]
fn prometheus_scrapes_the_agent_and_every_panel_has_data() {
    require_prometheus();
    let env = TestEnv::shared();
    let files = Workspace::default();
    let config = "consumers: {a: , b: {recordFormat: vector}, c: {checkpoint: {format: fluentd, path: /no/such/file}}}
hold: [{waitFor: [a, c]}]\npending: [{timeout: 1s}]";
    fs::create_dir(files.path("pods")).unwrap();
    let agent = env
        .unstarted_agent(config)
        .env("PODHOLD_LOG_ROOT", files.folder())
        .start();
    let target = json!({"job_name": "podhold", "static_configs": [{"targets": [agent.probes.base.trim_start_matches("http://")]}]});
    files.write(
        "prometheus.yml",
        json!({"global": {"scrape_interval": "250ms"}, "scrape_configs": [target]}).to_string(),
    );
    let address = format!("127.0.0.1:{}", free_port());
    let mut prometheus = Command::new("prometheus");
    prometheus.current_dir(files.folder()).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ]);
    let _prometheus = files.spawn("prometheus", &mut prometheus);
    let prometheus = Http::new(format!("http://{address}"));
    let has_data = |expression: &str| {
        let query = expression
            .replace("$__rate_interval", "5m")
            .replace("$__range", "5m");
        let form: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = prometheus.get(&format!("/api/v1/query?query={form}"));
        answer.status == 200
            && answer.json()["data"]["result"]
                .as_array()
                .unwrap()
                .iter()
                .any(|series| series["value"][1] != "NaN")
    };
    until("Prometheus scrapes", || has_data("podhold_build_info"));

    for name in ["acked", "waiting", "lost", "stuck"] {
        env.create_held(name, json!({}));
    }
    agent.hook.post("/v1/records/b", &json!([{}])).ok();
    env.finish("acked");
    files.write(
        &format!(
            "pods/{}_waiting_{}/main/0.log",
            env.namespace,
            pods::uid(&env.get("waiting"))
        ),
        "a line\n",
    );
    let mut status = pods::finished("Succeeded", harness::now());
    status["containerStatuses"][0]["containerID"] = format!("containerd://{:064}", 0).into();
    // The second has no log.
    for name in &["waiting", "lost"] {
        env.set_status(name, status.clone());
    }
    agent.ack("a", pods::uid(&env.get("acked"))).ok();
    env.wait_for_event("stuck", "StuckPending");
    // Flagging it again repeats its Event, which the API server refuses: an error for that panel to show.
    env.set_status(
        "stuck",
        json!({"conditions": [{"type": "podhold.io/Stuck", "$patch": "delete"}]}),
    );

    let dashboard: Value = serde_json::from_str(&read("dashboards/podhold.json")).unwrap();
    for panel in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|panel| panel["type"] != "row")
    {
        assert!(
            panel["description"].is_string()
                && panel["fieldConfig"]["defaults"]["unit"].is_string(),
            "{panel}"
        );
        for target in panel["targets"].as_array().unwrap() {
            until(&format!("{} has data", target["expr"]), || {
                has_data(target["expr"].as_str().unwrap())
            });
        }
    }
    let metrics = agent.probes.get("/metrics").text;
    let lint = run(Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(fs::File::open(files.write("metrics", &metrics)).unwrap()));
    assert_eq!((lint.code, lint.stderr.trim()), (Some(0), ""));
    let manual = read("docs/operations.md");
    for name in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE podhold_")?.split(' ').next())
    {
        let mut listed = manual
            .split('`')
            .map(|code| code.split('{').next().unwrap());
        assert!(
            listed.any(|listed| listed == name),
            "docs/operations.md lacks {name}"
        );
    }
    for alert in alerts() {
        let words = alert["expr"]
            .as_str()
            .unwrap()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        for name in words.filter(|word| word.starts_with("podhold_")) {
            assert!(metrics.contains(&format!("\n{name}")), "{name}");
        }
    }
}
