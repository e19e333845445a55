//! `podhold plan`: what a configuration would do to the cluster now. It writes nothing.

mod changes;
mod items;
mod render;
mod report;

use std::collections::{BTreeSet, HashSet};

use futures_util::{StreamExt, stream};

use super::args::{OutputFormat, PlanArgs};
use super::console::{CommandResult, print_json};
use super::find_pods::{self, PodScope};
use super::{install::Install, lookups};
use crate::config::{Config, ConfigText, list_settings};
use crate::engine::{Outlook, Snapshot};
use crate::kube::{Api, ApiError};
use crate::{pending::Evidence, ttl::TtlOutlook};
use {changes::Changes, report::PlanReport};

/// Listing a pod's Events is expensive. Past this many pods, the rest are judged by their status alone.
const MAX_LOOKUPS: usize = 500;
const CONCURRENCY: usize = 8;

pub async fn run(
    api: &Api,
    config: &Config,
    files: &[ConfigText],
    args: &PlanArgs,
) -> CommandResult {
    let install = Install::find(api, None).await.ok().flatten();
    let own_namespace = install.as_ref().map(|install| &*install.namespace);
    let scope = PodScope {
        namespace: args.namespace.as_deref(),
        own_namespace,
        ..PodScope::default()
    };
    let mut report = PlanReport::new(api.describe(), config);
    let mut to_look_up = 0;
    let mut unread = 0;
    match changes(api, install.as_ref(), config, files, args.config.values).await {
        Ok(changes) => report.changes = changes,
        Err(why) => report.warnings.push(format!(
            "The changes to the configuration are not shown: {why}."
        )),
    }
    let no_evidence = Evidence::default();
    let pick = |pod: Snapshot| {
        let now = api.clock.now();
        let outlook = Outlook::of(&pod, config, &no_evidence, now);
        let is_due = outlook.pending.lookup_at.is_some_and(|at| at <= now);
        let awaits_owner = pod.awaited_owner.is_some()
            && outlook
                .ttl
                .as_ref()
                .and_then(TtlOutlook::at)
                .is_some_and(|at| at <= now);
        if (is_due || awaits_owner) && to_look_up < MAX_LOOKUPS {
            to_look_up += 1;
            return Some((
                Snapshot {
                    details: None,
                    ..pod
                },
                outlook.pending.reads_job,
            ));
        }
        unread += usize::from(is_due || awaits_owner);
        report.add(&pod, &outlook, false, now);
        None
    };
    let waiting = find_pods::all(api, &scope, pick).await?;
    let errors = add_with_lookups(api, config, &waiting, &mut report).await;
    if report.summary.pods == 0 {
        find_pods::require(api, "namespace", scope.namespace).await?;
    }
    let now = api.clock.now();
    report.finish(config, now);
    report.warnings.extend(errors.into_iter().take(3));
    if unread > 0 {
        let limit = format!("plan reads the Events or owners of {MAX_LOOKUPS} pods at most");
        report.warnings.push(format!(
            "{limit}, so {unread} more are judged by their status alone. Narrow it with -n."
        ));
    }
    if args.output == OutputFormat::Json {
        print_json(&report)
    } else {
        render::print_plan(&report, now)
    }
    Ok(())
}

/// Before the first install, values are compared with the chart's defaults.
async fn changes(
    api: &Api,
    install: Option<&Install>,
    config: &Config,
    files: &[ConfigText],
    is_values: bool,
) -> Result<Option<Changes>, String> {
    let new = list_settings(
        config,
        &files.iter().map(|file| &*file.text).collect::<Vec<_>>(),
        is_values,
    );
    if let Some(install) = install {
        let (installed, file) = install.config(api).await?;
        let old = list_settings(&installed, &[&file.text], false);
        return Ok(Some(Changes::new(file.source, installed, &old, &new)));
    }
    if is_values && let Ok((defaults, _)) = Config::parse_values(&["{}"]) {
        let old = list_settings(&defaults, &[], true);
        let source = "the chart's defaults".into();
        return Ok(Some(Changes::new(source, defaults, &old, &new)));
    }
    Ok(None)
}

/// Each pod comes with whether to read its Job. Returns a warning for each kind of read that failed.
async fn add_with_lookups<'a>(
    api: &Api,
    config: &Config,
    pods: &'a [(Snapshot, bool)],
    report: &mut PlanReport,
) -> BTreeSet<String> {
    let mut errors = BTreeSet::new();
    let mut note = |what: &str, error: ApiError| {
        let why = if error.code() == 0 {
            error.to_string()
        } else {
            format!("the API server answered {}", error.code())
        };
        errors.insert(format!(
            "Cannot read {what}, so the agent may decide otherwise: {why}."
        ));
    };
    let owner_of =
        |(pod, _): &'a (Snapshot, bool)| Some((&*pod.id.namespace, pod.awaited_owner.as_deref()?));
    let read =
        async |key @ (namespace, owner)| (key, lookups::has_finished(api, namespace, owner).await);
    let owners: HashSet<_> = pods.iter().filter_map(owner_of).collect();
    let mut reads = stream::iter(owners).map(read).buffer_unordered(CONCURRENCY);
    let mut finished = HashSet::new();
    while let Some((key @ (_, owner), result)) = reads.next().await {
        match result {
            Ok(true) => {
                finished.insert(key);
            }
            Ok(false) => {}
            Err(error) => note(
                &format!("{} in {}", owner.awaited.resource, owner.api_version),
                error,
            ),
        }
    }
    let read = async |entry @ (pod, reads_job): &'a (Snapshot, bool)| match pod.awaited_owner {
        Some(_) => (entry, Ok(Evidence::default())),
        None => (entry, lookups::evidence(api, pod, *reads_job).await),
    };
    let mut reads = stream::iter(pods).map(read).buffered(CONCURRENCY);
    while let Some((entry @ (pod, _), evidence)) = reads.next().await {
        let evidence = evidence
            .map_err(|error| note("Events, claims or Jobs", error))
            .unwrap_or_default();
        let has_finished = owner_of(entry).is_some_and(|owner| finished.contains(&owner));
        let now = api.clock.now();
        report.add(
            pod,
            &Outlook::of(pod, config, &evidence, now),
            has_finished,
            now,
        );
    }
    errors
}
