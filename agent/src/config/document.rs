//! Deserializes a YAML document, which may be merged from several files, and collects every error with its line and key.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::yaml::{Outline, Position, Shape, YamlError, key_path, merge, read_yaml};
use crate::pod::{alternatives, fingerprint, quoted, sanitize};

const MAX_ERRORS: usize = 50;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigError {
    /// Its place among the files.
    pub file: usize,
    pub line: u64,
    pub column: u64,
    /// The key, such as `hold[0].delay`. It is empty for the whole document.
    pub path: String,
    pub message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.path.is_empty() { "" } else { ": " };
        write!(
            f,
            "{}:{}: {}{separator}{}",
            self.line, self.column, self.path, self.message
        )
    }
}

/// The result with its warnings, or every error.
pub type Parsed<T> = Result<(T, Vec<ConfigError>), Vec<ConfigError>>;

/// Where a key is set.
struct Located {
    /// With the document's base.
    path: String,
    /// The last file that sets it.
    file: usize,
    position: Option<Position>,
}

pub struct Document {
    /// One for each file.
    outlines: Vec<Outline>,
    /// The key under which the part that is being read stands. Paths are given without it.
    pub base: &'static str,
    errors: Vec<ConfigError>,
    warnings: Vec<ConfigError>,
}

impl Document {
    pub fn read<T>(files: &[&str], interpret: impl FnOnce(&mut Self, Value) -> T) -> Parsed<T> {
        let mut root = Value::Null;
        let mut outlines = vec![];
        for (file, yaml) in files.iter().enumerate() {
            let (value, outline) = read_yaml(yaml).map_err(
                |YamlError {
                     line,
                     column,
                     cause,
                 }| {
                    let message = format!("not valid YAML: {}", sanitize(&cause, 300));
                    vec![ConfigError {
                        file,
                        line,
                        column,
                        path: String::new(),
                        message,
                    }]
                },
            )?;
            if !value.is_null() {
                merge(&mut root, value);
            }
            outlines.push(outline);
        }
        let mut document = Self {
            outlines,
            base: "",
            errors: vec![],
            warnings: vec![],
        };
        let result = interpret(&mut document, root);
        document.errors.sort_unstable();
        if document.errors.is_empty() {
            Ok((result, document.warnings))
        } else {
            Err(document.errors)
        }
    }

    fn locate(&self, path: &str) -> Located {
        let separator = if self.base.is_empty() || path.is_empty() {
            ""
        } else {
            "."
        };
        let path = [self.base, path].join(separator);
        // A list comes whole from one file.
        let list_or_key = fingerprint(&path.split('[').next().unwrap_or_default());
        let file = self
            .outlines
            .iter()
            .rposition(|outline| outline.contains_key(&list_or_key))
            .unwrap_or(0);
        let position = self
            .outlines
            .get(file)
            .and_then(|outline| outline.get(&fingerprint(&path)))
            .copied();
        Located {
            path,
            file,
            position,
        }
    }

    /// `None` if no file has such a key.
    pub fn shape(&self, path: &str) -> Option<Shape> {
        self.locate(path).position.map(|position| position.shape)
    }

    /// Returns true if a list of an earlier file is replaced.
    pub fn replaces_list(&self, path: &str) -> bool {
        let Located { path, file, .. } = self.locate(path);
        let has_list = |outline: &Outline| {
            let position = outline.get(&fingerprint(&path));
            position.is_some_and(|position| position.shape == Shape::List)
        };
        self.outlines[..file].iter().any(has_list)
    }

    fn finding(&self, path: &str, message: &str) -> ConfigError {
        let Located {
            path,
            file,
            position,
        } = self.locate(path);
        let (line, column) = position.map_or((1, 1), |at| (at.line, at.column));
        ConfigError {
            file,
            line,
            column,
            path,
            message: sanitize(message, 2048),
        }
    }

    /// A key has one error, the latest. It has none if a key below it has one, which is then the cause.
    pub fn reject(&mut self, path: &str, message: &str) {
        let new = self.finding(path, message);
        self.errors.retain(|old| old.path != new.path);
        let is_below = |old: &ConfigError| {
            old.path
                .strip_prefix(&new.path)
                .is_some_and(|rest| rest.starts_with(['.', '[']))
        };
        if self.errors.len() < MAX_ERRORS && !self.errors.iter().any(is_below) {
            self.errors.push(new);
        }
    }

    pub fn warn(&mut self, path: &str, message: &str) {
        if self.warnings.len() < MAX_ERRORS {
            self.warnings.push(self.finding(path, message));
        }
    }

    pub fn has_errors_under(&self, path: &str) -> bool {
        let path = self.locate(path).path;
        self.errors
            .iter()
            .any(|error| error.path.starts_with(&path))
    }

    /// serde stops at the first error. So each key that has one is taken out, and the rest is read again.
    pub fn deserialize<T: DeserializeOwned + Default>(&mut self, mut root: Value) -> T {
        while self.errors.len() < MAX_ERRORS {
            let error = match serde_path_to_error::deserialize(&root) {
                Ok(result) => return result,
                Err(error) => error,
            };
            let mut path = String::new();
            let mut pointer = String::new();
            let mut last_key = None;
            for segment in error.path() {
                match segment {
                    Segment::Seq { index } => {
                        path += &format!("[{index}]");
                        pointer += &format!("/{index}");
                    }
                    Segment::Map { key } => {
                        if !(key == SETTINGS && path.ends_with(']') && !pointer.ends_with(SETTINGS))
                        {
                            path = key_path(&path, key);
                        }
                        last_key = Some((pointer.clone(), key));
                        pointer += &format!("/{}", key.replace('~', "~0").replace('/', "~1"));
                    }
                    Segment::Enum { .. } | Segment::Unknown => {}
                }
            }
            let message = error.inner().to_string();
            let is_empty =
                !path.ends_with(']') && root.pointer(&pointer).is_some_and(Value::is_null);
            match &last_key {
                // A key with nothing after it counts as absent.
                Some((_, key)) if is_empty && message.starts_with("invalid type: null") => {
                    remove_nulls(&mut root, key);
                    continue;
                }
                Some((parent, key)) => {
                    self.reject(&path, &reword(&message, key, parent.ends_with(SETTINGS)))
                }
                None => self.reject(&path, &reword(&message, "", false)),
            }
            let removed = last_key
                .and_then(|(parent, key)| root.pointer_mut(&parent)?.as_object_mut()?.remove(key));
            if removed.is_none() {
                break;
            }
        }
        T::default()
    }
}

/// The keys that every rule has. serde cannot name the key of an error in a flattened struct, so a rule's other keys
/// are moved under [`SETTINGS`] before it is read.
pub const RULE_KEYS: [&str; 3] = ["name", "match", "skip"];
pub const SETTINGS: &str = "settings";

/// Removes the key wherever it is empty, so that the number of tries does not grow with the file.
fn remove_nulls(value: &mut Value, key: &str) {
    match value {
        Value::Array(items) => {
            for item in items.iter_mut() {
                remove_nulls(item, key);
            }
        }
        Value::Object(entries) => {
            entries.retain(|name, value| name != key || !value.is_null());
            for value in entries.values_mut() {
                remove_nulls(value, key);
            }
        }
        _ => {}
    }
}

/// Turns serde's words, which are Rust's, into those of someone who writes YAML.
fn reword(message: &str, key: &str, is_in_rule: bool) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or_default();
    let mut choices: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let shape = |words: &str| match words.trim_start_matches("a ").split(' ').next() {
        Some("sequence") => "a list",
        Some("map" | "struct") => "keys with values",
        Some("null") => "nothing",
        _ => "a single value",
    };
    if found.starts_with("unknown field") {
        if is_in_rule {
            choices.extend(RULE_KEYS);
        }
        let letters = |word: &str| {
            word.to_lowercase()
                .replace(['-', '_'], "")
                .trim_end_matches('s')
                .to_owned()
        };
        match choices.iter().find(|known| letters(known) == letters(key)) {
            Some(known) => format!("unknown key; did you mean {known}?"),
            None => format!("unknown key; expected {}", alternatives(choices)),
        }
    } else if let Some(word) = found.strip_prefix("unknown variant ") {
        format!(
            "{} is not one of {}",
            quoted(word.trim_matches('`')),
            alternatives(choices)
        )
    } else if let Some(found) = found.strip_prefix("invalid type: ") {
        let found = found
            .strip_prefix("string ")
            .map_or(shape(found).into(), |text| sanitize(text, 80));
        format!("expected {}, found {found}", shape(expected))
    } else {
        message
            .replace("missing field", "it needs the key")
            .replace('`', "")
    }
}
