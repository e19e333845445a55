//! Sets up the log of a long-running command.

use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use clap::ValueEnum;
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

/// Lines wait here while nobody reads standard error. Past that they are dropped, so that work goes on.
const MAX_WAITING_LINES: usize = 2048;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

pub fn dropped_lines() -> u64 {
    DROPPED
        .get()
        .map_or(0, |dropped| dropped.dropped_lines() as u64)
}

pub struct LogWriter(WorkerGuard);

impl LogWriter {
    /// On another thread, since a guard that times out says so on standard output, which may be blocked too.
    pub fn flush(self) {
        let (done, flushed) = mpsc::channel();
        std::thread::spawn(move || {
            drop(self.0);
            done.send(())
        });
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(format: LogFormat, level: Level) -> LogWriter {
    // Libraries stay silent: podhold reports their errors itself, and their debug lines can carry credentials.
    let registry =
        tracing_subscriber::registry().with(Targets::new().with_target("podhold", level));
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LINES)
        .finish(std::io::stderr());
    DROPPED.get_or_init(|| writer.error_counter());
    let lines = fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => registry.with(lines).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
    LogWriter(guard)
}
