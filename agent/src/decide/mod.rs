//! Every decision. Nothing here does I/O or reads a clock: the caller hands in inputs and the time.

pub mod analysis_run;
pub mod annotations;
pub mod config;
pub mod drain;
pub mod duration;
pub mod engine;
pub mod hold;
pub mod labels;
pub mod pending;
pub mod pod;
pub mod policy;
pub mod request;
pub mod selector;
pub mod state;
pub mod stop;
pub mod text;
pub mod time;
pub mod ttl;

#[cfg(test)]
pub mod fixtures;
#[cfg(test)]
mod simulation;
