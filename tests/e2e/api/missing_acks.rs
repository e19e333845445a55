//! The log, the Event and `status` say why an acknowledgement did not come.

use harness::log_root::LogRoot;
use harness::{json, pods};

#[test]
fn a_wrong_token_a_wrong_name_and_a_slow_shipper_are_told_apart() {
    let root = LogRoot::new();
    let env = &root.env;
    let token = root.files.write("token", "right-token");
    let spec = format!("{{recordFormat: fluent-bit, tokenFile: {token:?}}}");
    let agent = root.agent(&format!(
        "consumers: {{refused: {spec}, misnamed: {spec}, slow: {spec}}}\nhold: [{{ackTimeout: 4s}}]"
    ));
    let post = |name: &str, token| {
        agent
            .hook
            .with_token(token)
            .post(&format!("/v1/records/{name}"), &json!([]))
            .status
    };
    for _ in 0..3 {
        let refusal = agent
            .hook
            .with_token("wrong-token")
            .post("/v1/records/refused", &json!([]));
        assert_eq!(refusal.status, 401);
        assert_eq!(refusal.headers["connection"], "close");
    }
    assert_eq!(
        [post("misnmaed", "right-token"), post("slow", "right-token")],
        [400, 200]
    );

    let cases = [
        (
            "refused",
            "the agent refuses the requests of refused: the token is not in the tokenFile",
        ),
        (
            "misnamed",
            "the agent has never heard from misnamed: it has refused a caller that may be meant: it gave \"misnmaed\"",
        ),
        ("slow", "slow is behind"),
    ];
    for (name, _) in cases {
        env.create_held(name, pods::annotated(json!({"podhold.io/wait-for": name})));
        let log = root.log(name, "main", 0);
        root.print(&log, "stdout F", "hello");
        env.set_status(name, log.pod_succeeded());
    }
    for (name, cause) in cases {
        let event = env.wait_for_event(name, "HoldExpired");
        let logged = harness::until("it is logged", || {
            agent
                .logged("released")
                .into_iter()
                .find(|line| line["missing"] == name)
        });
        let status = env.podhold(&["status", "-n", &env.namespace, name]).ok();
        for text in [&event, logged["because"].as_str().unwrap(), &status] {
            assert!(
                text.contains(cause) && text.contains("last line") == (name == "slow"),
                "{text}"
            );
        }
    }
    agent.wait_for_log("refusing a request", 2);
    assert!(!agent.log().contains("-token"));
}

#[test]
fn status_shows_a_refusal_while_the_hold_lasts_and_nothing_is_added_to_the_pod() {
    let root = LogRoot::new();
    let env = &root.env;
    let token = root.files.write("token", "s3cret");
    let agent = env.agent(&format!(
        "consumers: {{a: {{tokenFile: {token:?}}}, slow: }}\nhold: [{{ackTimeout: 9m}}]"
    ));
    for name in ["slow", "a"] {
        env.create_held(name, pods::annotated(json!({"podhold.io/wait-for": name})));
        env.finish(name);
    }
    assert_eq!(agent.ack("a", pods::uid(&env.get("a"))).status, 401);
    harness::until("it has its note", || {
        env.wait_reasons("a")["consumers"][0]["why"] == "refused"
    });
    assert!(
        env.podhold(&["status", "-n", &env.namespace, "a"])
            .ok()
            .contains("must send its token")
    );
    let listed = env
        .podhold(&["status", "-n", &env.namespace, "-o", "json"])
        .ok();
    let listed: harness::Value = serde_json::from_str(&listed).unwrap();
    assert_eq!(listed["items"][0]["problems"][0]["why"], "refused");
    assert!(env.wait_reasons("slow").is_null());
    let patches = env
        .writes()
        .into_iter()
        .filter(|write| write.starts_with("patch"));
    assert_eq!(patches.count(), 2, "only the two finalizers are written");

    assert_eq!(agent.ack("s3cret", "1").status, 400);
    let logged = harness::until("it is logged", || agent.logged("as its name").pop());
    assert!(!logged.to_string().contains("s3cret"));
}
