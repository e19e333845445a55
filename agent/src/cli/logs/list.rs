//! `podhold logs --list`, and the words for one log.

use std::time::Duration;

use serde::Serialize;

use super::agents::NodeLog;
use super::find::Found;
use crate::cli::args::OutputFormat;
use crate::cli::console::{CommandResult, Problems, align, print, print_json};
use crate::pod::Time;
use crate::shipping::{ListedLog, LogFilter, LogOnNode, LossReason};

const HEADER: [&str; 10] = [
    "NAMESPACE",
    "POD",
    "CONTAINER",
    "RESTART",
    "OWNER",
    "NODE",
    "ENDED",
    "SIZE",
    "RESULT",
    "KEPT FOR",
];

impl From<NodeLog<'_>> for LogOnNode {
    fn from(NodeLog { agent, log }: NodeLog) -> Self {
        Self {
            log,
            node: agent.place().into(),
        }
    }
}

pub fn run(
    found: Found,
    on_gone_nodes: Vec<LogOnNode>,
    filter: &LogFilter,
    output: OutputFormat,
    now: Time,
) -> CommandResult {
    let mut items: Vec<_> = found.logs.into_iter().map(LogOnNode::from).collect();
    items.extend(on_gone_nodes);
    match (output, &filter.namespace) {
        (OutputFormat::Json, _) => {
            #[derive(Serialize)]
            struct List<'a> {
                items: &'a [LogOnNode],
                problems: &'a [String],
            }
            print_json(&List {
                items: &items,
                problems: &found.problems,
            })
        }
        _ if !items.is_empty() => {
            let mut rows = vec![HEADER.map(String::from).into()];
            rows.extend(items.iter().map(|item| row(item, now)));
            print(&align(&rows));
        }
        _ if !found.problems.is_empty() => {}
        (_, Some(namespace)) => print(&format!(
            "No such logs in namespace {namespace}; -A looks in all."
        )),
        (_, None) => print("No such logs."),
    }
    Problems::or_ok(found.problems)
}

fn row(LogOnNode { log, node }: &LogOnNode, now: Time) -> Vec<String> {
    let kept_for = match log.kept_until {
        _ if !log.kept => "gone".into(),
        Some(until) => short_span(until.since(now)),
        None => "-".into(),
    };
    vec![
        log.namespace.to_string(),
        log.pod.to_string(),
        log.container.to_string(),
        log.restart.to_string(),
        log.owner.as_deref().unwrap_or("-").into(),
        node.to_string(),
        log.ended_at
            .map_or("-".into(), |at| short_span(now.since(at))),
        log.bytes.map_or("-".into(), short_size),
        log.result.into_str().into(),
        kept_for,
    ]
}

/// In one unit, as kubectl gives an age.
fn short_span(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn short_size(bytes: u64) -> String {
    for (unit, size) in [("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)] {
        if bytes >= 10 * size {
            return format!("{}{unit}", bytes / size);
        }
    }
    bytes.to_string()
}

pub fn name_of(log: &ListedLog) -> String {
    format!(
        "the log of container {} in pod {}/{}",
        log.container, log.namespace, log.pod
    )
}

fn fate(log: &ListedLog) -> &'static str {
    match log.removed_because.or(log.lost_because) {
        Some(LossReason::KeepLogsFor) => "has expired, after limits.keepLogsFor",
        Some(LossReason::MaxKeptBytes) => {
            "was given up, as the node's kept logs reached limits.maxKeptBytes"
        }
        Some(LossReason::MaxKeptFiles) => "was given up, as the node had too many kept logs",
        Some(LossReason::DiskPressure) => "was given up, as the node's disk was nearly full",
        Some(LossReason::KeepLogsOff) => "was not kept, as its rule has keepLogs: false",
        Some(LossReason::Missing) => "was removed before an agent could keep it",
        Some(LossReason::NodeGone) => "went with its node",
        Some(LossReason::CannotKeep | LossReason::PassedOver) | None => {
            "could not be kept; the agent's log says why"
        }
    }
}

pub fn why_not_kept(log: &ListedLog) -> String {
    format!("{} {}", name_of(log), fate(log))
}

/// Describes the log for `podhold status`.
pub fn describe(log: &ListedLog, now: Time) -> String {
    let result = log.result.into_str();
    let text = match log.restart {
        0 => format!("{}: {result}", log.container),
        restart => format!("{}, restart {restart}: {result}", log.container),
    };
    match log.kept_until {
        _ if !log.kept => format!("{text}; it {}", fate(log)),
        Some(until) => format!("{text}; kept for {} more", short_span(until.since(now))),
        None => text,
    }
}
