//! Every decision. Nothing here does I/O or reads a clock: the caller hands in inputs and the time.

pub mod analysis_run;
pub mod checkpoint;
pub mod decision;
pub mod drain;
pub mod engine;
pub mod hold;
pub mod outlook;
pub mod pending;
pub mod retention;
pub mod stop;
pub mod ttl;

#[cfg(test)]
mod simulation;
