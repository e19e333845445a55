//! Checks the installed configuration, and what the cluster offers.

use super::finding::Finding;
use crate::{
    api::{client::Api, error::ApiError},
    cli::{
        console::{counted, examples},
        install::{Install, OwnPod},
        scrape::Scrape,
    },
    config::schema::Config,
    input::config_file,
    telemetry::labels::Verb,
};

const CHECK: &str = "configuration";

pub async fn check(api: &Api, install: &Install, scrapes: &[(&OwnPod, Scrape)]) -> (Option<Config>, Finding) {
    let invalid = scrapes.iter().filter(|(_, scrape)| scrape.is_on("config_valid") == Some(false));
    let invalid: Vec<_> = invalid.map(|(own, _)| &*own.pod.id.name).collect();
    let refused_reload = invalid.first().map(|first| {
        let fix = format!(
            "A corrected file takes a minute or two to arrive. kubectl -n {} logs {first} has the errors.",
            install.namespace
        );
        Finding::failed(CHECK, format!("the latest reload failed in {}", examples(&invalid)), fix)
    });
    let (source, text) = match install.config_text(api).await {
        Ok(found) => found,
        Err(error) if error.code() == 404 => {
            return (
                None,
                Finding::failed(
                    CHECK,
                    format!("its ConfigMap is missing: {error}"),
                    "Run helm upgrade, or apply the manifest again.",
                ),
            );
        }
        Err(error) => {
            return (None, refused_reload.unwrap_or_else(|| Finding::unchecked(CHECK, "the ConfigMap", &error)));
        }
    };
    match config_file::parse(&source, &text, false) {
        Ok((config, warnings)) => {
            let warning = || {
                (!warnings.is_empty())
                    .then(|| Finding::warning(CHECK, examples(&warnings), "Make sure that this is meant."))
            };
            (
                Some(config),
                refused_reload.or_else(warning).unwrap_or_else(|| Finding::ok(CHECK, format!("{source} is valid"))),
            )
        }
        Err(errors) => {
            let fix = "Correct it. Until then each agent keeps its last good one, and fails if it restarts.";
            (None, Finding::failed(CHECK, examples(&errors), fix))
        }
    }
}

pub fn dry_run(install: &Install, config: Option<&Config>) -> Finding {
    const CHECK: &str = "dry-run";
    let pods = install.pods.iter().filter(|own| own.dry_run && own.pod.deletion.is_none()).count();
    if pods > 0 {
        let message =
            format!("a dry run is on in {}, so podhold holds, flags and deletes nothing there", counted(pods, "pod"));
        return Finding::failed(CHECK, message, "Set dryRun: false in the chart's values.");
    }
    let Some(config) = config else { return Finding::ok(CHECK, "off, unless a rule has dryRun") };
    let ttl = config.ttl.iter().filter(|rule| rule.settings.dry_run).map(|rule| &rule.name);
    let rules: Vec<_> =
        ttl.chain(config.pending.iter().filter(|rule| rule.settings.dry_run).map(|rule| &rule.name)).collect();
    if config.limits.max_hold.is_zero() {
        Finding::warning(
            CHECK,
            "limits.maxHold is 0s, so nothing is held".into(),
            "Raise it, unless you are uninstalling.",
        )
    } else if rules.is_empty() {
        Finding::ok(CHECK, "off")
    } else {
        Finding::warning(
            CHECK,
            format!("these rules remove nothing: {}", examples(&rules)),
            "Take their dryRun out once you trust them.",
        )
    }
}

pub async fn hold_at_creation(api: &Api) -> Finding {
    const CHECK: &str = "hold-at-creation";
    for version in ["v1", "v1beta1"] {
        let request = hyper::Request::get(format!("/apis/admissionregistration.k8s.io/{version}")).body(vec![]);
        let resources = api.call(Verb::Get, request.map_err(kube::core::request::Error::BuildRequest)).await;
        match resources.and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).map_err(ApiError::from)) {
            Ok(found)
                if found["resources"]
                    .as_array()
                    .is_some_and(|all| all.iter().any(|one| one["kind"] == "MutatingAdmissionPolicy")) =>
            {
                return Finding::ok(CHECK, "this cluster can use holdAtCreation");
            }
            Err(error) if error.code() != 404 => {
                return Finding::unchecked(CHECK, "for the MutatingAdmissionPolicy API", &error);
            }
            _ => {}
        }
    }
    Finding::ok(CHECK, "not available: it needs the MutatingAdmissionPolicy API, which is on from Kubernetes 1.36")
}
