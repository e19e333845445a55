//! Joins the features into one state machine over all pods. Inputs and the time go in, and actions and the next
//! deadline come out.
//!
//! # Flow
//!
//! 1. `runner` hands each watch event, acknowledgement and reply to [`Engine`], as an [`Input`].
//! 2. `store` updates the engine's copy of the pod, which is in `tracked_pod`.
//! 3. `reconcile` has `plan` ask each feature, and gets at most one request for the pod, and a time to look again.
//! 4. The request waits in `scheduler`. At the head of its queue the pod is planned once more, and then it is sent.
//! 5. `replies` takes the answer, and `acks` answers the consumers that waited for it. Then step 3 follows again.
//!
//! # Guarantees
//!
//! - Each pod has one request in flight, and that was decided on the newest copy.
//! - A consumer gets its 200 only once the API server has taken the write, or there is nothing to store.
//! - Only `runner` does I/O or reads a clock. The simulation runs all the rest.
//!
//! # Caveats
//!
//! The sweeper watches most pods by their metadata alone, so its copy can be stale. `freshness` keeps track of that.

mod acks;
mod agents;
mod consumer_health;
mod dry_run;
mod freshness;
mod logs;
mod messages;
mod outlook;
mod plan;
mod reconcile;
mod refusal;
mod refusal_streak;
mod replies;
mod request;
mod runner;
mod scheduler;
#[cfg(test)]
mod simulation;
mod snapshot;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod tracked_pod;
mod trimming;
mod views;

pub use messages::{AckResult, Contact, Input, WatchKind};
pub use outlook::Outlook;
pub use refusal::{Attempt, Refusal};
#[cfg(test)]
pub use request::{Failed, Reply, Request};
pub use runner::{
    EngineHandle, EventLoop, RequestRunner, keep_node, read_pod, start_log_worker, watch_pods,
};
pub use snapshot::{Details, Snapshot};
pub use state::{Engine, EngineOptions};
pub use views::{HoldItem, HoldsPage};
