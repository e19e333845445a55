//! Karpenter's rule for when it may take a node, against the real API server.

use std::thread::JoinHandle;

use serde_json::Value;

use crate::{Api, PlayedOwner, TestEnv, now, pods, seconds_of, until, until_within};

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// The real one looks again after 15 s. A shorter wait only asks more of podhold.
const VALIDATION_SECONDS: f64 = 6.0;

/// Looks at one node until it may take it. The node's pods stay, so a test stops what would go with them.
pub struct PlayedKarpenter(JoinHandle<f64>);

impl PlayedKarpenter {
    /// Makes the cluster serve Karpenter's API group.
    pub fn install(env: &TestEnv) {
        PlayedOwner::create(env, "karpenter.sh/v1", "NodePool", "default");
        until("discovery has the group", || {
            env.api.get("/apis/karpenter.sh").status == 200
        });
    }

    /// As with `consolidateAfter: 0s`.
    pub fn when_empty(env: &TestEnv) -> Self {
        Self::start(env, |pod| is_workload(pod) || blocks_disruption(pod))
    }

    /// A node that has drifted goes even while pods run there.
    pub fn when_drifted(env: &TestEnv) -> Self {
        Self::start(env, blocks_disruption)
    }

    fn start(env: &TestEnv, keeps_node: fn(&Value) -> bool) -> Self {
        let api = env.api.clone();
        let node = env.node.clone();
        Self(std::thread::spawn(move || {
            let mut free_since = None;
            until_within(180, "Karpenter may take the node", || {
                if active_pods(&api, &node).iter().any(keeps_node) {
                    free_since = None;
                    return false;
                }
                now() >= *free_since.get_or_insert(now()) + VALIDATION_SECONDS
            });
            now()
        }))
    }

    pub fn has_taken_node(&self) -> bool {
        self.0.is_finished()
    }

    /// Returns the time at which it took the node.
    pub fn wait_for_removal(self) -> f64 {
        self.0.join().unwrap()
    }
}

/// A pod that has finished, or is being deleted, keeps no node.
fn active_pods(api: &Api, node: &str) -> Vec<Value> {
    let mut found = api.items(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}"));
    found.retain(|pod| !pods::has_stopped(pod) && pod["metadata"]["deletionTimestamp"].is_null());
    found
}

fn is_workload(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
}

fn blocks_disruption(pod: &Value) -> bool {
    blocks_disruption_until(pod).is_some_and(|until| now() < until)
}

/// Returns when the pod's annotation runs out, if it has one.
pub fn blocks_disruption_until(pod: &Value) -> Option<f64> {
    let value = pod["metadata"]["annotations"][DO_NOT_DISRUPT].as_str()?;
    let started = &pod["status"]["startTime"];
    if value == "true" || started.is_null() {
        return Some(f64::INFINITY);
    }
    let duration: jiff::SignedDuration = value.parse().ok()?;
    Some(seconds_of(started) + duration.as_secs_f64())
}
