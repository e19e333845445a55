//! The agent's task that keeps its node while logs wait. It is apart from the loop, so that no hold waits for it.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{debug, warn};

use super::handle::EngineHandle;
use crate::autoscaler::{Annotator, Keeper, has_karpenter};
use crate::kube::{Api, Failure};
use crate::pod::{Backoff, Uid};
use crate::telemetry::LogThrottle;

/// Karpenter waits 15 s before it takes a node that it has found empty, so a look each second is soon enough.
const PAUSE: Backoff = Backoff {
    first: Duration::from_secs(1),
    max: Duration::from_secs(8),
};

/// Returns only in a cluster without Karpenter. One that is installed later starts new nodes, with new agents.
pub async fn keep_node(api: Api, own_uid: Uid, engine: EngineHandle) {
    let mut keeper = Keeper::default();
    let mut annotator = Annotator::default();
    let mut is_karpenter_found = false;
    // The decision that the pod shows. `None` after a write whose result is not known.
    let mut applied = Some(None);
    let mut failures = 0;
    let mut throttle = LogThrottle::every_minute();
    loop {
        sleep(PAUSE.delay(failures)).await;
        annotator.count(&api);
        let uid = own_uid.clone();
        let found = engine.query(move |engine, now| engine.own_pod_and_node(&uid, now));
        let Some((own_pod, node)) = found.await.flatten() else {
            continue;
        };
        let until = keeper.decide(node, api.clock.now());
        if applied == Some(until) {
            continue;
        }
        applied = None;
        let result = match is_karpenter_found {
            true => Ok(true),
            false => has_karpenter(&api).await,
        };
        let result = match result {
            Ok(true) => {
                is_karpenter_found = true;
                annotator.write(&api, &own_pod, until).await
            }
            Ok(false) => {
                debug!("the cluster has no Karpenter, so the node needs no keeping");
                return;
            }
            Err(error) => Err(error),
        };
        match result {
            Ok(is_applied) => {
                applied = is_applied.then_some(until);
                failures = 0;
            }
            Err(error) if error.failure() == Failure::Conflict => {}
            Err(error) => {
                if throttle.allows(error.code()) {
                    warn!(
                        "cannot tell Karpenter whether to keep the node: {error}; will keep trying"
                    );
                }
                failures = failures.saturating_add(1);
                sleep(error.retry_after().unwrap_or_default()).await;
            }
        }
    }
}
