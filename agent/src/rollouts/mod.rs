//! Gives Argo Rollouts' AnalysisRuns a TTL from their args.

mod controller;
mod ttl_strategy;

pub use controller::AnalysisRunController;
