//! All that touches the node's disk: log files and shippers' checkpoints. Nothing here calls the API server.

mod archive;
mod checkpoints;
mod copy;
mod dir;
mod journal_file;
#[cfg_attr(not(target_os = "linux"), path = "kernel_elsewhere.rs")]
mod kernel;
mod lending;
mod migrate;
mod open_files;
mod own_folder;
mod places;
mod shared_files;
mod store;
mod uninstall;

pub use archive::Archive;
#[cfg(any(test, fuzzing))]
pub use checkpoints::{parse_line, search_wal};
pub use store::LogStore;
pub use uninstall::{removal_command, uninstall};
