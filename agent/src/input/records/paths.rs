//! A record format's dotted paths, laid out so that each key of a record takes one look-up.

use super::json::unescaped;
use crate::decide::config::Field;

pub struct Paths<'a> {
    fields: &'a [(Field, Box<str>)],
    /// The record itself, then each object inside it that some path leads through.
    levels: Vec<Vec<Step<'a>>>,
    /// Encoders escape a slash or a letter with an accent, but no plain name.
    may_be_escaped: bool,
}

pub struct Step<'a> {
    key: &'a [u8],
    /// Those whose paths end here.
    pub fields: Vec<Field>,
    /// The level of the value, if a path goes on.
    pub inner: Option<usize>,
}

impl<'a> Paths<'a> {
    pub fn new(fields: &'a [(Field, Box<str>)]) -> Self {
        let dots = |path: &'a str| path.match_indices('.').map(move |(dot, _)| &path[..=dot]);
        let mut prefixes: Vec<_> = fields.iter().flat_map(|(_, path)| dots(path)).chain([""]).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        // A key may itself have dots in it, so from each level there is a step to every deeper one.
        let steps = |prefix: &&str| {
            let step = |key: &'a str, inner| Step { key: key.as_bytes(), fields: vec![], inner };
            let deeper = prefixes.iter().enumerate();
            let mut steps: Vec<_> = deeper
                .filter_map(|(level, deeper)| Some(step(deeper.strip_prefix(prefix)?.strip_suffix('.')?, Some(level))))
                .collect();
            for (field, key) in fields.iter().filter_map(|(field, path)| Some((*field, path.strip_prefix(prefix)?))) {
                let index = steps.iter().position(|step| step.key == key.as_bytes()).unwrap_or(steps.len());
                steps.extend((index == steps.len()).then(|| step(key, None)));
                steps[index].fields.push(field);
            }
            steps
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
        let may_be_escaped = !fields.iter().all(|(_, path)| path.chars().all(is_plain));
        Self { fields, levels: prefixes.iter().map(steps).collect(), may_be_escaped }
    }

    pub fn has(&self, wanted: Field) -> bool {
        self.fields.iter().any(|(field, _)| *field == wanted)
    }

    #[inline]
    pub fn step(&self, level: usize, raw_key: &[u8]) -> Option<&Step<'a>> {
        let find = |key: &[u8]| self.levels[level].iter().find(|step| step.key == key);
        if self.may_be_escaped { find(&unescaped(raw_key)?) } else { find(raw_key) }
    }
}
