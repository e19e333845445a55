//! The connection to the API server, retries, and the clock. Nothing here knows about holds.

pub mod client;
pub mod clock;
mod connection;
pub mod error;
pub mod kubeconfig;
mod list_items;
pub mod retry;
