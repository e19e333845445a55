//! Names with wildcards.

/// `*` stands for any run of characters.
pub fn glob_matches(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = text
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|rest| {
            middle
                .split('*')
                .try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

/// Returns true if some name matches both.
pub fn globs_overlap(a: &str, b: &str) -> bool {
    fn ends(pattern: &str) -> Option<(&str, &str)> {
        Some((pattern.split_once('*')?.0, pattern.rsplit_once('*')?.1))
    }
    match ends(a).zip(ends(b)) {
        Some(((a_first, a_last), (b_first, b_last))) => {
            (a_first.starts_with(b_first) || b_first.starts_with(a_first))
                && (a_last.ends_with(b_last) || b_last.ends_with(a_last))
        }
        None => glob_matches(a, b) || glob_matches(b, a),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_any_run() {
        for (pattern, text, expected) in [
            ("team-*", "team-a", true),
            ("team-*", "team", false),
            ("*", "x", true),
            ("a*b*c", "a-b-c", true),
            ("a*b*c", "a-c-c", false),
            ("ab*ba", "aba", false),
            ("argo", "argo-2", false),
        ] {
            assert_eq!(glob_matches(pattern, text), expected, "{pattern} {text}");
        }
    }
}
