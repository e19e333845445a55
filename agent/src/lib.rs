//! The `podhold` binary. The crate has no library interface beyond its entry point.
//!
//! Data flows one way: [`input`] to [`decide`] to [`output`], joined by the loop in [`run`].
#![allow(rustdoc::private_intra_doc_links)]

mod api;
mod cli;
mod clock;
mod complaints;
mod decide;
mod folder;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input;
mod metrics;
mod output;
mod run;
mod server;

pub use cli::main;
