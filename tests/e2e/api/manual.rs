//! Runs the manual's commands and configurations that no feature's own test does.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use harness::log_root::{Log, LogRoot};
use harness::shipper::TAIL_TABLE;
use harness::{
    PlayedNode, PlayedOwner, TestEnv, Value, blocks, json, now, pods, repository, run, until, yaml,
};

fn labelled(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

fn job_pod() -> Value {
    pods::owned_by(
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j", "uid": "j"}}),
    )
}

/// Returns the configuration in these values, once the chart and the API server have taken them.
fn installed_config(values: &str) -> String {
    let env = TestEnv::alone();
    env.cluster.helm_install(yaml(values)).ok();
    let config_map = env
        .api
        .get("/api/v1/namespaces/podhold/configmaps/podhold-config")
        .ok();
    config_map["data"]["config.yaml"].as_str().unwrap().into()
}

#[test]
fn the_first_configuration_holds_and_deletes_only_the_pods_that_it_names() {
    let [config] = blocks("docs/configuration.md", "Configuration");
    let other = TestEnv::alone();
    other
        .api
        .post(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": "team-a"}}),
        )
        .ok();
    let team = TestEnv {
        namespace: "team-a".into(),
        node: other.node.clone(),
        ..TestEnv::on(&other.cluster)
    };
    let _agent = team.agent(&config);
    team.create_held("job", job_pod());
    other.create("job", job_pod());
    for env in &[&team, &other] {
        env.finish("job");
    }
    other.wait_until_gone("job");
    assert_eq!(
        pods::state(&team.get("job"), "Hold")["waitFor"],
        json!(["indexer", "log-shippers"])
    );
}

#[test]
fn the_starting_point_holds_each_workloads_pod_and_deletes_it_when_its_owner_is_done() {
    let [config] = blocks("docs/workloads.md", "A starting point");
    let env = TestEnv::alone();
    let _agent = env.agent(&config);
    let mut cases = vec![
        ("job".to_owned(), job_pod()),
        ("argo".into(), pods::of_workflow()),
    ];
    for (api_version, kind) in [
        ("tekton.dev/v1", "TaskRun"),
        ("kubeflow.org/v1", "PyTorchJob"),
        ("kubeflow.org/v1", "TFJob"),
        ("kubeflow.org/v1", "MPIJob"),
    ] {
        let owner = PlayedOwner::create(&env, api_version, kind, "owner");
        owner.set_condition("Succeeded", "True");
        cases.push((kind.to_lowercase(), pods::owned_by(&owner.object)));
    }
    let spark = PlayedOwner::create(
        &env,
        "sparkoperator.k8s.io/v1beta2",
        "SparkApplication",
        "owner",
    );
    spark.set_status(json!({"applicationState": {"state": "COMPLETED"}}));
    let runner = json!({"apiVersion": "actions.github.com/v1alpha1", "kind": "EphemeralRunner", "metadata": {"name": "r", "uid": "r"}});
    for (name, pod) in cases {
        env.create_held(&name, pod);
        env.finish(&name);
        env.wait_until_gone(&name);
    }
    env.create(
        "driver",
        pods::merge(
            pods::owned_by(&spark.object),
            labelled("spark-role", "driver"),
        ),
    );
    env.create("airflow", labelled("kubernetes_pod_operator", "True"));
    env.create_held("runner", pods::owned_by(&runner));
    env.create_held("executor", labelled("spark-role", "executor"));
    env.create_held("worker", labelled("kubernetes_executor", "True"));
    env.wait_until_idle();
    for name in ["driver", "airflow"] {
        assert!(!pods::is_held(&env.get(name)), "{name}");
        env.finish(name);
    }
    env.wait_until_gone("driver");
    env.create("old", json!({}));
    env.set_status("old", pods::finished("Succeeded", now() - 3601.0));
    env.date_writes("old", &harness::timestamp(now() - 3601.0));
    env.edit(
        "old",
        labelled("kubernetes_pod_operator", "True")["metadata"].take(),
    );
    env.wait_until_gone("old");
    assert!(env.find("airflow").is_some());
}

#[test]
#[cfg_attr(not(has_jq), ignore = "needs curl")]
fn curl_lists_a_hold_and_acknowledges_it_with_a_service_accounts_token() {
    let [list, acknowledge] = blocks("docs/hook.md", "Listing and acknowledging");
    let [consumers, _] = blocks("docs/hook.md", "Tokens");
    let env = TestEnv::alone();
    env.cluster
        .shell("kubectl create namespace kubeflow; kubectl -n kubeflow create sa cache-server")
        .ok();
    let agent = env.agent(&format!(
        "{}hold: [{{waitFor: [indexer]}}]",
        consumers.replace("cache:", "indexer:")
    ));
    let uid = env.create_held("job", json!({}));
    env.finish("job");
    let token = "$(kubectl -n kubeflow create token cache-server --audience=podhold)";
    let variables = format!(
        "export no_proxy='*'; HOOK={} TOKEN={token}",
        agent.hook.base
    );
    let curl = |command: &str| yaml(&env.cluster.shell(&format!("{variables}\n{command}")).ok());
    assert_eq!(curl(&list)["items"][0]["uid"], uid);
    assert_eq!(
        curl(&acknowledge.replace("POD-UID", &uid))["code"],
        "stored"
    );
    assert_eq!(env.wait_for_release("job")["outcome"], "acked");
}

#[test]
fn a_declared_checkpoint_releases_a_pod() {
    let [values] = blocks("docs/logs.md", "Checkpoints");
    let root = LogRoot::new();
    let agent = root.env.unstarted_agent(&installed_config(&values));
    let folder = root.files.folder();
    let _agent = agent
        .env("PODHOLD_LOG_ROOT", folder)
        .env("PODHOLD_HOST_ROOT", folder)
        .start();
    root.env.create_held("job", job_pod());
    let log = root.log("job", "main", 0);
    root.print(&log, "stdout F", "hello");
    let database =
        rusqlite::Connection::open(root.files.write("var/lib/fluent-bit/pos.db", "")).unwrap();
    database.execute_batch(TAIL_TABLE).unwrap();
    let file = fs::metadata(&log.path).unwrap();
    let row = (
        root.link("job", &log).display().to_string(),
        file.len() as i64,
        file.ino() as i64,
    );
    database
        .execute("INSERT INTO in_tail_files VALUES (1, ?, ?, ?)", row)
        .unwrap();
    root.env.set_status("job", log.pod_succeeded());
    assert_eq!(root.env.wait_for_release("job")["outcome"], "acked");
}

#[test]
fn records_release_a_pod_in_vectors_format_and_by_field_paths() {
    let [values, variables] = blocks("docs/logs.md", "Records");
    let [field_paths] = blocks("docs/hook.md", "Record formats");
    let root = LogRoot::new();
    let container = pods::merge(
        pods::container("main", "true"),
        json!({"env": yaml(&variables)}),
    );
    root.env
        .create("shipper", json!({"spec": {"containers": [container]}}));
    let recipe = fs::read_to_string(repository().join("daemonset/shippers/vector.yaml")).unwrap();
    for variable in yaml(&variables).as_array().unwrap() {
        assert!(
            recipe.contains(&format!("${{{}}}", variable["name"].as_str().unwrap())),
            "{variable}"
        );
    }

    let tokens = root.files.write("tokens", "t0ken");
    let config =
        installed_config(&values).replace("/etc/podhold/tokens/shipper", tokens.to_str().unwrap());
    let agent = root.agent(&config);
    let release = |name: &str, record: &dyn Fn(&str, &Value) -> Value| {
        root.env.create_held(name, job_pod());
        let log = root.log(name, "main", 0);
        let record = record(&log.uid, &root.print(&log, "stdout F", "hello")["time"]);
        assert_eq!(
            agent
                .hook
                .with_token("t0ken")
                .post("/v1/records/shipper", &record)
                .ok()["accepted"],
            1
        );
        root.env.set_status(name, log.pod_succeeded());
        assert_eq!(root.env.wait_for_release(name)["outcome"], "acked");
    };
    release(
        "vector",
        &|uid, time| json!({"timestamp": time, "kubernetes": {"pod_uid": uid, "container_name": "main"}}),
    );
    agent.reconfigure(&config.replace("recordFormat: vector", field_paths.trim()));
    release(
        "paths",
        &|uid, time| json!({"time": time, "pod": {"uid": uid, "container": "main", "labels": {"a": "b"}}}),
    );
}

#[test]
fn a_loss_is_found_by_its_event_and_the_clean_up_by_hand_removes_only_podholds_files() {
    let [find_losses] = blocks("docs/logs.md", "The account");
    let [clean_up] = blocks("docs/install.md", "Uninstall");
    let node = PlayedNode::new(
        "hold: [{match: {ownerKinds: [Workflow]}, waitFor: [log-shippers]}]",
        harness::shipper::PlayedKind::FluentBit,
    );
    node.kill("kept", &node.start("kept", "main", 1));
    node.start("running", "main", 1);
    let PlayedNode { root, agent, .. } = node;
    root.env.create_held("missing", pods::of_workflow());
    root.env.set_status(
        "missing",
        Log::unwritten(&root, "missing", "main", 0).pod_succeeded(),
    );
    let pod = format!("in pod {}/missing", root.env.namespace);
    until("the loss is listed", || {
        root.env.cluster.shell(&find_losses).ok().contains(&pod)
    });

    until("the kept log is offered", || {
        !root.own_links("kept_").is_empty()
    });
    drop(agent);
    root.env
        .cluster
        .shell(&clean_up.replace("/var/log", root.files.folder().to_str().unwrap()))
        .ok();
    let left: Vec<_> = fs::read_dir(root.files.path("containers"))
        .unwrap()
        .map(|link| link.unwrap().path())
        .collect();
    assert!(
        left.len() == 1 && left[0].exists() && !root.files.path("podhold").exists(),
        "{left:?}"
    );
}

#[test]
fn a_finalizer_in_the_template_keeps_a_pod_until_an_agent_comes() {
    let [template] = blocks("docs/install.md", "Holding from creation");
    let env = TestEnv::shared();
    let uid = env.create("job", yaml(&template));
    env.finish("job");
    env.delete("job");
    let agent = env.agent(crate::WAIT_FOR_A);
    agent.wait_until_offered("a", &uid);
    agent.ack("a", &uid).ok();
    env.wait_until_gone("job");
}

#[test]
fn the_openshift_steps_let_the_charts_accounts_use_their_sccs() {
    let [values, grant] = blocks("docs/install.md", "Platforms");
    let env = TestEnv::alone();
    for scc in ["privileged", "nonroot-v2"] {
        let rule = json!({
            "apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"],
            "resourceNames": [scc], "verbs": ["use"],
        });
        let role =
            json!({"metadata": {"name": format!("system:openshift:scc:{scc}")}, "rules": [rule]});
        env.api
            .post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &role)
            .ok();
    }
    env.cluster.shell(&grant).ok();
    env.cluster.helm_install(yaml(&values)).ok();
    let may_use = |workload: &str, scc: &str| {
        let workload = env
            .api
            .get(&format!("/apis/apps/v1/namespaces/podhold/{workload}"))
            .ok();
        let account = workload["spec"]["template"]["spec"]["serviceAccountName"]
            .as_str()
            .unwrap();
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:podhold:{account}"), "groups": ["system:serviceaccounts:podhold"],
            "resourceAttributes": {
                "namespace": "podhold", "group": "security.openshift.io", "resource": "securitycontextconstraints",
                "name": scc, "verb": "use",
            },
        }});
        env.api
            .post(
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                &review,
            )
            .ok()["status"]["allowed"]
            == true
    };
    let agent = "daemonsets/podhold-agent";
    let sweeper = "deployments/podhold-sweeper";
    until("both are granted", || {
        may_use(agent, "privileged") && may_use(sweeper, "nonroot-v2")
    });
    assert!(!may_use(sweeper, "privileged"));
}

#[test]
fn the_demo_shows_the_account() {
    let [commands] = blocks("README.md", "Try it without a cluster");
    // The other command is the one that runs this test. It has built the demo.
    let (demo, _) = commands.split_once("tests/run").unwrap();
    let script = format!("cargo() {{ :; }}; export -f cargo\n{demo}");
    let output = run(Command::new("bash")
        .args(["-ec", &script])
        .current_dir(repository()))
    .ok();
    for words in [
        "podhold logs train:\n     | epoch 1\n     | epoch 2\n     | error: out of memory\n",
        " read ",
        " lost ",
        "went unread",
        "stored",
        "podhold.io/stuck=ImagePull",
    ] {
        assert!(output.contains(words), "no {words:?} in {output}");
    }
}
