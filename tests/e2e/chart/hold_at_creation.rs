//! The admission policy that puts the finalizer on as a pod is created.

use fastrand::Rng;
use harness::{TestEnv, Value, in_parallel, json, pods};

use crate::chart::rendering::{find, template_with};

const NAMESPACES: [&str; 4] = ["team-a", "team-b", "argo", "podhold"];

fn pick(rng: &mut Rng, choices: Value) -> Value {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

/// Each key is left out about half the time.
fn some_of(rng: &mut Rng, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter();
    let chosen: Vec<_> = fields.filter(|_| rng.bool()).collect();
    chosen
        .into_iter()
        .map(|(key, choices)| (key.clone(), pick(rng, choices.clone())))
        .collect()
}

fn matcher(rng: &mut Rng) -> Value {
    let selectors = json!([
        "app",
        "!app",
        "app=etl",
        "app == web ",
        "app!=etl",
        "app=",
        "app in (etl, web),x.io/try",
        "app notin (web,)",
        "x.io/try>2",
        "x.io/try < 3, !index",
        "index in(a)",
        "",
    ]);
    let fields = json!({
        "namespaces": [["team-*"], ["argo", " podhold"], ["*a*"], null],
        "excludeNamespaces": [["team-b"], ["*o"], []],
        "ownerKinds": [["Job"], ["StatefulSet", "Workflow"], ["Job.batch.volcano.sh", "Other"], ["Other.example.org", "Job.batch"], null],
        "labelSelector": selectors,
    });
    some_of(rng, fields)
}

fn config(rng: &mut Rng) -> Value {
    let rule = |rng: &mut Rng| {
        let skip = pick(rng, json!([false, false, "false", true, "yes"]));
        let settings = json!({"delay": ["0s", "0s", 0, "5s", "0h10m"], "waitFor": [[], ["a"]]});
        let is_skip = skip == true || skip == "yes";
        let settings = if is_skip {
            json!({})
        } else {
            some_of(rng, settings)
        };
        pods::merge(json!({"match": matcher(rng), "skip": skip}), settings)
    };
    let hold: Vec<_> = (0..rng.usize(..5)).map(|_| rule(rng)).collect();
    let matchers = json!([matcher(rng), {}]);
    let annotations = some_of(
        rng,
        json!({"allow": [[], ["hold"], ["hold", "ttl"], ["ttl"]], "match": matchers}),
    );
    json!({"consumers": {"a": {"label": "a"}, "b": {"label": "b"}}, "hold": hold, "annotations": annotations, "pending": []})
}

fn pod(rng: &mut Rng) -> Value {
    let owner = |api_version: &str, kind: &str, is_controller| json!({"apiVersion": api_version, "kind": kind, "name": "o", "uid": kind, "controller": is_controller});
    let labels = json!({"app": ["etl", "web", ""], "x.io/try": ["1", "03", "x"], "index": ["a"]});
    let annotations = match rng.u8(..8) {
        0 => {
            json!({"podhold.io/delay": ["5s", "0s", " 1h30m ", "1.5", "soon", "-1s", "", "5 s", "never"]})
        }
        1 => {
            json!({"podhold.io/wait-for": ["a", "a, b", "nobody", "a nobody", ""], "podhold.io/ack-timeout": ["2m", "2x"]})
        }
        2 => {
            json!({"podhold.io/skip": ["hold", "ttl,hold", "ttl", "holds", "oops hold"], "podhold.io/delay": ["5s"]})
        }
        3 => json!({"kubernetes.io/config.mirror": ["x"], "podhold.io/dealy": ["5s"]}),
        _ => json!({}),
    };
    let owners = json!([
        [],
        [owner("batch/v1", "Job", true)],
        [owner("batch.volcano.sh/v1alpha1", "Job", true)],
        [owner("apps/v1", "StatefulSet", true)],
        [owner("apps.kruise.io/v1beta1", "StatefulSet", true)],
        [
            owner("batch/v1", "Job", false),
            owner("argoproj.io/v1alpha1", "Workflow", true)
        ],
        [owner("batch/v1", "Job", false), owner("v1", "Other", false)],
        [owner("example.com/v1", "Other", false)],
    ]);
    let mut labels = some_of(rng, labels);
    if rng.u8(..6) == 0 {
        labels["app.kubernetes.io/name"] = "podhold".into();
    }
    let finalizers = pick(rng, json!([[], ["example.com/other"]]));
    let annotations = some_of(rng, annotations);
    json!({"metadata": {"labels": labels, "annotations": annotations, "ownerReferences": pick(rng, owners), "finalizers": finalizers}})
}

#[test]
fn the_policy_selects_exactly_the_pods_that_the_agent_holds() {
    let env = TestEnv::alone();
    for name in NAMESPACES {
        env.api
            .post("/api/v1/namespaces", &json!({"metadata": {"name": name}}))
            .ok();
    }
    let collection = |namespace| format!("/api/v1/namespaces/{namespace}/pods");
    let mut rng = Rng::with_seed(1);
    let generated: Vec<_> = (0..120)
        .map(|number| (NAMESPACES[number % NAMESPACES.len()], pod(&mut rng)))
        // Only in a cluster does the agent know its own namespace, outside which that label exempts nothing.
        .filter(|(namespace, pod)| {
            *namespace == "podhold" || pod["metadata"]["labels"]["app.kubernetes.io/name"].is_null()
        })
        .collect();
    for (number, (namespace, pod)) in generated.iter().enumerate() {
        env.api
            .post(
                &collection(namespace),
                &env.manifest(&format!("pod-{number}"), pod.clone()),
            )
            .ok();
    }
    let agent = env.agent("");
    let mut held = 0;
    let mut free = 0;
    for _ in 0..12 {
        let is_valid = |config: &Value| {
            let file = env
                .cluster
                .workspace
                .write("drawn.json", config.to_string());
            env.podhold(&["check-config", file.to_str().unwrap()]).code == Some(0)
        };
        // A rule that is drawn at random is often one that can never apply.
        let config = std::iter::repeat_with(|| config(&mut rng))
            .take(100)
            .find(is_valid)
            .unwrap();
        agent.reconfigure(&config.to_string());
        assert_eq!(agent.metric("config_valid"), 1.0, "{config}");
        for is_on in [false, true] {
            env.cluster
                .helm_install(json!({"config": config, "holdAtCreation": is_on}))
                .ok();
            env.cluster.wait_for_hold_policy(is_on);
        }
        for (number, (namespace, pod)) in generated.iter().enumerate() {
            let unnamed = pods::merge(
                pod.clone(),
                json!({"metadata": {"name": null, "generateName": "new-"}}),
            );
            let admitted = env
                .api
                .post(
                    &format!("{}?dryRun=All", collection(namespace)),
                    &env.manifest("", unnamed),
                )
                .ok();
            let is_selected = pods::is_held(&admitted);
            let finalizers =
                |pod: &Value| pod["metadata"]["finalizers"].as_array().map_or(0, Vec::len);
            assert_eq!(
                finalizers(&admitted),
                finalizers(pod) + usize::from(is_selected)
            );
            harness::until(
                &format!("the agent agrees that {is_selected}: {namespace} {pod} under {config}"),
                || {
                    pods::is_held(
                        &env.api
                            .get(&format!("{}/pod-{number}", collection(namespace)))
                            .ok(),
                    ) == is_selected
                },
            );
            *(if is_selected { &mut held } else { &mut free }) += 1;
        }
    }
    assert!(held > 150 && free > 150, "{held} and {free} prove little");
}

#[test]
fn no_pod_is_missed_with_no_agent_and_one_that_was_never_bound_goes_at_once() {
    let env = TestEnv::alone();
    let config = json!({"hold": [{"delay": "2s"}]});
    env.cluster
        .helm_install(json!({"config": config, "holdAtCreation": true}))
        .ok();
    env.cluster.wait_for_hold_policy(true);
    in_parallel(100, 100, |number| {
        env.create(
            &format!("pod-{number}"),
            json!({"metadata": {"finalizers": &[pods::FINALIZER][..number % 2]}}),
        );
        env.delete(&format!("pod-{number}"));
    });
    assert!(
        env.api
            .items(&env.collection("pods"))
            .iter()
            .map(|pod| &pod["metadata"]["finalizers"])
            .eq([&json!([pods::FINALIZER]); 100])
    );
    let agent = env.agent(&config.to_string());
    env.wait_for("pod-0", "is adopted", |pod| {
        !pods::state(pod, "Hold").is_null()
    });
    for number in 0..100 {
        env.finish(&format!("pod-{number}"));
    }
    agent.wait_for_metric("releases_total{outcome=\"delay\"}", 100);

    let sweeper = env.sweeper("1h", &config.to_string());
    env.create("unbound", json!({"spec": {"nodeName": null}}));
    env.delete("unbound");
    env.wait_until_gone("unbound");
    drop(sweeper);

    let _sweeper = env.sweeper("1s", &config.to_string());
    env.create("no-agent", json!({"spec": {"nodeName": "virtual-node"}}));
    let stopped = env.finish("no-agent");
    env.delete("no-agent");
    env.wait_until_gone("no-agent");
    assert!(env.last_write_time("no-agent") >= stopped + 2.0);
}

#[test]
fn it_uses_the_newest_api_and_is_left_out_where_nothing_may_be_held() {
    let render = |values: Value, versions: &[&str]| {
        let served = versions.iter().map(|version| {
            format!("--api-versions=admissionregistration.k8s.io/{version}/MutatingAdmissionPolicy")
        });
        template_with(
            pods::merge(json!({"holdAtCreation": true}), values),
            &served.collect::<Vec<_>>(),
        )
    };
    for (served, used) in [(&["v1beta1"][..], "v1beta1"), (&["v1beta1", "v1"], "v1")] {
        let objects = harness::yaml_documents(&render(json!({}), served).ok());
        for kind in ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"] {
            assert_eq!(
                find(&objects, kind, "podhold-hold")["apiVersion"],
                format!("admissionregistration.k8s.io/{used}")
            );
        }
    }
    assert!(
        render(json!({}), &[])
            .failed()
            .contains("--feature-gates=MutatingAdmissionPolicy=true")
    );
    let single_values = json!({"hold": [{"match": {"namespaces": "a", "ownerKinds": "Job"}}], "annotations": {"allow": "hold"}});
    assert!(
        render(json!({"config": single_values}), &["v1"])
            .failed()
            .contains("ownerKinds")
    );
    let max_hold = |value: Value| json!({"config": {"limits": {"maxHold": value}}});
    for values in [
        json!({"dryRun": true}),
        max_hold(json!("0s")),
        max_hold(json!(0)),
        max_hold(json!("0h0m")),
    ] {
        assert!(!render(values, &[]).ok().contains("MutatingAdmissionPolicy"));
    }
    assert!(
        render(max_hold(json!("0.5s")), &["v1"])
            .ok()
            .contains("MutatingAdmissionPolicy")
    );
}

#[test]
fn the_documented_rescue_removes_a_policy_that_has_outlived_podhold() {
    let env = TestEnv::alone();
    env.cluster
        .helm_install(json!({"config": {"hold": [{}]}, "holdAtCreation": true}))
        .ok();
    env.cluster.wait_for_hold_policy(true);
    env.create_held("before", json!({}));
    for step in harness::blocks::<2>("docs/install.md", "Rescue with kubectl") {
        env.cluster.shell(&step).ok();
        env.cluster.wait_for_hold_policy(false);
    }
    env.create("after", json!({}));
    assert_eq!(env.cluster.held_pods(), 0);
}
