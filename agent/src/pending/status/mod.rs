//! Reads from a pod how far its start has come, and the flag that it has.

mod containers;
mod read;
mod scheduling;
mod startup;

pub use read::PendingStatus;
pub use startup::{Scheduling, Startup, StartupProblem, StartupProgress};
