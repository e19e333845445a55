//! The HTTP hook that consumers call. `agent/openapi.yaml` describes it.

mod absence;
mod acks;
mod auth;
mod body;
mod contacts;
mod error;
mod holds;
mod records;
mod router;

pub use router::{Hook, MAX_CONNECTIONS};
