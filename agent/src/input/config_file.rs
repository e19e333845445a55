//! Loads the configuration file, and again when it changes.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;
use tracing::{error, info};

use crate::{
    config::schema::Config,
    model::text::sanitize_path,
    telemetry::{labels::ReloadResult, metrics::Metrics},
};

const MAX_CONFIG: usize = 256 * 1024;
/// Reading the file again works for every way of replacing it, a ConfigMap's swap of symlinks included.
pub const POLL: Duration = Duration::from_millis(500);

pub fn read_text(path: &Path, max_bytes: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes));
    let problem = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", sanitize_path(path));
    if read.map_err(|error| problem(&error))? > max_bytes {
        return Err(problem(&format_args!("it is larger than {} KiB", max_bytes / 1024)));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| problem(&"it is not UTF-8 text; save it as UTF-8"))
}

pub struct ConfigFile {
    path: PathBuf,
    content: Result<String, String>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Self {
        Self { path: path.to_owned(), content: read_text(path, MAX_CONFIG) }
    }

    /// The error has one line for each error.
    pub fn parse(&self) -> Result<Config, Vec<String>> {
        let text = self.content.as_ref().map_err(|error| vec![error.clone()])?;
        Config::parse(text)
            .map_err(|errors| errors.iter().map(|error| format!("{}:{error}", sanitize_path(&self.path))).collect())
    }

    pub async fn follow(mut self, current: watch::Sender<Arc<Config>>, metrics: Arc<Metrics>) {
        let mut previous = self.content.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let content = read_text(&self.path, MAX_CONFIG);
            // A file caught while it is being written is often valid, and empty. Wait until it is steady.
            if std::mem::replace(&mut previous, content.clone()) != content || content == self.content {
                continue;
            }
            self.content = content;
            let parsed = self.parse();
            metrics.config_valid.set(parsed.is_ok().into());
            metrics.config_reloads.with(if parsed.is_ok() { ReloadResult::Ok } else { ReloadResult::Error }).inc();
            match parsed {
                Ok(config) => {
                    current.send_replace(Arc::new(config));
                    info!("configuration reloaded");
                }
                Err(errors) => error!("keeping the last good configuration: {}", errors.join("; ")),
            }
        }
    }
}
