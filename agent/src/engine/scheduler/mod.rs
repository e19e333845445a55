//! Decides which pod's request goes next, and when to hold back.
//!
//! # Flow
//!
//! `priority` gives a request its queue, and in each `fair_queue` the namespaces take turns. `queues` lets the next
//! one go once its pool has room and no limit stands in its way: `pod_backoff` for one pod, `breaker` for trouble
//! with the API server, and `removal_limit` for fails and deletes.
//!
//! # Guarantees
//!
//! Each pool has its own requests in flight, so no kind of request can hold up another. A `Retry-After` pauses all.
//!
//! # Caveats
//!
//! A queue holds UIDs and not requests. A pod whose request has changed is skipped when its turn comes.

mod breaker;
mod fair_queue;
mod pod_backoff;
mod priority;
mod queues;
mod removal_limit;

pub use pod_backoff::PodBackoff;
pub use priority::{Priority, QueueId};
pub use queues::Scheduler;
