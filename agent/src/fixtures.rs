//! Values that the unit tests share.

use std::time::Duration;

use crate::engine::{Failed, Reply, Request, Snapshot};
use crate::pending::{
    EventMeaning, Evidence, PendingStatus, PodEvent, Scheduling, Startup, StartupProblem,
    StartupProgress,
};
use crate::pod::{Container, Labels, Owner, Phase, Pod, PodRef, Time};
use crate::{config::Config, hold::Terms, kube::Failure};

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
    Terms {
        wait_for,
        delay: seconds(delay),
        ack_timeout: seconds(ack_timeout),
        keep_logs: true,
        ..Terms::default()
    }
}

pub fn container() -> Container {
    Container {
        name: "main".into(),
        id: Some("aaaaaaaaaaaa00".into()),
        previous_id: None,
        restarts: 0,
        is_running: false,
        started_at: None,
        finished_at: None,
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
        owner_name: Some("Job/job".into()),
        owner_id: 0,
        host_access: None,
        default_container: 0,
        has_storage_limit: false,
        awaited_owner: None,
        status_written: None,
        exempt: false,
        labels: Labels::default(),
        overrides: Box::new([]),
        phase: Phase::Running,
        deletion: None,
        grace: seconds(30),
        reported_stop: None,
        containers: Box::new([container()]),
    }
}

pub fn finished(second: i64) -> Pod {
    Pod {
        phase: Phase::Succeeded,
        reported_stop: Some(at(second)),
        ..running()
    }
}

impl From<Pod> for Snapshot {
    fn from(pod: Pod) -> Self {
        let (details, hold, lingering, pending, refusal) = Default::default();
        Self {
            pod,
            details,
            hold,
            lingering,
            pending,
            refusal,
        }
    }
}

/// Pending since time zero.
pub fn waiting(problem: StartupProblem) -> Snapshot {
    let startup = Startup {
        since: at(0),
        progress: StartupProgress::default(),
        problem,
        scheduling: Scheduling::Bound { admitted: true },
        container: None,
        has_sandbox: false,
        has_claims: false,
        is_nominated: false,
        needs_devices: false,
    };
    let pending = PendingStatus {
        startup: Some(Box::new(startup)),
        ..PendingStatus::default()
    };
    Snapshot {
        pending,
        ..Pod {
            phase: Phase::Pending,
            ..running()
        }
        .into()
    }
}

pub fn edited(pod: impl Into<Snapshot>, edit: impl FnOnce(&mut Snapshot)) -> Snapshot {
    let mut pod = pod.into();
    edit(&mut pod);
    pod
}

pub fn annotated(pod: impl Into<Snapshot>, overrides: &[(&str, &str)]) -> Snapshot {
    edited(pod, |pod| {
        pod.overrides = overrides
            .iter()
            .map(|(key, value)| ((*key).into(), (*value).into()))
            .collect()
    })
}

pub fn owned(api_version: &str, kind: &str, pod: impl Into<Snapshot>) -> Snapshot {
    edited(pod, |pod| pod.owner = Some(Owner::new(api_version, kind)))
}

/// The reply to a request that has failed.
pub fn failed_reply(request: Request, failure: Failure) -> Reply {
    let failed = Failed {
        failure,
        message: String::new(),
    };
    match request {
        Request::Write(write) => Reply::Write(write, Err(failed)),
        Request::ReadPod => Reply::Pod(Err(failed)),
        Request::ReadEvidence(lookup) => Reply::Evidence(lookup, Err(failed)),
        Request::ReadOwner(owner) => Reply::Owner(owner, Err(failed)),
        Request::ReadNode(_) => Reply::Node(Err(failed)),
        Request::ReadLostLogs(_) => Reply::LostLogs(Err(failed)),
    }
}

/// Each Event is a Warning that was stored at second 100, written `Reason` or `Reason@container`.
pub fn evidence(events: &[&str]) -> Evidence {
    Evidence {
        events: Some(events.iter().filter_map(|text| event(text)).collect()),
        ..Evidence::default()
    }
}

fn event(text: &str) -> Option<PodEvent> {
    let (reason, container) = text
        .split_once('@')
        .map_or((text, None), |(reason, name)| (reason, Some(name.into())));
    let meaning = EventMeaning::of(reason, true)?;
    let message = format!("about {reason}");
    Some(PodEvent {
        meaning,
        reason: reason.into(),
        message,
        container,
        stored: Some(at(100)),
    })
}
