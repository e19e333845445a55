//! A central consumer, which calls the sweeper, and consumers that are known by their service accounts.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use harness::{Daemon, TestEnv, Value, json, pods, repository, run, until};

fn config(env: &TestEnv) -> String {
    let namespace = &env.namespace;
    for name in ["cache", "indexer", "stranger"] {
        env.api
            .post(
                &env.collection("serviceaccounts"),
                &json!({"metadata": {"name": name}}),
            )
            .ok();
    }
    format!(
        "consumers: {{cache: {{serviceAccount: {namespace}/cache}}, indexer: {{serviceAccount: {namespace}/indexer}}}}
hold: [{{match: {{labelSelector: '!free'}}, waitFor: [cache], ackTimeout: 10m}}]"
    )
}

fn token(env: &TestEnv, account: &str, audience: &str) -> String {
    let path = format!("{}/{account}/token", env.collection("serviceaccounts"));
    let request = json!({"spec": {"audiences": [audience], "expirationSeconds": 600}});
    env.api.post(&path, &request).ok()["status"]["token"]
        .as_str()
        .unwrap()
        .into()
}

/// Changes the claims, and leaves the signature as it is.
fn forged(token: &str, changes: Value) -> String {
    let parts: Vec<_> = token.split('.').collect();
    let claims = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(parts[1]).unwrap()).unwrap();
    [
        parts[0],
        &BASE64_URL_SAFE_NO_PAD.encode(pods::merge(claims, changes).to_string()),
        parts[2],
    ]
    .join(".")
}

fn central_sweeper(env: &TestEnv, config: &str) -> Daemon {
    env.unstarted_sweeper("30s", config)
        .env("PODHOLD_CENTRAL_LISTEN", "127.0.0.1:0")
}

#[test]
#[cfg_attr(not(has_jq), ignore = "needs curl")]
fn the_example_acknowledges_the_pods_of_every_node_through_the_sweeper() {
    let env = TestEnv::with_all_pods();
    let config = config(&env);
    let other = TestEnv::on(&env.cluster);
    let agents = [env.agent(&config), other.agent(&config)];
    let sweeper = central_sweeper(&env, &config).start();
    let line = |env: &TestEnv| {
        let uid = env.create_held("step", json!({}));
        env.finish("step");
        format!("{} step {uid}\n", env.namespace)
    };
    let input = env.cluster.workspace.write(
        "done",
        line(&env).replace('\n', "\r\n\n") + line(&other).trim_end(),
    );
    let mut example =
        std::process::Command::new(repository().join("docs/examples/central-consumer.sh"));
    example.env(
        "TOKEN_FILE",
        env.cluster
            .workspace
            .write("token", token(&env, "cache", "podhold")),
    );
    example.envs([
        ("HOOK", sweeper.hook.base.as_str()),
        ("CONSUMER", "cache"),
        ("NO_PROXY", "*"),
        ("no_proxy", "*"),
    ]);
    let input = || std::fs::File::open(&input).unwrap();
    assert_eq!(
        run(example.stdin(input()))
            .ok()
            .matches("\"stored\"")
            .count(),
        2
    );
    for (env, agent) in [&env, &other].into_iter().zip(&agents) {
        assert_eq!(env.wait_for_release("step")["outcome"], "acked");
        agent.wait_for_metric("releases_total{outcome=\"acked\"}", 1);
    }
    assert_eq!(
        sweeper.metric("recent_holds{consumer=\"cache\",result=\"acked\"}"),
        2.0
    );

    env.cluster
        .workspace
        .write("token", token(&env, "cache", "vault"));
    assert_eq!(run(example.stdin(input())).code, Some(1));
    sweeper.wait_for_metric("consumer_refused{consumer=\"cache\"}", 1);
}

#[test]
fn the_sweeper_stores_only_what_can_matter_and_says_why_not() {
    let env = TestEnv::with_all_pods();
    let config = config(&env);
    let sweeper = central_sweeper(&env, &config).start();
    let hook = sweeper.hook.with_token(&token(&env, "cache", "podhold"));
    let ack = |name: &str, uid: &str| json!({"consumer": "cache", "namespace": env.namespace, "name": name, "uid": uid});
    let early = env.create("early", json!({}));
    let free = env.create("free", json!({"metadata": {"labels": {"free": ""}}}));
    let cases = [
        (ack("early", &early), "stored"),
        (ack("free", &free), "nothing_to_store"),
        (ack("early", &free), "no_such_pod"),
        (ack("gone", &early), "no_such_pod"),
        (ack("../early", &early), "malformed"),
        (json!({"consumer": "cache", "uid": early}), "malformed"),
        (
            pods::merge(ack("early", &early), json!({"consumer": "indexer"})),
            "unauthorized",
        ),
    ];
    let results = hook
        .post(
            "/v1/acks",
            &cases.iter().map(|(ack, _)| ack.clone()).collect(),
        )
        .ok();
    assert_eq!(
        Vec::from_iter(results.as_array().unwrap().iter().map(|item| &item["code"])),
        cases.map(|(_, code)| code)
    );
    assert_eq!(
        hook.post("/v1/acks", &ack("early", &early)).ok()["code"],
        "stored"
    );
    assert_eq!(env.writes(), ["patch pods early"]);
    assert!(
        hook.get("/v1/holds?consumer=cache")
            .text
            .contains("each node's agent")
    );

    // It came before the agent, which takes the same request.
    let agent = env.agent(&config);
    env.wait_for("early", "is held", pods::is_held);
    let of_agent = agent.hook.with_token(&token(&env, "cache", "podhold"));
    assert_eq!(
        of_agent.post("/v1/acks", &ack("free", &free)).ok()["code"],
        "nothing_to_store"
    );
    env.finish("early");
    assert_eq!(env.wait_for_release("early")["outcome"], "acked");
}

#[test]
fn bad_tokens_get_401_and_a_flood_of_them_costs_few_reviews_and_keeps_no_consumer_out() {
    let env = TestEnv::alone();
    let config = config(&env);
    let good = token(&env, "cache", "podhold");
    let agent = env.agent(&config);
    let poll = |token: &str| agent.hook.with_token(token).get("/v1/holds?consumer=cache");
    let of_deleted_account = token(&env, "cache", "podhold");
    env.api
        .delete(&format!("{}/cache", env.collection("serviceaccounts")))
        .ok();
    env.api
        .post(
            &env.collection("serviceaccounts"),
            &json!({"metadata": {"name": "cache"}}),
        )
        .ok();
    let bad = [
        ("secret".into(), "must send a projected token"),
        (forged(&good, json!({"exp": 1})), "has expired"),
        (
            token(&env, "stranger", "podhold"),
            "no consumer's serviceAccount",
        ),
        (
            token(&env, "indexer", "podhold"),
            "is not the serviceAccount of consumer cache",
        ),
        (
            token(&env, "cache", "vault"),
            "not for the audience podhold",
        ),
        (
            forged(&good, json!({"jti": "x"})),
            "the API server refuses the token",
        ),
        (of_deleted_account, "the API server refuses the token"),
    ];
    for (token, why) in &bad {
        let answer = poll(token);
        assert!(
            answer.status == 401 && answer.text.contains(why),
            "{why}: {answer:?}"
        );
    }

    let is_over = AtomicBool::new(false);
    let refused = AtomicUsize::new(0);
    let started = std::time::Instant::now();
    let fresh: Vec<_> = (0..5).map(|_| token(&env, "cache", "podhold")).collect();
    let answers = std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                while !is_over.load(Relaxed) && started.elapsed().as_secs() < 120 {
                    let number = refused.fetch_add(1, Relaxed);
                    let tokens = [
                        forged(&good, json!({"jti": number.to_string()})),
                        bad[number % bad.len()].0.clone(),
                    ];
                    assert_eq!(tokens.map(|token| poll(&token).status), [401; 2]);
                }
            });
        }
        until("the flood is on", || refused.load(Relaxed) > 200);
        let answers: Vec<_> = fresh
            .iter()
            .chain(&fresh)
            .map(|token| poll(token).status)
            .collect();
        is_over.store(true, Relaxed);
        answers
    });
    assert_eq!(answers, [200; 10]);
    let reviews = env
        .cluster
        .received()
        .iter()
        .filter(|entry| entry["objectRef"]["resource"] == "tokenreviews")
        .count();
    let minutes = 1 + started.elapsed().as_secs() as usize / 60;
    assert!(
        (fresh.len()..=fresh.len() + 12 * minutes).contains(&reviews),
        "{reviews}"
    );
    assert!(!agent.log().contains(&good[..20]), "a token is in the log");
}
