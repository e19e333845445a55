//! Makes other people's text safe to show: one line, no terminal codes, bounded.

use std::hash::{DefaultHasher, Hash, Hasher};

/// Escapes control and direction-changing characters, and cuts the result to `max_bytes`.
pub fn sanitize(text: &str, max_bytes: usize) -> String {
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
    format!("\"{}\"", sanitize(text, 80))
}

/// "a, b or c".
pub fn alternatives<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    match words.into_iter().collect::<Vec<_>>().split_last() {
        Some((last, [])) => (*last).to_owned(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => "nothing".to_owned(),
    }
}

pub fn sanitize_path(path: &std::path::Path) -> String {
    sanitize(&path.to_string_lossy(), 300)
}

/// Reads an enum by the name that users give it. Unlike strum's own parser, the error lists the choices.
pub fn parse_variant<T: strum::VariantArray + Copy + Into<&'static str>>(
    text: &str,
) -> Result<T, String> {
    let name = |variant: &T| -> &'static str { (*variant).into() };
    let found = T::VARIANTS
        .iter()
        .find(|variant| name(variant) == text.trim());
    found.copied().ok_or_else(|| {
        format!(
            "{} is not one of {}",
            quoted(text),
            alternatives(T::VARIANTS.iter().map(name))
        )
    })
}

/// A short stand-in for a value that is only ever compared.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_become_text() {
        assert_eq!(
            sanitize("a\x1b[2J\nb\u{202e}", 99),
            "a\\u{1b}[2J\\nb\\u{202e}"
        );
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(sanitize("ééééé", 8), "éé...");
        assert_eq!(sanitize("éééé", 8), "éééé");
    }
}
