//! Makes other people's text safe to show: one line, no terminal codes, bounded.

/// Escapes control and direction-changing characters, and cuts the result to `max_bytes`.
pub fn plain(text: &str, max_bytes: usize) -> String {
    const CUT: &str = "...";
    let mut shown = String::new();
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
        if shown.len() > max_bytes {
            shown.truncate(shown.floor_char_boundary(max_bytes.saturating_sub(CUT.len())));
            shown.push_str(CUT);
            break;
        }
    }
    shown
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", plain(text, 80))
}

/// "a, b or c".
pub fn alternatives<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    match words.into_iter().collect::<Vec<_>>().split_last() {
        Some((last, [])) => (*last).to_owned(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => "nothing".to_owned(),
    }
}

/// An enum whose variants users spell in configuration, annotations, labels or metrics.
pub trait Word: Copy + PartialEq + 'static {
    const WORDS: &'static [(&'static str, Self)];

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, value)| *value == self).expect("every variant has a word").0
    }

    fn from_word(text: &str) -> Result<Self, String> {
        let found = Self::WORDS.iter().find(|(word, _)| *word == text.trim());
        let known = || alternatives(Self::WORDS.iter().map(|(word, _)| *word));
        found.map(|(_, value)| *value).ok_or_else(|| format!("{} is not one of {}", quoted(text), known()))
    }
}

/// Declares an enum together with its [`Word`] table, so that no variant can lack a word.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant),+ }

        impl $crate::decide::text::Word for $name {
            const WORDS: &'static [(&'static str, Self)] = &[$(($word, Self::$variant)),+];
        }
    };
}
pub(crate) use words;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_become_text() {
        assert_eq!(plain("a\x1b[2J\nb\u{202e}", 99), "a\\u{1b}[2J\\nb\\u{202e}");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(plain("ééééé", 8), "éé...");
        assert_eq!(plain("éééé", 8), "éééé");
    }
}
