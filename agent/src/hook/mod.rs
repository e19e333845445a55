//! The HTTP servers: the hook that consumers call, which `agent/openapi.yaml` describes, and the probes.
//!
//! # Flow
//!
//! 1. `server` takes a connection, within the limit in `connections`, and `router` finds the route.
//! 2. `auth` finds out who calls: by a file in `tokens`, or by a projected token in `service_accounts`.
//! 3. `acks`, `holds` or `records` reads the request, and passes it to the engine. On the sweeper, `central`
//!    stores an acknowledgement itself.
//!
//! # Guarantees
//!
//! - An acknowledgement gets its 200 only once it can't be lost.
//! - "No such pod" is said of an unknown UID only after `absence` has asked the API server.
//! - Each body, wait and connection has a bound, and no token reaches the log.
//!
//! # Caveats
//!
//! It speaks plain HTTP. Under pressure it drops records, which can only make a hold longer.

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
