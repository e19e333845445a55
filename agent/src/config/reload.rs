//! Loads the configuration file, and again when it changes.

use std::{path::Path, sync::Arc};

use ring::digest::{SHA256, digest};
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

/// A configuration file, or a file of Helm values.
pub struct ConfigText {
    pub source: String,
    pub text: String,
}

impl ConfigText {
    /// Reads a file that a command is given. The read may wait as long as it takes, since the file may be a pipe.
    pub fn of_argument(path: &Path) -> Result<Self, String> {
        Ok(Self {
            source: sanitize_path(path),
            text: file::read_argument(path, MAX_CONFIG)?,
        })
    }
}

/// Gives the configuration with its warnings, or the errors. Each is one line, which begins with its source.
/// Only values can come in several files.
pub fn parse_config(
    files: &[ConfigText],
    is_values: bool,
) -> Result<(Config, Vec<String>), Vec<String>> {
    let line = |error: &ConfigError| format!("{}:{error}", files[error.file].source);
    let lines = |errors: Vec<ConfigError>| errors.iter().map(line).collect();
    let parsed = match files {
        _ if is_values => {
            Config::parse_values(&files.iter().map(|file| &*file.text).collect::<Vec<_>>())
        }
        [only] => Config::parse(&only.text),
        _ => {
            return Err(vec![
                "give one configuration file, or several files of Helm values with --values".into(),
            ]);
        }
    };
    parsed
        .map(|(config, warnings)| (config, lines(warnings)))
        .map_err(lines)
}

/// Names a version of the file. It is the start of what `sha256sum` prints.
pub fn config_hash(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref()[..6]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl ConfigFile {
    pub async fn read(path: &Path) -> Self {
        let mut reader = FileReader::new(path, MAX_CONFIG);
        Self {
            content: reader.read().await,
            reader,
        }
    }

    /// Logs the warnings.
    pub fn load(&self) -> Result<Config, Vec<String>> {
        let text = self.content.clone().map_err(|error| vec![error])?;
        let (config, warnings) = parse_config(
            &[ConfigText {
                source: sanitize_path(&self.reader.path),
                text,
            }],
            false,
        )?;
        for warning in &warnings {
            warn!("{warning}");
        }
        Ok(config)
    }

    /// Call when the process has taken the file as it was last read.
    pub fn show_as_in_force(&self, metrics: &Metrics) {
        metrics.config_info.clear();
        if let Ok(text) = &self.content {
            metrics.config_info.with([&config_hash(text)]).set(1);
        }
    }

    pub async fn follow(mut self, current: watch::Sender<Arc<Config>>, metrics: Arc<Metrics>) {
        let mut previous = self.content.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let content = self.reader.read().await;
            // A file caught while it is being written is often valid, and empty. Wait until it is steady.
            if std::mem::replace(&mut previous, content.clone()) != content
                || content == self.content
            {
                continue;
            }
            self.content = content;
            let loaded = self.load();
            metrics.config_valid.set(loaded.is_ok().into());
            metrics
                .config_reloads
                .with([if loaded.is_ok() { "ok" } else { "error" }])
                .inc();
            match loaded {
                Ok(config) => {
                    current.send_replace(Arc::new(config));
                    self.show_as_in_force(&metrics);
                    info!("configuration reloaded");
                }
                Err(errors) => error!("keeping the last good configuration: {}", errors.join("; ")),
            }
        }
    }
}
