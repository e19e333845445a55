//! The logs that went with their node. No agent is left to tell of them, so the sweeper does.

use std::time::Duration;

use super::account::LossReason;
use super::listed_log::{ListedLog, ListedResult, LogOnNode};
use super::names::PodName;
use crate::pod::{Container, Pod};

/// Takes a pod whose hold has waited `ack_timeout` for a shipper, on a node that has gone.
pub fn lost_logs(pod: &Pod, node: &str, ack_timeout: Duration) -> Vec<LogOnNode> {
    let ended_at = |container: &Container| container.finished_at.or(pod.reported_stop);
    let has_run = |(_, container): &(usize, &Container)| container.id.is_some();
    let containers = pod.containers.iter().enumerate().filter(has_run);
    let ends = containers.clone().map(|(_, container)| ended_at(container));
    let last_end = ends.max().flatten();
    // The agent has had time to account for a log that ended long before the others, as an init container's does.
    let is_recent = |(_, container): &(usize, &Container)| {
        ended_at(container).is_none_or(|end| Some(end + ack_timeout) >= last_end)
    };
    let name = PodName::of(&pod.id);
    let owner = pod.owner_name.as_deref();
    let lost = |(container_index, container): (usize, &Container)| LogOnNode {
        log: ListedLog {
            started_at: container.started_at,
            ended_at: ended_at(container),
            result: ListedResult::Lost,
            lost_because: Some(LossReason::NodeGone),
            held: true,
            container_index,
            ..ListedLog::new(&name, owner, &container.name, container.restarts)
        },
        node: node.into(),
    };
    containers.filter(is_recent).map(lost).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, finished, seconds};

    fn container(name: &str, id: Option<&str>, finished_at: Option<i64>) -> Container {
        Container {
            name: name.into(),
            id: id.map(Into::into),
            previous_id: None,
            restarts: 0,
            is_running: id.is_some() && finished_at.is_none(),
            started_at: None,
            finished_at: finished_at.map(at),
        }
    }

    #[test]
    fn only_the_logs_that_ended_with_the_pod_are_lost() {
        let pod = Pod {
            containers: [
                container("init", Some("1"), Some(100)),
                container("main", Some("2"), Some(950)),
                container("sidecar", Some("3"), None),
                container("never-started", None, None),
            ]
            .into(),
            ..finished(1000)
        };
        let lost = lost_logs(&pod, "n1", seconds(90));
        let names: Vec<_> = lost.iter().map(|lost| &*lost.log.container).collect();
        assert_eq!(names, ["main", "sidecar"]);
    }
}
