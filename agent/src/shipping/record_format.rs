//! How a shipper's records are laid out.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::pod::{parse_variant, quoted};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum RecordFormat {
    /// JSON records, with the dotted path of each field.
    Fields(Vec<(RecordField, Box<str>)>),
    Otlp,
    Loki,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "camelCase")]
pub enum RecordField {
    Uid,
    Container,
    Time,
    /// Present only where the shipper attached the pod's metadata.
    Metadata,
    ContainerId,
    File,
    Stream,
    Text,
}

impl RecordFormat {
    pub fn named(name: &str) -> Result<Self, String> {
        use RecordField::*;
        let own: &[(RecordField, &str)] = match name {
            "otlp" => return Ok(Self::Otlp),
            "loki" => return Ok(Self::Loki),
            "fluent-bit" => &[
                (Uid, "kubernetes.pod_id"),
                (ContainerId, "kubernetes.docker_id"),
                (Time, "time"),
                (Text, "log"),
            ],
            // Its container_id comes from the pod's status, which may be a later run's.
            "vector" => &[
                (Uid, "kubernetes.pod_uid"),
                (File, "file"),
                (Time, "timestamp"),
                (Text, "message"),
            ],
            // It makes a pod_id up for a pod that is gone.
            "fluentd" => &[
                (Uid, "kubernetes.pod_id"),
                (Metadata, "kubernetes.host"),
                (ContainerId, "docker.container_id"),
                (Time, "time"),
                (Text, "log"),
                (Text, "message"),
            ],
            _ => {
                return Err(format!(
                    "{} is not one of fluent-bit, vector, fluentd, otlp or loki, or a map of field paths",
                    quoted(name)
                ));
            }
        };
        let shared = [(Container, "kubernetes.container_name"), (Stream, "stream")];
        Ok(Self::Fields(
            own.iter()
                .chain(&shared)
                .map(|(field, path)| (*field, (*path).into()))
                .collect(),
        ))
    }
}

impl TryFrom<Value> for RecordFormat {
    type Error = String;
    fn try_from(value: Value) -> Result<Self, String> {
        let Value::Object(given) = value else {
            return Self::named(value.as_str().unwrap_or("a list"));
        };
        let mut paths = BTreeMap::<RecordField, _>::new();
        for (name, text) in &given {
            let field = parse_variant(name)?;
            if !text.is_null() {
                paths.insert(
                    field,
                    path(text.as_str().unwrap_or_default())
                        .map_err(|why| format!("{name}: {why}"))?,
                );
            }
        }
        let has = |field| paths.contains_key(&field);
        if has(RecordField::Time)
            && (has(RecordField::File) || has(RecordField::Uid) && has(RecordField::Container))
        {
            Ok(Self::Fields(paths.into_iter().collect()))
        } else {
            Err("give the paths of time, and of either file or both uid and container".into())
        }
    }
}

fn path(text: &str) -> Result<Box<str>, String> {
    let is_path = text.len() <= 256
        && text.split('.').all(|key| !key.is_empty())
        && !text.contains(['"', '\\', '[', '$']);
    if is_path {
        Ok(text.into())
    } else {
        Err(format!(
            "{} is not a field path such as kubernetes.pod_id",
            quoted(text)
        ))
    }
}
