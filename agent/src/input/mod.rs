//! Everything that reaches podhold from outside, cut down to the types that the engine takes.

pub mod analysis_runs;
pub mod config_file;
mod connections;
pub mod engine_handle;
pub mod events;
mod file;
pub mod hook;
pub mod lookup;
pub mod pods;
pub mod probes;
pub mod records;
pub mod related;
pub mod server;
pub mod summary;
pub mod tokens;
pub mod watch;
