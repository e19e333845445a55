//! Joins the features into one state machine over all pods: inputs and the time go in, actions and the next deadline
//! come out. Only `runner` does I/O.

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
pub use runner::{EngineHandle, EventLoop, RequestRunner, read_pod, start_log_worker, watch_pods};
pub use snapshot::{Details, Snapshot};
pub use state::{Engine, EngineOptions};
pub use views::{HoldItem, HoldsPage};
