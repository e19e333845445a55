//! The status for people to read.

use super::report::{PodStatus, Reason};
use crate::{
    cli::console::{align, countdown, whole_seconds},
    model::{duration, missing_ack, state::Consumer, text::sanitize, time::Time},
};

pub fn header() -> Vec<String> {
    ["NAMESPACE", "NAME", "NODE", "PHASE", "HELD", "WAITING FOR", "ENDS BY", "FOR", "STUCK"].map(String::from).into()
}

pub fn row(pod: &PodStatus, now: Time) -> Vec<String> {
    let since = pod.stopped_at.filter(|_| pod.held).or(pod.stuck.as_ref().and_then(|stuck| stuck.since));
    vec![
        pod.namespace.to_string(),
        pod.name.to_string(),
        pod.node.as_deref().unwrap_or("-").into(),
        if pod.deleting { "Terminating" } else { pod.phase }.into(),
        if pod.held { "yes" } else { "no" }.into(),
        names(&pod.waiting_for),
        pod.deadline.map_or("-".into(), |deadline| countdown(deadline, now)),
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
    align(&[header()].into_iter().chain(pods.iter().map(|pod| row(pod, now))).collect::<Vec<_>>())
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
        ("Phase:", format!("{}{}", pod.phase, if pod.deleting { ", being deleted" } else { "" })),
    ];
    rows.extend(why.and_then(|why| Some(("Hold:", reason(why.hold.as_ref()?)))));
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
    rows.extend(pod.stopped_at.map(|stopped| ("Stopped:", format!("{stopped} ({})", countdown(stopped, now)))));
    rows.extend(pod.deadline.map(|deadline| ("Ends by:", format!("{deadline} ({})", countdown(deadline, now)))));
    rows.extend(why.and_then(|why| Some(("TTL:", reason(why.ttl.as_ref()?)))));
    rows.extend(pod.stuck.as_ref().map(|stuck| ("Stuck:", format!("{}: {}", stuck.cause, stuck.message))));
    rows.extend(why.and_then(|why| Some(("Pending:", reason(why.pending.as_ref()?)))));
    rows.extend(pod.refused.as_ref().map(|refused| ("Refused:", refused.message.clone())));
    rows.extend(why.iter().flat_map(|why| &why.ignored_annotations).map(|ignored| ("Ignored:", ignored.clone())));
    rows.extend(why.map(|why| ("Configuration:", why.configuration.clone())));
    align(&rows.into_iter().map(|(title, text)| vec![title.into(), text]).collect::<Vec<_>>())
}

fn names(consumers: &[Consumer]) -> String {
    if consumers.is_empty() { "-".into() } else { sanitize(&consumers.join(","), 2048) }
}
