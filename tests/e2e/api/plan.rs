//! `podhold plan`, and a rule's `dryRun`.

use std::{collections::BTreeSet, fs::File};

use harness::{PlayedOwner, TestEnv, Value, json, now, podhold, pods, run, until};

const CONFIG: &str = "
consumers: {a: }
hold:
  - {match: {labelSelector: case=skipped}, skip: true}
  - {name: batch, match: {labelSelector: hold}, waitFor: [a], ackTimeout: 10m}
  - {name: unused, match: {namespaces: [nowhere]}}
ttl:
  - {match: {labelSelector: case=preview}, afterSuccess: 0s, dryRun: true}
  - {name: finished, afterSuccess: 0s, afterFailure: 1h}
pending:
  - timeout: 1h
    causes:
      InvalidImage: {timeout: 0s, action: fail}
      ImagePull: {timeout: 0s, action: delete}
      Volume: {timeout: 0s}
      Gated: {timeout: 0s}
annotations: {allow: [hold, ttl]}";

fn owned(api_version: &str, kind: &str) -> Value {
    pods::owned_by(
        &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "o", "uid": "o"}}),
    )
}

/// Every mix of these traits, in each of these states.
fn create_mixed_pods(env: &TestEnv) -> Vec<String> {
    let [running, done] =
        ["running", "done"].map(|name| PlayedOwner::create(env, "tekton.dev/v1", "TaskRun", name));
    done.set_condition("Succeeded", "True");
    let labelled = |labels: Value| json!({"metadata": {"labels": labels}});
    let traits = [
        ("plain", json!({})),
        ("held", labelled(json!({"hold": ""}))),
        ("skipped", labelled(json!({"hold": "", "case": "skipped"}))),
        ("preview", labelled(json!({"case": "preview"}))),
        (
            "argo",
            labelled(json!({"workflows.argoproj.io/completed": "false"})),
        ),
        (
            "own",
            labelled(json!({"hold": "", "app.kubernetes.io/name": "podhold"})),
        ),
        (
            "stateful",
            pods::merge(
                owned("apps/v1", "StatefulSet"),
                labelled(json!({"hold": ""})),
            ),
        ),
        ("replica", owned("apps/v1", "ReplicaSet")),
        ("custom", owned("example.com/v1", "Widget")),
        ("task-running", pods::owned_by(&running.object)),
        ("task-done", pods::owned_by(&done.object)),
        (
            "opted-in",
            pods::annotated(json!({"podhold.io/delay": "9m"})),
        ),
        (
            "kept",
            pods::annotated(json!({"podhold.io/ttl-after-success": "never"})),
        ),
        (
            "typo",
            pods::annotated(json!({"podhold.io/ttl-after-sucess": "1h"})),
        ),
    ];
    let states = [
        ("started", pods::started()),
        ("succeeded", pods::finished("Succeeded", now())),
        ("failed", pods::finished("Failed", now())),
        ("bad-name", pods::waiting("InvalidImageName", "why")),
        ("bad-pull", pods::waiting("ErrImagePull", "why")),
        ("pulling", pods::waiting("ErrImagePull", "why")),
        ("no-volume", pods::waiting("ContainerCreating", "")),
    ];
    let mut names = vec!["gated".to_owned()];
    env.create(
        "gated",
        json!({"spec": {"nodeName": "", "schedulingGates": [{"name": "queue"}]}}),
    );
    for (kind, overlay) in &traits {
        for (state, status) in &states {
            let name = format!("{kind}-{state}");
            env.create(&name, overlay.clone());
            env.set_status(&name, status.clone());
            match *state {
                "pulling" => env.add_event(&name, "Normal", "Pulling", "again"),
                "no-volume" => env.add_event(&name, "Warning", "FailedMount", "why"),
                _ => {}
            }
            names.push(name);
        }
    }
    names
}

#[test]
fn the_plan_and_the_real_agent_and_sweeper_agree_pod_for_pod() {
    let env = TestEnv::alone();
    let names = create_mixed_pods(&env);
    let file = env.cluster.workspace.write("plan.yaml", CONFIG);
    let plan = |flags: &[&str]| {
        run(podhold(&env.cluster.kubeconfig("podhold"))
            .arg("plan")
            .arg(&file)
            .args(flags))
        .ok()
    };
    let table = plan(&[]);
    let report = serde_json::from_str::<Value>(&plan(&["-o", "json"])).unwrap();
    assert_eq!(env.writes(), [""; 0]);
    let position = |text| {
        table
            .find(text)
            .unwrap_or_else(|| panic!("no {text:?} in {table}"))
    };
    let parts = [
        "Plan for 99 pods",
        "ACTION",
        "unused matches no pod",
        "only flagged",
        "does not know the owner Widget",
        "NAMESPACE",
    ];
    assert!(parts.map(position).is_sorted(), "{table}");
    assert_eq!(
        report["rules"][1],
        json!({"list": "hold", "name": "batch", "skip": false, "pods": 14})
    );

    let planned_at = now();
    let items = report["items"].as_array().unwrap();
    let is_due =
        |item: &&Value| item["at"].is_string() && harness::seconds_of(&item["at"]) <= planned_at;
    let describe = |item: &Value| {
        format!(
            "{} {}",
            item["action"].as_str().unwrap(),
            item["name"].as_str().unwrap()
        )
    };
    let planned: BTreeSet<_> = items
        .iter()
        .filter(is_due)
        .filter(|item| item["dryRun"] == false)
        .map(describe)
        .collect();
    for action in ["hold", "flag", "fail", "delete"] {
        assert!(
            planned
                .iter()
                .filter(|item| item.starts_with(action))
                .count()
                >= 10,
            "{planned:?}"
        );
    }

    let agent = env.agent(CONFIG);
    let sweeper = env.sweeper("1h", CONFIG);
    let done = || {
        let pods = env.api.items(&env.collection("pods"));
        let flagged: Vec<_> = [&agent, &sweeper]
            .iter()
            .flat_map(|daemon| daemon.logged("stuck: "))
            .map(|line| line["pod"].clone())
            .collect();
        let held: Vec<_> = agent
            .logged("held")
            .iter()
            .map(|line| line["pod"].clone())
            .collect();
        let of = |name: &String| {
            let pod = pods.iter().find(|pod| pod["metadata"]["name"] == **name);
            let actions = [
                (
                    "hold",
                    held.contains(&json!(format!("{}/{name}", env.namespace))),
                ),
                (
                    "flag",
                    flagged.contains(&json!(format!("{}/{name}", env.namespace))),
                ),
                (
                    "fail",
                    pod.is_some_and(|pod| pod["spec"]["activeDeadlineSeconds"] == 1),
                ),
                (
                    "delete",
                    pod.is_none_or(|pod| pod["metadata"]["deletionTimestamp"].is_string()),
                ),
            ];
            actions
                .into_iter()
                .filter(|(_, is_done)| *is_done)
                .map(|(action, _)| format!("{action} {name}"))
                .collect::<Vec<_>>()
        };
        names.iter().flat_map(of).collect::<BTreeSet<_>>()
    };
    until("all that was planned is done", || {
        done().len() >= planned.len()
    });
    agent.wait_for_metric(
        "dry_run_removals_total",
        items
            .iter()
            .filter(is_due)
            .filter(|item| item["dryRun"] == true)
            .count(),
    );
    env.wait_until_idle();
    assert_eq!(
        done().symmetric_difference(&planned).collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
fn plan_and_check_config_take_helm_values_and_standard_input() {
    let env = TestEnv::shared();
    env.create("job", owned("batch/v1", "Job"));
    env.finish("job");
    let values = env.cluster.workspace.write(
        &env.namespace,
        "\u{feff}image: {tag: x}\r\nconfig:\r\n  ttl: [{afterSuccess: 1h}]\r\n",
    );
    let piped = |args: &[&str]| {
        run(podhold(&env.cluster.kubeconfig("admin"))
            .args(args)
            .stdin(File::open(&values).unwrap()))
    };
    let report: Value = serde_json::from_str(
        &piped(&["plan", "--values", "-", "-ojson", "-n", &env.namespace]).ok(),
    )
    .unwrap();
    let actions = &report["summary"]["actions"];
    assert_eq!(
        (&actions["hold"]["now"], &actions["delete"]["later"]),
        (&json!(1), &json!(1)),
        "{report}"
    );
    assert_eq!(piped(&["check-config", "-", "--values"]).ok(), "-: ok\n");
    assert!(piped(&["plan", "-"]).failed().contains("with --values"));
    assert!(
        piped(&["plan", "--values", "-", "-n", "typo"])
            .failed()
            .contains("there is no namespace typo")
    );
}

#[test]
fn a_rule_with_dry_run_logs_and_counts_its_removals_once_and_all_else_stays_live() {
    let env = TestEnv::shared();
    let config = "ttl: [{name: new, match: {labelSelector: new}, afterSuccess: 0s, dryRun: true}, {afterSuccess: 0s}]
pending: [{timeout: never, dryRun: true, causes: {InvalidImage: {timeout: 0s, action: fail}}}]
limits: {removalsPerMinute: 3}";
    let agent = env.agent(config);
    for name in ["new-1", "new-2", "new-3"] {
        env.create(name, json!({"metadata": {"labels": {"new": ""}}}));
        env.finish(name);
    }
    env.create("stuck", json!({}));
    env.set_status("stuck", pods::waiting("InvalidImageName", "why"));
    agent.wait_for_metric("dry_run_removals_total", 4);
    env.create("old", json!({}));
    env.finish("old");
    env.wait_until_gone("old");
    env.edit("new-1", json!({"labels": {"touched": ""}}));
    env.wait_until_idle();
    // The log is in order, so the earlier lines are there too.
    agent.wait_for_log("deleted: its TTL has passed", 1);
    let would = |start| {
        agent
            .logged(start)
            .iter()
            .filter(|line| line["message"].as_str().unwrap().starts_with(start))
            .count()
    };
    assert_eq!([would("would delete"), would("would fail")], [3, 1]);
    let stuck = env.get("stuck");
    assert!(
        pods::stuck(&stuck) == Some("InvalidImage")
            && stuck["spec"]["activeDeadlineSeconds"].is_null()
    );
    assert_eq!(
        (
            agent.metric("ttl_deletions_total"),
            env.api.items(&env.collection("pods")).len()
        ),
        (1.0, 4)
    );

    agent.reconfigure(
        &config
            .replace("dryRun: true", "dryRun: false")
            .replace("Minute: 3", "Minute: 9"),
    );
    agent.wait_for_metric("ttl_deletions_total", 4);
    env.wait_for("stuck", "is failed", |pod| {
        pod["spec"]["activeDeadlineSeconds"] == 1
    });
}
