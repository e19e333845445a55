//! Metrics, logging and log throttling.

pub mod logging;
mod metrics;
mod recent;
mod throttle;

pub use logging::LogFormat;
pub use metrics::{Metrics, classic_format};
pub use throttle::LogThrottle;
