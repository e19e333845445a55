//! Follows the logs of held pods: when to look at files and checkpoints, what is drained, and what to offer again.

mod checkpoint_polls;
mod records;
mod run;
mod tracker;

pub use checkpoint_polls::CheckpointPolls;
pub use tracker::{LogTracker, poll, stop};
