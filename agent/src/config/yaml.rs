//! Walks a YAML document and collects every error with its location. A derived reader would stop at the first.

use std::{cell::RefCell, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Location, Spanned};

use crate::model::text::{alternatives, quoted, sanitize};

const MAX_ERRORS: usize = 50;
/// With aliases written out. Under the parser's own limits, a small file could use up the agent's memory.
const MAX_VALUES: usize = 50_000;
const MAX_TEXT: usize = 2 << 20;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigError {
    pub line: u64,
    pub column: u64,
    /// Such as `hold[0].delay`; empty for the whole document.
    pub path: String,
    pub message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.path.is_empty() { "" } else { ": " };
        write!(f, "{}:{}: {}{separator}{}", self.line, self.column, self.path, self.message)
    }
}

#[derive(Default)]
struct Findings {
    errors: Vec<ConfigError>,
    warnings: Vec<ConfigError>,
}

/// Gives the result with the warnings, or the errors.
pub fn read<T>(yaml: &str, interpret: impl FnOnce(&YamlValue) -> T) -> Result<(T, Vec<ConfigError>), Vec<ConfigError>> {
    let yaml = yaml.trim_start_matches('\u{feff}');
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_VALUES,
            max_recorded_anchor_events: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT,
            max_recorded_anchor_bytes: MAX_TEXT,
        },
    };
    let mut root: Spanned<YamlNode> = serde_saphyr::from_str_with_options(yaml, options).map_err(|error| {
        let (line, column) = error.location().map_or((1, 1), |location| (location.line(), location.column()));
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        vec![ConfigError {
            line,
            column,
            path: String::new(),
            message: format!("not valid YAML: {}", sanitize(&cause, 300)),
        }]
    })?;
    restore_spelling(&mut root, yaml);
    let findings = RefCell::default();
    let result = interpret(&YamlValue {
        node: &root.value,
        location: Location::UNKNOWN,
        path: String::new(),
        findings: &findings,
    });
    let Findings { mut errors, warnings } = findings.into_inner();
    errors.sort();
    if errors.is_empty() { Ok((result, warnings)) } else { Err(errors) }
}

/// YAML reads `no`, `007` and `1e3` as other types, but each may be a namespace's name.
fn restore_spelling(node: &mut Spanned<YamlNode>, yaml: &str) {
    match &mut node.value {
        YamlNode::Typed => {
            let span = node.defined.span();
            let range = span
                .byte_offset()
                .zip(span.byte_len())
                .map(|(start, length)| start as usize..(start + length) as usize);
            node.value = YamlNode::Scalar(
                range.and_then(|range| yaml.get(range)).unwrap_or_default().trim_matches(['"', '\'']).into(),
            );
        }
        YamlNode::List(items) => items.iter_mut().for_each(|item| restore_spelling(item, yaml)),
        YamlNode::Map(entries) => entries.iter_mut().for_each(|(_, value)| restore_spelling(value, yaml)),
        YamlNode::Null | YamlNode::Scalar(_) => {}
    }
}

/// A part of the document. Asking for the wrong shape records an error and returns nothing.
pub struct YamlValue<'a> {
    node: &'a YamlNode,
    location: Location,
    path: String,
    findings: &'a RefCell<Findings>,
}

impl<'a> YamlValue<'a> {
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node, YamlNode::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node, YamlNode::Map(_))
    }

    pub fn is_empty_list(&self) -> bool {
        matches!(self.node, YamlNode::List(items) if items.is_empty())
    }

    /// Nothing, or only white space.
    pub fn is_blank(&self) -> bool {
        self.is_null() || matches!(self.node, YamlNode::Scalar(text) if text.trim().is_empty())
    }

    pub fn reject(&self, message: impl Into<String>) {
        self.add_to(&mut self.findings.borrow_mut().errors, message.into());
    }

    pub fn error_count(&self) -> usize {
        self.findings.borrow().errors.len()
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.add_to(&mut self.findings.borrow_mut().warnings, message.into());
    }

    fn add_to(&self, findings: &mut Vec<ConfigError>, message: String) {
        if findings.len() < MAX_ERRORS {
            let (line, column) = (self.location.line().max(1), self.location.column().max(1));
            findings.push(ConfigError { line, column, path: self.path.clone(), message });
        }
    }

    fn reject_shape(&self, expected: &str) {
        let found = match self.node {
            YamlNode::Null | YamlNode::Typed => "nothing".into(),
            YamlNode::Scalar(text) => quoted(text),
            YamlNode::List(_) => "a list".into(),
            YamlNode::Map(_) => "keys with values".into(),
        };
        self.reject(format!("expected {expected}, found {found}"));
    }

    /// Reads a single value from its text, so that quoting never changes its meaning.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let YamlNode::Scalar(text) = self.node else {
            self.reject_shape("a single value");
            return None;
        };
        parse(text.trim()).map_err(|message| self.reject(message)).ok()
    }

    pub fn items(&self) -> Vec<Self> {
        let YamlNode::List(items) = self.node else {
            self.reject_shape("a list");
            return vec![];
        };
        let item = |(index, item): (usize, &'a Spanned<YamlNode>)| Self {
            node: &item.value,
            location: item.referenced,
            path: format!("{}[{index}]", self.path),
            findings: self.findings,
        };
        items.iter().enumerate().map(item).collect()
    }

    pub fn parse_items<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        self.items().iter().filter_map(|item| item.parse(&parse)).collect()
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let entries = match self.node {
            YamlNode::Map(entries) => entries.as_slice(),
            YamlNode::Null => &[],
            _ => {
                self.reject_shape("keys with values");
                &[]
            }
        };
        let dot = if self.path.is_empty() { "" } else { "." };
        let entry = |(key, node): &'a (Spanned<String>, Spanned<YamlNode>)| {
            let path = format!("{}{dot}{}", self.path, sanitize(&key.value, 80));
            (key.value.as_str(), Self { node: &node.value, location: key.referenced, path, findings: self.findings })
        };
        entries.iter().map(entry).collect()
    }

    /// Reads a section with fixed keys. Any key that `interpret` does not ask for is an error.
    pub fn fields<T>(&self, interpret: impl FnOnce(&mut YamlFields<'a>) -> T) -> T {
        let mut fields = YamlFields { unread: self.entries(), known: vec![] };
        let result = interpret(&mut fields);
        for (key, value) in fields.unread {
            let letters = |word: &str| word.to_lowercase().replace(['-', '_'], "").trim_end_matches('s').to_owned();
            match fields.known.iter().find(|known| letters(known) == letters(key)) {
                Some(known) => value.reject(format!("unknown key; did you mean {known}?")),
                None => value.reject(format!("unknown key; expected {}", alternatives(fields.known.iter().copied()))),
            }
        }
        result
    }
}

pub struct YamlFields<'a> {
    unread: Vec<(&'a str, YamlValue<'a>)>,
    known: Vec<&'static str>,
}

impl<'a> YamlFields<'a> {
    /// A key with nothing after it counts as absent.
    pub fn get(&mut self, key: &'static str) -> Option<YamlValue<'a>> {
        self.get_even_if_empty(key).filter(|value| !value.is_null())
    }

    pub fn get_even_if_empty(&mut self, key: &'static str) -> Option<YamlValue<'a>> {
        self.known.push(key);
        let index = self.unread.iter().position(|(found, _)| *found == key)?;
        Some(self.unread.remove(index).1)
    }

    pub fn parse<T>(&mut self, key: &'static str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        self.get(key)?.parse(parse)
    }
}

enum YamlNode {
    Null,
    /// A number or boolean, until its spelling is restored.
    Typed,
    Scalar(String),
    List(Vec<Spanned<YamlNode>>),
    Map(Vec<(Spanned<String>, Spanned<YamlNode>)>),
}

impl<'de> Deserialize<'de> for YamlNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlNodeVisitor)
    }
}

struct YamlNodeVisitor;

macro_rules! typed {
    ($($visit:ident($kind:ty)),+) => {
        $(fn $visit<E>(self, _: $kind) -> Result<YamlNode, E> {
            Ok(YamlNode::Typed)
        })+
    };
}

impl<'de> Visitor<'de> for YamlNodeVisitor {
    type Value = YamlNode;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML value")
    }

    typed!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_str<E>(self, text: &str) -> Result<YamlNode, E> {
        Ok(YamlNode::Scalar(text.into()))
    }

    fn visit_unit<E>(self) -> Result<YamlNode, E> {
        Ok(YamlNode::Null)
    }

    fn visit_none<E>(self) -> Result<YamlNode, E> {
        Ok(YamlNode::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<YamlNode, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose()).collect::<Result<_, _>>().map(YamlNode::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<YamlNode, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(YamlNode::Map)
    }
}
