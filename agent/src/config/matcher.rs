//! Which pods a rule applies to.

use crate::model::{glob::glob_matches, pod::Pod, selector::Selector};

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
