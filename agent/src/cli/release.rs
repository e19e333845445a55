//! `podhold release`.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{
    Outcome,
    args::ReleaseArgs,
    print,
    survey::{self, Scope},
};
use crate::{
    api::{Api, ApiError},
    decide::{
        hold::manual_release,
        pod::{Pod, PodRef},
        request::{Failure, Write},
        state::HoldChange,
    },
    output::write,
};

const CONCURRENCY: usize = 8;
const TRIES: u32 = 4;
/// An agent that is still stopping may put a finalizer on behind a pass.
const PASSES: usize = 5;

pub async fn run(args: ReleaseArgs) -> Outcome {
    let api = Api::connect("release").await.map_err(|problem| vec![problem])?;
    let plan = |pod: Pod| pod.hold.finalizer.then(|| (manual_release(&pod), pod.id));
    if let Some(name) = &args.pod {
        let pod = survey::one(&api, args.namespace.as_deref(), name).await.map_err(|problem| vec![problem])?;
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

    let scope = Scope { namespace: args.namespace.as_deref(), node: args.node.as_deref(), metadata_only: true };
    let mut released = 0;
    for _ in 0..PASSES {
        let held = survey::all(&api, &scope, plan).await.map_err(|error| vec![error.to_string()])?;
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
    let (mut tries, mut change) = (0, change.clone());
    while let Err(error) = write::send(api, "podhold-release", pod, &Write::Hold(change.clone())).await {
        tries += 1;
        match write::classify(&error) {
            Failure::Gone => break,
            // It may be only the mark that the pod has no room for.
            Failure::Refused if !change.bare => change.bare = true,
            Failure::Conflict | Failure::Unavailable { .. } if tries < TRIES => {
                let asked = error.retry_after().unwrap_or_default().min(Duration::from_secs(30));
                tokio::time::sleep(asked + Duration::from_millis(200) * tries).await;
            }
            _ => return Err(error),
        }
    }
    print(&format!("released {pod}"));
    Ok(())
}
