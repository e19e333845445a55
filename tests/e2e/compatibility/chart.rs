//! The chart's values.

use harness::{Value, json};

use super::fixtures::{assert_includes, record, recorded};
use crate::chart::{name_of, render};

/// Between them these set every value to something other than its default.
fn samples() -> [Value; 3] {
    let placement = |name: &str| {
        json!({
            "resources": {"requests": {"cpu": "11m", "memory": "17Mi"}, "limits": {"memory": "129Mi"}},
            "priorityClassName": name,
            "nodeSelector": {"pool": name},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": name}]}},
            "tolerations": [{"key": name, "operator": "Exists"}],
            "podAnnotations": {"note": name},
        })
    };
    let on = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let agent = json!({"hostNetwork": false, "hookPort": 1740, "metricsPort": 1741, "maxUnavailable": 3});
    let config = json!({
        "version": 1,
        "consumers": {"a": {"recordFormat": "vector", "tokenFile": "/etc/podhold/tokens/a"}},
        "hold": [{"waitFor": ["a"], "keepLogs": true}],
        "ttl": [{"match": {"ownerKinds": ["Job"]}, "afterSuccess": "1m"}],
        "pending": [{"action": "fail"}],
        "annotations": {"allow": ["hold", "ttl"]},
        "analysisRuns": true,
        "limits": {"maxHold": "5m"},
    });
    [
        json!({
            "global": {}, "enabled": true, "dryRun": true, "logFormat": "json",
            "image": {"repository": "example.com/podhold", "tag": "1.2.3", "pullPolicy": "Always"},
            "imagePullSecrets": [{"name": "pull"}],
            "extraEnv": [{"name": "EXTRA", "value": "1"}],
            "agent": harness::pods::merge(placement("agents"), agent),
            "sweeper": harness::pods::merge(placement("sweepers"), json!({"slack": "45s"})),
            "monitoring": {"podMonitor": on, "rules": on, "dashboard": on},
        }),
        json!({"config": config, "tokens": {"existingSecret": "tokens"}, "agent": {"logRoot": "/mnt/log"}}),
        json!({"admissionPolicy": {"enabled": false}}),
    ]
}

/// The objects by kind and name, without the texts that a release may reword.
fn objects(values: &Value) -> Value {
    let entry = |mut object: Value| {
        let key = format!("{} {}", object["kind"].as_str().unwrap(), name_of(&object));
        match key.as_str() {
            "ValidatingAdmissionPolicy podhold-agent" | "PrometheusRule podhold-alerts" => object["spec"] = json!({}),
            "ConfigMap podhold-dashboard" => object["data"] = json!({}),
            _ => {}
        }
        (key, object)
    };
    render(values.clone()).into_iter().map(entry).collect()
}

/// The parts of `custom` that the defaults do not give.
fn changes(default: &Value, custom: &Value) -> Value {
    match (default, custom) {
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .filter(|(key, value)| default[key] != **value)
            .map(|(key, value)| (key.clone(), changes(&default[key], value)))
            .collect(),
        (Value::Array(old), Value::Array(items)) if old.len() == 1 && items.len() == 1 => {
            json!([changes(&old[0], &items[0])])
        }
        (Value::Array(old), Value::Array(items)) => items.iter().filter(|item| !old.contains(item)).cloned().collect(),
        _ => custom.clone(),
    }
}

#[test]
fn each_released_value_has_its_released_effect() {
    record("chart-values", || {
        let default = objects(&json!({}));
        let describe = |values: Value| {
            let custom = objects(&values);
            let absent: Vec<_> = default.as_object().unwrap().keys().filter(|key| custom[key].is_null()).collect();
            json!({"values": values, "effect": changes(&default, &custom), "absent": absent})
        };
        json!(samples().map(describe))
    });
    for sample in recorded("chart-values").iter().flat_map(|samples| samples.as_array().unwrap()) {
        let current = objects(&sample["values"]);
        assert_includes(&current, &sample["effect"]);
        for key in sample["absent"].as_array().unwrap() {
            assert!(current[key.as_str().unwrap()].is_null(), "{key}");
        }
    }
}
