//! The `podhold` binary. The crate has no library interface beyond its entry point.
//!
//! Data flows one way: [`input`] to [`decide`] to [`output`], joined by the loop in [`run`].
//! docs/architecture.md says which module may use which.
#![allow(rustdoc::private_intra_doc_links)]

mod api;
mod cli;
mod config;
mod decide;
#[cfg(test)]
mod fixtures;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input;
mod logs;
mod model;
mod output;
mod run;
mod telemetry;

pub use cli::main;
