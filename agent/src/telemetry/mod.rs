//! Metrics, logging and log throttling.

pub mod labels;
pub mod logging;
pub mod metrics;
pub mod throttle;
