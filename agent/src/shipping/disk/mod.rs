//! All that touches the node's disk: log files and shippers' checkpoints. Nothing here calls the API server.

mod checkpoints;
mod copy;
mod dir;
#[cfg_attr(not(target_os = "linux"), path = "kernel_elsewhere.rs")]
mod kernel;
mod migrate;
mod open_files;
mod own_folder;
mod places;
mod store;

#[cfg(any(test, fuzzing))]
pub use checkpoints::{parse_line, search_wal};
pub use own_folder::remove_everything;
pub use store::LogStore;
