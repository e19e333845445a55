//! Checks the installed configuration, and what the cluster offers.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;

use super::finding::{Check, Finding};
use crate::cli::console::{counted, examples};
use crate::cli::install::{Install, OwnPod};
use crate::config::{Config, config_hash, parse_config};
use crate::{cli::scrape::Scrape, kube::Api};

const CONFIGURATION: Check = Check("configuration");
const DRY_RUN: Check = Check("dry-run");
const HOLD_AT_CREATION: Check = Check("hold-at-creation");

pub async fn check(
    api: &Api,
    install: &Install,
    scrapes: &[(&OwnPod, Scrape)],
) -> (Option<Config>, Finding) {
    let invalid = scrapes
        .iter()
        .filter(|(_, scrape)| scrape.is_on("config_valid") == Some(false));
    let invalid: Vec<_> = invalid.map(|(own, _)| &*own.pod.id.name).collect();
    let refused_reload = invalid.first().map(|first| {
        let log = format!("kubectl -n {} logs {first}", install.namespace);
        let fix =
            format!("A corrected file takes a minute or two to arrive. {log} has the errors.");
        CONFIGURATION.failed(
            format!("the latest reload failed in {}", examples(&invalid)),
            fix,
        )
    });
    match install
        .config_text(api)
        .await
        .map(|files| (parse_config(&files, false), files))
    {
        Ok((Ok((config, warnings)), [file])) => {
            let finding = match warnings.is_empty() {
                true => CONFIGURATION.ok(format!("{} is valid", file.source)),
                false => {
                    CONFIGURATION.warning(examples(&warnings), "Make sure that this is meant.")
                }
            };
            (
                Some(config),
                refused_reload
                    .or_else(|| behind(&file.text, scrapes))
                    .unwrap_or(finding),
            )
        }
        Ok((Err(errors), _)) => {
            let fix = "Correct it. Until then each agent keeps its last good one, and fails if it restarts.";
            (None, CONFIGURATION.failed(examples(&errors), fix))
        }
        Err(error) if error.code() == 404 => {
            let fix = "Run helm upgrade, or apply the manifest again.";
            (
                None,
                CONFIGURATION.failed(format!("its ConfigMap is missing: {error}"), fix),
            )
        }
        Err(error) => (
            None,
            refused_reload.unwrap_or(CONFIGURATION.unchecked("the ConfigMap", &error)),
        ),
    }
}

fn behind(installed: &str, scrapes: &[(&OwnPod, Scrape)]) -> Option<Finding> {
    let hash = config_hash(installed);
    let is_behind = |scrape: &Scrape| {
        scrape
            .labels("config_info")
            .any(|labels| labels != [&*hash])
    };
    let describe = |own: &OwnPod| format!("{} ({})", own.pod.id.name, own.place());
    let names: Vec<_> = scrapes
        .iter()
        .filter(|(_, scrape)| is_behind(scrape))
        .map(|(own, _)| describe(own))
        .collect();
    let message = format!(
        "an older configuration still runs in {} of {}: {}",
        names.len(),
        counted(scrapes.len(), "pod"),
        examples(&names)
    );
    let fix = "A change takes a minute or two to reach each pod. If this lasts, delete those pods.";
    (!names.is_empty()).then(|| CONFIGURATION.warning(message, fix))
}

pub fn dry_run(install: &Install, config: Option<&Config>) -> Finding {
    let pods = install
        .pods
        .iter()
        .filter(|own| own.dry_run && own.pod.deletion.is_none())
        .count();
    if pods > 0 {
        let message = format!(
            "a dry run is on in {}, so podhold holds, flags and deletes nothing there",
            counted(pods, "pod")
        );
        return DRY_RUN.failed(message, "Set dryRun: false in the chart's values.");
    }
    let Some(config) = config else {
        return DRY_RUN.ok("off, unless a rule has dryRun");
    };
    let ttl = config
        .ttl
        .iter()
        .filter(|rule| rule.settings.dry_run)
        .map(|rule| &rule.name);
    let rules: Vec<_> = ttl
        .chain(
            config
                .pending
                .iter()
                .filter(|rule| rule.settings.dry_run)
                .map(|rule| &rule.name),
        )
        .collect();
    if config.limits.max_hold.is_zero() {
        DRY_RUN.warning(
            "limits.maxHold is 0s, so nothing is held",
            "Raise it, unless you are uninstalling.",
        )
    } else if rules.is_empty() {
        DRY_RUN.ok("off")
    } else {
        let message = format!("these rules remove nothing: {}", examples(&rules));
        DRY_RUN.warning(message, "Take their dryRun out once you trust them.")
    }
}

pub async fn hold_at_creation(api: &Api) -> Finding {
    for version in ["v1", "v1beta1"] {
        let found = api
            .get_path(&format!("/apis/admissionregistration.k8s.io/{version}"))
            .await;
        match found.and_then(|json| Ok(serde_json::from_slice::<APIResourceList>(&json)?.resources))
        {
            Ok(resources)
                if resources
                    .iter()
                    .any(|resource| resource.kind == "MutatingAdmissionPolicy") =>
            {
                return HOLD_AT_CREATION.ok("this cluster can use holdAtCreation");
            }
            Err(error) if error.code() != 404 => {
                return HOLD_AT_CREATION.unchecked("for the MutatingAdmissionPolicy API", &error);
            }
            _ => {}
        }
    }
    HOLD_AT_CREATION.ok(
        "not available: it needs the MutatingAdmissionPolicy API, which is on from Kubernetes 1.36",
    )
}
