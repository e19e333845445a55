//! Loads the configuration file, and again when it changes.

use std::{path::Path, sync::Arc};

use tokio::sync::watch;
use tracing::{error, info, warn};

use super::file::{self, FileReader, POLL};
use super::{document::ConfigError, schema::Config};
use crate::{pod::sanitize_path, telemetry::Metrics};

const MAX_CONFIG: usize = 256 * 1024;

pub struct ConfigFile {
    reader: FileReader,
    content: Result<String, String>,
}

/// Gives the configuration with its warnings, or the errors. Each is one line, which begins with `source`.
pub fn parse_config(source: &str, text: &str, is_values: bool) -> Result<(Config, Vec<String>), Vec<String>> {
    let lines = |errors: Vec<ConfigError>| errors.iter().map(|error| format!("{source}:{error}")).collect();
    let parsed = if is_values { Config::parse_values(text) } else { Config::parse(text) };
    parsed.map(|(config, warnings)| (config, lines(warnings))).map_err(lines)
}

/// Reads a file that a command is given. The read may wait as long as it takes, since the file may be a pipe.
pub fn read_config_argument(path: &Path, is_values: bool) -> Result<(Config, Vec<String>), Vec<String>> {
    let text = file::read_argument(path, MAX_CONFIG).map_err(|error| vec![error])?;
    parse_config(&sanitize_path(path), &text, is_values)
}

impl ConfigFile {
    pub async fn read(path: &Path) -> Self {
        let mut reader = FileReader::new(path, MAX_CONFIG);
        Self { content: reader.read().await, reader }
    }

    /// Logs the warnings.
    pub fn load(&self) -> Result<Config, Vec<String>> {
        let text = self.content.as_ref().map_err(|error| vec![error.clone()])?;
        let (config, warnings) = parse_config(&sanitize_path(&self.reader.path), text, false)?;
        warnings.iter().for_each(|warning| warn!("{warning}"));
        Ok(config)
    }

    pub async fn follow(mut self, current: watch::Sender<Arc<Config>>, metrics: Arc<Metrics>) {
        let mut previous = self.content.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let content = self.reader.read().await;
            // A file caught while it is being written is often valid, and empty. Wait until it is steady.
            if std::mem::replace(&mut previous, content.clone()) != content || content == self.content {
                continue;
            }
            self.content = content;
            let loaded = self.load();
            metrics.config_valid.set(loaded.is_ok().into());
            metrics.config_reloads.with([if loaded.is_ok() { "ok" } else { "error" }]).inc();
            match loaded {
                Ok(config) => {
                    current.send_replace(Arc::new(config));
                    info!("configuration reloaded");
                }
                Err(errors) => error!("keeping the last good configuration: {}", errors.join("; ")),
            }
        }
    }
}
