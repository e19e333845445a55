//! What the features' settings are made of. Each comes from a rule, or from one of the pod's annotations.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::duration::{self, Timeout};
use super::text::quoted;

/// Stands for the rule's name where the pod's own annotation decided.
pub const ANNOTATION: &str = "annotation";

/// Returns words such as "rule batch".
pub fn name_source(rule: &str) -> String {
    if rule == ANNOTATION {
        "the pod's annotations".into()
    } else {
        format!("rule {rule}")
    }
}

/// The rule that decides for a pod, and what the pod's annotations lay over it.
pub struct Settings<'a, T> {
    /// With its name. `None` where only the pod's annotations opt it in.
    pub rule: Option<(&'a str, &'a T)>,
    pub annotated: T,
    /// The rule has the kind of the pod's owner under `ownerKinds`.
    pub names_owner: bool,
}

impl<'a, T> Settings<'a, T> {
    /// Returns the value with the name of what set it.
    pub fn get<V>(&self, field: impl Fn(&T) -> Option<V>) -> Option<(V, &'a str)> {
        let from_rule = || {
            self.rule
                .and_then(|(name, settings)| Some((field(settings)?, name)))
        };
        field(&self.annotated)
            .map(|value| (value, ANNOTATION))
            .or_else(from_rule)
    }

    pub fn get_or<V>(&self, field: impl Fn(&T) -> Option<V>, default: V) -> V {
        self.get(field).map_or(default, |(value, _)| value)
    }
}

/// An annotation's key without the prefix, and how its value sets a field.
pub type Annotation<T> = (&'static str, fn(&mut T, &str) -> Result<(), String>);

/// Leaves the field as it is if the text is invalid.
pub fn set_from_text<T: FromText>(field: &mut T, text: &str) -> Result<(), String> {
    T::from_text(text).map(|value| *field = value)
}

/// Returns the items of an annotation that is a list.
pub fn list_items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|item| !item.is_empty())
}

/// A setting that is read from its text, so that quotes in YAML never change its meaning.
pub trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

/// For `#[serde(deserialize_with = ..)]`.
pub fn from_text<'de, D: Deserializer<'de>, T: FromText>(deserializer: D) -> Result<T, D::Error> {
    T::from_text(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl<T: FromText> FromText for Option<T> {
    fn from_text(text: &str) -> Result<Self, String> {
        T::from_text(text).map(Some)
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        duration::parse(text)
    }
}

impl FromText for Timeout {
    fn from_text(text: &str) -> Result<Self, String> {
        duration::parse_timeout(text)
    }
}

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(format!("expected true or false, found {}", quoted(text))),
        }
    }
}
