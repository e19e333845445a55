//! Metrics, logging and log throttling.
//!
//! # Flow
//!
//! The features count in [`Metrics`] as things happen, and the engine sets the gauges at each scrape. Log lines go
//! through a queue to a thread of their own.
//!
//! # Guarantees
//!
//! Each label has a bounded number of values, and logging never blocks the loop.
//!
//! # Caveats
//!
//! If nobody reads standard error, lines are dropped and counted.

pub mod logging;
mod metrics;
mod recent;
mod throttle;

pub use logging::LogFormat;
pub use metrics::{Metrics, classic_format};
pub use throttle::LogThrottle;
