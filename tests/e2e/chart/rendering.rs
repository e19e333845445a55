use std::{
    fs,
    process::Command,
    sync::{Arc, OnceLock},
};

use harness::{
    Cluster, DO_NOT_DISRUPT, RunOutput, TestEnv, Value, Workspace, json, locate, podhold, pods,
    repository, run, until, yaml_documents,
};

use crate::api::detaching::{airflow_task, airflow_worker, argo_step, spark_executor, tekton_task};

fn template(values: Value) -> RunOutput {
    template_with(values, &[])
}

pub fn template_with(values: Value, flags: &[String]) -> RunOutput {
    let files = Workspace::default();
    let mut helm = Command::new(locate("helm"));
    helm.env_clear().env("HOME", files.folder()).args([
        "template",
        "podhold",
        "--namespace=podhold",
        "--kube-version=1.30.0",
    ]);
    run(helm
        .args(flags)
        .arg(repository().join("daemonset/chart"))
        .arg("--values")
        .arg(files.write("values.json", values.to_string())))
}

pub fn render(values: Value) -> Vec<Value> {
    yaml_documents(&template(values).ok())
}

/// Without the hash that a Job's name ends in under `helm template`.
pub fn name_of(object: &Value) -> &str {
    let name = object["metadata"]["name"].as_str().unwrap();
    if object["kind"] == "Job" {
        name.rsplit_once('-').unwrap().0
    } else {
        name
    }
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects
        .iter()
        .find(|object| object["kind"] == kind && name_of(object) == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}"))
}

#[test]
fn the_manifest_and_the_kustomization_are_what_the_chart_renders() {
    let manifest = fs::read_to_string(repository().join("daemonset/podhold.yaml")).unwrap();
    locate("helm");
    let rendered = run(&mut Command::new(repository().join("daemonset/render"))).ok();
    assert!(
        manifest == rendered,
        "run: daemonset/render >daemonset/podhold.yaml"
    );
    assert!(
        !manifest.contains("podhold-uninstall"),
        "it grants rights to a Job that it does not have"
    );

    let built = yaml_documents(
        &run(Command::new(locate("kubectl"))
            .arg("kustomize")
            .arg(repository().join("daemonset")))
        .ok(),
    );
    let plain = yaml_documents(&manifest);
    assert!(built.len() == plain.len() && plain.iter().all(|object| built.contains(object)));
    let version = format!("podhold:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(
        find(&plain, "DaemonSet", "podhold-agent")["spec"]["template"]["spec"]["containers"][0]["image"],
        version
    );
}

#[test]
fn the_default_configuration_is_valid_and_a_change_restarts_nothing() {
    let default = render(json!({}));
    let changed = render(json!({"config": {"limits": {"maxHold": "0s"}}}));
    let files = Workspace::default();
    let config = files.write(
        "config.yaml",
        find(&default, "ConfigMap", "podhold-config")["data"]["config.yaml"]
            .as_str()
            .unwrap(),
    );
    run(podhold(&files.path("unused"))
        .arg("check-config")
        .arg(config))
    .ok();
    let differing: Vec<_> = changed
        .iter()
        .filter(|object| !default.contains(object))
        .map(name_of)
        .collect();
    assert_eq!(differing, ["podhold-config", "podhold-config-check"]);
}

#[test]
fn wrong_values_are_refused_with_their_name() {
    let cases = [
        (json!({"agent": {"hostnetwork": false}}), "hostnetwork"),
        (json!({"sweeper": {"slack": "soon"}}), "slack"),
        (json!({"config": {"holds": []}}), "holds"),
        (
            json!({"config": {"consumers": {"a": {}}}}),
            "consumers.a needs a serviceAccount or a tokenFile",
        ),
        (
            json!({"config": {"consumers": {"a": {"checkpoint": {"path": "/flb.db"}}}}}),
            "a.checkpoint.path",
        ),
        (
            json!({"config": {"consumers": {"a": {"tokenFile": "/etc/podhold/tokens/a"}}}}),
            "needs tokens.existingSecret",
        ),
    ];
    for (values, cause) in cases {
        assert!(template(values).failed().contains(cause), "{cause}");
    }
}

#[test]
fn the_chart_can_carry_the_monitoring() {
    let on = json!({"enabled": true, "labels": {"release": "prom"}});
    let objects = render(json!({"monitoring": {"podMonitor": on, "rules": on, "dashboard": on}}));
    let source =
        |name: &str| fs::read_to_string(repository().join("dashboards").join(name)).unwrap();
    assert_eq!(
        find(&objects, "PrometheusRule", "podhold-alerts")["spec"],
        harness::yaml(&source("alerts.yaml"))
    );
    assert_eq!(
        find(&objects, "ConfigMap", "podhold-dashboard")["data"]["podhold.json"],
        source("podhold.json")
    );
    assert_eq!(
        find(&objects, "PodMonitor", "podhold-metrics")["metadata"]["labels"]["release"],
        "prom"
    );
}

/// Sends a request as the agent of `node` would, and returns the status.
pub fn as_agent(env: &TestEnv, node: &str, method: &str, path: &str, patch: Value) -> u16 {
    as_agent_in_pod(env, node, "no-such-pod", method, path, patch)
}

fn as_agent_in_pod(
    env: &TestEnv,
    node: &str,
    uid: &str,
    method: &str,
    path: &str,
    patch: Value,
) -> u16 {
    let headers = [
        (
            "Impersonate-User",
            "system:serviceaccount:podhold:podhold-agent",
        ),
        (
            "Impersonate-Extra-authentication.kubernetes.io%2Fnode-name",
            node,
        ),
        (
            "Impersonate-Extra-authentication.kubernetes.io%2Fpod-uid",
            uid,
        ),
        (
            "Content-Type",
            if method == "PATCH" {
                "application/strategic-merge-patch+json"
            } else {
                "application/json"
            },
        ),
    ];
    env.api
        .send(
            method,
            &format!("{}?dryRun=All", env.path(path)),
            &headers,
            patch.to_string().as_bytes(),
        )
        .status
}

/// The tests of the default policy share one install, and each keeps to its namespace.
fn with_default_chart() -> TestEnv {
    static INSTALLED: OnceLock<Arc<Cluster>> = OnceLock::new();
    TestEnv::on(INSTALLED.get_or_init(|| {
        let cluster = Cluster::control_plane();
        cluster.helm_install(json!({})).ok();
        cluster
    }))
}

#[test]
fn the_admission_policy_lets_an_agent_keep_its_node_for_a_time_and_do_no_more_to_its_pod() {
    let env = with_default_chart();
    let keeping = |value: Value| pods::annotated(json!({DO_NOT_DISRUPT: value}));
    let own = env.create("own", keeping(json!("1m")));
    let for_ever = env.create("for-ever", keeping(json!("true")));
    env.create("other", json!({}));
    let patch = |uid: &str, path: &str, patch: &Value| {
        as_agent_in_pod(&env, &env.node, uid, "PATCH", path, patch.clone())
    };
    let for_a_time = keeping(json!("104s"));
    until("the policy is in force", || {
        patch(&own, "own/status", &for_a_time) == 200
            && patch(&own, "other/status", &for_a_time) == 403
    });
    let removal = keeping(Value::Null);
    assert_eq!(patch(&own, "own/status", &removal), 200);
    for change in [&for_a_time, &removal] {
        assert_eq!(patch(&for_ever, "own/status", change), 403, "{change}");
        assert_eq!(patch(&for_ever, "for-ever/status", change), 403, "{change}");
    }
    let refused = [
        keeping(json!("true")),
        pods::annotated(json!({"karpenter.sh/other": "104s"})),
        json!({"metadata": {"finalizers": [pods::FINALIZER]}}),
        json!({"metadata": {"labels": {"podhold.io/stuck": "Slow"}}}),
        json!({"status": {"conditions": [{"type": "podhold.io/Hold", "status": "True"}]}}),
        json!({"status": {"startTime": "2099-01-01T00:00:00Z"}}),
        json!({"status": {"phase": "Failed"}}),
    ];
    for change in refused {
        assert_eq!(patch(&own, "own/status", &change), 403, "{change}");
    }
    let image = json!({"spec": {"containers": [{"name": "main", "image": "other"}]}});
    assert_eq!(patch(&own, "own", &image), 403);
}

#[test]
fn one_value_or_a_dry_run_takes_all_keeping_of_nodes_out_of_the_chart() {
    let mentions = |values: Value| {
        let manifest = template(values).ok();
        [DO_NOT_DISRUPT, "PODHOLD_POD_UID"].map(|name| manifest.contains(name))
    };
    assert_eq!(mentions(json!({})), [true; 2]);
    assert_eq!(mentions(json!({"agent": {"keepNode": null}})), [true; 2]);
    assert_eq!(mentions(json!({"agent": {"keepNode": false}})), [false; 2]);
    assert_eq!(mentions(json!({"dryRun": true})), [false; 2]);
}

#[test]
fn the_admission_policy_keeps_an_agent_to_its_own_node_and_fields() {
    let env = with_default_chart();
    env.create(
        "job",
        json!({"metadata": {"finalizers": ["example.com/other"], "labels": {"l": "1"}, "annotations": {"a": "1"}}}),
    );
    env.create("unbound", json!({"spec": {"nodeName": null}}));
    env.set_status(
        "job",
        json!({"conditions": [{"type": "Ready", "status": "False"}]}),
    );
    let patch = |patch: Value| as_agent(&env, &env.node, "PATCH", "job/status", patch);
    let hold = json!({"metadata": {"finalizers": [pods::FINALIZER]}});
    until("the policy is in force", || {
        patch(hold.clone()) == 200
            && as_agent(&env, "other", "PATCH", "job/status", hold.clone()) == 403
    });

    let condition = |kind: &str| json!({"conditions": [{"type": kind, "status": "True"}]});
    assert_eq!(
        patch(
            json!({"metadata": {"labels": {"podhold.io/stuck": "Slow"}}, "status": condition("podhold.io/Stuck")})
        ),
        200
    );
    for fact in [
        "Hold",
        "Acked.cache",
        "Stopped",
        "Released",
        "LogsLost",
        "Refused",
    ] {
        assert_eq!(
            patch(json!({"status": condition(&format!("podhold.io/{fact}"))})),
            200,
            "{fact}"
        );
    }
    let format_1 = |value: Value| json!({"annotations": {"podhold.io/state.ack.cache": value}});
    env.edit("job", format_1("{}".into()));
    assert_eq!(patch(json!({"metadata": format_1(Value::Null)})), 200);
    let refused = [
        json!({"status": condition("podhold.io/Other")}),
        json!({"status": condition("example.com/Acked.cache")}),
        json!({"metadata": {"finalizers": ["example.com/new"]}}),
        json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["example.com/other"]}}),
        json!({"metadata": {"labels": {"l": "2"}}}),
        json!({"metadata": {"labels": {"new": "1"}}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"annotations": {"a": null}}}),
        json!({"metadata": {"annotations": {"podhold.io/ttl-after-completion": "0s"}}}),
        json!({"metadata": {"annotations": {"podhold.io/state.terms": "{}"}}}),
        json!({"metadata": {"generateName": "x"}}),
        json!({"status": condition("Ready")}),
        json!({"status": {"conditions": null}}),
        json!({"status": {"phase": "Failed"}}),
        json!({"status": {"podIP": "192.0.2.1"}}),
    ];
    for change in refused {
        assert_eq!(patch(change.clone()), 403, "{change}");
    }
    assert_eq!(
        as_agent(&env, &env.node, "PATCH", "unbound/status", hold.clone()),
        403
    );
    assert_eq!(
        as_agent(
            &env,
            &env.node,
            "PATCH",
            "job",
            json!({"spec": {"activeDeadlineSeconds": 1}})
        ),
        403
    );
    assert_eq!(as_agent(&env, &env.node, "DELETE", "job", json!({})), 403);
}

#[test]
fn the_admission_policy_allows_detaching_only_on_a_pod_that_would_have_gone() {
    let env = with_default_chart();
    let held = json!({"metadata": {"finalizers": [pods::FINALIZER]}});
    for (name, pod) in [
        ("argo", argo_step()),
        ("tekton", tekton_task()),
        ("airflow", airflow_task()),
        ("worker", airflow_worker()),
        ("spark", spark_executor()),
    ] {
        env.create(
            &format!("live-{name}"),
            pods::merge(pod.clone(), held.clone()),
        );
        env.create(name, pods::merge(pod, held.clone()));
        env.force_delete(name);
    }
    let patch = |path: &str, metadata: &Value| {
        as_agent(
            &env,
            &env.node,
            "PATCH",
            path,
            json!({"metadata": metadata}),
        )
    };
    let label = |key: &str, value: Value| json!({"labels": {key: value}});
    let owner = |change| json!({"ownerReferences": [pods::merge(json!({"uid": "w"}), change)]});
    let unblock = owner(json!({"blockOwnerDeletion": false}));
    until("the policy is in force", || {
        patch("argo", &unblock) == 200 && patch("live-argo", &unblock) == 403
    });

    let relabels = [
        (
            "argo",
            label("workflows.argoproj.io/completed", json!("true")),
        ),
        (
            "argo",
            json!({"annotations": {"workflows.argoproj.io/node-id": "deleted"}}),
        ),
        ("tekton", label("app.kubernetes.io/managed-by", Value::Null)),
        ("airflow", label("already_checked", json!("True"))),
        ("worker", label("airflow_executor_done", json!("True"))),
        ("worker", label("airflow-worker", Value::Null)),
        ("spark", label("spark-exec-inactive", json!("true"))),
    ];
    for (name, change) in &relabels {
        let answers = [name.to_string(), format!("live-{name}")]
            .map(|name| patch(&format!("{name}/status"), change));
        assert_eq!(answers, [200, 403], "{name} {change}");
    }
    let refused = [
        ("tekton/status", relabels[0].1.clone()),
        ("argo/status", relabels[3].1.clone()),
        ("spark/status", relabels[4].1.clone()),
        ("worker/status", relabels[6].1.clone()),
        ("worker/status", label("airflow-worker", json!("8"))),
        (
            "argo/status",
            json!({"annotations": {"workflows.argoproj.io/node-id": "another-step"}}),
        ),
        (
            "tekton/status",
            label("app.kubernetes.io/managed-by", json!("other")),
        ),
        ("argo", owner(json!({"name": "other"}))),
        ("argo", owner(json!({"controller": false}))),
        ("argo", owner(json!({"$patch": "delete"}))),
    ];
    for (path, change) in refused {
        assert_eq!(patch(path, &change), 403, "{path} {change}");
    }

    let as_sweeper = |path: &str, patch: Value| {
        let headers = [
            (
                "Impersonate-User",
                "system:serviceaccount:podhold:podhold-sweeper",
            ),
            ("Content-Type", "application/strategic-merge-patch+json"),
        ];
        env.api
            .send(
                "PATCH",
                &format!("{}?dryRun=All", env.path(path)),
                &headers,
                patch.to_string().as_bytes(),
            )
            .status
    };
    assert_eq!(as_sweeper("argo", json!({"metadata": unblock})), 200);
    assert_eq!(
        as_sweeper(
            "live-argo",
            json!({"spec": {"containers": [{"name": "main", "image": "other"}]}})
        ),
        403
    );
}

#[test]
fn the_agent_is_root_with_the_log_root_mounted_unless_that_is_turned_off() {
    let access = |agent: Value| {
        let objects = render(json!({"agent": agent}));
        let container = &find(&objects, "DaemonSet", "podhold-agent")["spec"]["template"]["spec"]["containers"]
            [0];
        let mount = container["volumeMounts"]
            .as_array()
            .unwrap()
            .iter()
            .find(|mount| mount["name"] == "logs");
        assert_eq!(
            json!(objects).to_string().contains("hostPath"),
            mount.is_some()
        );
        json!([
            container["securityContext"]["runAsUser"],
            mount.map(|mount| [&mount["mountPath"], &mount["readOnly"]])
        ])
    };
    assert_eq!(access(json!({})), json!([0, ["/var/log", null]]));
    assert_eq!(
        access(json!({"logRoot": "/mnt/log"})),
        json!([0, ["/mnt/log", null]])
    );
    assert_eq!(access(json!({"logRoot": ""})), json!([65532, null]));
}

#[test]
fn rights_to_remove_are_granted_only_when_they_are_used() {
    // Every agent may read its own DaemonSet.
    let extra_rights = |values: Value, role: &str| {
        let objects = render(values);
        let rules = &find(&objects, "ClusterRole", role)["rules"]
            .as_array()
            .unwrap()[3..];
        rules
            .iter()
            .filter(|rule| {
                (&rule["verbs"], &rule["resourceNames"])
                    != (&json!(["get"]), &json!(["podhold-agent"]))
            })
            .map(|rule| {
                format!("{} {}", rule["verbs"], rule["resources"]).replace(['"', '[', ']'], "")
            })
            .collect::<Vec<_>>()
            .join("; ")
    };
    let owners = "get taskruns; get jaxjobs,mpijobs,mxjobs,paddlejobs,pytorchjobs,tfjobs,xgboostjobs; \
                  get sparkapplications; get jobs";
    let ttl = format!("patch pods; delete pods; {owners}");
    let trial = format!("patch pods; {owners}");
    let cases = [
        (json!({}), "patch pods"),
        (json!({"ttl": [{"afterSuccess": "0s"}]}), &ttl),
        (
            json!({"ttl": [{"afterSuccess": "0s", "dryRun": true}], "pending": [{"action": "fail", "dryRun": "true"}]}),
            &trial,
        ),
        (json!({"annotations": {"allow": ["ttl"]}}), &ttl),
        (
            json!({"annotations": {"allow": ["pending"]}}),
            "patch pods; delete pods; get jobs; get nodes",
        ),
        (
            json!({"pending": [{"action": "delete"}]}),
            "patch pods; delete pods",
        ),
        (
            json!({"pending": [{}, {"causes": {"Volume": {"action": "fail"}}}]}),
            "patch pods; get jobs; get nodes",
        ),
        (json!({"analysisRuns": true}), "patch pods"),
        (
            json!({"consumers": {"a": {"serviceAccount": "b/c"}}}),
            "patch pods; create tokenreviews",
        ),
    ];
    for (config, expected) in cases {
        assert_eq!(
            extra_rights(json!({"config": config}), "podhold-agent"),
            expected,
            "{config}"
        );
    }
    assert_eq!(
        extra_rights(json!({"config": {"analysisRuns": true}}), "podhold-sweeper"),
        "patch pods; get persistentvolumeclaims; get nodes; list,watch,patch analysisruns"
    );
    assert_eq!(
        extra_rights(
            json!({"dryRun": true, "config": {"ttl": [{}]}}),
            "podhold-agent"
        ),
        owners
    );
}

#[test]
fn the_admission_policy_lets_an_agent_remove_only_what_its_configuration_could() {
    let env = TestEnv::alone();
    env.cluster
        .helm_install(
            json!({"config": {"ttl": [{"afterSuccess": "0s"}], "pending": [{"action": "fail"}]}}),
        )
        .ok();
    for name in ["pending", "running", "finished"] {
        env.create(name, json!({}));
    }
    env.set_status("running", pods::started());
    env.finish("finished");
    let send = |method, path, body: &Value| as_agent(&env, &env.node, method, path, body.clone());
    // A delete takes its options from its body.
    let nothing = json!({"dryRun": ["All"]});
    let deadline = json!({"spec": {"activeDeadlineSeconds": 1}});
    until("the policy is in force", || {
        send("DELETE", "finished", &nothing) == 200 && send("DELETE", "running", &nothing) == 403
    });
    let phase = |phase: &str| json!({"status": {"phase": phase, "message": "why"}});
    let cases = [
        ("DELETE", "pending", nothing.clone(), 403),
        ("PATCH", "pending", deadline.clone(), 200),
        ("PATCH", "running", deadline, 403),
        (
            "PATCH",
            "pending",
            json!({"spec": {"containers": [{"name": "main", "image": "other"}]}}),
            403,
        ),
        ("PATCH", "pending/status", phase("Failed"), 200),
        ("PATCH", "pending/status", phase("Succeeded"), 403),
        ("PATCH", "running/status", phase("Failed"), 403),
    ];
    for (method, path, body, status) in cases {
        assert_eq!(send(method, path, &body), status, "{method} {path} {body}");
    }
    assert_eq!(as_agent(&env, "other", "DELETE", "finished", nothing), 403);
}

#[test]
fn each_checkpoints_folder_is_mounted_once_and_read_only() {
    let at = |path| json!({"checkpoint": {"format": "fluent-bit", "path": path}});
    let consumers = json!({"a": at("/var/log/a*.db"), "b": at("/var/log/b.db"), "c": at("/var/lib/fluent bit/pos.db")});
    let objects = render(json!({"config": {"consumers": consumers}}));
    let pod = &find(&objects, "DaemonSet", "podhold-agent")["spec"]["template"]["spec"];
    let mounts = pod["containers"][0]["volumeMounts"].as_array().unwrap();
    let paths = [
        "/etc/podhold/config",
        "/var/log",
        "/host/var/lib/fluent bit",
        "/host/var/log",
    ];
    assert!(
        mounts.iter().map(|mount| &mount["mountPath"]).eq(paths)
            && mounts
                .iter()
                .all(|mount| mount["readOnly"] == true || mount["name"] == "logs")
    );
    assert_eq!(pod["volumes"][0]["hostPath"]["path"], "/var/lib/fluent bit");
}
