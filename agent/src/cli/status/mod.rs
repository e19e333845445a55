//! `podhold status`. It reads only the pods, so it works with no agent running.

mod render;

use serde::Serialize;

use super::{
    args::{Output, StatusArgs},
    print,
    survey::{self, Scope},
};
use crate::{
    api::Api,
    decide::{
        drain::Undrained,
        hold::missing_on,
        pod::{Phase, Pod},
        state::{Consumer, StoredTerms, Terms},
        stop::Stop,
        text::Word,
        time::Time,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodStatus {
    namespace: Box<str>,
    name: Box<str>,
    uid: String,
    node: Option<Box<str>>,
    phase: &'static str,
    deleting: bool,
    held: bool,
    terms: Option<Terms>,
    acked: Vec<Consumer>,
    waiting_for: Vec<Consumer>,
    undrained: Vec<Undrained>,
    stopped_at: Option<Time>,
    /// When the hold ends if nothing more is acknowledged.
    deadline: Option<Time>,
    outcome: Option<&'static str>,
    missing: Vec<Consumer>,
    stuck: Option<Stuck>,
}

#[derive(Serialize)]
struct Stuck {
    cause: &'static str,
    message: String,
}

impl PodStatus {
    fn of(pod: Pod, now: Time) -> Self {
        let held = pod.hold.finalizer;
        let stop = Stop::of(&pod, now, now);
        let stopped_at = stop.time().filter(|_| !matches!(stop, Stop::FirstSeen(_)));
        let waiting_for = if held { missing_on(&pod) } else { vec![] };
        let terms = if let StoredTerms::Known(terms) = pod.hold.terms { Some(terms) } else { None };
        let wait = terms
            .as_ref()
            .filter(|_| held)
            .map(|terms| if waiting_for.is_empty() { terms.delay } else { terms.longest_wait(pod.phase) });
        let stuck = pod.flag.and_then(|flag| {
            Some(Stuck {
                cause: flag.cause()?.word(),
                message: flag.condition.map(|shown| shown.message).unwrap_or_default(),
            })
        });
        Self {
            namespace: pod.id.namespace,
            name: pod.id.name,
            uid: pod.id.uid.to_string(),
            node: pod.node,
            phase: pod.phase.word(),
            deleting: pod.deletion.is_some(),
            held,
            terms,
            undrained: pod.hold.undrained.into_iter().filter(|log| !pod.hold.acks.contains(&log.consumer)).collect(),
            acked: pod.hold.acks,
            waiting_for,
            deadline: stopped_at.zip(wait).map(|(stopped, wait)| stopped + wait),
            stopped_at: stopped_at.filter(|_| stop.has_come(now)),
            outcome: pod.hold.release.as_ref().map(|release| release.outcome.map_or("unknown", Word::word)),
            missing: pod.hold.release.map(|release| release.missing).unwrap_or_default(),
            stuck,
        }
    }
}

pub async fn run(args: StatusArgs) -> Result<(), String> {
    let api = Api::connect("status").await?;
    let now = api.clock.now();
    if let Some(name) = &args.pod {
        let status = PodStatus::of(survey::one(&api, args.namespace.as_deref(), name).await?, now);
        print(&if args.output == Output::Json { json(&status) } else { render::explain(&status, now) });
        return Ok(());
    }
    let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(api.default_namespace()));
    let pick = |pod: Pod| {
        (pod.hold.finalizer || pod.flag.is_some() && pod.phase == Phase::Pending).then(|| PodStatus::of(pod, now))
    };
    let items =
        survey::all(&api, &Scope { namespace, ..Scope::default() }, pick).await.map_err(|error| error.to_string())?;
    print(&match (args.output, namespace) {
        (Output::Json, _) => json(&serde_json::json!({"items": items})),
        (_, Some(namespace)) if items.is_empty() => {
            format!("No held or stuck pods in namespace {namespace}; -A looks in all.")
        }
        (_, None) if items.is_empty() => "No held or stuck pods.".into(),
        _ => render::table(&items, now),
    });
    Ok(())
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("plain data serializes")
}
