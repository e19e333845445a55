//! The settings of a `pending` rule, and what they ask for one pod.

use std::{collections::BTreeMap, hash::Hash, time::Duration};

use serde::Deserialize;
use strum::VariantArray;

use super::cause::{ByDefault, Cause};
use crate::pod::{
    Annotation, OnFailure, Owner, Pod, Settings, Timeout, from_text, parse_variant, set_from_text,
};

const DEFAULT_TIMEOUT: Timeout = Timeout(Some(Duration::from_secs(300)));

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PendingSettings {
    timeout: Option<Timeout>,
    action: Option<PendingAction>,
    causes: BTreeMap<Cause, CauseSettings>,
    #[serde(deserialize_with = "from_text")]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct CauseSettings {
    timeout: Option<Timeout>,
    action: Option<PendingAction>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Hash, Deserialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(variant_identifier, rename_all = "camelCase")]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum PendingAction {
    Flag,
    Fail,
    Delete,
}

impl PendingAction {
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Flag => "flagged",
            Self::Fail => "failed",
            Self::Delete => "deleted",
        }
    }
}

impl PendingSettings {
    pub const ANNOTATIONS: &[Annotation<Self>] = &[
        ("pending-action", |settings, text| {
            parse_variant(text).map(|action| settings.action = Some(action))
        }),
        ("pending-timeout", |settings, text| {
            set_from_text(&mut settings.timeout, text)
        }),
    ];

    pub fn can_remove(&self) -> bool {
        self.causes
            .values()
            .filter_map(|cause| cause.action)
            .chain(self.action)
            .any(|action| action != PendingAction::Flag)
    }
}

pub struct PendingPolicy<'a> {
    settings: Settings<'a, PendingSettings>,
    /// If false, no action follows the flag.
    pub may_remove: bool,
    /// What the pod's owner does about a failure. `None` if there is no owner, or the rule names its kind.
    unnamed_owner: Option<OnFailure>,
}

impl<'a> PendingPolicy<'a> {
    pub fn new(pod: &Pod, settings: Settings<'a, PendingSettings>, may_remove: bool) -> Self {
        let unnamed_owner = if settings.names_owner {
            None
        } else {
            pod.owner.as_ref().map(Owner::on_failure)
        };
        Self {
            settings,
            may_remove,
            unnamed_owner,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.settings.rule.is_some_and(|(_, rule)| rule.dry_run)
    }

    /// Returns the cause's own settings, which outrank the annotations and the rest of the rule, and the rule's name.
    fn named(&self, cause: Cause) -> Option<(CauseSettings, &'a str)> {
        self.settings.get(|rule| rule.causes.get(&cause).copied())
    }

    pub fn timeout(&self, cause: Cause) -> Option<Duration> {
        let own = match self.named(cause) {
            None if cause.row().by_default == ByDefault::Ignore => return None,
            named => named.and_then(|(settings, _)| settings.timeout),
        };
        let Timeout(timeout) =
            own.unwrap_or_else(|| self.settings.get_or(|rule| rule.timeout, DEFAULT_TIMEOUT));
        timeout
    }

    fn asked_for(&self, cause: Cause) -> Option<(PendingAction, &'a str)> {
        let own = match self.named(cause) {
            None if cause.row().by_default == ByDefault::OnlyFlag => return None,
            named => named.and_then(|(settings, rule)| Some((settings.action?, rule))),
        };
        let asked = own.or_else(|| self.settings.get(|rule| rule.action));
        asked.filter(|(action, _)| self.may_remove && *action != PendingAction::Flag)
    }

    /// Returns what follows the flag, and the rule that says so.
    pub fn action(&self, cause: Cause) -> Option<(PendingAction, &'a str)> {
        if self.withheld(cause).is_some() {
            return None;
        }
        self.asked_for(cause)
    }

    /// Returns the action that is asked for and not taken, because the owner would replace the pod without limit.
    pub fn withheld(&self, cause: Cause) -> Option<PendingAction> {
        let (action, _) = self.asked_for(cause)?;
        let on_failure = self.unnamed_owner?;
        (action == PendingAction::Delete || on_failure == OnFailure::ReplacesWithoutLimit)
            .then_some(action)
    }

    /// Returns true if failing the pod for this cause is safe only if its Job's `podFailurePolicy` counts the failure.
    pub fn depends_on_job(&self, cause: Cause) -> bool {
        self.unnamed_owner == Some(OnFailure::AsksJobPolicy) && self.action(cause).is_some()
    }

    pub fn only_flags(&self) -> bool {
        Cause::VARIANTS
            .iter()
            .all(|cause| self.action(*cause).is_none())
    }
}
