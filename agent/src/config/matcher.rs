//! Which pods a rule applies to.

use crate::model::{pod::Pod, selector::Selector};

/// Each part that is not empty must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher {
    pub namespaces: Vec<String>,
    pub exclude_namespaces: Vec<String>,
    pub selector: Selector,
    pub owner_kinds: Vec<String>,
}

impl Matcher {
    pub fn matches(&self, pod: &Pod) -> bool {
        let in_any = |patterns: &[String]| patterns.iter().any(|pattern| glob_matches(pattern, &pod.id.namespace));
        (self.namespaces.is_empty() || in_any(&self.namespaces))
            && !in_any(&self.exclude_namespaces)
            && (self.owner_kinds.is_empty() || self.names_owner_of(pod))
            && self.selector.matches(&pod.labels)
    }

    pub fn names_owner_of(&self, pod: &Pod) -> bool {
        self.owner_kinds.iter().any(|kind| Some(kind.as_str()) == pod.owner_kind.as_deref())
    }
}

/// `*` stands for any run of characters.
fn glob_matches(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between.and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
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
