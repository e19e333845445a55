//! A pod's labels, and the syntax of Kubernetes names.

use super::text::quoted;

/// All labels in one allocation, as `key=value` lines: the API server allows neither separator in them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(k, _)| *k == key).map(|(_, value)| value)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once('='))
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let packed: String = pairs
            .into_iter()
            .flat_map(|(key, value)| [key, "=", value, "\n"])
            .collect();
        Self(packed.as_str().into())
    }
}

fn is_name(text: &str, max: usize, is_edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= max
        && bytes.first().is_some_and(is_edge)
        && bytes.last().is_some_and(is_edge)
        && bytes
            .iter()
            .all(|byte| is_edge(byte) || inner.contains(byte))
}

fn is_lower_or_digit(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

/// As the name of a namespace or container.
pub fn is_dns_label(text: &str) -> bool {
    is_name(text, 63, is_lower_or_digit, b"-")
}

/// As the name of a pod or node.
pub fn is_dns_name(text: &str) -> bool {
    is_name(text, 253, is_lower_or_digit, b"-.")
}

/// As a label's value, or its key after the prefix.
pub fn is_label_word(text: &str) -> bool {
    is_name(text, 63, u8::is_ascii_alphanumeric, b"-_.")
}

pub fn key(text: &str) -> Result<String, String> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_label_word(name),
        None => is_label_word(text),
    };
    if valid {
        Ok(text.to_owned())
    } else {
        Err(format!("{} is not a label key", quoted(text)))
    }
}

pub fn value(text: &str) -> Result<String, String> {
    if text.is_empty() || is_label_word(text) {
        Ok(text.to_owned())
    } else {
        Err(format!("{} is not a label value", quoted(text)))
    }
}
