//! The HTTP servers: the hook that consumers call, which `agent/openapi.yaml` describes, and the probes.

mod absence;
mod acks;
mod auth;
mod body;
mod central;
mod connections;
mod contacts;
mod error;
mod holds;
mod jwt;
mod probes;
mod records;
mod router;
mod server;
mod service_accounts;
mod tokens;

pub use auth::Auth;
pub use probes::{MAX_PROBE_CONNECTIONS, Probes};
pub use router::{Hook, MAX_HOOK_CONNECTIONS};
pub use server::{listen, serve};
