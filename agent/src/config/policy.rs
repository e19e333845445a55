//! Joins rules, annotations and defaults into what applies to one pod.

use std::time::Duration;

use strum::VariantArray;

use super::{
    annotations::{AnnotationOverrides, IgnoredAnnotation},
    schema::{CauseSettings, Config, Feature, HoldSettings, PendingSettings, Rule, TtlSettings},
};
use crate::model::{
    duration::Timeout,
    owner::OwnerNeed,
    pending::{Cause, PendingAction},
    pod::Pod,
    state::Terms,
};

/// Longer than the 60 s that common shippers take to notice a new file.
const DEFAULT_DELAY: Duration = Duration::from_secs(90);
pub const DEFAULT_ACK_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_AFTER_MISSED_ACK: Duration = Duration::from_secs(600);
/// Stands for the rule's name where the pod's own annotation decided.
const ANNOTATION: &str = "annotation";
const DEFAULT_PENDING_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Policy<'a> {
    pub hold: Option<Terms>,
    pub ttl: Option<TtlPolicy<'a>>,
    pub pending: Option<PendingPolicy<'a>>,
    pub ignored: Vec<IgnoredAnnotation>,
}

impl<'a> Policy<'a> {
    pub fn of(pod: &Pod, config: &'a Config) -> Self {
        let overrides = AnnotationOverrides::of(pod, config);
        let applies = |feature| !overrides.skip.contains(&feature);
        // An invalid annotation may have been meant to keep the pod.
        let may_remove =
            |features: &[Feature]| !pod.exempt && !features.iter().any(|feature| overrides.invalid.contains(feature));
        let ttl_rule = choose(config.ttl.iter(), pod, overrides.ttl != TtlSettings::default());
        let pending_rule = choose(config.pending.iter(), pod, overrides.pending != CauseSettings::default());
        Self {
            ttl: ttl_rule
                .filter(|_| applies(Feature::Ttl) && may_remove(&[Feature::Hold, Feature::Ttl]))
                .map(|rule| TtlPolicy { rule, overrides: overrides.ttl }),
            hold: hold_terms(pod, config, &overrides.hold).filter(|_| applies(Feature::Hold) && !pod.exempt),
            pending: pending_rule.filter(|_| applies(Feature::Pending)).map(|rule| PendingPolicy {
                rule,
                overrides: overrides.pending,
                may_remove: may_remove(&[Feature::Pending]),
                owner_replaces_it: pod.known_owner.is_some_and(|owner| owner.need == OwnerNeed::NoFail)
                    && !rule.is_some_and(|rule| rule.matcher.names_owner_of(pod)),
            }),
            ignored: overrides.ignored,
        }
    }
}

/// The first rule that matches, or `Some(None)` where only the pod's annotations opt it in.
fn choose<'a, T>(
    mut rules: impl Iterator<Item = &'a Rule<T>>,
    pod: &Pod,
    opted_in: bool,
) -> Option<Option<&'a Rule<T>>> {
    match rules.find(|rule| rule.matcher.matches(pod)) {
        Some(rule) => (!rule.skip).then_some(Some(rule)),
        None => opted_in.then_some(None),
    }
}

fn hold_terms(pod: &Pod, config: &Config, overrides: &HoldSettings) -> Option<Terms> {
    let unset = HoldSettings::default();
    let opted_in = *overrides != unset;
    // A hold delays a StatefulSet's replacement pod, so a broad rule must not catch one by accident.
    let needs_naming = pod.owner_kind.as_deref() == Some("StatefulSet") && !opted_in;
    let rules = config.hold.iter().filter(|rule| !needs_naming || rule.skip || rule.matcher.names_owner_of(pod));
    let from_rule = choose(rules, pod, opted_in)?.map_or(&unset, |rule| &rule.settings);

    let mut wait_for = overrides.wait_for.as_ref().or(from_rule.wait_for.as_ref()).cloned().unwrap_or_default();
    wait_for.sort();
    wait_for.dedup();
    let default_delay = if wait_for.is_empty() { DEFAULT_DELAY } else { Duration::ZERO };
    Some(Terms {
        delay: overrides.delay.or(from_rule.delay).unwrap_or(default_delay).min(config.limits.max_hold),
        ack_timeout: overrides
            .ack_timeout
            .or(from_rule.ack_timeout)
            .unwrap_or(DEFAULT_ACK_TIMEOUT)
            .min(config.limits.max_hold),
        keep_logs: from_rule.keep_logs,
        success_only: wait_for
            .iter()
            .filter(|name| config.consumers.get(*name).is_some_and(|spec| spec.success_only))
            .cloned()
            .collect(),
        wait_for,
    })
}

pub struct TtlPolicy<'a> {
    rule: Option<&'a Rule<TtlSettings>>,
    overrides: TtlSettings,
}

impl<'a> TtlPolicy<'a> {
    fn setting(&self, field: fn(&TtlSettings) -> Option<Timeout>) -> Option<(Timeout, &'a str)> {
        let from_rule = || self.rule.and_then(|rule| Some((field(&rule.settings)?, rule.name.as_str())));
        field(&self.overrides).map(|ttl| (ttl, ANNOTATION)).or_else(from_rule)
    }

    /// The TTL and the rule that gave it; `None` is never.
    pub fn after(&self, succeeded: bool, missed_acks: bool) -> Option<(Duration, &'a str)> {
        let specific =
            if succeeded { self.setting(|ttl| ttl.after_success) } else { self.setting(|ttl| ttl.after_failure) };
        let (ttl, rule) = specific.or_else(|| self.setting(|ttl| ttl.after_completion))?;
        let least = match missed_acks {
            true => {
                self.setting(|ttl| ttl.after_missed_ack).map_or(Some(DEFAULT_AFTER_MISSED_ACK), |(least, _)| least)?
            }
            false => Duration::ZERO,
        };
        Some((ttl?.max(least), rule))
    }
}

pub struct PendingPolicy<'a> {
    rule: Option<&'a Rule<PendingSettings>>,
    overrides: CauseSettings,
    may_remove: bool,
    /// And the rule does not name that owner's kind.
    owner_replaces_it: bool,
}

impl<'a> PendingPolicy<'a> {
    fn named(&self, cause: Cause) -> Option<&CauseSettings> {
        self.rule?.settings.causes.get(&cause)
    }

    /// The most specific setting wins: the cause's, then the annotation's, then the rule's.
    fn setting<T>(&self, cause: Cause, field: impl Fn(&CauseSettings) -> Option<T>) -> Option<(T, &'a str)> {
        let name = self.rule.map_or(ANNOTATION, |rule| rule.name.as_str());
        let layers = [
            (self.named(cause), name),
            (Some(&self.overrides), ANNOTATION),
            (self.rule.map(|rule| &rule.settings.general), name),
        ];
        layers.into_iter().find_map(|(layer, name)| Some((field(layer?)?, name)))
    }

    pub fn timeout(&self, cause: Cause) -> Timeout {
        if cause == Cause::Gated && self.named(cause).is_none() {
            return None;
        }
        self.setting(cause, |cause_settings| cause_settings.timeout)
            .map_or(Some(DEFAULT_PENDING_TIMEOUT), |(timeout, _)| timeout)
    }

    /// What follows the flag, and the rule that says so.
    pub fn action(&self, cause: Cause) -> Option<(PendingAction, &'a str)> {
        self.asked_for(cause).filter(|_| !self.spares_for_owner(cause))
    }

    /// Another node may cure `Network` and `Slow`. With any other cause, each replacement would be stuck too.
    pub fn spares_for_owner(&self, cause: Cause) -> bool {
        self.owner_replaces_it
            && !matches!(cause, Cause::Network | Cause::Slow)
            && matches!(self.asked_for(cause), Some((PendingAction::Fail, _)))
    }

    /// A slow pod may be running unreported.
    fn asked_for(&self, cause: Cause) -> Option<(PendingAction, &'a str)> {
        let is_allowed = self.may_remove && (cause != Cause::Slow || self.named(cause).is_some());
        self.setting(cause, |cause_settings| cause_settings.action)
            .filter(|(action, _)| is_allowed && *action != PendingAction::Flag)
    }

    pub fn only_flags(&self) -> bool {
        Cause::VARIANTS.iter().all(|cause| self.action(*cause).is_none())
    }
}

#[cfg(test)]
mod tests;
