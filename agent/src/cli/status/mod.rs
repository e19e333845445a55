//! `podhold status`. It reads only the pods, so it works with no agent running.

mod render;
mod report;

use serde::Serialize;

use super::{
    args::{OutputFormat, StatusArgs},
    console::print,
    find_pods::{self, PodScope},
};
use crate::{
    api::client::Api,
    model::{phase::Phase, pod::Pod},
};
use report::PodStatus;

pub async fn run(args: StatusArgs) -> Result<(), String> {
    let api = Api::connect("status").await?;
    if let Some(name) = &args.pod {
        let pod = find_pods::one(&api, args.namespace.as_deref(), name).await?;
        // Only after a response is the API server's time known.
        let now = api.clock.now();
        let status = PodStatus::of(pod, now);
        print(&if args.output == OutputFormat::Json { json(&status) } else { render::explain(&status, now) });
        return Ok(());
    }
    let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(api.default_namespace()));
    let pick = |pod: Pod| {
        (pod.hold.finalizer || pod.flag.is_some() && pod.phase == Phase::Pending)
            .then(|| PodStatus::of(pod, api.clock.now()))
    };
    let items = find_pods::all(&api, &PodScope { namespace, ..PodScope::default() }, pick)
        .await
        .map_err(|error| error.to_string())?;
    print(&match (args.output, namespace) {
        (OutputFormat::Json, _) => json(&serde_json::json!({"items": items})),
        (_, Some(namespace)) if items.is_empty() => {
            format!("No held or stuck pods in namespace {namespace}; -A looks in all.")
        }
        (_, None) if items.is_empty() => "No held or stuck pods.".into(),
        _ => render::table(&items, api.clock.now()),
    });
    Ok(())
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("plain data serializes")
}
