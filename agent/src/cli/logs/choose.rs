//! Picks the logs to print as `kubectl logs` would, and the newest pod where that leaves a choice.

use std::cmp::Reverse;

use super::agents::NodeLog;
use crate::cli::args::LogsArgs;
use crate::cli::console::examples;
use crate::pod::{Container, Pod, Time};
use crate::shipping::ListedLog;

/// So much of a UID tells two pods of one name apart.
const SHORT_UID: usize = 8;

pub struct Choice<'a> {
    pub logs: Vec<&'a NodeLog<'a>>,
    /// For standard error.
    pub notes: Vec<String>,
}

/// `logs` is sorted by pod, container and run, and is not empty. `pod` is the named pod, if that is still there.
pub fn choose<'a>(
    logs: &'a [NodeLog<'a>],
    pod: Option<&Pod>,
    args: &LogsArgs,
) -> Result<Choice<'a>, String> {
    let mut pods: Vec<_> = logs.chunk_by(|a, b| a.log.uid == b.log.uid).collect();
    pods.sort_by_key(|logs| Reverse(start_of(logs)));
    let newest = pods[0];
    let first = &newest[0].log;
    let mut notes = vec![];
    if pods.len() > 1 {
        let others: Vec<_> = pods[1..].iter().map(|logs| name_of(&logs[0].log)).collect();
        notes.push(format!(
            "showing {}, the newest of {} pods. Choose another by its name or with --uid: {}",
            name_of(first),
            pods.len(),
            examples(&others)
        ));
    }
    if args.uid.is_none() && pod.is_some_and(|pod| pod.id.uid != first.uid) {
        notes.push(format!(
            "the pod that is now named {} has no kept log, so this is an earlier one's",
            first.pod
        ));
    }

    let mut containers: Vec<_> = newest
        .chunk_by(|a, b| a.log.container == b.log.container)
        .collect();
    let names: Vec<_> = containers
        .iter()
        .map(|runs| &*runs[0].log.container)
        .collect();
    if !args.all_containers {
        let default = newest
            .iter()
            .find_map(|found| found.log.default_container.as_deref());
        let wanted = args
            .container
            .as_deref()
            .or(default)
            .unwrap_or(&first.container);
        containers.retain(|runs| *runs[0].log.container == *wanted);
        if containers.is_empty() {
            return Err(format!(
                "pod {} has no log of container {wanted}, which may never have started; choose with -c from {}",
                first.pod,
                examples(&names)
            ));
        }
        if args.container.is_none() && names.len() > 1 {
            notes.push(format!(
                "showing container {wanted}, out of {}",
                examples(&names)
            ));
        }
    }

    let statuses = match pod {
        Some(pod) if pod.id.uid == first.uid => &pod.containers[..],
        _ => &[],
    };
    let run_of = |runs: &'a [NodeLog<'a>]| match args.previous {
        true => previous_run(runs, statuses),
        false => runs.last(),
    };
    let logs: Vec<_> = containers.iter().copied().filter_map(run_of).collect();
    if logs.is_empty() {
        return Err(match args.all_containers {
            true => format!("no container of pod {} has a previous run", first.pod),
            false => format!(
                "container {} of pod {} has no previous run",
                containers[0][0].log.container, first.pod
            ),
        });
    }
    Ok(Choice { logs, notes })
}

fn previous_run<'a>(runs: &'a [NodeLog<'a>], statuses: &[Container]) -> Option<&'a NodeLog<'a>> {
    let latest = runs.last()?;
    // While a container waits to restart, the kubelet calls its latest run the previous one.
    let awaits_restart = statuses.iter().any(|status| {
        status.name == latest.log.container
            && status.restarts == latest.log.restart
            && !status.is_running
            && status.id.is_some()
            && status.finished_at.is_none()
    });
    if awaits_restart {
        return Some(latest);
    }
    let restart = latest.log.restart.checked_sub(1)?;
    runs.iter().find(|run| run.log.restart == restart)
}

fn start_of(logs: &[NodeLog]) -> Option<Time> {
    let starts = logs
        .iter()
        .filter_map(|found| found.log.started_at.or(found.log.ended_at));
    starts.min()
}

fn name_of(log: &ListedLog) -> String {
    format!(
        "{}/{} (UID {})",
        log.namespace,
        log.pod,
        &log.uid[..SHORT_UID]
    )
}
