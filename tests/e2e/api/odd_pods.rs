//! No content of a pod strands it, ends a list, or makes podhold grow.

use harness::{TestEnv, Value, json, now, pods, until};

use crate::{WAIT_FOR_A, api::limits::with_memory_cap};

#[test]
fn a_time_at_the_end_of_the_calendar_strands_nothing_and_ends_no_list() {
    let env = TestEnv::alone();
    let agent = env.agent(WAIT_FOR_A);
    let uids = ["by-agent", "by-hand"].map(|name| {
        let uid = env.create_held(name, json!({}));
        env.finish(name);
        env.date_writes(name, "9999-12-31T23:59:59Z");
        env.delete(name);
        uid
    });
    assert_eq!(env.podhold(&["status", "-A"]).ok().lines().count(), 3);
    agent.ack("a", &uids[0]).ok();
    env.wait_until_gone("by-agent");
    env.podhold(&["release", "--all"]).ok();
    env.wait_until_gone("by-hand");
}

/// Each field under `schema` with each odd value of its type. A path's `0` is a list's first item.
fn odd_fields(schemas: &Value, schema: &Value, path: &str) -> Vec<(String, Value)> {
    if let Some(name) = schema["$ref"]
        .as_str()
        .or(schema["allOf"][0]["$ref"].as_str())
    {
        return odd_fields(schemas, &schemas[name.rsplit('/').next().unwrap()], path);
    }
    if let Some(fields) = schema["properties"].as_object() {
        return fields
            .iter()
            .flat_map(|(key, field)| odd_fields(schemas, field, &format!("{path}/{key}")))
            .collect();
    }
    let values = match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("array"), _) => return odd_fields(schemas, &schema["items"], &format!("{path}/0")),
        (_, Some("date-time")) => {
            json!([
                "9999-12-31T23:59:59Z",
                "0000-01-01T00:00:00Z",
                "1600-01-01T00:00:00-23:59",
                null
            ])
        }
        (_, Some("int32")) => json!([i32::MAX, i32::MIN]),
        (_, Some("int64")) => json!([i64::MAX, i64::MIN, 0]),
        (Some("boolean"), _) => json!([true]),
        (Some("object"), _) => json!([{"a": ""}, {"f:status": [[1e308, null]]}]),
        _ => json!(["", "\0\n\u{1b}\"\\\u{10ffff}://", "x".repeat(20_000)]),
    };
    values
        .as_array()
        .unwrap()
        .iter()
        .map(|value| (path.to_owned(), value.clone()))
        .collect()
}

fn with_field(mut pod: Value, path: &str, value: &Value) -> Value {
    let field = path
        .split('/')
        .skip(1)
        .fold(&mut pod, |parent, key| match key {
            "0" if parent.is_array() => &mut parent[0],
            "0" => {
                *parent = json!([null]);
                &mut parent[0]
            }
            key => &mut parent[key],
        });
    *field = value.clone();
    pod
}

#[test]
fn no_field_that_the_api_server_accepts_makes_a_pod_unreadable() {
    let env = TestEnv::shared();
    let agent = env.agent("hold: [{delay: 1ms}]");
    let schemas = env.api.get("/openapi/v3/api/v1").ok()["components"]["schemas"].take();
    let is_own_to_change = |path: &str| {
        ![
            "/metadata/name",
            "/metadata/resourceVersion",
            "/metadata/finalizers/0",
            "/spec/nodeName",
        ]
        .contains(&path)
    };
    env.create_held("edited", json!({}));
    let condition = json!([{"type": "PodScheduled", "status": "True"}]);
    let mut base = pods::merge(
        env.get("edited"),
        json!({"status": pods::finished("Failed", now())}),
    );
    base["status"]["conditions"] = condition;
    base["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "K", "name": "n", "uid": "u"}]);

    let mut edits = 0;
    let mut created = vec![];
    for (path, value) in odd_fields(&schemas, &schemas["io.k8s.api.core.v1.Pod"], "") {
        let [_, section, key, ..] = path.split('/').collect::<Vec<_>>()[..] else {
            continue;
        };
        if !is_own_to_change(&path) {
            continue;
        }
        if section != "spec" {
            let patch =
                json!({section: {key: with_field(base.clone(), &path, &value)[section][key]}});
            let subresource = if section == "status" { "/status" } else { "" };
            edits += usize::from(
                env.api
                    .merge(&format!("{}{subresource}", env.path("edited")), &patch)
                    .status
                    == 200,
            );
        // Deeper in the spec lie thousands of fields, in objects that are skipped unread.
        } else if path.matches('/').count() <= 4 {
            let name = format!("pod-{}", created.len());
            let pod = with_field(env.manifest(&name, json!({})), &path, &value);
            created.extend(
                (env.api.post(&env.collection("pods"), &pod).status == 201).then_some(name),
            );
        }
    }
    assert!(
        edits > 200 && created.len() > 30,
        "{edits} edits and {} pods were accepted",
        created.len()
    );

    let listing = env.podhold(&["status", "-n", &env.namespace]);
    assert_eq!((listing.code, &*listing.stderr), (Some(0), ""));
    for name in created.iter().map(String::as_str).chain(["edited"]) {
        env.api
            .merge(
                &format!("{}/status", env.path(name)),
                &json!({"status": pods::finished("Failed", now())}),
            )
            .ok();
        env.force_delete(name);
    }
    until("every pod is gone", || {
        env.api.items(&env.collection("pods")).is_empty()
    });
    assert_eq!(agent.logged("cannot read"), [Value::Null; 0]);
}

#[test]
fn huge_labels_are_not_kept_and_selectors_still_see_them() {
    let env = TestEnv::alone();
    let flag = |selector: &str| {
        format!("pending: [{{match: {{labelSelector: {selector}}}, timeout: 0s}}]")
    };
    let sweeper = with_memory_cap(env.unstarted_sweeper("1s", &flag("first")), 32).start();
    // Kept whole, these alone would be over the cap.
    for number in 0..40 {
        let own = match number {
            0 => json!({"first": ""}),
            1 => json!({"second": ""}),
            _ => json!({}),
        };
        let labels = pods::merge(pods::many_labels(1_000_000), own);
        env.create(
            &format!("pod-{number}"),
            json!({"metadata": {"labels": labels}, "spec": {"nodeName": ""}}),
        );
    }
    sweeper.wait_for_metric("tracked_pods", 40);
    env.wait_for("pod-0", "is flagged", |pod| pods::stuck(pod).is_some());
    sweeper.reconfigure(&flag("second"));
    env.wait_for("pod-1", "is flagged", |pod| pods::stuck(pod).is_some());
    env.wait_for("pod-0", "is unflagged", |pod| pods::stuck(pod).is_none());
    sweeper.wait_for_metric("pending_actions_total", 2);
}

#[test]
fn invented_consumers_add_a_bounded_number_of_series() {
    let env = TestEnv::shared();
    for number in 0..20 {
        let name = format!("pod-{number}");
        let uid = env.create(
            &name,
            json!({"metadata": {"finalizers": [pods::FINALIZER]}}),
        );
        let invented: Vec<_> = (0..30).map(|index| format!("c{number}-{index}")).collect();
        let terms =
            json!({"v": 1, "uid": uid, "waitFor": invented, "delay": "0s", "ackTimeout": "0s"});
        env.edit(
            &name,
            json!({"annotations": {"podhold.io/state.terms": terms.to_string()}}),
        );
        env.finish(&name);
    }
    let agent = env.agent(WAIT_FOR_A);
    agent.wait_for_metric("missed_acks_total", 600);
    assert_eq!(
        agent
            .probes
            .get("/metrics")
            .text
            .matches("missed_acks_total{")
            .count(),
        2 + 32 + 1
    );
}
