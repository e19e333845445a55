//! A record format's dotted paths, laid out so that each key of a record takes one look-up.

use super::json::unescaped;
use crate::shipping::record_format::RecordField;

pub struct FieldPaths<'a> {
    fields: &'a [(RecordField, Box<str>)],
    /// The record itself, then each object inside it that some path leads through.
    levels: Vec<Vec<PathSegment<'a>>>,
    /// Encoders escape a slash or a letter with an accent, but no plain name.
    may_be_escaped: bool,
}

pub struct PathSegment<'a> {
    key: &'a [u8],
    /// Those whose paths end here.
    pub fields: Vec<RecordField>,
    /// The level of the value, if a path goes on.
    pub inner: Option<usize>,
}

impl<'a> FieldPaths<'a> {
    pub fn new(fields: &'a [(RecordField, Box<str>)]) -> Self {
        let dots = |path: &'a str| path.match_indices('.').map(move |(dot, _)| &path[..=dot]);
        let mut prefixes: Vec<_> = fields
            .iter()
            .flat_map(|(_, path)| dots(path))
            .chain([""])
            .collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        // A key may itself have dots in it, so from each level there is a step to every deeper one.
        let segments = |prefix: &&str| {
            let segment = |key: &'a str, inner| PathSegment {
                key: key.as_bytes(),
                fields: vec![],
                inner,
            };
            let deeper = prefixes.iter().enumerate();
            let mut segments: Vec<_> = deeper
                .filter_map(|(level, deeper)| {
                    Some(segment(
                        deeper.strip_prefix(prefix)?.strip_suffix('.')?,
                        Some(level),
                    ))
                })
                .collect();
            for (field, key) in fields
                .iter()
                .filter_map(|(field, path)| Some((*field, path.strip_prefix(prefix)?)))
            {
                let index = segments
                    .iter()
                    .position(|segment| segment.key == key.as_bytes())
                    .unwrap_or(segments.len());
                if index == segments.len() {
                    segments.push(segment(key, None));
                }
                segments[index].fields.push(field);
            }
            segments
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
        let may_be_escaped = !fields.iter().all(|(_, path)| path.chars().all(is_plain));
        Self {
            fields,
            levels: prefixes.iter().map(segments).collect(),
            may_be_escaped,
        }
    }

    pub fn has(&self, wanted: RecordField) -> bool {
        self.fields.iter().any(|(field, _)| *field == wanted)
    }

    #[inline]
    pub fn segment(&self, level: usize, raw_key: &[u8]) -> Option<&PathSegment<'a>> {
        let find = |key: &[u8]| self.levels[level].iter().find(|segment| segment.key == key);
        if self.may_be_escaped {
            find(&unescaped(raw_key)?)
        } else {
            find(raw_key)
        }
    }
}
