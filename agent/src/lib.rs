//! The `podhold` binary. The crate has no library interface beyond its entry point.
//!
//! [`hold`], [`ttl`], [`pending`], [`shipping`], [`autoscaler`] and [`rollouts`] are what podhold does, and
//! [`engine`] joins them. CONTRIBUTING.md says which module may use which.
#![allow(rustdoc::private_intra_doc_links)]

mod autoscaler;
mod cli;
mod config;
mod engine;
#[cfg(test)]
mod fixtures;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hold;
mod hook;
mod kube;
mod pending;
mod pod;
mod rollouts;
mod shipping;
mod telemetry;
mod ttl;

pub use cli::main;
