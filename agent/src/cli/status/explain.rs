//! `podhold status POD`: reads all that the features need to explain one pod.

use std::time::Duration;

use super::deadline::ExceededDeadlines;
use super::report::{Explanation, PodStatus, Reason};
use super::{actor::Actor, removal};
use crate::cli::events::ListedEvent;
use crate::cli::find_pods::{self, PodScope};
use crate::cli::{check_config, events, logs, lookups, wait_reasons};
use crate::config::{Config, ConfigText, Feature};
use crate::engine::{Outlook, Snapshot};
use crate::hold::{HoldInputs, HoldSummary};
use crate::pending::{Evidence, PendingAction};
use crate::pod::{Explainer, whole_seconds};
use crate::shipping::{LogFilter, LogOnNode, Target};
use crate::{cli::args::StatusArgs, cli::console::CommandResult, cli::install::Install, kube::Api};

/// What is the same for all the pods that are explained.
pub struct Context {
    install: Result<Install, String>,
    /// With where it is from.
    config: Result<(Config, String), String>,
    /// The configuration is not the installed one.
    is_hypothetical: bool,
}

impl Context {
    pub async fn read(api: &Api, args: &StatusArgs) -> CommandResult<Self> {
        let files = check_config::read(args.config.as_slice())?;
        let load = |file: &ConfigText| {
            check_config::load(&files, false).map(|config| (config, file.source.clone()))
        };
        let given = files.first().map(load).transpose()?;
        let install = match Install::find(api, None).await {
            Ok(found) => found.ok_or_else(|| "podhold has no pods in this cluster".to_owned()),
            Err(error) => Err(format!("cannot look for podhold's pods: {error}")),
        };
        let installed = match &install {
            Ok(install) => install
                .config(api)
                .await
                .map(|(config, file)| (config, file.source)),
            Err(why) => Err(why.clone()),
        };
        let is_hypothetical = matches!((&given, &installed), (Some((given, _)), Ok((installed, _))) if given != installed);
        Ok(Self {
            install,
            config: given.map_or(installed, Ok),
            is_hypothetical,
        })
    }

    pub async fn explain(
        &self,
        api: &Api,
        namespace: &str,
        name: &str,
    ) -> CommandResult<PodStatus> {
        let own_namespace = self
            .install
            .as_ref()
            .ok()
            .map(|install| &*install.namespace);
        let scope = PodScope {
            namespace: Some(namespace),
            own_namespace,
            ..PodScope::default()
        };
        let found = find_pods::if_present(api, &scope, name).await?;
        let events = events::or_warn(events::of_pod(api, namespace, name).await);
        let Some(mut pod) = found else {
            return self.explain_gone(api, namespace, name, &events).await;
        };
        let mut by_pod = wait_reasons::latest(&events);
        if let Some(reasons) = by_pod.remove(&pod.id.uid) {
            pod.hold.reasons = reasons;
        }
        let max_hold = self
            .config
            .as_ref()
            .map_or(Duration::MAX, |(config, _)| config.limits.max_hold);
        let mut status = PodStatus::of(&pod, max_hold, api.clock.now());
        if pod.is_ending() {
            let deadlines = ExceededDeadlines::find(api, Some(namespace)).await;
            status.deadline_exceeded = deadlines.has_killed(&pod);
        }
        if let Some(node) = &pod.node {
            let logs = self.logs(api, namespace, name, Some(node)).await;
            status.logs = logs.map(|mut logs| {
                logs.retain(|item| item.log.uid == pod.id.uid);
                logs
            });
        }
        let actor = if self.is_hypothetical {
            Actor::OtherConfiguration
        } else {
            Actor::find(api, &self.install, &pod).await
        };
        let why = match &self.config {
            Ok((config, source)) => Explanation {
                configuration: source.clone(),
                ..by_config(api, &pod, &status.hold, config, &actor).await
            },
            Err(why) => {
                let message = status
                    .hold
                    .explain_stored(&actor.why_idle(&pod), api.clock.now());
                Explanation {
                    configuration: format!(
                        "not known, so neither are the pod's rules. Give --config FILE. ({why})"
                    ),
                    hold: Some(Reason {
                        source: None,
                        message,
                        at: status.hold.deadline,
                    }),
                    ..Explanation::default()
                }
            }
        };
        status.why = Some(Box::new(Explanation {
            removal: removal::of(&pod, &events),
            ..why
        }));
        Ok(status)
    }

    async fn explain_gone(
        &self,
        api: &Api,
        namespace: &str,
        name: &str,
        events: &[ListedEvent],
    ) -> CommandResult<PodStatus> {
        let logs = self.logs(api, namespace, name, None).await;
        let Some(mut status) = logs.and_then(PodStatus::of_logs) else {
            let history = removal::latest(events.iter()).map(|Reason { message, at, .. }| {
                let ago = whole_seconds(api.clock.now().since(at.unwrap_or_default()));
                format!(". {ago} ago, a pod of that name had this Event: {message}")
            });
            let history = history.unwrap_or_default();
            return Err(format!("there is no pod {name} in namespace {namespace}{history}").into());
        };
        let deadlines = ExceededDeadlines::find(api, Some(namespace)).await;
        let mut logs = status.logs.iter().flatten();
        status.deadline_exceeded = logs.any(|item| deadlines.has_ended(&item.log));
        let is_own = |event: &&ListedEvent| *event.involved_object.uid == status.uid;
        status.why = Some(Box::new(Explanation {
            removal: removal::latest(events.iter().filter(is_own)),
            ..Explanation::default()
        }));
        Ok(status)
    }

    /// Returns the logs of each pod that has had this name. `None` if they are not known.
    async fn logs(
        &self,
        api: &Api,
        namespace: &str,
        name: &str,
        node: Option<&str>,
    ) -> Option<Vec<LogOnNode>> {
        let filter = LogFilter {
            namespace: Some(namespace.into()),
            target: Some(Target::pod(name)),
            asked_at: api.clock.now(),
            ..LogFilter::default()
        };
        let found = logs::find(api, self.install.as_ref().ok()?, &filter, node)
            .await
            .ok()?;
        if found.logs.is_empty() && !found.problems.is_empty() {
            return None;
        }
        Some(found.logs.into_iter().map(LogOnNode::from).collect())
    }
}

async fn by_config(
    api: &Api,
    pod: &Snapshot,
    summary: &HoldSummary,
    config: &Config,
    actor: &Actor,
) -> Explanation {
    let first = Outlook::of(pod, config, &Evidence::default(), api.clock.now());
    let evidence = match first.pending.lookup_at {
        Some(_) => lookups::evidence(api, pod, first.pending.reads_job).await,
        None => Ok(Evidence::default()),
    };
    let has_ttl = first.ttl.is_some_and(|ttl| ttl.due.is_ok());
    let owner_has_finished = match pod.awaited_owner.as_deref() {
        Some(owner) if has_ttl => {
            let found = lookups::has_finished(api, &pod.id.namespace, owner).await;
            found.map_err(|error| format!("{}: {error}", owner.api_version))
        }
        _ => Ok(true),
    };
    let now = api.clock.now();
    let why_idle = &actor.why_idle(pod);
    let Outlook {
        policy,
        hold,
        ttl,
        pending,
    } = Outlook::of(
        pod,
        config,
        evidence.as_ref().unwrap_or(&Evidence::default()),
        now,
    );
    let when = &|done: &str, at, is_dry_run| {
        let limit =
            (done != PendingAction::Flag.past_tense()).then_some(config.limits.removals_per_minute);
        actor.when(pod, (done, at), is_dry_run, limit, now)
    };
    let [for_hold, for_ttl, for_pending] =
        [Feature::Hold, Feature::Ttl, Feature::Pending].map(|feature| {
            let matched = policy.matched(feature);
            Explainer {
                now,
                excluded: matched
                    .excluded
                    .map(|why| matched.explain(why, feature, pod)),
                why_idle,
                when,
            }
        });

    let inputs = HoldInputs::at_first_sight(pod, &pod.hold, config.limits.max_hold, now);
    let hold_words = summary.explain(
        &inputs,
        &hold,
        |name| config.can_await(name).is_ok(),
        &for_hold,
    );
    let ttl_words = match &ttl {
        Some(ttl) => ttl.explain(pod, owner_has_finished, &for_ttl),
        None => format!("none: {}", for_ttl.excluded.unwrap_or_default()),
    };
    let mut pending_words = pending.explain(&pod.pending, &for_pending);
    if policy.pending.is_some()
        && let Some(why) = policy.only_flagged
    {
        let why = policy
            .matched(Feature::Pending)
            .explain(why, Feature::Pending, pod);
        pending_words += &format!(". No fail or delete: {why}");
    }
    if evidence.is_err() {
        pending_words +=
            ". You cannot read its Events, claims or Job, so that goes by its status alone";
    }
    let reason = |feature, message, at| {
        Some(Reason {
            source: policy.matched(feature).source(),
            message,
            at,
        })
    };
    Explanation {
        configuration: String::new(),
        removal: None,
        hold: reason(Feature::Hold, hold_words, summary.deadline),
        ttl: reason(Feature::Ttl, ttl_words, ttl.and_then(|ttl| ttl.at())),
        pending: if pod.is_pending() {
            reason(Feature::Pending, pending_words, pending.at())
        } else {
            None
        },
        ignored_annotations: policy
            .ignored
            .iter()
            .map(|ignored| format!("{}: {}", ignored.key, ignored.why))
            .collect(),
    }
}
