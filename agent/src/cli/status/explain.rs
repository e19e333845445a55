//! `podhold status POD`: reads all that the reasons need.

use std::time::Duration;

use super::{
    reasons::{self, Actor, Facts},
    report::{Explanation, PodStatus},
};
use crate::{
    api::client::Api,
    cli::{
        args::StatusArgs,
        check_config,
        find_pods::{self, PodScope},
        install::Install,
        lookups,
        scrape::Scrape,
    },
    config::schema::Config,
    decide::outlook::Outlook,
    input::config_file,
    model::{evidence::Evidence, pod::Pod, text::sanitize_path},
};

pub async fn pod(api: &Api, args: &StatusArgs, name: &str) -> Result<PodStatus, Vec<String>> {
    let given =
        args.config.as_deref().map(|path| Ok::<_, Vec<_>>((check_config::load(path, false)?, sanitize_path(path))));
    let given = given.transpose()?;
    let install = match Install::find(api, None).await {
        Ok(found) => found.ok_or_else(|| "podhold has no pods in this cluster".to_owned()),
        Err(error) => Err(format!("cannot look for podhold's pods: {error}")),
    };
    let own_namespace = install.as_ref().ok().map(|install| &*install.namespace);
    let scope = PodScope { namespace: args.namespace.as_deref(), own_namespace, ..PodScope::default() };
    let pod = find_pods::one(api, &scope, name).await.map_err(|problem| vec![problem])?;
    let installed = match &install {
        Ok(install) => installed_config(api, install).await,
        Err(why) => Err(why.clone()),
    };
    let is_hypothetical = matches!((&given, &installed), (Some((given, _)), Ok((installed, _))) if given != installed);
    let config = given.map_or(installed, Ok);

    let max_hold = config.as_ref().map_or(Duration::MAX, |(config, _)| config.limits.max_hold);
    let mut status = PodStatus::of(pod.clone(), max_hold, api.clock.now());
    let actor = if is_hypothetical { Actor::OtherConfiguration } else { actor(api, &install, &pod).await };
    status.why = Some(Box::new(match config {
        Ok((config, source)) => {
            Explanation { configuration: source, ..by_config(api, &pod, &status, &config, &actor).await }
        }
        Err(why) => Explanation {
            configuration: format!("not known, so neither are the pod's rules. Give --config FILE. ({why})"),
            hold: Some(reasons::stored_hold(&status, &actor, api.clock.now())),
            ..Explanation::default()
        },
    }));
    Ok(status)
}

async fn installed_config(api: &Api, install: &Install) -> Result<(Config, String), String> {
    let (source, text) =
        install.config_text(api).await.map_err(|error| format!("cannot read the installed one: {error}"))?;
    let (config, _) =
        config_file::parse(&source, &text, false).map_err(|_| format!("{source} is not valid; run podhold check"))?;
    Ok((config, source))
}

async fn actor(api: &Api, install: &Result<Install, String>, pod: &Pod) -> Actor {
    let own = match install {
        Ok(install) => install.in_charge_of(pod.node.as_deref()),
        Err(why) => return Actor::Unknown(why.clone()),
    };
    match own {
        None => Actor::Absent,
        Some(own) if own.dry_run => Actor::DryRun,
        Some(own) => {
            let is_at_limit = match pod.phase.is_terminal() || pod.flag.is_some() {
                true => Scrape::of(api, own).await.ok().and_then(|scrape| scrape.is_on("removal_limit_reached")),
                false => None,
            };
            Actor::Ready { name: own.pod.id.to_string(), is_at_limit }
        }
    }
}

async fn by_config(api: &Api, pod: &Pod, status: &PodStatus, config: &Config, actor: &Actor) -> Explanation {
    let first = Outlook::of(pod, config, &Evidence::default(), api.clock.now());
    let evidence = match first.pending.lookup_at {
        Some(_) => lookups::evidence(api, pod, first.pending.reads_job).await,
        None => Ok(Evidence::default()),
    };
    let owner = match pod.awaited_owner.as_deref().filter(|_| matches!(first.ttl, Some(Ok(_)))) {
        Some(owner) => lookups::has_finished(api, &pod.id.namespace, owner)
            .await
            .map_err(|error| format!("{}: {error}", owner.api_version)),
        None => Ok(true),
    };
    let now = api.clock.now();
    let outlook = Outlook::of(pod, config, evidence.as_ref().unwrap_or(&Evidence::default()), now);
    let facts = Facts {
        pod,
        status,
        config,
        outlook: &outlook,
        actor,
        owner_has_finished: owner,
        has_evidence: evidence.is_ok(),
        now,
    };
    Explanation {
        configuration: String::new(),
        hold: Some(facts.hold()),
        ttl: Some(facts.ttl()),
        pending: facts.pending(),
        ignored_annotations: outlook
            .policy
            .ignored
            .iter()
            .map(|ignored| format!("{}: {}", ignored.key, ignored.why))
            .collect(),
    }
}
