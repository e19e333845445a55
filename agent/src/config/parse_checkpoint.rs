//! The `checkpoint` section of a consumer.

use std::{
    path::{Component, PathBuf},
    time::Duration,
};

use super::yaml::YamlValue;
use crate::model::{
    checkpoint::{CheckpointFormat, CheckpointSpec},
    duration,
    text::{parse_variant, quoted},
};

/// Fluent Bit's CRI parser keeps a last line with no newline for about 4 s.
const DEFAULT_SETTLE: Duration = Duration::from_secs(5);

pub fn checkpoint(section: &YamlValue) -> Option<CheckpointSpec> {
    section.fields(|fields| {
        let (format, path) = (fields.get("format"), fields.get("path"));
        let settle = fields.parse("settle", duration::parse).unwrap_or(DEFAULT_SETTLE);
        if format.is_none() || path.is_none() {
            section.reject("give both format and path, as in {format: fluent-bit, path: /var/log/flb_kube.db}");
        }
        let format = format.and_then(|value| value.parse(parse_variant::<CheckpointFormat>));
        let path = path.and_then(|value| value.parse(host_path));
        Some(CheckpointSpec { format: format?, path: path?, settle })
    })
}

/// The chart mounts the file's folder, so that must be one certain folder, and not the whole host.
fn host_path(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    let problem = match path.parent() {
        _ if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) => {
            "give the whole path on the host, without .."
        }
        _ if text.ends_with('/') => "name the file, not its folder",
        Some(folder) if folder.to_string_lossy().contains('*') => "* may stand only in the file's name",
        Some(folder) if folder.parent().is_some() => return Ok(path),
        _ => "the file must be in a folder below /",
    };
    Err(format!("{} is not a checkpoint's path: {problem}", quoted(text)))
}
