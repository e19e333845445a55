//! A rule, which pods it matches, and which rule of a list decides for a pod.

use serde::Deserialize;

use crate::pod::{LabelSelector, OwnerKind, Pod, Settings, from_text, glob_matches};
use crate::ttl::explain_unknown_owner;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
pub struct Rule<T: Default> {
    /// As given, or the rule's place in the file, such as `hold[0]`.
    pub name: String,
    #[serde(rename = "match")]
    pub matcher: RuleMatch,
    #[serde(deserialize_with = "from_text")]
    pub skip: bool,
    /// In the file these stand beside the other keys.
    #[cfg_attr(test, schemars(flatten))]
    pub settings: T,
}

/// Each part that is not empty must hold.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RuleMatch {
    pub namespaces: Vec<String>,
    pub exclude_namespaces: Vec<String>,
    #[serde(rename = "labelSelector")]
    pub selector: LabelSelector,
    pub owner_kinds: Vec<OwnerKind>,
}

impl RuleMatch {
    pub fn matches(&self, pod: &Pod) -> bool {
        let in_any = |patterns: &[String]| {
            patterns
                .iter()
                .any(|pattern| glob_matches(pattern, &pod.id.namespace))
        };
        (self.namespaces.is_empty() || in_any(&self.namespaces))
            && !in_any(&self.exclude_namespaces)
            && (self.owner_kinds.is_empty() || self.names_owner_of(pod))
            && self.selector.matches(&pod.labels)
    }

    pub fn names_owner_of(&self, pod: &Pod) -> bool {
        pod.owner
            .as_ref()
            .is_some_and(|owner| self.owner_kinds.iter().any(|kind| kind.matches(owner)))
    }
}

/// How one list of rules decides for a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatchedRule<'a> {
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
    /// The annotation may have been meant to keep the pod.
    InvalidAnnotation,
    /// The rule has `delay: 0s` and nobody to wait for.
    NothingToHold,
    /// A rule would match, but does not name the kind.
    StatefulSet,
    /// The pod's owner may run it again once a TTL has deleted it, and the rule does not name the kind.
    UnknownOwner,
}

impl<'a> MatchedRule<'a> {
    pub fn find<T: Default + PartialEq>(
        rules: &'a [Rule<T>],
        pod: &Pod,
        annotated: &T,
        may_apply: impl Fn(&Rule<T>) -> bool,
    ) -> Self {
        let found = rules
            .iter()
            .enumerate()
            .find(|(_, rule)| may_apply(rule) && rule.matcher.matches(pod));
        let is_annotated = *annotated != T::default();
        let excluded = match found {
            Some((_, rule)) => rule.skip.then_some(Exclusion::SkipRule),
            None => (!is_annotated).then_some(Exclusion::NoRule),
        };
        Self {
            rule: found.map(|(index, rule)| (index, rule.name.as_str())),
            is_annotated,
            excluded,
        }
    }

    /// The first reason that applies is the one that is told.
    pub fn exclude_if(&mut self, applies: bool, why: Exclusion) {
        if applies {
            self.excluded.get_or_insert(why);
        }
    }

    /// `None` if the pod is excluded.
    pub fn settings<T: Default>(
        &self,
        rules: &'a [Rule<T>],
        pod: &Pod,
        annotated: T,
    ) -> Option<Settings<'a, T>> {
        let rule = self.rule.map(|(index, _)| &rules[index]);
        let names_owner = rule.is_some_and(|rule| rule.matcher.names_owner_of(pod));
        let rule = rule.map(|rule| (&*rule.name, &rule.settings));
        self.excluded.is_none().then_some(Settings {
            rule,
            annotated,
            names_owner,
        })
    }

    /// Names what selects the pod.
    pub fn source(&self) -> Option<String> {
        match (self.rule, self.is_annotated) {
            _ if !matches!(
                self.excluded,
                None | Some(
                    Exclusion::InvalidAnnotation
                        | Exclusion::NothingToHold
                        | Exclusion::UnknownOwner
                )
            ) =>
            {
                None
            }
            (Some((_, rule)), true) => Some(format!("rule {rule}, and the pod's annotations")),
            (Some((_, rule)), false) => Some(format!("rule {rule}")),
            (None, _) => Some("the pod's annotations".into()),
        }
    }

    pub fn explain(&self, why: Exclusion, list: Feature, pod: &Pod) -> String {
        match why {
            Exclusion::Exempt => "the pod is exempt, as mirror pods and podhold's own are".into(),
            Exclusion::NoRule => format!("no {} rule matches", list.into_str()),
            Exclusion::SkipRule => {
                format!(
                    "the pod is exempt by rule {}, which has skip: true",
                    self.rule.unwrap_or_default().1
                )
            }
            Exclusion::SkipAnnotation => {
                "the pod is exempt by its annotation podhold.io/skip".into()
            }
            Exclusion::InvalidAnnotation => {
                "suspended, because an invalid annotation may have been meant to keep the pod"
                    .into()
            }
            Exclusion::NothingToHold => {
                "there is nobody and no time to wait for, so the pod's logs are only kept".into()
            }
            Exclusion::StatefulSet => {
                "a StatefulSet's pod is held only by a rule that names that kind".into()
            }
            Exclusion::UnknownOwner => pod
                .owner
                .as_ref()
                .map(explain_unknown_owner)
                .unwrap_or_default(),
        }
    }
}

/// The features that have a list of rules, and annotations.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, strum::IntoStaticStr, strum::VariantArray)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(variant_identifier, rename_all = "camelCase")]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum Feature {
    Hold,
    Ttl,
    Pending,
}
