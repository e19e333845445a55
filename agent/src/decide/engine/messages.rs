//! What goes into the engine and what comes out.

use std::{sync::Arc, time::Duration};

use crate::decide::{
    annotations::Ignored,
    config::Config,
    drain::{Progress, RunLog},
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
    Ack {
        ticket: Ticket,
        consumer: Consumer,
        uid: Uid,
    },
    Reply {
        uid: Uid,
        reply: Reply,
    },
    /// What a shipper's batch showed of each container of each pod.
    Records {
        consumer: Consumer,
        seen: Vec<(Uid, Box<str>, Progress)>,
    },
    Logs {
        uid: Uid,
        found: Vec<RunLog>,
    },
}

words!(
    /// Which watch an event came from.
    Source {
        /// An agent's: the pods of its node.
        Node = "node",
        /// The sweeper's: held pods that are being deleted, by their metadata alone.
        Held = "held",
        /// The sweeper's: every Pending pod.
        Pending = "pending",
        /// The sweeper's: pods that ended with no node.
        Unbound = "unbound",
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
    /// To be done in order.
    Logs(LogJob),
}

#[derive(Debug, PartialEq)]
pub enum LogJob {
    /// Must be followed by exactly one [`Input::Logs`].
    Look(Box<LogLook>),
    Forget {
        uid: Uid,
        unlink: bool,
    },
    KeepOnly(Vec<Uid>),
}

#[derive(Debug, PartialEq)]
pub struct LogLook {
    pub pod: PodRef,
    /// Each with its restart count.
    pub containers: Vec<(Box<str>, u32)>,
    pub read_tails: bool,
    /// Keep the files open, so that their tails can be read after the kubelet has removed them.
    pub hold_open: bool,
    /// Link the files, within this cap for the whole node.
    pub keep_bytes: Option<u64>,
    pub runs: Vec<RunPlan>,
}

#[derive(Debug, PartialEq)]
pub struct RunPlan {
    pub container: Box<str>,
    pub restart: u32,
    /// Every shipper has shown a sign of reading it.
    pub is_read: bool,
    /// Offer the kept file again, under the name that has this container ID.
    pub offer_as: Option<Box<str>>,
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
