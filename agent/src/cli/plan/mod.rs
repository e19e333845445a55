//! `podhold plan`: what a configuration would do to the cluster now. It writes nothing.

mod items;
mod render;
mod report;

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, stream};

use super::{
    args::{OutputFormat, PlanArgs},
    console::{CommandResult, print_json},
    find_pods::{self, PodScope},
    install::Install,
    lookups,
};
use crate::{
    api::{client::Api, error::ApiError},
    config::schema::Config,
    decide::outlook::Outlook,
    model::{evidence::Evidence, pod::Pod},
};
use report::PlanReport;

/// Listing a pod's Events is expensive. Past this many pods, the rest are judged by their status alone.
const MAX_LOOKUPS: usize = 500;
const CONCURRENCY: usize = 8;

pub async fn run(api: &Api, config: &Config, args: &PlanArgs) -> CommandResult {
    let install = Install::find(api, None).await.ok().flatten();
    let own_namespace = install.as_ref().map(|install| &*install.namespace);
    let scope = PodScope { namespace: args.namespace.as_deref(), own_namespace, ..PodScope::default() };
    let (mut report, mut to_look_up, mut unread) = (PlanReport::new(api.describe(), config), 0, 0);
    let no_evidence = Evidence::default();
    let pick = |pod: Pod| {
        let now = api.clock.now();
        let outlook = Outlook::of(&pod, config, &no_evidence, now);
        let is_due = outlook.pending.lookup_at.is_some_and(|at| at <= now);
        let awaits_owner = pod.awaited_owner.is_some() && matches!(outlook.ttl, Some(Ok(due)) if due.at <= now);
        if (is_due || awaits_owner) && to_look_up < MAX_LOOKUPS {
            to_look_up += 1;
            return Some(Pod { annotations: None, ..pod });
        }
        unread += usize::from(is_due || awaits_owner);
        report.add(&pod, &outlook, None, now);
        None
    };
    let waiting = find_pods::all(api, &scope, pick).await.map_err(|error| vec![error.to_string()])?;
    let errors = add_with_lookups(api, config, &waiting, &mut report).await;
    if report.summary.pods == 0 {
        find_pods::require(api, "namespace", scope.namespace).await.map_err(|problem| vec![problem])?;
    }
    let now = api.clock.now();
    report.finish(config, now);
    report.warnings.extend(errors.into_iter().take(3));
    if unread > 0 {
        let limit = format!("plan reads the Events or owners of {MAX_LOOKUPS} pods at most");
        report.warnings.push(format!("{limit}, so {unread} more are judged by their status alone. Narrow it with -n."));
    }
    if args.output == OutputFormat::Json {
        print_json(&report)
    } else {
        render::print_plan(&report, now)
    }
    Ok(())
}

/// Returns a warning for each kind of read that failed.
async fn add_with_lookups(api: &Api, config: &Config, pods: &[Pod], report: &mut PlanReport) -> BTreeSet<String> {
    let mut errors = BTreeSet::new();
    let mut note = |what: &str, error: ApiError| {
        let why =
            if error.code() == 0 { error.to_string() } else { format!("the API server answered {}", error.code()) };
        errors.insert(format!("Cannot read {what}, so the agent may decide otherwise: {why}."));
    };
    let mut owners: HashMap<_, Option<bool>> =
        pods.iter().filter_map(|pod| Some(((&*pod.id.namespace, pod.awaited_owner.as_deref()?), None))).collect();
    let read = async |key @ (namespace, owner)| (key, lookups::has_finished(api, namespace, owner).await);
    let mut reads = stream::iter(owners.keys().copied().collect::<Vec<_>>()).map(read).buffer_unordered(CONCURRENCY);
    while let Some((key, result)) = reads.next().await {
        owners.insert(
            key,
            result.map_err(|error| note(&format!("{} in {}", key.1.resource, key.1.api_version), error)).ok(),
        );
    }
    let read = async |pod: &Pod| match pod.awaited_owner {
        Some(_) => Ok(Evidence::default()),
        None => {
            let reads_job = Outlook::of(pod, config, &Evidence::default(), api.clock.now()).pending.reads_job;
            lookups::evidence(api, pod, reads_job).await
        }
    };
    let mut reads = stream::iter(pods).zip(stream::iter(pods).map(read).buffered(CONCURRENCY));
    while let Some((pod, evidence)) = reads.next().await {
        let (evidence, now) =
            (evidence.map_err(|error| note("Events, claims or Jobs", error)).unwrap_or_default(), api.clock.now());
        let has_finished = pod.awaited_owner.as_deref().and_then(|owner| owners[&(&*pod.id.namespace, owner)]);
        report.add(pod, &Outlook::of(pod, config, &evidence, now), has_finished, now);
    }
    errors
}
