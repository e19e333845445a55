//! `podhold check`: is podhold working? Each check says what it could not read, and each failure how to fix it.

mod account;
mod autoscaler;
mod configuration;
mod consumers;
mod drains;
mod finding;
mod holds;
mod logs;
mod processes;
mod refusals;
mod shippers;
mod stuck;

use futures_util::{StreamExt, stream};

use super::args::{CheckArgs, OutputFormat};
use super::console::{CommandResult, align, counted, print, print_json};
use super::find_pods;
use super::install::{Install, OwnPod};
use super::scrape::Scrape;
use crate::kube::{Api, ApiError};
use finding::{Check, CheckResult, Finding};

const CONCURRENCY: usize = 16;

pub async fn run(api: &Api, args: &CheckArgs) -> CommandResult {
    let findings = check_all(api, args).await?;
    let count = |result| {
        findings
            .iter()
            .filter(|finding| finding.result == result)
            .count()
    };
    let failed = count(CheckResult::Failed);
    let unchecked = count(CheckResult::Unchecked);
    if args.output == OutputFormat::Json {
        print_json(
            &serde_json::json!({"cluster": api.describe(), "ok": failed == 0, "checks": findings}),
        );
    } else {
        print(&format!("Checking podhold in {}.\n", api.describe()));
        print(&align(
            &findings.iter().flat_map(Finding::rows).collect::<Vec<_>>(),
        ));
        match (failed, unchecked) {
            (0, 0) => print("\npodhold is working."),
            (0, _) => print(&format!(
                "\nNo fault was found, but {} could not be made.",
                counted(unchecked, "check")
            )),
            _ => {}
        }
    }
    if failed == 0 {
        Ok(())
    } else {
        Err(format!("{} failed", counted(failed, "check")).into())
    }
}

async fn check_all(api: &Api, args: &CheckArgs) -> Result<Vec<Finding>, ApiError> {
    let mut namespace = args.namespace.as_deref();
    let mut install = Install::find(api, namespace).await?;
    if install.is_some() {
        // It is podhold's own, which has no pods to hold.
        namespace = None;
    } else if namespace.is_some() {
        find_pods::warn_unless_exists(api, "namespace", namespace).await;
        install = Install::find(api, None).await?;
    }
    let Some(install) = install else {
        let fix = "Install the chart. If it is installed, kubectl describe its DaemonSet to see why that has no pods.";
        let mut findings =
            vec![Check("install").failed("there is no agent and no sweeper in this cluster", fix)];
        findings.push(holds::check(api, namespace, None, None).await.0);
        return Ok(findings);
    };
    let (scrapes, metrics) = scrape_all(api, &install).await;
    let (config, configuration) = configuration::check(api, &install, &scrapes).await;
    let (holds, shown) = holds::check(api, namespace, Some(&install), config.as_ref()).await;
    let mut findings = processes::agents(api, &install).await;
    findings.push(processes::sweeper(api, &install).await);
    findings.extend([
        metrics,
        configuration,
        configuration::dry_run(&install, config.as_ref()),
        holds,
    ]);
    findings.extend(stuck::check(shown.stuck.as_deref()));
    findings.extend(refusals::check(&shown.refusals, &scrapes));
    findings.extend(logs::check(api, namespace, config.as_ref(), &scrapes).await);
    findings.extend(consumers::check(config.as_ref(), &scrapes, &shown));
    findings.extend(autoscaler::check(api, &install, &scrapes).await);
    findings.push(configuration::hold_at_creation(api).await);
    Ok(findings)
}

async fn scrape_all<'a>(api: &Api, install: &'a Install) -> (Vec<(&'a OwnPod, Scrape)>, Finding) {
    let ready = install.pods.iter().filter(|own| own.is_ready);
    let mut reads = stream::iter(ready)
        .map(async |own| (own, Scrape::of(api, own).await))
        .buffer_unordered(CONCURRENCY);
    let mut scrapes = vec![];
    let mut errors = vec![];
    while let Some((own, result)) = reads.next().await {
        // A firewall before the nodes would otherwise cost a timeout for each.
        if scrapes.is_empty() && errors.len() >= CONCURRENCY {
            break;
        }
        match result {
            Ok(scrape) => scrapes.push((own, scrape)),
            Err(error) => errors.push((own, error)),
        }
    }
    let finding = match errors.first() {
        None => Check("metrics").ok(format!(
            "read those of {}",
            counted(scrapes.len(), "ready pod")
        )),
        Some((own, error)) => {
            let name = &own.pod.id.name;
            let what = format!(
                "reloads and consumers by the metrics of {name}, through the API server's pod proxy"
            );
            Check("metrics").unchecked(&what, error)
        }
    };
    (scrapes, finding)
}
