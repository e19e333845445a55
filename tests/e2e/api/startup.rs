use std::net::TcpListener;

use harness::{TestEnv, json, podhold, run, until};

#[test]
fn each_fatal_error_is_one_line_that_names_the_cause() {
    let env = TestEnv::shared();
    let workspace = &env.cluster.workspace;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let file = |content: &str| {
        workspace
            .write(&workspace.unique("file"), content)
            .display()
            .to_string()
    };
    let cases = [
        (
            "KUBECONFIG",
            "/no/such/kubeconfig".into(),
            "cannot load the kubeconfig /no/such/kubeconfig: No such file",
        ),
        (
            "KUBECONFIG",
            file("users: [{user: {token: hunter2}"),
            "not valid kubeconfig YAML",
        ),
        (
            "PODHOLD_LISTEN",
            taken.clone(),
            "(--listen): Address already in use",
        ),
        (
            "PODHOLD_METRICS_LISTEN",
            taken,
            "(--metrics-listen): Address already in use",
        ),
        (
            "PODHOLD_CONFIG",
            "/no/such/config".into(),
            "cannot read /no/such/config: No such file",
        ),
        (
            "PODHOLD_CONFIG",
            file("holds: []"),
            "holds: unknown key; did you mean hold?",
        ),
    ];
    for (key, value, cause) in cases {
        let errors = run(&mut env.unstarted_agent("").env(key, value).command).failed();
        assert!(
            errors.lines().count() == 1 && errors.contains(cause) && !errors.contains("hunter2"),
            "{errors}"
        );
    }
    for (args, cause) in [
        (&["agent"][..], "--node"),
        (
            &["agent", "--node=n", "--listen=9740"],
            "an IP address and a port",
        ),
    ] {
        assert!(env.podhold(args).failed().contains(cause));
    }
}

#[test]
fn an_api_server_that_is_away_or_says_no_is_one_line_and_no_crash() {
    let env = TestEnv::shared();
    let closed =
        env.cluster
            .write_kubeconfig("closed", json!({"server": "http://127.0.0.1:1"}), "t");
    let cases = [
        (
            closed,
            "cannot reach the API server at 127.0.0.1:1: Connection refused",
        ),
        (env.cluster.kubeconfig("nobody"), "cannot list resource"),
    ];
    for (kubeconfig, cause) in cases {
        let mut agent = env.unstarted_agent("").env("KUBECONFIG", &kubeconfig);
        agent.launch();
        until("it has tried several times", || {
            agent.metric("api_errors_total") >= 3.0
        });
        agent.wait_for_log(cause, 1);
        assert_eq!(agent.log().lines().count(), 2, "{}", agent.log());
        assert_eq!(
            (
                agent.probes.get("/healthz").status,
                agent.probes.get("/readyz").status
            ),
            (200, 503)
        );

        let errors = run(podhold(&kubeconfig).arg("status")).failed();
        assert!(
            errors.lines().count() == 1 && errors.contains(cause),
            "{errors}"
        );
    }
}

#[test]
fn sigterm_ends_the_agent_cleanly_and_leaves_its_holds() {
    let env = TestEnv::shared();
    let mut agent = env.agent(crate::WAIT_FOR_A);
    env.create_held("job", json!({}));
    let hook = agent.hook.clone();
    let poll = std::thread::spawn(move || hook.get("/v1/holds?consumer=a&wait=60s"));
    env.wait_until_idle();
    assert!(agent.process().terminate().success());
    assert_eq!(
        poll.join().unwrap().status,
        0,
        "the exit did not wait for the long poll"
    );
    assert!(harness::pods::is_held(&env.get("job")));
}
