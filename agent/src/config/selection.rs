//! Which rule decides for a pod, or why none does.

use super::schema::Rule;
use crate::model::{owner::Owner, pod::Pod};

/// For one of hold, TTL and pending.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Selection<'a> {
    /// The place and name of the first rule that matches.
    pub rule: Option<(usize, &'a str)>,
    /// The pod's annotations set something.
    pub is_annotated: bool,
    pub excluded: Option<Exclusion>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exclusion {
    /// A mirror pod or one of podhold's own.
    Exempt,
    NoRule,
    SkipRule,
    SkipAnnotation,
    /// It may have been meant to keep the pod.
    InvalidAnnotation,
    /// A rule would match, but does not name the kind.
    StatefulSet,
    /// Its owner may run it again once a TTL has deleted it, and the rule does not name the kind.
    UnknownOwner,
}

/// Puts [`Exclusion::UnknownOwner`] into words.
pub fn unknown_owner(owner: &Owner) -> String {
    format!(
        "podhold does not know the owner {owner}, which may run a deleted pod again. For a TTL to delete its pods, name \
         {owner} under ownerKinds in a ttl rule of their own, above any that matches them now"
    )
}

impl<'a> Selection<'a> {
    pub fn of<T>(rules: &'a [Rule<T>], pod: &Pod, is_annotated: bool, may_apply: impl Fn(&Rule<T>) -> bool) -> Self {
        let found = rules.iter().enumerate().find(|(_, rule)| may_apply(rule) && rule.matcher.matches(pod));
        let excluded = match found {
            Some((_, rule)) => rule.skip.then_some(Exclusion::SkipRule),
            None => (!is_annotated).then_some(Exclusion::NoRule),
        };
        Self { rule: found.map(|(index, rule)| (index, rule.name.as_str())), is_annotated, excluded }
    }

    /// The first reason that applies is the one that is told.
    pub fn exclude_if(mut self, applies: bool, why: Exclusion) -> Self {
        self.excluded = self.excluded.or(applies.then_some(why));
        self
    }

    /// `Some(None)` where only the pod's annotations opt it in.
    pub fn chosen<T>(&self, rules: &'a [Rule<T>]) -> Option<Option<&'a Rule<T>>> {
        self.excluded.is_none().then(|| self.rule.map(|(index, _)| &rules[index]))
    }
}
