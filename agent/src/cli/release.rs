//! `podhold release`.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{
    args::ReleaseArgs,
    console::{CommandResult, print},
    find_pods::{self, PodScope},
};
use crate::{
    api::{client::Api, error::ApiError, retry::RetryPolicy},
    decide::hold::manual_release,
    model::{
        backoff::Backoff,
        pod::{Pod, PodRef},
        request::{Failure, Write},
        state::HoldChange,
    },
    output::write,
};

const CONCURRENCY: usize = 8;
const RETRY: RetryPolicy = RetryPolicy {
    backoff: Backoff { first: Duration::from_millis(200), max: Duration::from_millis(600) },
    max_tries: 4,
    is_retryable: |error| matches!(error.failure(), Failure::Conflict | Failure::Unavailable { .. }),
};
/// An agent that is still stopping may put a finalizer on behind a pass.
const PASSES: usize = 5;

pub async fn run(args: ReleaseArgs) -> CommandResult {
    let api = Api::connect("release").await.map_err(|problem| vec![problem])?;
    let plan = |pod: Pod| pod.hold.finalizer.then(|| (manual_release(&pod), pod.id));
    if let Some(name) = &args.pod {
        let pod = find_pods::one(&api, args.namespace.as_deref(), name).await.map_err(|problem| vec![problem])?;
        let id = pod.id.clone();
        return match plan(pod) {
            Some((change, id)) => {
                release(&api, &id, &change).await.map_err(|error| vec![format!("cannot release {id}: {error}")])
            }
            None => {
                print(&format!("{id} is not held"));
                Ok(())
            }
        };
    }

    let scope = PodScope { namespace: args.namespace.as_deref(), node: args.node.as_deref(), metadata_only: true };
    let mut released = 0;
    for _ in 0..PASSES {
        let held = find_pods::all(&api, &scope, plan).await.map_err(|error| vec![error.to_string()])?;
        if held.is_empty() {
            print(&format!("{released} released; no hold is left"));
            return Ok(());
        }
        let attempts =
            stream::iter(&held).map(async |(change, id)| release(&api, id, change).await.map_err(|error| (id, error)));
        let failures: Vec<_> =
            attempts.buffer_unordered(CONCURRENCY).filter_map(async |result| result.err()).collect().await;
        if let Some((id, error)) = failures.first() {
            return Err(vec![format!(
                "cannot release {} of {} pods, such as {id}: {error}",
                failures.len(),
                held.len()
            )]);
        }
        released += held.len();
    }
    print(&format!("{released} released; agents are still running and go on holding new pods"));
    Ok(())
}

async fn release(api: &Api, pod: &PodRef, change: &HoldChange) -> Result<(), ApiError> {
    let send = async |change: HoldChange| {
        let write = Write::Hold(change);
        RETRY.run(async || write::send(api, "podhold-release", pod, &write).await).await
    };
    let mut result = send(change.clone()).await;
    // It may be only the mark that the pod has no room for.
    if result.as_ref().is_err_and(|error| error.failure() == Failure::Refused) {
        result = send(HoldChange { finalizer_only: true, ..change.clone() }).await;
    }
    if let Err(error) = result
        && error.failure() != Failure::Gone
    {
        return Err(error);
    }
    print(&format!("released {pod}"));
    Ok(())
}
