//! What goes into the engine and what comes out.

use std::{sync::Arc, time::Duration};

use super::request::{Reply, Request, Write};
use super::{refusal::Refusal, snapshot::Snapshot};
use crate::config::{Config, IgnoredAnnotation};
use crate::hold::WaitReasons;
use crate::pod::{Consumer, PodRef, Role, Uid};
use crate::shipping::{LogInput, LogJob, LogOnNode, LogReport};

/// Pairs a call to the hook with its answer.
pub type CallId = u64;

#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "a reply is the most common input"
)]
pub enum Input {
    Watch(WatchKind, WatchEvent),
    Config(Arc<Config>),
    NodeClockIsWrong(bool),
    /// How many Events about flags wait to be sent.
    EventBacklog(usize),
    Ack(CallId, Consumer, Uid),
    Reply(Uid, Reply),
    Logs(LogInput),
    Contact(Contact),
}

/// A request to the hook.
#[derive(Debug)]
pub struct Contact {
    /// `None` if the caller named no known consumer.
    pub consumer: Option<Consumer>,
    pub refusal: Option<Box<str>>,
}

/// Which watch an event came from.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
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
    /// The sweeper's: the agents that are ready.
    Agents,
}

impl WatchKind {
    pub fn all_for(role: Role) -> &'static [Self] {
        match role {
            Role::Agent => &[Self::Node],
            Role::Sweeper { .. } => &[Self::Held, Self::Pending, Self::Unbound, Self::Agents],
        }
    }
}

#[derive(Debug)]
pub enum WatchEvent {
    /// `rewound`: the cluster's resource versions went back, as after a restore of etcd.
    ListStarted {
        rewound: bool,
    },
    Seen(Box<Snapshot>),
    /// The pod was deleted, or is no longer among those that this watch is for.
    Gone(Uid),
    ListDone,
    Healthy(bool),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Must be followed by exactly one [`Input::Reply`].
    Send(PodRef, Request),
    Answer(CallId, AckResult),
    Report(PodRef, Report),
    /// Must be followed by exactly one [`Input::Logs`] with its result.
    Logs(Box<LogJob>),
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

/// Something that happened, for logs, metrics and Events.
#[derive(Debug, PartialEq)]
pub enum Report {
    Wrote {
        write: Write,
        since_stop: Option<Duration>,
        /// For a write that begins a hold or flags a pod: the rule that asks for it.
        rule: Box<str>,
        /// For the sweeper's release. Of several sweepers, only the one whose write is stored tells of them.
        lost_with_node: Box<[LogOnNode]>,
        /// A dry run held the write back.
        dry_run: bool,
    },
    /// A hold has waited for a while. `number` counts such reports on this pod.
    Waiting {
        reasons: WaitReasons,
        number: u8,
    },
    Missed,
    /// Another writer takes the finalizer off as fast as it is put on.
    FinalizerStripped,
    AnnotationIgnored(IgnoredAnnotation),
    /// The API server has refused a change again and again.
    Refused(Refusal),
    Logs(LogReport),
}
