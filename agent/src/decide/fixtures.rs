//! Values that the unit tests share.

use std::time::Duration;

use super::{
    config::Config,
    labels::Labels,
    pending::{Binding, Problem, Startup},
    pod::{Container, Phase, Pod, PodRef},
    state::{HoldState, Terms},
    time::Time,
};

pub fn at(second: i64) -> Time {
    Time(second * 1_000_000_000)
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn config(yaml: &str) -> Config {
    Config::parse(yaml).unwrap()
}

pub fn terms(wait_for: &[&str], delay: u64, ack_timeout: u64) -> Terms {
    let wait_for = wait_for.iter().map(|name| (*name).into()).collect();
    Terms { wait_for, delay: seconds(delay), ack_timeout: seconds(ack_timeout), ..Terms::default() }
}

pub fn container() -> Container {
    Container {
        name: "main".into(),
        id: Some("aaaaaaaaaaaa00".into()),
        previous_id: None,
        restarts: 0,
        is_running: false,
    }
}

pub fn running() -> Pod {
    Pod {
        id: PodRef { uid: "u1".into(), namespace: "team-a".into(), name: "job-1".into(), version: 1 },
        node: Some("n1".into()),
        owner_kind: Some("Job".into()),
        exempt: false,
        labels: Labels::default(),
        wishes: Box::new([]),
        annotations: None,
        phase: Phase::Running,
        deletion: None,
        grace: seconds(30),
        shown_stop: None,
        containers: Box::new([container()]),
        startup: None,
        hold: HoldState::default(),
        flag: None,
    }
}

pub fn finished(second: i64) -> Pod {
    Pod { phase: Phase::Succeeded, shown_stop: Some(at(second)), ..running() }
}

/// Pending since time zero.
pub fn waiting(problem: Problem) -> Pod {
    Pod {
        phase: Phase::Pending,
        startup: Some(Box::new(Startup {
            since: at(0),
            problem,
            binding: Binding::Bound { admitted: true, doomed: false },
        })),
        ..running()
    }
}

pub fn wishing(pod: Pod, wishes: &[(&str, &str)]) -> Pod {
    Pod { wishes: wishes.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(), ..pod }
}
