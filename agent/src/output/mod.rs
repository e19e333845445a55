//! Patches, deletes and Events, and the log lines and counts that go with them.

pub mod analysis_runs;
mod event_queue;
pub mod events;
pub mod report;
pub mod write;
