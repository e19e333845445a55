use harness::{TestEnv, Value, blocks, json, pods, until, yaml};

/// `PODHOLD_TEST_ANALYSIS_RUN_CRD` may name a file with Argo Rollouts' own definition.
fn definition() -> Value {
    if let Some(path) = std::env::var_os("PODHOLD_TEST_ANALYSIS_RUN_CRD") {
        return yaml(&std::fs::read_to_string(path).unwrap());
    }
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}]);
    json!({
        "metadata": {"name": "analysisruns.argoproj.io"},
        "spec": {"group": "argoproj.io", "scope": "Namespaced", "names": {"kind": "AnalysisRun", "plural": "analysisruns"}, "versions": versions},
    })
}

#[test]
fn template_args_become_a_ttl_strategy_once_that_is_on_and_the_crd_is_there() {
    let env = TestEnv::alone();
    let [config, template] = blocks("docs/workloads.md", "A TTL for AnalysisRuns");
    let sweeper = env.sweeper("30s", &config);
    until("it has tried twice", || {
        sweeper.metric("api_errors_total{verb=\"list\",code=\"404\"}") >= 2.0
    });
    sweeper.wait_for_log("no AnalysisRun CRD", 1);
    sweeper.reconfigure("");

    env.api
        .post(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &definition(),
        )
        .ok();
    let runs = format!(
        "/apis/argoproj.io/v1alpha1/namespaces/{}/analysisruns",
        env.namespace
    );
    let create = |name: &str, spec: Value| {
        let metrics = json!([{"name": "m", "provider": {}}]);
        let run = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AnalysisRun", "metadata": {"name": name}, "spec": {"metrics": metrics}});
        let run = pods::merge(pods::merge(run, yaml(&template)), json!({"spec": spec}));
        until("the definition is served", || {
            env.api.post(&runs, &run).status == 201
        });
    };
    let strategy =
        |name: &str| env.api.get(&format!("{runs}/{name}")).ok()["spec"]["ttlStrategy"].take();
    create(
        "has-one",
        json!({"ttlStrategy": {"secondsAfterFailure": 9}}),
    );
    create(
        "bad",
        json!({"args": [{"name": "podhold-ttl-after-completion", "value": "0s"}, {"name": "podhold-ttl-after-failure", "value": "nevr"}]}),
    );
    create("old", json!({}));
    assert_eq!(strategy("old"), Value::Null);

    sweeper.reconfigure(&config);
    create("new", json!({}));
    sweeper.wait_for_metric("analysis_runs_total", 2);
    let expected = json!({"secondsAfterCompletion": 3600, "secondsAfterSuccess": 2});
    assert_eq!(
        ["old", "new", "has-one", "bad"].map(strategy),
        [
            expected.clone(),
            expected,
            json!({"secondsAfterFailure": 9}),
            Value::Null
        ]
    );
    assert!(
        env.wait_for_event("bad", "ArgIgnored")
            .contains("podhold-ttl-after-failure")
    );
}
