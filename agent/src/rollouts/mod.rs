//! Gives Argo Rollouts' AnalysisRuns a TTL from their args.
//!
//! # Flow
//!
//! `controller` watches the AnalysisRuns, and `ttl_strategy` turns the args of each into a `ttlStrategy` to set.
//!
//! # Guarantees
//!
//! podhold deletes no AnalysisRun. Argo Rollouts does that, by the strategy.
//!
//! # Caveats
//!
//! It runs only in the sweeper, and only if `analysisRuns` is on. It is about no pod, so it does not use the engine.

mod controller;
mod ttl_strategy;

pub use controller::AnalysisRunController;
