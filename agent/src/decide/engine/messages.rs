//! What goes into the engine and what comes out.

use std::{sync::Arc, time::Duration};

use crate::decide::{
    annotations::Ignored,
    config::Config,
    pod::{Pod, PodRef, Uid},
    request::{Reply, Request, Write},
    state::Consumer,
    text::words,
};

/// Pairs an acknowledgement with its answer.
pub type Ticket = u64;

#[derive(Debug)]
pub enum Input {
    Watch(Source, WatchEvent),
    Config(Arc<Config>),
    Ack { ticket: Ticket, consumer: Consumer, uid: Uid },
    Reply { uid: Uid, reply: Reply },
}

words!(
    /// Which watch an event came from.
    Source {
        /// An agent's: the pods of its node.
        Node = "node",
        /// The sweeper's: held pods that are being deleted, by their metadata alone.
        Held = "held",
    }
);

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
    Answer(Ticket, AckResult),
    Report(PodRef, Report),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AckResult {
    Stored,
    NothingToStore,
    NoSuchPod,
    NotReady,
    CannotStoreNow,
}

/// Something that happened, for logs, metrics and Events.
#[derive(Debug, PartialEq)]
pub enum Report {
    Wrote {
        write: Write,
        since_stop: Option<Duration>,
        /// A dry run held it back.
        pretended: bool,
    },
    Missed,
    AnnotationIgnored(Ignored),
}
