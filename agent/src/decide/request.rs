//! What the decisions ask of the API server, and what comes back.

use std::time::Duration;

use super::{
    pending::{Diagnosis, Flag},
    pod::Pod,
    state::HoldChange,
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Request {
    Write(Write),
    ReadEvents,
    ReadPod,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Write {
    Hold(HoldChange),
    Flag {
        diagnosis: Diagnosis,
        /// The pod had no flag, so this one is news.
        first: bool,
    },
    Unflag,
}

impl Write {
    /// Whether it must be refused if the pod has changed since it was seen. Every write is bound to the UID.
    pub fn is_guarded(&self) -> bool {
        matches!(self, Self::Hold(change) if change.guarded)
    }

    pub fn apply(&self, pod: &mut Pod) {
        match self {
            Self::Hold(change) => change.apply(&mut pod.hold),
            Self::Flag { diagnosis, .. } => {
                pod.flag = Some(Box::new(Flag { label: Some(diagnosis.cause), condition: Some(diagnosis.clone()) }));
            }
            Self::Unflag => pod.flag = None,
        }
    }

    pub fn shows_on(&self, pod: &Pod) -> bool {
        let mut written = pod.clone();
        self.apply(&mut written);
        written == *pod
    }

    /// Whether it could be the reason that the pod is gone.
    pub fn can_remove(&self) -> bool {
        matches!(self, Self::Hold(change) if change.finalizer == Some(false))
    }
}

#[derive(Debug)]
pub enum Reply {
    /// With the pod as the API server now has it, where it said.
    Done(Option<Box<Pod>>),
    Diagnosed(Diagnosis),
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The pod with this UID no longer exists.
    Gone,
    /// Its deletion has begun, so the finalizer can't be added.
    TooLate,
    /// It changed under a guarded write.
    Conflict,
    /// The API server is away or asks for a pause. A write may have been stored all the same.
    Unavailable { retry_after: Option<Duration> },
    /// Any other error; it may concern this pod alone.
    Refused,
}
