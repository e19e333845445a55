//! What goes into the engine and what comes out.

use std::{sync::Arc, time::Duration};

use crate::{
    config::{annotations::IgnoredAnnotation, schema::Config},
    decide::drain::ShipperProgress,
    model::{
        checkpoint::CheckpointRead,
        labels::Labels,
        log::{LogJob, RunLog},
        pod::{Pod, PodRef, Uid},
        refusal::Refusal,
        request::{Reply, Request, Write},
        role::Role,
        state::Consumer,
        time::NodeClock,
    },
};

/// Pairs a call to the hook with its answer.
pub type CallId = u64;

#[derive(Debug)]
pub enum Input {
    Watch(WatchKind, WatchEvent),
    Config(Arc<Config>),
    NodeClock(NodeClock),
    /// How many Events about flags wait to be sent.
    EventBacklog(usize),
    Ack {
        call: CallId,
        consumer: Consumer,
        uid: Uid,
    },
    /// Asks for annotations that a `HoldItem` lacked.
    FetchAnnotations {
        call: CallId,
        uid: Uid,
    },
    Reply {
        uid: Uid,
        reply: Reply,
    },
    /// What a shipper's batch showed of each container of each pod.
    Records {
        consumer: Consumer,
        seen: Vec<(Uid, Box<str>, ShipperProgress)>,
    },
    LogsScanned {
        uid: Uid,
        found: Vec<RunLog>,
    },
    /// It leaves out a checkpoint that has failed only once or twice, as one does while it is rewritten.
    CheckpointsRead {
        reads: Vec<CheckpointRead>,
        took: Duration,
    },
    Contact(Contact),
}

/// A request to the hook.
#[derive(Debug)]
pub struct Contact {
    /// `None` if it named no known consumer.
    pub consumer: Option<Consumer>,
    pub refusal: Option<Box<str>>,
}

/// Which watch an event came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum WatchKind {
    /// An agent's: the pods of its node.
    Node,
    /// The sweeper's: held pods that are being deleted, by their metadata alone.
    Held,
    /// The sweeper's: every Pending pod.
    Pending,
    /// The sweeper's: pods that ended with no node.
    Unbound,
}

impl WatchKind {
    pub fn all_for(role: Role) -> &'static [Self] {
        match role {
            Role::Agent => &[Self::Node],
            Role::Sweeper { .. } => &[Self::Held, Self::Pending, Self::Unbound],
        }
    }
}

#[derive(Debug)]
pub enum WatchEvent {
    /// `rewound`: the cluster's resource versions went back, as after a restore of etcd.
    ListStarted {
        rewound: bool,
    },
    Seen(Box<Pod>),
    /// It was deleted, or is no longer among those that this watch is for.
    Gone(Uid),
    ListDone,
    Healthy(bool),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Must be followed by exactly one [`Input::Reply`].
    Send(PodRef, Request),
    Answer(CallId, AckResult),
    AnswerAnnotations(CallId, AnnotationsResult),
    Report(PodRef, Report),
    /// To be done in order.
    Logs(LogJob),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AckResult {
    Stored,
    NothingToStore,
    /// The pod was here, and is gone.
    NoSuchPod,
    /// The watch has not shown such a pod, but a watch can be behind.
    NotSeen,
    NotReady,
    CannotStoreNow,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AnnotationsResult {
    /// With the labels, of which the engine may have kept only some.
    Found(Box<str>, Labels),
    Gone,
    Unavailable,
}

/// Something that happened, for logs, metrics and Events.
#[derive(Debug, PartialEq)]
pub enum Report {
    Wrote {
        write: Write,
        since_stop: Option<Duration>,
        /// A dry run held it back.
        dry_run: bool,
    },
    Missed,
    /// Another writer takes the finalizer off as fast as it is put on.
    FinalizerStripped,
    AnnotationIgnored(IgnoredAnnotation),
    /// Again and again.
    Refused(Refusal),
}
