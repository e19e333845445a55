//! Wiring and the loop. Nothing here decides, parses or writes.

mod analysis_runs;
mod event_loop;
mod log_worker;
mod requests;
pub mod start;
