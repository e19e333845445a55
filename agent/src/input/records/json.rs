//! JSON records, as an array or as lines, read by field paths in one pass and without copying their text.

use std::{borrow::Cow, fmt};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Batch, Entry, Origin, parse_time};
use crate::decide::{config::Field, drain::Run, text::Word};

type Paths = [(Field, Box<str>)];

/// Longer than any path, name or time.
const MAX_FIELD: usize = 4096;
/// Each costs an allocation, so a body of nothing else is given up on.
const MAX_MALFORMED: u64 = 100_000;

pub fn read(paths: &Paths, body: &str, batch: &mut Batch) {
    let mut rest = body.trim_start();
    if rest.starts_with('[') || rest.starts_with("{\n") || rest.starts_with("{\r") {
        let mut deserializer = serde_json::Deserializer::from_str(rest);
        let Err(error) = Records { paths, batch, started: &mut false }
            .deserialize(&mut deserializer)
            .and_then(|()| deserializer.end())
        else {
            return;
        };
        // Whatever stands on later lines can still be read line by line.
        batch.counts.malformed += 1;
        rest = rest.splitn(error.line().max(1) + 1, '\n').nth(error.line().max(1)).unwrap_or_default();
    }
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', rest.as_bytes()).chain([rest.len()]);
    let lines = ends.map(|end| &rest[std::mem::replace(&mut start, end + 1)..end]);
    for line in lines.map(|line| line.trim().trim_end_matches(',')).filter(|line| !matches!(*line, "" | "]")) {
        if batch.counts.malformed >= MAX_MALFORMED {
            return batch.counts.dropped = 1;
        }
        read_line(paths, line, batch);
    }
}

/// Some senders put nothing between one record and the next.
fn read_line(paths: &Paths, line: &str, batch: &mut Batch) {
    let mut deserializer = serde_json::Deserializer::from_str(line);
    for index in 0.. {
        let mut started = false;
        match (Records { paths, batch, started: &mut started }).deserialize(&mut deserializer) {
            Ok(()) if index == 0 && deserializer.end().is_ok() => return,
            Ok(()) => {}
            Err(error) => return batch.counts.malformed += u64::from(index == 0 || started || !error.is_eof()),
        }
    }
}

/// Implements the visits of values that are neither objects nor arrays.
macro_rules! on_scalars {
    ($this:ident => $action:expr) => {
        on_scalars!($this => $action; visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
    };
    ($this:ident => $action:expr; $($visit:ident($($kind:ty)?)),+) => {
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("JSON")
        }
        $(fn $visit<E>($this $(, _: $kind)?) -> Result<(), E> {
            $action;
            Ok(())
        })+
    };
}

/// A record, or an array of them.
struct Records<'a> {
    paths: &'a Paths,
    batch: &'a mut Batch,
    started: &'a mut bool,
}

impl<'de> DeserializeSeed<'de> for Records<'_> {
    type Value = ();
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();
    on_scalars!(self => self.batch.counts.malformed += 1);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        *self.started = true;
        while items
            .next_element_seed(Records { paths: self.paths, batch: self.batch, started: self.started })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        *self.started = true;
        let mut found = Found::default();
        Level { paths: self.paths, candidates: (1 << self.paths.len()) - 1, depth: 0, found: &mut found }
            .visit_map(map)?;
        found.add_to(self.batch, self.paths);
        Ok(())
    }
}

/// The raw JSON of each field of one record.
#[derive(Default)]
struct Found<'de> {
    values: [Option<&'de str>; Field::WORDS.len()],
    is_ambiguous: bool,
}

impl<'de> Found<'de> {
    /// A shipper that merges an application's JSON into the record can repeat a key. Its own time comes first;
    /// two different origins mean that one is forged.
    fn set(&mut self, field: Field, value: &'de str) {
        let first = *self.values[field as usize].get_or_insert(value);
        self.is_ambiguous |= first != value && !matches!(field, Field::Time | Field::Stream | Field::Text);
    }

    fn add_to(self, batch: &mut Batch, paths: &Paths) {
        if self.is_ambiguous {
            return batch.counts.malformed += 1;
        }
        let get = |field: Field| self.values[field as usize].and_then(scalar).filter(|text| !text.is_empty());
        let has_path = |wanted| paths.iter().any(|(field, _)| *field == wanted);
        let [uid, container, file, id] = [Field::Uid, Field::Container, Field::File, Field::ContainerId].map(get);
        let of_file = file.as_deref().and_then(Origin::of_file);
        let origin = || {
            let is_missing =
                self.values[Field::Metadata as usize].is_none_or(|raw| matches!(raw, "null" | "\"\"" | "{}"));
            let uid = if has_path(Field::Uid) { uid.as_deref()? } else { of_file?.uid };
            // Metadata that is cached by name can be a predecessor's.
            if has_path(Field::Metadata) && is_missing || of_file.is_some_and(|file| file.uid != uid) {
                return None;
            }
            let run = of_file.map(|file| file.run).or(id.as_deref().map(Run::from_id)).unwrap_or_default();
            Some(Origin { uid, container: container.as_deref().or(of_file.map(|file| file.container))?, run })
        };
        let entry = Entry {
            time: get(Field::Time).and_then(|text| parse_time(&text)),
            is_stderr: self.values[Field::Stream as usize] == Some("\"stderr\""),
            length: self.values[Field::Text as usize].and_then(text_length),
        };
        batch.add(origin(), entry);
    }
}

/// A string's content, or a number's digits.
pub fn scalar(raw: &str) -> Option<Cow<'_, str>> {
    match raw.as_bytes() {
        bytes if bytes.len() > MAX_FIELD => None,
        bytes @ [b'"', ..] if memchr::memchr(b'\\', bytes).is_some() => {
            serde_json::from_str::<String>(raw).ok().map(Cow::Owned)
        }
        [b'"', .., b'"'] => Some(raw[1..raw.len() - 1].into()),
        [b'0'..=b'9', ..] => Some(raw.into()),
        _ => None,
    }
}

/// The bytes that a JSON string stands for, counted without unescaping it.
pub fn text_length(raw: &str) -> Option<usize> {
    let mut rest = raw.strip_prefix('"')?.strip_suffix('"')?;
    let mut length = 0;
    while let Some(index) = memchr::memchr(b'\\', rest.as_bytes()) {
        let code =
            rest.get(index + 1..index + 6).and_then(|escape| u32::from_str_radix(escape.strip_prefix('u')?, 16).ok());
        // Each half of a surrogate pair is no character, and stands for two of its four bytes.
        length += index + code.map_or(1, |code| char::from_u32(code).map_or(2, char::len_utf8));
        rest = rest.get(index + if code.is_some() { 6 } else { 2 }..)?;
    }
    Some(length + rest.len())
}

/// An object inside a record. `candidates` marks the paths whose first `depth` bytes lead to it.
struct Level<'a, 'de> {
    paths: &'a Paths,
    candidates: u32,
    depth: usize,
    found: &'a mut Found<'de>,
}

impl<'de> DeserializeSeed<'de> for Level<'_, 'de> {
    type Value = ();
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Level<'_, 'de> {
    type Value = ();
    on_scalars!(self => {});

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((ends_here, goes_on, depth)) =
            map.next_key_seed(Key { paths: self.paths, candidates: self.candidates, depth: self.depth })?
        {
            let inner = Level { paths: self.paths, candidates: goes_on, depth, found: self.found };
            match (ends_here, goes_on) {
                (0, 0) => drop(map.next_value::<IgnoredAny>()?),
                (0, _) => map.next_value_seed(inner)?,
                _ => {
                    let value = map.next_value::<&RawValue>()?;
                    if goes_on != 0 {
                        inner.deserialize(value).map_err(serde::de::Error::custom)?;
                    }
                    marked(ends_here).for_each(|index| self.found.set(self.paths[index].0, value.get()));
                }
            }
        }
        Ok(())
    }
}

fn marked(mut marks: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (marks != 0).then_some(marks.trailing_zeros() as usize)?;
        marks &= marks - 1;
        Some(index)
    })
}

/// Reads a key as the marks of the paths that end with it, those that go on past it, and the depth past it.
struct Key<'a> {
    paths: &'a Paths,
    candidates: u32,
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = (u32, u32, usize);
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = (u32, u32, usize);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        let (key, mut ends_here, mut goes_on) = (key.as_bytes(), 0, 0);
        for index in marked(self.candidates) {
            // A key may itself have dots in it.
            let rest = &self.paths[index].1.as_bytes()[self.depth..];
            match rest.get(key.len()) {
                _ if rest.first() != key.first() => {}
                None if rest == key => ends_here |= 1 << index,
                Some(b'.') if rest.starts_with(key) => goes_on |= 1 << index,
                _ => {}
            }
        }
        Ok((ends_here, goes_on, self.depth + key.len() + 1))
    }
}

/// Calls `each` for the items of an array without collecting them. An absent array is empty.
pub fn for_each<'de>(array: Option<&'de RawValue>, each: impl FnMut(&'de RawValue)) -> Option<()> {
    struct Items<F>(F);
    impl<'de, F: FnMut(&'de RawValue)> Visitor<'de> for Items<F> {
        type Value = ();
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an array")
        }
        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
            while let Some(item) = items.next_element()? {
                (self.0)(item);
            }
            Ok(())
        }
    }
    array.map_or(Some(()), |array| array.deserialize_seq(Items(each)).ok())
}

/// Reads each item of an array as a `T`, and counts those that are not one, or that `each` can't use.
pub fn read_each<'de, T: serde::Deserialize<'de>>(
    array: Option<&'de RawValue>,
    batch: &mut Batch,
    mut each: impl FnMut(T, &mut Batch) -> Option<()>,
) -> Option<()> {
    for_each(array, |item| {
        if batch.counts.malformed >= MAX_MALFORMED {
            batch.counts.dropped = 1;
        } else if T::deserialize(item).ok().and_then(|item| each(item, batch)).is_none() {
            batch.counts.malformed += 1;
        }
    })
}
