//! Holds the hook's OpenAPI description against the server, in both directions.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::TcpStream,
};

use harness::{Daemon, HttpResponse, TestEnv, Value, json, yaml};

struct Description {
    root: Value,
    unseen: BTreeSet<String>,
}

impl Description {
    fn new(root: Value) -> Self {
        let keys = |value: &Value| {
            value
                .as_object()
                .unwrap()
                .keys()
                .cloned()
                .collect::<Vec<_>>()
        };
        let mut unseen = BTreeSet::new();
        for path in keys(&root["paths"]) {
            for method in keys(&root["paths"][&path]) {
                unseen.extend(
                    keys(&root["paths"][&path][&method]["responses"])
                        .iter()
                        .map(|status| format!("{method} {path} {status}")),
                );
            }
        }
        Self { root, unseen }
    }

    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"]
            .as_str()
            .map_or(value, |target| self.root.pointer(&target[1..]).unwrap())
    }

    fn fits(&self, schema: &Value, value: &Value) -> bool {
        let schema = self.resolve(schema);
        let list = |key: &str| schema[key].as_array().cloned().unwrap_or_default();
        match (schema["type"].as_str(), value) {
            (None, _) => {
                list("oneOf")
                    .iter()
                    .filter(|option| self.fits(option, value))
                    .count()
                    == 1
            }
            (Some("string"), Value::String(_)) => {
                schema["enum"].is_null() || list("enum").contains(value)
            }
            (Some(_), Value::Null) => schema["nullable"] == true,
            (Some("integer"), _) => value.is_i64(),
            (Some("array"), Value::Array(items)) => {
                items.iter().all(|item| self.fits(&schema["items"], item))
            }
            (Some("object"), Value::Object(fields)) => {
                let schema_of = |key: &String| {
                    schema["properties"]
                        .get(key)
                        .unwrap_or(&schema["additionalProperties"])
                };
                list("required")
                    .iter()
                    .all(|key| fields.contains_key(key.as_str().unwrap()))
                    && fields
                        .iter()
                        .all(|(key, field)| self.fits(schema_of(key), field))
            }
            _ => false,
        }
    }

    #[track_caller]
    fn check(&mut self, method: &str, path: &str, answer: HttpResponse) {
        let described =
            self.resolve(&self.root["paths"][path][method]["responses"][answer.status.to_string()]);
        assert!(
            self.fits(
                &described["content"]["application/json"]["schema"],
                &answer.json()
            ),
            "not as described: {answer:?}"
        );
        let mut headers = described["headers"].as_object().into_iter().flatten();
        assert!(
            headers.all(|(name, _)| answer.headers.contains_key(name)),
            "{answer:?}"
        );
        self.unseen
            .remove(&format!("{method} {path} {}", answer.status));
    }
}

/// Promises a body and never sends it.
fn stall(agent: &Daemon, path: &str) -> impl FnOnce() -> HttpResponse + use<> {
    let mut stream = TcpStream::connect(agent.hook.base.trim_start_matches("http://")).unwrap();
    write!(
        stream,
        "POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n"
    )
    .unwrap();
    move || {
        let mut raw = String::new();
        stream.read_to_string(&mut raw).unwrap();
        HttpResponse {
            status: raw[9..12].parse().unwrap(),
            headers: Default::default(),
            text: raw.split_once("\r\n\r\n").unwrap().1.into(),
        }
    }
}

#[test]
fn every_described_answer_occurs_and_fits_its_schema() {
    let env = TestEnv::shared();
    let tokens = env
        .cluster
        .workspace
        .write(&env.cluster.workspace.unique("tokens"), "t");
    let config = format!(
        "consumers: {{a: {{recordFormat: vector}}, locked: {{tokenFile: {tokens:?}}}}}\nhold: [{{waitFor: [a]}}]"
    );
    let agent = env.agent(&config);
    let mut unready = env
        .unstarted_agent(&config)
        .env("KUBECONFIG", env.cluster.kubeconfig("nobody"));
    unready.launch();
    let mut description = Description::new(yaml(&agent.hook.get("/openapi.yaml").text));
    let stalled_ack = stall(&agent, "/v1/acks");
    let stalled_records = stall(&agent, "/v1/records/a");

    let uid = env.create_held(
        "job",
        json!({"metadata": {"labels": {"l": "1"}, "annotations": {"a": "1"}}}),
    );
    env.finish("job");
    for (daemon, query) in [
        (&agent, "a&wait=30s"),
        (&agent, "nobody"),
        (&agent, "locked"),
        (&unready, "a"),
    ] {
        description.check(
            "get",
            "/v1/holds",
            daemon.hook.get(&format!("/v1/holds?consumer={query}")),
        );
    }
    let acks = [
        agent.ack("a", &uid),
        agent.ack("a", "0000"),
        agent.ack("nobody", &uid),
        agent.ack("locked", &uid),
        unready.ack("a", &uid),
        agent.hook.post(
            "/v1/acks",
            &json!([{"consumer": "a", "uid": uid}, {"consumer": "locked", "uid": uid}, {}]),
        ),
        agent.hook.post("/v1/acks", &json!(vec![0; 1001])),
        stalled_ack(),
    ];
    for answer in acks {
        description.check("post", "/v1/acks", answer);
    }
    let records = [
        agent.hook.post("/v1/records/a", &json!([{}])),
        agent.hook.post("/v1/records/a", &json!(7)),
        agent.hook.post("/v1/records/locked", &json!([])),
        agent
            .hook
            .post("/v1/records/a", &json!("x".repeat(16 << 20))),
        unready.hook.post("/v1/records/a", &json!([])),
        stalled_records(),
    ];
    for answer in records {
        description.check("post", "/v1/records/{consumer}", answer);
    }
    assert_eq!(description.unseen, BTreeSet::new());
}
