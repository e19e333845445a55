//! All that touches the node's disk: log files and shippers' checkpoints. Nothing here calls the API server.

pub mod checkpoints;
mod dir;
mod files;
mod keeper;
mod kept;
pub mod store;
pub mod tail;
