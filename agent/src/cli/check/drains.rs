//! Checks that each shipper outlasts the last pods when an autoscaler drains its node.

use std::collections::BTreeMap;

use kube::api::ListParams;
use serde_json::Value;

use super::finding::{Check, Finding};
use crate::cli::install::{OwnPod, list};
use crate::cli::scrape::Scrape;
use crate::kube::{Api, ApiError, pod_collection};
use crate::pod::labels;
use crate::shipping::SLOWEST_SCAN;

const DRAINS: Check = Check("drains");
const MAX_SHIPPERS: usize = 8;
const DISRUPTED: &str = "karpenter.sh/disrupted";
const DS_EVICTION: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";
const PRE_STOP: &str = "lifecycle.preStop.sleep.seconds: 70, and terminationGracePeriodSeconds: 90";

#[derive(Clone, Copy)]
pub enum Autoscaler {
    Karpenter,
    ClusterAutoscaler,
}

pub async fn check(api: &Api, seen: &[Autoscaler], scrapes: &[(&OwnPod, Scrape)]) -> Vec<Finding> {
    let mut findings = vec![];
    for (shipper, node) in shippers(scrapes).iter().take(MAX_SHIPPERS) {
        match pod_of(api, shipper, node).await {
            Ok(Some(pod)) => findings.extend(seen.iter().map(|autoscaler| match autoscaler {
                Autoscaler::Karpenter => under_karpenter(shipper, &pod["spec"]),
                Autoscaler::ClusterAutoscaler => under_cluster_autoscaler(shipper, &pod),
            })),
            Ok(None) => {}
            Err(error) => {
                let what = format!("whether {shipper} outlasts a drain");
                findings.push(DRAINS.unchecked(&what, &error));
            }
        }
    }
    findings
}

/// Returns each shipper as `namespace/name`, with one of its nodes.
fn shippers<'a>(scrapes: &[(&'a OwnPod, Scrape)]) -> BTreeMap<String, &'a str> {
    let mut found = BTreeMap::new();
    for (own, scrape) in scrapes {
        for labels in scrape.labels("log_shipper_info") {
            if let Ok([shipper, evidence]) = <[String; 2]>::try_from(labels)
                && evidence != "candidate"
            {
                found.entry(shipper).or_insert(own.place());
            }
        }
    }
    found
}

/// An agent names a shipper after its pod's owner, or else after the pod.
async fn pod_of(api: &Api, shipper: &str, node: &str) -> Result<Option<Value>, ApiError> {
    let parts = shipper.split_once('/');
    let Some((namespace, name)) = parts.filter(|(namespace, _)| labels::is_dns_label(namespace))
    else {
        return Ok(None);
    };
    let params = ListParams::default()
        .fields(&format!("spec.nodeName={node}"))
        .match_any();
    let read = |json: &[u8]| serde_json::from_slice::<Value>(json).ok();
    let pods = list(api, &pod_collection(Some(namespace)), &params, read).await?;
    Ok(pods.into_iter().find(|pod| {
        let metadata = &pod["metadata"];
        metadata["name"] == name
            || items(&metadata["ownerReferences"]).any(|owner| owner["name"] == name)
    }))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn under_karpenter(shipper: &str, spec: &Value) -> Finding {
    if items(&spec["tolerations"]).any(tolerates_disruption) {
        return DRAINS.warning(
            format!("{shipper} tolerates the taint {DISRUPTED}, so Karpenter removes a drained node without waiting for it"),
            "Let it tolerate only the taints of your nodes.",
        );
    }
    let hooks: Vec<_> = items(&spec["containers"])
        .map(|container| &container["lifecycle"]["preStop"])
        .filter(|hook| hook.is_object())
        .collect();
    if hooks.is_empty() {
        return DRAINS.warning(
            format!("Karpenter evicts {shipper} as soon as a drained node's last pods stop, before it has read their logs"),
            format!("Give it {PRE_STOP}."),
        );
    }
    let grace = spec["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
    let sleeps = hooks
        .iter()
        .filter_map(|hook| hook["sleep"]["seconds"].as_u64());
    // How long a command takes is not known, but it can't outlast the grace period.
    let delay = sleeps.max().unwrap_or(grace).min(grace);
    if delay < SLOWEST_SCAN.as_secs() {
        return DRAINS.warning(
            format!("Karpenter stops {shipper} at most {delay}s after a drained node's last pods, which can be before its next scan"),
            format!("Unless it scans more often than that, give it {PRE_STOP}."),
        );
    }
    DRAINS.ok(format!(
        "after a drained node's last pods, a preStop hook can let {shipper} read for at most {delay}s"
    ))
}

fn tolerates_disruption(toleration: &Value) -> bool {
    let field = |name: &str| toleration[name].as_str().unwrap_or_default();
    let takes_value = field("operator") == "Exists" || field("value").is_empty();
    ["", DISRUPTED].contains(&field("key"))
        && ["", "NoSchedule"].contains(&field("effect"))
        && takes_value
}

fn under_cluster_autoscaler(shipper: &str, pod: &Value) -> Finding {
    if pod["metadata"]["annotations"][DS_EVICTION] == "false" {
        return DRAINS.ok(format!(
            "the Cluster Autoscaler leaves {shipper} running while it drains a node"
        ));
    }
    DRAINS.warning(
        format!("the Cluster Autoscaler evicts {shipper} along with a node's last pods, before it has read their logs"),
        format!("Give its pods the annotation {DS_EVICTION}: \"false\"."),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hook_must_outlast_a_scan_and_the_grace_period_must_let_it() {
        let sleep = |seconds: u64| json!({"sleep": {"seconds": seconds}});
        let command = json!({"exec": {"command": ["sleep", "70"]}});
        for (hook, grace, is_enough) in [
            (sleep(70), 90, true),
            (sleep(10), 90, false),
            (command.clone(), 90, true),
            (command, 30, false),
            (Value::Null, 90, false),
        ] {
            let containers = json!([{"lifecycle": {"preStop": hook}}]);
            let spec = json!({"containers": containers, "terminationGracePeriodSeconds": grace});
            let finding = under_karpenter("a/b", &spec);
            assert_eq!(finding.fix.is_none(), is_enough, "{spec}");
        }
    }

    #[test]
    fn a_toleration_counts_as_it_does_for_kubernetes() {
        for (toleration, tolerates) in [
            (json!({"operator": "Exists"}), true),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": DISRUPTED}), true),
            (json!({"key": DISRUPTED, "value": "other"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "gpu", "operator": "Exists"}), false),
        ] {
            assert_eq!(tolerates_disruption(&toleration), tolerates, "{toleration}");
        }
    }
}
