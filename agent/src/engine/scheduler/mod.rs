//! Decides which pod's request goes next, and when to hold back.

mod breaker;
mod fair_queue;
mod pod_backoff;
mod priority;
mod queues;
mod removal_limit;

pub use pod_backoff::PodBackoff;
pub use priority::{Priority, QueueId};
pub use queues::Scheduler;
