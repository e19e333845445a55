//! Values that the unit tests share.

use std::time::Duration;

use crate::{
    config::schema::Config,
    model::{
        evidence::{EventMeaning, Evidence, PodEvent},
        labels::Labels,
        owner::Owner,
        pending::{Scheduling, Startup, StartupProblem, StartupProgress},
        phase::Phase,
        pod::{Container, Pod, PodRef},
        state::{HoldState, Terms},
        time::Time,
    },
};

pub fn at(second: i64) -> Time {
    Time(second * 1_000_000_000)
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn config(yaml: &str) -> Config {
    Config::parse(yaml).unwrap().0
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
        id: PodRef {
            uid: "u1".into(),
            namespace: "team-a".into(),
            name: "job-1".into(),
            resource_version: 1,
            static_uid: None,
        },
        node: Some("n1".into()),
        owner: Some(Owner::new("batch/v1", "Job")),
        owner_id: 0,
        awaited_owner: None,
        has_fail_deadline: false,
        status_written: None,
        exempt: false,
        labels: Labels::default(),
        overrides: Box::new([]),
        annotations: None,
        phase: Phase::Running,
        deletion: None,
        grace: seconds(30),
        reported_stop: None,
        containers: Box::new([container()]),
        startup: None,
        hold: HoldState::default(),
        flag: None,
        lingering: None,
        refusal: None,
    }
}

pub fn finished(second: i64) -> Pod {
    Pod { phase: Phase::Succeeded, reported_stop: Some(at(second)), ..running() }
}

/// Pending since time zero.
pub fn waiting(problem: StartupProblem) -> Pod {
    Pod {
        phase: Phase::Pending,
        startup: Some(Box::new(Startup {
            since: at(0),
            progress: StartupProgress::default(),
            problem,
            scheduling: Scheduling::Bound { admitted: true },
            container: None,
            has_sandbox: false,
            has_claims: false,
            is_nominated: false,
            needs_devices: false,
        })),
        ..running()
    }
}

pub fn annotated(pod: Pod, overrides: &[(&str, &str)]) -> Pod {
    Pod { overrides: overrides.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(), ..pod }
}

pub fn owned(api_version: &str, kind: &str, pod: Pod) -> Pod {
    Pod { owner: Some(Owner::new(api_version, kind)), ..pod }
}

/// Each Event is a Warning that was stored at second 100, written `Reason` or `Reason@container`.
pub fn evidence(events: &[&str]) -> Evidence {
    Evidence { events: Some(events.iter().filter_map(|text| event(text)).collect()), ..Evidence::default() }
}

fn event(text: &str) -> Option<PodEvent> {
    let (reason, container) = text.split_once('@').map_or((text, None), |(reason, name)| (reason, Some(name.into())));
    let (meaning, message) = (EventMeaning::of(reason, true)?, format!("about {reason}"));
    Some(PodEvent { meaning, reason: reason.into(), message, container, stored: Some(at(100)) })
}
