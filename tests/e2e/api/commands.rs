use harness::{
    Http, TestEnv, Value, json, podhold, pods,
    proxy::{Proxy, ProxyMode},
    run, until,
};

use crate::{WAIT_FOR_A, WAIT_FOR_BOTH};

#[test]
fn status_says_who_is_held_for_whom_and_who_is_stuck() {
    let env = TestEnv::shared();
    let agent = env.agent(&format!(
        "{WAIT_FOR_BOTH}\npending: [{{timeout: never, causes: {{ImagePull: {{timeout: 0}}}}}}]"
    ));
    let status = |args: &[&str]| env.podhold(&[&["status", "-n", &env.namespace], args].concat());
    assert!(status(&[]).ok().starts_with("No held or stuck pods"));

    let unheld = || pods::annotated(json!({"podhold.io/skip": "hold"}));
    agent.ack("a", &env.create_held("held", json!({}))).ok();
    let stopped = env.finish("held");
    env.create("plain", unheld());
    env.create("stuck", unheld());
    env.set_status(
        "stuck",
        pods::waiting("ErrImagePull", "no \u{1b}[2J such image"),
    );
    env.wait_for("stuck", "is flagged", |pod| pods::stuck(pod).is_some());

    let table = status(&[]).ok();
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert!(
        rows.len() == 3
            && rows[1][3..6] == ["Succeeded", "yes", "b"]
            && rows[2].last() == Some(&"ImagePull"),
        "{table}"
    );
    assert!(
        status(&["stuck"])
            .ok()
            .contains(r"ImagePull: no \u{1b}[2J such image")
    );
    let held: Value = serde_json::from_str(&status(&["held", "-o", "json"]).ok()).unwrap();
    assert_eq!(
        (&held["acked"], &held["waitingFor"]),
        (&json!(["a"]), &json!(["b"]))
    );
    assert_eq!(harness::seconds_of(&held["deadline"]), stopped + 600.0);
    assert!(env.podhold(&["status", "-A"]).ok().contains(&env.namespace));
    assert!(
        status(&["absent"])
            .failed()
            .contains("there is no pod absent in namespace")
    );
}

#[test]
fn release_ends_holds_for_good_and_touches_nothing_else() {
    let env = TestEnv::with_all_pods();
    let elsewhere = TestEnv::on(&env.cluster);
    let _agents = [env.agent(WAIT_FOR_A), elsewhere.agent(WAIT_FOR_A)];
    for name in ["one", "two"] {
        env.create_held(
            name,
            json!({"metadata": {"finalizers": ["example.com/other"]}}),
        );
    }
    elsewhere.create_held("three", json!({}));
    let held =
        || [env.get("one"), env.get("two"), elsewhere.get("three")].map(|pod| pods::is_held(&pod));

    assert!(env.podhold(&["release"]).failed().contains("--all"));
    env.podhold(&["release", "-n", &env.namespace, "one"]).ok();
    env.wait_until_idle();
    assert_eq!(held(), [false, true, true]);
    assert!(
        env.podhold(&["release", "-n", &env.namespace, "one"])
            .ok()
            .contains("is not held")
    );
    env.podhold(&["release", "--node", &env.node]).ok();
    assert_eq!(held(), [false, false, true]);
    assert!(
        env.podhold(&["release", "--all"])
            .ok()
            .ends_with("1 released; no hold is left\n")
    );
    elsewhere.wait_until_idle();
    assert_eq!(held(), [false; 3]);
    assert_eq!(
        env.get("two")["metadata"]["finalizers"],
        json!(["example.com/other"])
    );
    assert_eq!(env.wait_for_release("two")["outcome"], "manual");
}

#[test]
fn release_retries_goes_on_past_a_failure_and_fails_if_a_hold_remains() {
    let env = TestEnv::shared();
    let refusing = TestEnv {
        node: env.node.clone(),
        ..TestEnv::on(&env.cluster)
    };
    let _agent = env.agent(WAIT_FOR_A);
    let proxy = Proxy::start(Http::new(env.api.base.clone()));
    let release = |args: &[&str]| {
        run(podhold(&proxy.kubeconfig(&env.cluster))
            .arg("release")
            .args(args))
    };
    for name in ["retried", "other"] {
        env.create_held(name, json!({}));
        refusing.create_held(name, json!({}));
    }

    proxy.set_mode(ProxyMode::FailOnePatch);
    release(&["-n", &env.namespace, "retried"]).ok();
    env.wait_until_idle();
    assert_eq!(env.wait_for_release("retried")["outcome"], "manual");

    refusing.refuse_writes_unless("false");
    let errors = release(&["--node", &env.node]).failed();
    assert!(
        errors.matches("refused by the test").count() == 2
            && errors.contains("1 released; 2 still held"),
        "{errors}"
    );
    assert!(!pods::is_held(&env.get("other")));

    assert!(
        release(&["--node", "typo"])
            .failed()
            .contains("there is no node typo")
    );
    assert!(
        release(&["--all", "-n", "typo"])
            .failed()
            .contains("there is no namespace typo")
    );
}

#[test]
fn release_marks_a_pod_whose_annotations_are_full_and_fails_where_the_hold_comes_back() {
    let env = TestEnv::shared();
    let _agent = env.agent(WAIT_FOR_A);
    let release = |name| {
        run(podhold(&env.cluster.kubeconfig("podhold")).args([
            "release",
            "-n",
            &env.namespace,
            name,
        ]))
    };
    env.create_held("full", json!({}));
    env.fill_annotations("full");
    release("full").ok();
    assert_eq!(env.wait_for_release("full")["outcome"], "manual");

    env.create_held("unmarkable", json!({}));
    env.refuse_writes_unless(
        "object.metadata.name != 'canary' && !object.status.conditions.exists(c, c.type == 'podhold.io/Released')",
    );
    assert!(
        release("unmarkable")
            .failed()
            .contains("its finalizer came back")
    );
}

#[test]
fn status_narrows_its_list_and_follows_it() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let uid = env.create_held("etl", json!({"metadata": {"labels": {"app": "etl"}}}));
    env.create_held("web", json!({}));
    let status = |args: &[&str]| env.podhold(&[&["status", "-n", &env.namespace], args].concat());
    let rows = |args: &[&str]| status(args).ok().lines().skip(1).count();
    assert_eq!(
        [
            rows(&["-l", "app in (etl)"]),
            rows(&["--node", &env.node]),
            rows(&["--node", "typo"])
        ],
        [1, 2, 0]
    );
    assert!(
        status(&["--node", "typo"])
            .stderr
            .contains("there is no node typo")
    );
    assert!(
        status(&["-l", "a b"])
            .failed()
            .contains("is not a label selector")
    );

    let mut command = podhold(&env.cluster.kubeconfig("admin"));
    let watch = env.cluster.workspace.spawn(
        "status",
        command.args(["status", "-n", &env.namespace, "-l", "app", "--watch"]),
    );
    let shows = |words: &str| {
        until(words, || {
            watch
                .log()
                .lines()
                .last()
                .is_some_and(|line| line.contains(words))
        })
    };
    shows("Pending");
    env.finish("etl");
    shows("Succeeded");
    env.delete("etl");
    shows("Terminating");
    agent.ack("a", &uid).ok();
    shows("Gone");
    assert!(!watch.log().contains("web"), "{}", watch.log());
}

#[test]
fn a_dry_run_of_release_names_the_context_and_the_pods_and_writes_nothing() {
    let env = TestEnv::shared();
    env.create(
        "held",
        json!({"metadata": {"finalizers": [pods::FINALIZER]}}),
    );
    let output = env
        .podhold(&["release", "--all", "-n", &env.namespace, "--dry-run"])
        .ok();
    assert!(
        output.starts_with("In context test (")
            && output.contains(&format!("would release {}/held", env.namespace)),
        "{output}"
    );
    assert!(pods::is_held(&env.get("held")));
}

#[test]
fn it_completes_in_bash_and_works_as_a_kubectl_plugin() {
    let env = TestEnv::shared();
    let script = format!(
        "mkdir -p ~/bin; ln -sf {} ~/bin/kubectl-podhold; PATH=$PATH:~/bin
        kubectl podhold --context test status -n {}
        bash -c '. <(kubectl podhold completion bash); COMP_WORDS=(podhold pl); COMP_CWORD=1; _podhold podhold pl podhold; echo $COMPREPLY'",
        harness::binary().display(),
        env.namespace
    );
    let output = env.cluster.shell(&script).ok();
    assert!(
        output.starts_with("No held or stuck pods") && output.ends_with("\nplan\n"),
        "{output}"
    );
}
