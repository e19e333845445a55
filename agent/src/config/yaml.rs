//! Reads YAML into plain values, and remembers the line of each key.
//!
//! Every single value is kept as text: YAML reads `no`, `007` and `1e3` as other types, but each may be a namespace's
//! name.

use std::{collections::HashMap, fmt};

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use serde_saphyr::{Location, Spanned};

use crate::pod::{fingerprint, sanitize};

/// With aliases written out. Under the parser's own limits, a small file could use up the agent's memory.
const MAX_VALUES: usize = 50_000;
const MAX_TEXT: usize = 2 << 20;

/// What a key has as its value, where serde cannot tell that from an absent key.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Null,
    BlankText,
    Text,
    EmptyList,
    List,
    Map,
}

/// Where a value stands in its file.
#[derive(Clone, Copy)]
pub struct Position {
    pub line: u64,
    pub column: u64,
    pub shape: Shape,
}

/// Each value's position, by a hash of a path such as `hold[0].delay`.
pub type Outline = HashMap<u64, Position>;

pub struct YamlError {
    pub line: u64,
    pub column: u64,
    pub cause: String,
}

pub fn read_yaml(yaml: &str) -> Result<(Value, Outline), YamlError> {
    let yaml = yaml.trim_start_matches('\u{feff}');
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Without quotes, the selector `!canary` is a tag on an empty value, which would match every pod.
        reject_unsupported_tags: true,
        budget: serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_nodes: MAX_VALUES,
            max_recorded_anchor_events: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT,
            max_recorded_anchor_bytes: MAX_TEXT,
        },
    };
    let documents: Vec<Spanned<Node>> = serde_saphyr::from_multiple_with_options(yaml, options)
        .map_err(|error| {
            let (line, column) = error
                .location()
                .map_or((1, 1), |location| (location.line(), location.column()));
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            YamlError {
                line,
                column,
                cause,
            }
        })?;
    let mut documents = documents.into_iter();
    let mut outline = Outline::new();
    let root = documents.next().map_or(json!({}), |root| {
        to_value(root, Location::UNKNOWN, "", yaml, &mut outline)
    });
    match documents.next() {
        Some(second) => Err(YamlError {
            line: second.referenced.line(),
            column: 1,
            cause: "a second document begins here; give only one".into(),
        }),
        None => Ok((root, outline)),
    }
}

/// As Helm lays one file of values over another: maps are merged, and anything else is replaced, lists too.
pub fn merge(base: &mut Value, overlay: Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, value) in overlay {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, overlay) => *base = overlay,
    }
}

pub fn key_path(parent: &str, key: &str) -> String {
    format!(
        "{parent}{}{}",
        if parent.is_empty() { "" } else { "." },
        sanitize(key, 80)
    )
}

fn to_value(
    node: Spanned<Node>,
    at: Location,
    path: &str,
    yaml: &str,
    outline: &mut Outline,
) -> Value {
    let value = match node.value {
        Node::Null => Value::Null,
        Node::Text(text) => text.trim().into(),
        Node::Typed => {
            let span = node.defined.span();
            let spelling = span
                .byte_offset()
                .zip(span.byte_len())
                .and_then(|(at, length)| yaml.get(at as usize..(at + length) as usize));
            spelling
                .unwrap_or_default()
                .trim_matches(['"', '\''])
                .into()
        }
        Node::List(items) => {
            let items = items
                .into_iter()
                .enumerate()
                .map(|(index, item)| (item.referenced, item, format!("{path}[{index}]")));
            items
                .map(|(at, item, path)| to_value(item, at, &path, yaml, outline))
                .collect()
        }
        Node::Map(entries) => {
            let entries = entries
                .into_iter()
                .map(|(key, value)| (key_path(path, &key.value), key, value));
            entries
                .map(|(path, key, value)| {
                    (
                        key.value,
                        to_value(value, key.referenced, &path, yaml, outline),
                    )
                })
                .collect()
        }
    };
    let shape = match &value {
        Value::Null => Shape::Null,
        Value::Object(_) => Shape::Map,
        Value::Array(items) if items.is_empty() => Shape::EmptyList,
        Value::Array(_) => Shape::List,
        text if text == "" => Shape::BlankText,
        _ => Shape::Text,
    };
    let position = Position {
        line: at.line().max(1),
        column: at.column().max(1),
        shape,
    };
    outline.insert(fingerprint(&path), position);
    value
}

enum Node {
    Null,
    /// A number or a boolean. Its spelling is taken from the file.
    Typed,
    Text(String),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! typed {
    ($($visit:ident($kind:ty)),+) => {
        $(fn $visit<E>(self, _: $kind) -> Result<Node, E> {
            Ok(Node::Typed)
        })+
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML value")
    }

    typed!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64)
    );

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
