//! Plays a pod's owner, with a CRD that has only its names.

use serde_json::{Value, json};

use crate::{Api, TestEnv, pods, until};

impl TestEnv {
    /// `kubectl wait` fails on one that has no conditions yet.
    pub fn wait_for_crds(&self) {
        let definitions = || {
            self.api
                .items("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
        };
        let is_served = |crd: &Value| {
            pods::condition(crd, "Established").is_some_and(|it| it["status"] == "True")
        };
        until("the CRDs are served", || {
            definitions().iter().all(is_served)
        });
    }
}

pub struct PlayedOwner {
    pub object: Value,
    pub path: String,
    api: Api,
}

impl PlayedOwner {
    /// Installs the CRD too, if it is missing.
    pub fn create(env: &TestEnv, api_version: &str, kind: &str, name: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap();
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions =
            json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        // A group under k8s.io needs this annotation.
        let metadata = json!({"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}});
        let definition = json!({"metadata": metadata, "spec": spec});
        env.api.post(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &definition,
        );

        let collection = format!("/apis/{api_version}/namespaces/{}/{plural}", env.namespace);
        let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
        let created = until("the CRD is served", || {
            Some(env.api.post(&collection, &manifest)).filter(|answer| answer.status != 404)
        });
        Self {
            object: created.ok(),
            path: format!("{collection}/{name}"),
            api: env.api.clone(),
        }
    }

    pub fn set_status(&self, status: Value) {
        self.api.merge(&self.path, &json!({"status": status})).ok();
    }

    pub fn set_condition(&self, kind: &str, status: &str) {
        self.set_status(json!({"conditions": [{"type": kind, "status": status}]}));
    }
}
