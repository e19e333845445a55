//! The status for people to read.

use super::report::{PodStatus, Reason};
use crate::pod::{Time, countdown, whole_seconds};
use crate::{cli::console::align, hold::consumer_names};

pub fn header() -> Vec<String> {
    [
        "NAMESPACE",
        "NAME",
        "NODE",
        "PHASE",
        "HELD",
        "WAITING FOR",
        "ENDS BY",
        "FOR",
        "STUCK",
    ]
    .map(String::from)
    .into()
}

pub fn row(pod: &PodStatus, now: Time) -> Vec<String> {
    let since = pod
        .hold
        .stopped_at
        .filter(|_| pod.hold.held)
        .or(pod.stuck.as_ref().and_then(|stuck| stuck.since));
    vec![
        pod.namespace.to_string(),
        pod.name.to_string(),
        pod.node.as_deref().unwrap_or("-").into(),
        if pod.deleting {
            "Terminating"
        } else {
            pod.phase
        }
        .into(),
        if pod.hold.held { "yes" } else { "no" }.into(),
        consumer_names(&pod.hold.waiting_for),
        pod.hold
            .deadline
            .map_or("-".into(), |deadline| countdown(deadline, now)),
        since.map_or("-".into(), |since| whole_seconds(now.since(since))),
        match (&pod.stuck, &pod.refused) {
            (None, None) => "-".into(),
            (Some(stuck), None) => stuck.cause.into(),
            (None, Some(refused)) => format!("{}Refused", refused.action),
            (Some(stuck), Some(refused)) => format!("{},{}Refused", stuck.cause, refused.action),
        },
    ]
}

pub fn table(pods: &[PodStatus], now: Time) -> String {
    align(
        &[header()]
            .into_iter()
            .chain(pods.iter().map(|pod| row(pod, now)))
            .collect::<Vec<_>>(),
    )
}

pub fn explain(pod: &PodStatus, now: Time) -> String {
    let reason = |reason: &Reason| match &reason.source {
        Some(source) => format!("{} [{source}]", reason.message),
        None => reason.message.clone(),
    };
    let why = pod.why.as_deref();
    let mut rows = vec![
        ("Pod:", format!("{}/{}", pod.namespace, pod.name)),
        ("UID:", pod.uid.clone()),
        ("Node:", pod.node.as_deref().unwrap_or("-").into()),
        (
            "Phase:",
            format!(
                "{}{}",
                pod.phase,
                if pod.deleting { ", being deleted" } else { "" }
            ),
        ),
    ];
    rows.extend(why.and_then(|why| Some(("Removal:", reason(why.removal.as_ref()?)))));
    rows.extend(why.and_then(|why| Some(("Hold:", reason(why.hold.as_ref()?)))));
    rows.extend(pod.hold.rows(now));
    rows.extend(why.and_then(|why| Some(("TTL:", reason(why.ttl.as_ref()?)))));
    rows.extend(
        pod.stuck
            .as_ref()
            .map(|stuck| ("Stuck:", format!("{}: {}", stuck.cause, stuck.message))),
    );
    rows.extend(why.and_then(|why| Some(("Pending:", reason(why.pending.as_ref()?)))));
    rows.extend(
        pod.refused
            .as_ref()
            .map(|refused| ("Refused:", refused.message.clone())),
    );
    rows.extend(
        why.iter()
            .flat_map(|why| &why.ignored_annotations)
            .map(|ignored| ("Ignored:", ignored.clone())),
    );
    rows.extend(why.map(|why| ("Configuration:", why.configuration.clone())));
    align(
        &rows
            .into_iter()
            .map(|(title, text)| vec![title.into(), text])
            .collect::<Vec<_>>(),
    )
}
