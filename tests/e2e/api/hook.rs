use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Command,
    time::{Duration, Instant},
};

use harness::{TestEnv, Value, json, pods, repository, require_programs, until};

use crate::{WAIT_FOR_A, WAIT_FOR_BOTH};

fn names(page: &Value) -> Vec<String> {
    page["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn an_early_acknowledgement_is_final_and_repeatable() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let uid = env.create_held("job", json!({}));
    for _ in 0..2 {
        assert_eq!(agent.ack("a", &uid).ok()["code"], "stored");
    }
    assert!(pods::is_held(&env.get("job")));
    env.finish("job");
    assert_eq!(env.wait_for_release("job")["outcome"], "acked");
    assert_eq!(agent.ack("b", &uid).ok()["code"], "nothing_to_store");
    agent.wait_for_metric("acks_total", 1);
}

#[test]
fn an_array_gets_a_result_for_each_item() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_BOTH);
    let uid = env.create_held("job", json!({}));
    let acks = json!([{"consumer": "a", "uid": "0000"}, {"consumer": "z", "uid": uid}, 7, {"consumer": "a", "uid": uid}]);
    let results = agent.hook.post("/v1/acks", &acks).ok();
    let codes: Vec<_> = results
        .as_array()
        .unwrap()
        .iter()
        .map(|result| result["code"].as_str().unwrap())
        .collect();
    assert_eq!(
        codes,
        ["no_such_pod", "unknown_consumer", "malformed", "stored"]
    );
    assert_eq!(pods::state(&env.get("job"), "Acked.a")["uid"], *uid);
}

#[test]
fn holds_are_paged_and_a_long_poll_wakes_for_the_next() {
    let env = TestEnv::shared();
    let mut agent = env.agent(WAIT_FOR_BOTH);
    env.create_held("running", json!({}));
    for name in ["p1", "p2", "p3", "p4"] {
        let uid = env.create_held(
            name,
            json!({"metadata": {"labels": {"l": "1"}, "annotations": {"note": "x\ny"}}}),
        );
        if name == "p2" {
            agent.ack("a", &uid).ok();
        }
        env.finish(name);
    }
    agent.wait_for_metric("waiting_pods{consumer=\"b\"}", 4);
    let first = agent.holds("consumer=a&limit=2");
    assert_eq!(names(&first), ["p1", "p3"]);
    assert_eq!(
        (
            &first["items"][0]["labels"],
            &first["items"][0]["annotations"]
        ),
        (&json!({"l": "1"}), &json!({"note": "x\ny"}))
    );
    let after = |page: &Value| format!("consumer=a&after={}", page["next"].as_str().unwrap());
    let second = agent.holds(&after(&first));
    assert_eq!(names(&second), ["p4"]);
    assert_eq!(
        names(&agent.holds(&format!("{}&wait=50ms", after(&second)))),
        [""; 0]
    );

    std::thread::scope(|threads| {
        let poll = threads.spawn(|| agent.holds(&format!("{}&wait=60s", after(&second))));
        env.wait_until_idle();
        env.finish("running");
        assert_eq!(names(&poll.join().unwrap()), ["running"]);
    });
    agent.restart();
    assert_eq!(
        names(&agent.holds(&after(&second))).len(),
        4,
        "an old cursor starts again"
    );
}

#[test]
fn annotations_too_large_to_keep_are_still_served() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let large = "x".repeat(200_000);
    for number in 0..14 {
        env.create_held(
            &format!("p{number}"),
            pods::annotated(json!({"large": large})),
        );
        env.finish(&format!("p{number}"));
    }
    let mut seen = BTreeSet::new();
    let mut cursor = String::new();
    until("every pod was listed", || {
        let page = agent.holds(&format!("consumer=a&after={cursor}"));
        assert!(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .all(|item| item["annotations"]["large"] == *large)
        );
        assert!(names(&page).into_iter().all(|name| seen.insert(name)));
        cursor = page["next"].as_str().unwrap().into();
        seen.len() == 14
    });
}

#[test]
fn tokens_prove_the_consumer_rotate_and_stay_out_of_the_log() {
    let env = TestEnv::shared();
    let workspace = &env.cluster.workspace;
    let name = workspace.unique("tokens");
    let a = workspace.write(&name, "\u{feff}secret-old\r\n\r\nsecret-new\r\n");
    let b = workspace.write(&workspace.unique("tokens"), "secret-b");
    let config = format!("consumers: {{a: {{tokenFile: {a:?}}}, b: {{tokenFile: {b:?}}}}}");
    let mut agent = env
        .unstarted_agent(&config)
        .env("PODHOLD_LOG_LEVEL", "debug")
        .start();
    let hook = agent.hook.clone();
    let status = |token: &str| hook.with_token(token).get("/v1/holds?consumer=a").status;
    assert_eq!(
        ["secret-old", "secret-new", "secret-b", "secret", ""].map(status),
        [200, 200, 401, 401, 401]
    );
    assert_eq!(agent.ack("a", "0000").status, 401);

    workspace.write(&name, "secret-new\n");
    until("the old token is refused", || status("secret-old") == 401);
    assert_eq!(status("secret-new"), 200);
    std::fs::remove_file(a).unwrap();
    until("a missing file refuses all", || status("secret-new") == 401);
    agent.wait_for_log("consumers.a.tokenFile", 1);
    assert!(!agent.log().contains("secret-"));
    agent.restart();
    agent.wait_for_metric("consumer_refused{consumer=\"a\"}", 1);
    assert_eq!(
        agent
            .hook
            .with_token("secret-b")
            .get("/v1/holds?consumer=b")
            .status,
        200
    );
    assert!(
        agent
            .hook
            .with_token("secret-new")
            .get("/v1/holds?consumer=a")
            .text
            .contains("cannot read the tokenFile")
    );
    assert!(
        !agent.log().contains("secret-") && !agent.log().contains(&env.cluster.token("podhold"))
    );
}

#[test]
fn a_bad_request_names_its_error() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let cases = [
        ("POST", "/v1/acks", "", 400, "not a JSON object"),
        (
            "POST",
            "/v1/acks",
            r#"{"consumer": "a"}"#,
            400,
            "missing field `uid`",
        ),
        (
            "POST",
            "/v1/acks",
            r#"{"consumer": "a", "uid": "ns/pod"}"#,
            400,
            "metadata.uid",
        ),
        (
            "POST",
            "/v1/acks",
            r#"{"consumer": "\u001b[2J", "uid": "1"}"#,
            400,
            r#"unknown consumer "\u{1b}[2J": expected a or b"#,
        ),
        ("GET", "/v1/acks", "", 405, "POST"),
        ("GET", "/v1/holds", "", 400, "\"consumer\" is missing"),
        (
            "GET",
            "/v1/holds?consumer=a&wait=soon",
            "",
            400,
            "not a duration",
        ),
        (
            "GET",
            "/v1/holds?consumer=a&after=junk",
            "",
            400,
            "not a cursor",
        ),
        (
            "GET",
            "/v1/holds?consumer=a&cursor=1",
            "",
            400,
            "expected consumer, after",
        ),
        ("GET", "/v2/holds", "", 404, "no such route"),
    ];
    for (method, path, body, status, cause) in cases {
        let answer = agent.hook.send(method, path, &[], body.as_bytes());
        assert!(
            answer.status == status && answer.json()["error"].as_str().unwrap().contains(cause),
            "{path}: {answer:?}"
        );
    }
}

#[test]
fn idle_and_slow_connections_cannot_lock_a_consumer_out() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let connect = || TcpStream::connect(agent.hook.base.trim_start_matches("http://")).unwrap();
    let mut slow = connect();
    slow.write_all(b"POST /v1/acks HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        .unwrap();
    let mut idle: Vec<_> = (0..300).map(|_| connect()).collect();
    agent.ack("a", &env.create_held("job", json!({}))).ok();

    idle[0]
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    assert_eq!(
        idle[0].read(&mut [0]).unwrap(),
        0,
        "closed to make room, before its own timeout"
    );
    let mut answer = String::new();
    slow.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
}

#[test]
fn a_connection_in_use_is_not_closed_unannounced_to_make_room() {
    let env = TestEnv::shared();
    let agent = env.agent(WAIT_FOR_A);
    let connect = || TcpStream::connect(agent.hook.base.trim_start_matches("http://")).unwrap();
    // A round in which this thread stalls leaves its connection idle, and shows nothing.
    until("a round passes without a stall", || {
        let mut busy = BufReader::new(connect());
        let mut asked = Instant::now();
        let idle: Vec<_> = (0..300).map(|_| connect()).collect();
        for stream in &idle {
            stream.set_nonblocking(true).unwrap();
        }
        let mut answers_since_room_was_made = 0;
        while answers_since_room_was_made < 100 {
            let earlier = std::mem::replace(&mut asked, Instant::now());
            let _ = busy
                .get_mut()
                .write_all(b"GET /none HTTP/1.1\r\nHost: x\r\n\r\n");
            let mut was_told_to_go = false;
            let is_answered = (&mut busy).lines().map_while(Result::ok).any(|line| {
                was_told_to_go |= line == "connection: close";
                line.contains("no_such_route")
            });
            if earlier.elapsed() > Duration::from_millis(400) {
                return false;
            }
            assert!(is_answered);
            if was_told_to_go {
                break;
            }
            answers_since_room_was_made +=
                usize::from(idle.iter().any(|stream| stream.peek(&mut [0]).is_ok()));
        }
        true
    });
}

#[test]
#[cfg_attr(not(has_jq), ignore = "needs jq and curl")]
fn the_documented_consumer_works() {
    require_programs(&["jq", "curl"], &["jq", "curl"]);
    let env = TestEnv::shared();
    let workspace = harness::Workspace::default();
    let tokens = workspace.write("tokens", "t0ken\n");
    let agent = env.agent(&format!(
        "consumers: {{indexer: {{tokenFile: {tokens:?}}}}}\nhold: [{{waitFor: [indexer]}}]"
    ));
    let mut consumer = Command::new(repository().join("docs/examples/consumer.sh"));
    consumer.envs([
        ("HOOK", agent.hook.base.as_str()),
        ("CONSUMER", "indexer"),
        ("TOKEN", "t0ken"),
    ]);
    let consumer = workspace.spawn("consumer", &mut consumer);
    for name in ["one", "two"] {
        env.create_held(name, json!({}));
        env.finish(name);
        assert_eq!(env.wait_for_release(name)["outcome"], "acked");
    }
    assert_eq!(
        consumer.log(),
        format!("{0}/one Succeeded\n{0}/two Succeeded\n", env.namespace)
    );
}
