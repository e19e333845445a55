//! Finds out whether the admission policy of `holdAtCreation` still acts.
//!
//! An API server goes on applying a policy for a moment after its deletion. The policy also puts its finalizer on one
//! ConfigMap, so a dry run of that shows it, with no right to create pods.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, api::PostParams};

use super::find_pods::RETRY;
use crate::hold::FINALIZER;
use crate::kube::{Api, ApiError, Verb};

const PROBE: &str = r#"{"metadata": {"name": "podhold-probe"}}"#;
const BETWEEN_PROBES: Duration = Duration::from_millis(250);
/// Long enough to meet each API server behind a load balancer, and for creations under way to be stored.
const QUIET: Duration = Duration::from_secs(5);
const MAX_WAIT: Duration = Duration::from_secs(60);

pub async fn wait_until_inactive(api: &Api) -> Result<(), String> {
    let started = Instant::now();
    let mut last_active = started;
    while last_active.elapsed() < QUIET {
        let probe = RETRY.run(async || is_active(api).await).await;
        if probe.map_err(|error| {
            format!("cannot tell whether the admission policy still acts: {error}")
        })? {
            last_active = Instant::now();
        }
        if last_active > started + MAX_WAIT {
            return Err(
                "the MutatingAdmissionPolicy of holdAtCreation still holds new pods; delete it"
                    .into(),
            );
        }
        tokio::time::sleep(BETWEEN_PROBES).await;
        api.reconnect(Duration::ZERO);
    }
    Ok(())
}

async fn is_active(api: &Api) -> Result<bool, ApiError> {
    let collection =
        kube::core::Request::new(ConfigMap::url_path(&(), Some(api.default_namespace())));
    let request = collection.create(
        &PostParams {
            dry_run: true,
            ..PostParams::default()
        },
        PROBE.into(),
    );
    let probe: ConfigMap = serde_json::from_slice(&api.call(Verb::Create, request).await?)?;
    Ok(probe
        .metadata
        .finalizers
        .iter()
        .flatten()
        .any(|name| name == FINALIZER))
}
