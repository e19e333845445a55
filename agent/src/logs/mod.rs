//! All that touches the node's log files. Nothing here calls the API server.

mod dir;
mod files;
mod kept;
pub mod store;
pub mod tail;
