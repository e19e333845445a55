//! Sets up the log of a long-running command.

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::args::{DaemonArgs, LogFormat, LogLevel};

pub fn start(args: &DaemonArgs) {
    let level = match args.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries stay silent: podhold reports their errors itself, and their debug lines can carry credentials.
    let registry = tracing_subscriber::registry().with(Targets::new().with_target("podhold", level));
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match args.log_format {
        LogFormat::Text => registry.with(lines).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
}
