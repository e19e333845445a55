//! The state machine over all pods: inputs and the time go in, actions and the next deadline come out.
//!
//! `state` has the data, `driver` the entry points, and `reconcile` the steps that each pod goes through.

mod callers;
mod consumer_health;
mod consumers;
mod driver;
mod finalizer_conflict;
mod freshness;
mod logs;
mod messages;
mod observations;
mod owners;
mod plan;
mod reconcile;
mod refusals;
mod replies;
mod scheduler;
mod shippers;
mod state;
#[cfg(test)]
mod tests;
mod tracked_pod;
mod trimming;
mod views;
mod waiting;

pub use messages::{AckResult, Action, AnnotationsResult, CallId, Contact, Input, Report, WatchEvent, WatchKind};
pub use state::{Engine, EngineOptions};
pub use views::{HoldItem, HoldsPage, Stats};
