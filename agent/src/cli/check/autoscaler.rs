//! Says which autoscaler the cluster has, and whether podhold can keep a node from it.

use kube::api::ListParams;
use serde_json::Value;

use super::drains::{self, Autoscaler};
use super::finding::{Check, Finding};
use crate::autoscaler::has_karpenter;
use crate::cli::find_pods::RETRY;
use crate::cli::install::{Install, OwnPod, list};
use crate::cli::scrape::Scrape;
use crate::kube::{Api, ApiError, collection, pod_collection};

const AUTOSCALER: Check = Check("autoscaler");
/// Earlier releases of Karpenter know only `do-not-disrupt: "true"`.
const FIRST_WITH_DURATIONS: Version = [1, 12, 0];

type Version = [u32; 3];

pub async fn check(api: &Api, install: &Install, scrapes: &[(&OwnPod, Scrape)]) -> Vec<Finding> {
    let mut findings = vec![];
    let mut seen = vec![];
    match RETRY.run(async || has_karpenter(api).await).await {
        Ok(true) => {
            seen.push(Autoscaler::Karpenter);
            findings.push(karpenter(api, install).await);
        }
        Ok(false) => {}
        Err(error) => findings.push(AUTOSCALER.unchecked("for Karpenter", &error)),
    }
    match has_cluster_autoscaler(api).await {
        Ok(true) => {
            seen.push(Autoscaler::ClusterAutoscaler);
            findings.push(AUTOSCALER.ok(
                "the Cluster Autoscaler, which by default leaves an empty node for ten minutes",
            ));
        }
        Ok(false) => {}
        Err(error) => findings.push(AUTOSCALER.unchecked("for the Cluster Autoscaler", &error)),
    }
    if findings.is_empty() {
        findings.push(AUTOSCALER.ok("found neither Karpenter nor the Cluster Autoscaler"));
    }
    if !seen.is_empty() {
        findings.extend(drains::check(api, &seen, scrapes).await);
    }
    findings
}

async fn karpenter(api: &Api, install: &Install) -> Finding {
    let params = ListParams::default()
        .labels("app.kubernetes.io/name=karpenter")
        .match_any();
    let versions = list(api, &pod_collection(None), &params, version_of).await;
    let version = versions.unwrap_or_default().into_iter().min();
    let name = match version {
        Some([major, minor, patch]) => format!("Karpenter {major}.{minor}.{patch}"),
        None => "Karpenter".into(),
    };
    if install.agents().next().is_none() {
        return AUTOSCALER.ok(name);
    }
    if !install.agents().any(|agent| agent.keeps_node) {
        return AUTOSCALER.ok(format!(
            "{name}; no node is kept for its logs, since agent.keepNode is off or this is a dry run"
        ));
    }
    let kept = "a node is kept while its logs wait for the shipper";
    match version {
        Some(version) if version < FIRST_WITH_DURATIONS => AUTOSCALER.warning(
            format!("{name} ignores a duration in do-not-disrupt, so it can remove a node before its logs are read"),
            "Upgrade Karpenter to 1.12 or later. Until then, give each NodePool a consolidateAfter of 2m or more.",
        ),
        Some(_) => AUTOSCALER.ok(format!("{name}; {kept}")),
        None => AUTOSCALER.ok(format!(
            "{name}, of a version that no pod shows; if it is 1.12 or later, {kept}"
        )),
    }
}

fn version_of(pod: &[u8]) -> Option<Version> {
    let pod: Value = serde_json::from_slice(pod).ok()?;
    let containers = pod["spec"]["containers"].as_array()?;
    let controller = containers
        .iter()
        .find(|container| container["name"] == "controller")?;
    version_in(controller["image"].as_str()?)
}

fn version_in(image: &str) -> Option<Version> {
    let without_digest = image.split('@').next()?;
    let (_, tag) = without_digest.rsplit_once(':')?;
    let release = tag.trim_start_matches('v').split('-').next()?;
    let numbers: Option<Vec<u32>> = release.split('.').map(|part| part.parse().ok()).collect();
    numbers?.try_into().ok()
}

/// A cloud provider runs it out of sight, but it writes this ConfigMap there too.
async fn has_cluster_autoscaler(api: &Api) -> Result<bool, ApiError> {
    let maps = collection("api/v1", None, "configmaps");
    let params = ListParams::default()
        .fields("metadata.name=cluster-autoscaler-status")
        .match_any();
    let found = list(api, &maps, &params, |_| Some(())).await?;
    Ok(!found.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_the_images_tag() {
        for (image, version) in [
            ("karpenter/controller:1.15.2@sha256:ab12", Some([1, 15, 2])),
            ("mirror:5000/controller:v0.32.10", Some([0, 32, 10])),
            ("controller:1.12.0-fips", Some([1, 12, 0])),
            ("mirror:5000/controller@sha256:1234", None),
            ("controller:latest", None),
        ] {
            assert_eq!(version_in(image), version, "{image}");
        }
    }
}
