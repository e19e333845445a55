//! `podhold status --watch`: a line whenever a pod's status changes, and one when it leaves the list.

use std::{collections::HashMap, time::Duration};

use tokio::sync::Notify;

use super::render;
use super::report::{self, PodStatus};
use crate::cli::console::{Columns, try_print};
use crate::kube::{Api, RawEvent, WatchSpec, list_and_watch, pod_collection};
use crate::pod::{LabelSelector, Time};
use crate::{cli::args::OutputFormat, cli::find_pods::PodScope, engine::Snapshot};

/// Returns once nobody reads the output. `first` only gives the columns their widths.
pub async fn follow(api: &Api, scope: &PodScope<'_>, output: OutputFormat, first: &[PodStatus]) {
    let mut columns = Columns::default();
    columns.fit(&render::header());
    for status in first {
        columns.fit(&render::row(status, api.clock.now()));
    }
    if output == OutputFormat::Table {
        try_print(&columns.line(&render::header()));
    }
    let is_unread = Notify::new();
    let mut show = |status: &PodStatus, now: Time| {
        let row = render::row(status, now);
        columns.fit(&row);
        let json = || serde_json::to_string(status).expect("plain data serializes");
        if !try_print(&if output == OutputFormat::Json {
            json()
        } else {
            columns.line(&row)
        }) {
            is_unread.notify_one();
        }
    };
    let selector = LabelSelector::parse(scope.selector.unwrap_or_default()).unwrap_or_default();
    let fields = scope.node.map(|node| format!("spec.nodeName={node}"));
    let spec = WatchSpec::new("status", pod_collection(scope.namespace), fields);
    // What was last shown of each pod, and the pods that a new list has not shown yet.
    let mut shown = HashMap::<String, PodStatus>::new();
    let mut unlisted = HashMap::new();
    let mut has_warned = false;
    let watch = list_and_watch(api, spec, async |event| {
        let now = api.clock.now();
        match event {
            RawEvent::Present(json) | RawEvent::Absent { json, .. } => {
                let Ok(pod) = Snapshot::read(json, None) else {
                    return;
                };
                let is_gone = matches!(event, RawEvent::Absent { .. });
                let is_listed =
                    !is_gone && report::is_listed(&pod) && selector.matches(&pod.labels);
                let mut status = PodStatus::of(&pod, Duration::MAX, now);
                if is_gone {
                    status = status.gone();
                }
                let before = shown
                    .remove(&status.uid)
                    .or_else(|| unlisted.remove(&status.uid));
                if before.map_or(is_listed, |before| before != status) {
                    show(&status, now);
                }
                if is_listed {
                    shown.insert(status.uid.clone(), status);
                }
            }
            RawEvent::ListStarted { .. } => unlisted.extend(shown.drain()),
            RawEvent::ListDone => {
                for (_, status) in unlisted.drain() {
                    show(&status.gone(), now);
                }
            }
            RawEvent::Healthy(is_healthy) => {
                if !is_healthy && !has_warned {
                    eprintln!("podhold: warning: cannot watch the pods; will keep trying");
                }
                has_warned = !is_healthy;
            }
        }
    });
    tokio::select! {
        () = watch => {}
        () = is_unread.notified() => {}
    }
}
