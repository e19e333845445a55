//! Loads the configuration file, and again when it changes.

use std::{path::Path, sync::Arc};

use tokio::sync::watch;
use tracing::{error, info, warn};

use super::file::{FileReader, POLL, read_text};
use crate::{
    config::{schema::Config, yaml::ConfigError},
    model::text::sanitize_path,
    telemetry::{labels::ReloadResult, metrics::Metrics},
};

const MAX_CONFIG: usize = 256 * 1024;

pub struct ConfigFile {
    reader: FileReader,
    content: Result<String, String>,
}

impl ConfigFile {
    /// Waits as long as it takes, as for a pipe.
    pub fn read_blocking(path: &Path) -> Self {
        Self { reader: FileReader::new(path, MAX_CONFIG), content: read_text(path, MAX_CONFIG) }
    }

    pub async fn read(path: &Path) -> Self {
        let mut reader = FileReader::new(path, MAX_CONFIG);
        Self { content: reader.read().await, reader }
    }

    /// Gives the configuration with its warnings, or the errors. Each is one line.
    pub fn parse(&self) -> Result<(Config, Vec<String>), Vec<String>> {
        let text = self.content.as_ref().map_err(|error| vec![error.clone()])?;
        let lines = |errors: Vec<ConfigError>| {
            errors.iter().map(|error| format!("{}:{error}", sanitize_path(&self.reader.path))).collect()
        };
        Config::parse(text).map(|(config, warnings)| (config, lines(warnings))).map_err(lines)
    }

    /// Logs the warnings.
    pub fn load(&self) -> Result<Config, Vec<String>> {
        let (config, warnings) = self.parse()?;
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
            metrics.config_reloads.with(if loaded.is_ok() { ReloadResult::Ok } else { ReloadResult::Error }).inc();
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
