//! All that touches the node's disk: log files and shippers' checkpoints. Nothing here calls the API server.

mod checkpoints;
mod dir;
mod files;
mod keeper;
mod kept;
mod store;
mod tail;

#[cfg(any(test, fuzzing))]
pub use checkpoints::parse_line;
pub use store::LogStore;
#[cfg(any(test, fuzzing))]
pub use tail::last_lines;
