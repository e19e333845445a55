//! Which pods a rule applies to.

use super::owner_kind::OwnerKind;
use crate::model::{glob::glob_matches, pod::Pod, selector::Selector};

/// Each part that is not empty must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher {
    pub namespaces: Vec<String>,
    pub exclude_namespaces: Vec<String>,
    pub selector: Selector,
    pub owner_kinds: Vec<OwnerKind>,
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
        pod.owner.as_ref().is_some_and(|owner| self.owner_kinds.iter().any(|kind| kind.matches(owner)))
    }
}
