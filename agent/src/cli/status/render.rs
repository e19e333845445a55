//! The status for people to read.

use std::time::Duration;

use super::report::PodStatus;
use crate::model::{duration, missing_ack, state::Consumer, text::sanitize, time::Time};

pub fn table(pods: &[PodStatus], now: Time) -> String {
    let header =
        ["NAMESPACE", "NAME", "NODE", "PHASE", "HELD", "WAITING FOR", "ENDS BY", "STUCK"].map(String::from).to_vec();
    let row = |pod: &PodStatus| {
        vec![
            pod.namespace.to_string(),
            pod.name.to_string(),
            pod.node.as_deref().unwrap_or("-").into(),
            if pod.deleting { "Terminating" } else { pod.phase }.into(),
            if pod.held { "yes" } else { "no" }.into(),
            names(&pod.waiting_for),
            pod.deadline.map_or("-".into(), |deadline| countdown(deadline, now)),
            pod.stuck.as_ref().map_or("-", |stuck| stuck.cause).into(),
        ]
    };
    align(std::iter::once(header).chain(pods.iter().map(row)).collect())
}

pub fn explain(pod: &PodStatus, now: Time) -> String {
    let mut rows = vec![
        ("Pod:", format!("{}/{}", pod.namespace, pod.name)),
        ("UID:", pod.uid.clone()),
        ("Node:", pod.node.as_deref().unwrap_or("-").into()),
        ("Phase:", format!("{}{}", pod.phase, if pod.deleting { ", being deleted" } else { "" })),
        ("Hold:", hold(pod, now)),
    ];
    if let Some(terms) = &pod.terms {
        let mut text = format!("delay {}", duration::format(terms.delay));
        if !terms.wait_for.is_empty() {
            text += &format!("; wait up to {} for {}", duration::format(terms.ack_timeout), names(&terms.wait_for));
        }
        rows.push(("Terms:", text));
    }
    for (title, consumers) in
        [("Acknowledged:", &pod.acked), ("Waiting for:", &pod.waiting_for), ("Ended without:", &pod.missing)]
    {
        rows.extend((!consumers.is_empty()).then(|| (title, names(consumers))));
    }
    let causes = missing_ack::explain(&pod.problems, &pod.undrained);
    rows.extend(causes.iter().map(|cause| ("Because:", sanitize(cause, 600))));
    rows.extend(pod.stopped_at.map(|stopped| ("Stopped:", stopped.to_string())));
    rows.extend(pod.deadline.map(|deadline| ("Ends by:", format!("{deadline} ({})", countdown(deadline, now)))));
    rows.extend(pod.stuck.as_ref().map(|stuck| ("Stuck:", format!("{}: {}", stuck.cause, stuck.message))));
    align(rows.into_iter().map(|(title, text)| vec![title.into(), text]).collect())
}

fn hold(pod: &PodStatus, now: Time) -> String {
    match (pod.held, pod.outcome) {
        (false, Some(outcome)) => return format!("ended ({outcome})"),
        (false, None) => {
            "none: no rule or annotation selects the pod, its deadline had passed, or no agent has seen it"
        }
        (true, _) if pod.terms.is_none() => "the finalizer is on, with no terms that this version can read",
        (true, _) if pod.deadline.is_some_and(|deadline| deadline < now) => {
            "overdue: check the agent on this node, or run podhold release"
        }
        (true, _) if pod.stopped_at.is_none() => "held; its clock starts when the pod stops",
        (true, _) if pod.waiting_for.is_empty() => "held until its delay has passed",
        (true, _) => "held until every consumer has acknowledged",
    }
    .into()
}

fn names(consumers: &[Consumer]) -> String {
    if consumers.is_empty() { "-".into() } else { sanitize(&consumers.join(","), 2048) }
}

fn countdown(deadline: Time, now: Time) -> String {
    let whole = |span: Duration| duration::format(Duration::from_secs(span.as_secs()));
    if deadline < now {
        format!("{} ago", whole(now.since(deadline)))
    } else {
        format!("in {}", whole(deadline.since(now)))
    }
}

fn align(rows: Vec<Vec<String>>) -> String {
    let columns = rows.first().map_or(0, Vec::len);
    let widths: Vec<_> =
        (0..columns).map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0) + 2).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
