//! The status for people to read.

use super::deadline;
use super::report::{Explanation, PodStatus, Reason};
use crate::cli::logs::describe;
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
    let since = match pod.hold.stopped_at {
        Some(stopped_at) if pod.hold.held => Some(stopped_at),
        _ => pod.stuck.as_ref().and_then(|stuck| stuck.since),
    };
    vec![
        pod.namespace.to_string(),
        pod.name.to_string(),
        pod.node.as_deref().unwrap_or("-").into(),
        if pod.deadline_exceeded {
            deadline::REASON
        } else if pod.deleting {
            "Terminating"
        } else {
            pod.phase
        }
        .into(),
        if pod.hold.held { "yes" } else { "no" }.into(),
        consumer_names(if pod.is_waiting() {
            &pod.hold.waiting_for
        } else {
            &[]
        }),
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
    let unexplained = Explanation::default();
    let why = pod.why.as_deref().unwrap_or(&unexplained);
    let deleting = if pod.deleting { ", being deleted" } else { "" };
    let mut rows = vec![
        ("Pod:", format!("{}/{}", pod.namespace, pod.name)),
        ("UID:", pod.uid.clone()),
        ("Node:", pod.node.as_deref().unwrap_or("-").into()),
        ("Phase:", format!("{}{deleting}", pod.phase)),
    ];
    if pod.deadline_exceeded {
        rows.push((
            "Deadline:",
            "exceeded: the pod or its Job was killed by its activeDeadlineSeconds".into(),
        ));
    }
    if let Some(removal) = &why.removal {
        rows.push(("Removal:", reason(removal)));
    }
    if let Some(hold) = &why.hold {
        rows.push(("Hold:", reason(hold)));
    }
    rows.extend(pod.hold.rows(pod.is_waiting(), now));
    for item in pod.logs.iter().flatten() {
        rows.push(("Log:", describe(&item.log, now)));
    }
    if let Some(ttl) = &why.ttl {
        rows.push(("TTL:", reason(ttl)));
    }
    if let Some(stuck) = &pod.stuck {
        rows.push(("Stuck:", format!("{}: {}", stuck.cause, stuck.message)));
    }
    if let Some(pending) = &why.pending {
        rows.push(("Pending:", reason(pending)));
    }
    if let Some(refused) = &pod.refused {
        rows.push(("Refused:", refused.message.clone()));
    }
    for ignored in &why.ignored_annotations {
        rows.push(("Ignored:", ignored.clone()));
    }
    if !why.configuration.is_empty() {
        rows.push(("Configuration:", why.configuration.clone()));
    }
    let cells: Vec<_> = rows
        .into_iter()
        .map(|(title, text)| vec![title.into(), text])
        .collect();
    align(&cells)
}
