//! One test's part of a cluster: a namespace, a node, and short ways to act on their pods.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    Api, Cluster, Daemon, NODE, RunOutput, now, podhold, pods, run, seconds_of, timestamp, until,
};

pub struct TestEnv {
    pub cluster: Arc<Cluster>,
    pub api: Api,
    pub namespace: String,
    pub node: String,
}

impl TestEnv {
    pub fn shared() -> Self {
        Self::on(&Cluster::shared())
    }

    /// For tests that act on all pods, as a sweeper does, and leave nothing else behind that matters to another.
    pub fn with_all_pods() -> Self {
        Self::on(&Cluster::borrowed())
    }

    /// For tests that change the whole cluster, or break it.
    pub fn alone() -> Self {
        Self::on(&Cluster::control_plane())
    }

    pub fn with_node() -> Self {
        Self::on(&Cluster::with_node())
    }

    pub fn on(cluster: &Arc<Cluster>) -> Self {
        let namespace = cluster.workspace.unique("test");
        let api = cluster.api.clone();
        api.post(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": namespace}}),
        )
        .ok();
        if cluster.node.is_some() {
            let has = |object| {
                api.get(&format!("/api/v1/namespaces/{namespace}/{object}"))
                    .status
                    == 200
            };
            until("the namespace is set up", || {
                has("serviceaccounts/default") && has("configmaps/kube-root-ca.crt")
            });
        }
        let node = if cluster.node.is_some() {
            NODE.into()
        } else {
            format!("node-of-{namespace}")
        };
        Self {
            cluster: cluster.clone(),
            api,
            namespace,
            node,
        }
    }

    pub fn unstarted_agent(&self, config: &str) -> Daemon {
        Daemon::new(&self.cluster, &["agent", "--node", &self.node], config)
    }

    pub fn agent(&self, config: &str) -> Daemon {
        self.unstarted_agent(config).start()
    }

    pub fn unstarted_sweeper(&self, slack: &str, config: &str) -> Daemon {
        Daemon::new(&self.cluster, &["sweeper", "--slack", slack], config)
    }

    pub fn sweeper(&self, slack: &str, config: &str) -> Daemon {
        self.unstarted_sweeper(slack, config).start()
    }

    pub fn podhold(&self, args: &[&str]) -> RunOutput {
        run(podhold(&self.cluster.kubeconfig("admin")).args(args))
    }

    pub fn kubectl(&self, args: &[&str]) -> RunOutput {
        run(self
            .cluster
            .tool("kubectl")
            .args(["--namespace", &self.namespace])
            .args(args))
    }

    pub fn collection(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.namespace)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection("pods"))
    }

    pub fn manifest(&self, name: &str, overlay: Value) -> Value {
        let spec = json!({
            "nodeName": self.node,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "containers": [pods::container("main", "true")],
        });
        pods::merge(json!({"metadata": {"name": name}, "spec": spec}), overlay)
    }

    /// Returns the pod's UID.
    #[track_caller]
    pub fn create(&self, name: &str, overlay: Value) -> String {
        pods::uid(
            &self
                .api
                .post(&self.collection("pods"), &self.manifest(name, overlay))
                .ok(),
        )
        .into()
    }

    #[track_caller]
    pub fn create_held(&self, name: &str, overlay: Value) -> String {
        let uid = self.create(name, overlay);
        self.wait_for(name, "is held", pods::is_held);
        uid
    }

    /// Returns the name of the Job's first pod. `pod` is laid over the usual manifest, without its node.
    #[track_caller]
    pub fn create_job(&self, name: &str, spec: Value, pod: Value) -> String {
        let unbound = json!({"metadata": {"name": null}, "spec": {"nodeName": null}});
        let spec = pods::merge(
            json!({"template": pods::merge(self.manifest(name, pod), unbound)}),
            spec,
        );
        let jobs = format!("/apis/batch/v1/namespaces/{}/jobs", self.namespace);
        self.api
            .post(&jobs, &json!({"metadata": {"name": name}, "spec": spec}))
            .ok();
        let pod = until("the Job has a pod", || {
            self.api
                .items(&format!(
                    "{}?labelSelector=job-name={name}",
                    self.collection("pods")
                ))
                .pop()
        });
        pod["metadata"]["name"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn find(&self, name: &str) -> Option<Value> {
        let answer = self.api.get(&self.path(name));
        (answer.status != 404).then(|| answer.ok())
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> Value {
        self.find(name)
            .unwrap_or_else(|| panic!("pod {name} is gone"))
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        until(&format!("pod {name} {what}"), || {
            Some(self.get(name)).filter(&check)
        })
    }

    #[track_caller]
    pub fn wait_for_phase(&self, name: &str, phase: &str) -> Value {
        self.wait_for(name, &format!("is {phase}"), |pod| {
            pods::phase(pod) == phase
        })
    }

    /// Returns the stored release.
    #[track_caller]
    pub fn wait_for_release(&self, name: &str) -> Value {
        pods::state(
            &self.wait_for(name, "is released", |pod| !pods::is_held(pod)),
            "Released",
        )
    }

    #[track_caller]
    pub fn wait_until_gone(&self, name: &str) {
        until(&format!("pod {name} is gone"), || self.find(name).is_none());
    }

    #[track_caller]
    pub fn set_status(&self, name: &str, status: Value) {
        self.api
            .patch(
                &format!("{}/status", self.path(name)),
                &json!({"status": status}),
            )
            .ok();
    }

    /// Plays the kubelet, and returns the stop time that the status shows.
    #[track_caller]
    pub fn finish(&self, name: &str) -> f64 {
        let stop = now().floor();
        self.set_status(name, pods::finished("Succeeded", stop));
        stop
    }

    #[track_caller]
    pub fn edit(&self, name: &str, metadata: Value) {
        self.api
            .merge(&self.path(name), &json!({"metadata": metadata}))
            .ok();
    }

    #[track_caller]
    pub fn delete(&self, name: &str) {
        self.api.delete(&self.path(name)).ok();
    }

    /// Leaves the pod no room for another annotation.
    pub fn fill_annotations(&self, name: &str) {
        let annotations = self.get(name)["metadata"]["annotations"].take();
        let used: usize = annotations
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| key.len() + value.as_str().unwrap().len())
            .sum();
        self.edit(
            name,
            json!({"annotations": {"f": "x".repeat(256 * 1024 - used - 1)}}),
        );
    }

    /// Sets the time of each entry that the pod's managedFields has so far.
    pub fn date_writes(&self, name: &str, time: &str) {
        let mut entries = self.get(name)["metadata"]["managedFields"].take();
        for entry in entries.as_array_mut().unwrap().iter_mut() {
            entry["time"] = time.into();
        }
        // The API server drops a patch that changes nothing but those times.
        let patch = json!({"metadata": {"managedFields": entries, "labels": {"dated": ""}}});
        let pod = self
            .api
            .merge(&format!("{}?fieldManager=dater", self.path(name)), &patch)
            .ok();
        let entries = pod["metadata"]["managedFields"].as_array().unwrap();
        assert!(
            entries.len() > 1
                && entries
                    .iter()
                    .all(|entry| entry["time"] == time || entry["manager"] == "dater")
        );
    }

    /// Installs an admission policy that refuses podhold's writes to this namespace's pods unless `allowed` holds.
    pub fn refuse_writes_unless(&self, allowed: &str) {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]});
        let applies = format!(
            "request.namespace == '{}' && request.userInfo.username == 'podhold'",
            self.namespace
        );
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "applies", "expression": applies}],
            "validations": [{"expression": allowed, "message": "refused by the test"}],
        });
        let binding = json!({"policyName": self.namespace, "validationActions": ["Deny"]});
        for (resource, spec) in [
            ("validatingadmissionpolicies", policy),
            ("validatingadmissionpolicybindings", binding),
        ] {
            let object = json!({"metadata": {"name": self.namespace}, "spec": spec});
            self.api
                .post(
                    &format!("/apis/admissionregistration.k8s.io/v1/{resource}"),
                    &object,
                )
                .ok();
        }
        self.create("canary", json!({"spec": {"nodeName": "nowhere"}}));
        let as_podhold = Api(self.api.with_token(&self.cluster.token("podhold")));
        let path = format!("{}/status?dryRun=All", self.path("canary"));
        let flag = json!({"podhold.io/stuck": "Slow"});
        until("the policy is in force", || {
            as_podhold
                .patch(&path, &json!({"metadata": {"labels": flag}}))
                .status
                != 200
        });
        self.force_delete("canary");
    }

    #[track_caller]
    pub fn force_delete(&self, name: &str) {
        self.api
            .delete(&format!("{}?gracePeriodSeconds=0", self.path(name)))
            .ok();
    }

    pub fn events(&self, name: &str, reason: &str) -> Vec<Value> {
        self.api.items(&format!(
            "{}?fieldSelector=involvedObject.name={name},reason={reason}",
            self.collection("events")
        ))
    }

    /// Returns the facts of the pod's latest `HoldWaiting` Event, or null.
    pub fn wait_reasons(&self, name: &str) -> Value {
        let version = |event: &Value| {
            let text = event["metadata"]["resourceVersion"].as_str().unwrap();
            text.parse::<u64>().unwrap()
        };
        let events = self.events(name, "HoldWaiting");
        let Some(latest) = events.into_iter().max_by_key(version) else {
            return Value::Null;
        };
        let details = &latest["metadata"]["annotations"]["podhold.io/details"];
        serde_json::from_str(details.as_str().unwrap()).unwrap()
    }

    /// Returns the message of the one Event with this reason.
    #[track_caller]
    pub fn wait_for_event(&self, name: &str, reason: &str) -> String {
        let events = until(&format!("{name} has an Event {reason}"), || {
            Some(self.events(name, reason)).filter(|events| !events.is_empty())
        });
        assert!(
            events.len() == 1 && events[0]["type"] == "Warning",
            "{events:?}"
        );
        events[0]["message"].as_str().unwrap().into()
    }

    /// Plays the kubelet. Each Event is newer than the last.
    pub fn add_event(&self, name: &str, kind: &str, reason: &str, message: &str) {
        let uid = self.get(name)["metadata"]["uid"].take();
        let event = json!({
            "metadata": {"generateName": name},
            "involvedObject": {"kind": "Pod", "namespace": self.namespace, "name": name, "uid": uid},
            "type": kind, "reason": reason, "message": message, "lastTimestamp": timestamp(now()),
        });
        self.api.post(&self.collection("events"), &event).ok();
    }

    /// How often podhold has got this object, from the audit log.
    pub fn reads_of(&self, path: &str) -> usize {
        let is_read = |entry: &&Value| {
            entry["requestURI"]
                .as_str()
                .is_some_and(|uri| uri.trim_end_matches('?') == path)
        };
        self.cluster.audit().iter().filter(is_read).count()
    }

    /// When the API server received podhold's latest patch or delete of this pod. A test's own clock, read after it has
    /// polled for the effect, would miss a write that came a little early.
    #[track_caller]
    pub fn last_write_time(&self, name: &str) -> f64 {
        let is_write = |entry: &Value| {
            let object = &entry["objectRef"];
            (entry["verb"] == "patch" || entry["verb"] == "delete")
                && object["namespace"] == *self.namespace
                && object["name"] == name
        };
        let last = self
            .cluster
            .received()
            .into_iter()
            .rfind(is_write)
            .expect("podhold has written to the pod");
        seconds_of(&last["requestReceivedTimestamp"])
    }

    /// podhold's writes in this namespace, from the audit log, as `verb resource name`.
    pub fn writes(&self) -> Vec<String> {
        let is_write =
            |entry: &Value| !matches!(entry["verb"].as_str(), Some("get" | "list" | "watch"));
        let entries =
            self.cluster.received().into_iter().filter(|entry| {
                is_write(entry) && entry["objectRef"]["namespace"] == *self.namespace
            });
        let describe = |entry: Value| {
            let parts = [
                &entry["verb"],
                &entry["objectRef"]["resource"],
                &entry["objectRef"]["name"],
            ];
            parts
                .map(|part| part.as_str().unwrap_or_default())
                .join(" ")
        };
        entries.map(describe).collect()
    }

    /// Returns once a running agent has acted on every change made so far, which a test of
    /// "nothing happens" needs. It plants podhold's own label on a new pod and waits for its removal.
    pub fn wait_until_idle(&self) {
        let marker_env = Self {
            node: self.node.clone(),
            ..Self::on(&self.cluster)
        };
        marker_env.create(
            "marker",
            json!({"metadata": {"labels": {"app.kubernetes.io/name": "podhold", "podhold.io/stuck": "Gated"}}}),
        );
        marker_env.wait_for("marker", "is unflagged", |pod| {
            pods::stuck(pod) != Some("Gated")
        });
        marker_env.force_delete("marker");
    }
}
