//! A model pod with one container, which runs once.

use std::time::Duration;

use crate::fixtures::{container, running};
use crate::pod::{Container, LOG_SHIPPERS, Pod, Time};
use crate::shipping::LogTerms;
use crate::shipping::account::{LogResult, Loss};
use crate::shipping::job::FileId;

pub const ACK_TIMEOUT: Duration = Duration::from_secs(120);

/// How a rule treats the pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Hold,
    LogsOnly,
    Skip,
}

#[derive(Clone, Copy)]
pub struct JobSpec {
    pub namespace: &'static str,
    pub container: &'static str,
    pub rule: Rule,
    pub has_storage_limit: bool,
    /// No TTL deletes it.
    pub lingers: bool,
}

pub const JOB: JobSpec = JobSpec {
    namespace: "team-a",
    container: "main",
    rule: Rule::Hold,
    has_storage_limit: false,
    lingers: false,
};

pub struct Job {
    pub spec: JobSpec,
    pub pod: Pod,
    pub current: FileId,
    pub rotations: u32,
    pub lines: Vec<u64>,
    pub ended_at: Option<Time>,
    pub acked_at: Option<Time>,
    pub gone_at: Option<Time>,
    pub is_held: bool,
    pub has_logs: bool,
    pub results: Vec<LogResult>,
    pub losses: Vec<Loss>,
    pub offers: u32,
    pub doubts: u32,
    /// The lines that had not arrived when it was first counted.
    pub missing_when_counted: usize,
}

impl Job {
    pub fn new(number: usize, spec: JobSpec) -> Self {
        let mut pod = running();
        pod.id.namespace = spec.namespace.into();
        pod.id.uid = format!("{number:036x}").into();
        pod.id.name = format!("job-{number}").into();
        pod.has_storage_limit = spec.has_storage_limit;
        let id = Some(format!("{number:a>64}").into());
        pod.containers = Box::new([Container {
            name: spec.container.into(),
            id,
            is_running: true,
            ..container()
        }]);
        Self {
            spec,
            pod,
            current: FileId::default(),
            rotations: 0,
            lines: vec![],
            ended_at: None,
            acked_at: None,
            gone_at: None,
            is_held: spec.rule == Rule::Hold,
            has_logs: true,
            results: vec![],
            losses: vec![],
            offers: 0,
            doubts: 0,
            missing_when_counted: 0,
        }
    }

    pub fn folder(&self) -> String {
        let id = &self.pod.id;
        format!(
            "pods/{}_{}_{}/{}/",
            id.namespace, id.name, id.uid, self.spec.container
        )
    }

    pub fn link(&self) -> String {
        let container_id = self.pod.containers[0].id.as_ref().unwrap();
        format!(
            "containers/{}_{}_{}-{container_id}.log",
            self.pod.id.name, self.spec.namespace, self.spec.container
        )
    }

    pub fn terms(&self) -> Option<LogTerms> {
        let is_waiting = self.is_held && self.acked_at.is_none();
        let terms = LogTerms {
            wait_for: if self.spec.rule == Rule::Hold {
                vec![LOG_SHIPPERS.into()]
            } else {
                vec![]
            },
            missing: if is_waiting {
                vec![LOG_SHIPPERS.into()]
            } else {
                vec![]
            },
            keep_logs: true,
            ack_timeout: ACK_TIMEOUT,
            deadline: self.ended_at.map(|time| time + ACK_TIMEOUT),
            has_finalizer: self.is_held,
        };
        (self.spec.rule != Rule::Skip).then_some(terms)
    }

    /// Returns how long after its end the hold was acknowledged.
    pub fn held_for(&self) -> Option<Duration> {
        Some(self.acked_at?.since(self.ended_at?))
    }
}
