//! `podhold release`.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, stream};

use super::console::{CommandResult, Problems, print};
use super::find_pods::{self, PodScope, RETRY};
use super::{args::ReleaseArgs, policy_probe};
use crate::engine::Snapshot;
use crate::hold::{HoldChange, HoldWrite, WriteMode};
use crate::kube::{Api, ApiError, Failure, PodWriter};
use crate::pod::{PodRef, Uid};

const CONCURRENCY: usize = 8;
/// An agent that is still stopping may put a finalizer on behind a pass.
const PASSES: usize = 5;
/// How long a running agent takes to hold a pod again that was released without its mark.
const REHOLD_TIME: Duration = Duration::from_secs(1);
const MAX_NAMED_FAILURES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum EndHold {
    ForGood,
    /// This leaves no mark, so a later install holds the pod again.
    Cancel,
}

pub async fn run(api: &Api, args: &ReleaseArgs, end: EndHold) -> CommandResult {
    print(&format!("In {}:", api.describe()));
    let policy = if args.wait_for_policy {
        policy_probe::wait_until_inactive(api).await
    } else {
        Ok(())
    };
    // Even then, since those that are held so far should not stay.
    let released = release_all(api, args, end).await;
    let problems: Vec<_> = released
        .err()
        .into_iter()
        .flat_map(|problems| problems.0)
        .chain(policy.err())
        .collect();
    Problems::or_ok(problems)
}

async fn release_all(api: &Api, args: &ReleaseArgs, end: EndHold) -> CommandResult {
    let mut held = find_held(api, args, end, true).await?;
    if held.is_empty()
        && let Some(name) = args.pod.as_ref()
    {
        print(&format!(
            "{}/{name} is not held",
            args.namespace.as_deref().unwrap_or(api.default_namespace())
        ));
        return Ok(());
    }
    if args.dry_run {
        for (id, _) in &held {
            print(&format!("would release {id}"));
        }
        print(&format!(
            "{} would be released; nothing was changed",
            held.len()
        ));
        return Ok(());
    }
    // The result of the latest try, for each pod that has had one.
    let mut results: HashMap<Uid, Result<bool, ApiError>> = HashMap::new();
    for _ in 0..PASSES {
        // A write that has failed was retried already. An agent that has put an unmarked pod's finalizer back would
        // only back off from further tries, and put it back later.
        let due: Vec<_> = held
            .iter()
            .filter(|(id, _)| matches!(results.get(&id.uid), None | Some(Ok(true))))
            .collect();
        if due.is_empty() {
            break;
        }
        let tries = stream::iter(due)
            .map(async |(id, write)| (id.uid.clone(), release(api, id, write).await));
        let pass: Vec<_> = tries.buffer_unordered(CONCURRENCY).collect().await;
        if pass.iter().any(|(_, result)| matches!(result, Ok(false))) {
            tokio::time::sleep(REHOLD_TIME).await;
        }
        results.extend(pass);
        held = find_held(api, args, end, false).await.map_err(|problems| {
            format!("cannot tell whether holds remain: {}", problems.0.concat())
        })?;
        // A successor of the one pod that was named is not that pod.
        held.retain(|(id, _)| args.pod.is_none() || results.contains_key(&id.uid));
    }

    let describe = |(id, _): &(PodRef, HoldWrite)| match results.get(&id.uid)? {
        Err(error) => Some(format!("cannot release {id}: {error}")),
        Ok(_) => Some(format!(
            "cannot release {id}: its finalizer came back; stop its agent, or delete the pod first"
        )),
    };
    let mut failures: Vec<_> = held.iter().filter_map(describe).collect();
    let released = results.len() - failures.len();
    let remaining = failures.len();
    if remaining > 0 {
        failures.truncate(MAX_NAMED_FAILURES);
        failures.extend(
            args.pod
                .is_none()
                .then(|| format!("{released} released; {remaining} still held")),
        );
        return Err(Problems(failures));
    }
    match (&args.pod, held.is_empty()) {
        (Some(_), _) => {}
        (None, true) => print(&format!("{released} released; no hold is left")),
        (None, false) => print(&format!(
            "{released} released; agents are still running and go on holding new pods"
        )),
    }
    Ok(())
}

/// Returns each held pod with the write that ends its hold.
/// With `must_exist`, a pod, node or namespace that is unknown is an error.
async fn find_held(
    api: &Api,
    args: &ReleaseArgs,
    end: EndHold,
    must_exist: bool,
) -> CommandResult<Vec<(PodRef, HoldWrite)>> {
    let plan = |pod: Snapshot| {
        let wakes_argo = pod
            .lingering
            .as_ref()
            .is_some_and(|lingering| lingering.needs_wake);
        let change = if end == EndHold::Cancel {
            HoldChange::Cancel
        } else {
            pod.hold.manual_release(&pod)
        };
        pod.hold.finalizer.then(|| {
            (
                pod.id.clone(),
                HoldWrite {
                    wakes_argo,
                    ..change.into()
                },
            )
        })
    };
    let namespace = args.namespace.as_deref();
    // The mark names who has not acknowledged, which only the status shows.
    let metadata_only = end == EndHold::Cancel;
    let scope = PodScope {
        namespace,
        node: args.node.as_deref(),
        metadata_only,
        ..PodScope::default()
    };
    if let Some(name) = &args.pod {
        let pod = match must_exist {
            true => Some(find_pods::one(api, &scope, name).await?),
            false => find_pods::if_present(api, &scope, name).await?,
        };
        return Ok(pod.and_then(plan).into_iter().collect());
    }
    let mut has_pods = false;
    let list = async || {
        let pick = |pod| {
            has_pods = true;
            plan(pod)
        };
        find_pods::all(api, &scope, pick).await
    };
    let held = RETRY.run(list).await?;
    // The pods of a Node that has been deleted still name it.
    if must_exist && !has_pods {
        find_pods::require(api, "namespace", namespace).await?;
        find_pods::require(api, "node", scope.node).await?;
    }
    Ok(held)
}

/// Returns true if the pod has the mark that keeps an agent from holding it again.
async fn release(api: &Api, pod: &PodRef, write: &HoldWrite) -> Result<bool, ApiError> {
    let writer = PodWriter {
        api,
        manager: "podhold-release",
        pod,
    };
    let send = async |write: HoldWrite| match RETRY.run(async || write.send(&writer).await).await {
        Err(error) if error.failure() != Failure::Gone => Err(error),
        _ => Ok(()),
    };
    match send(write.clone()).await {
        Ok(()) => {
            print(&format!("released {pod}"));
            Ok(true)
        }
        // The mark alone may be what the pod has no room for, or what a policy forbids.
        Err(error) if matches!(error.failure(), Failure::TooLarge | Failure::Refused) => {
            send(HoldWrite {
                mode: WriteMode::FinalizerOnly,
                ..write.clone()
            })
            .await?;
            print(&format!(
                "removed the finalizer of {pod}, which takes no mark of its release; an agent may hold it again"
            ));
            Ok(false)
        }
        Err(error) => Err(error),
    }
}
