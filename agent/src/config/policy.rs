//! Joins rules, annotations and defaults into what applies to one pod.

use std::time::Duration;

use strum::VariantArray;

use super::{
    annotations::{AnnotationOverrides, IgnoredAnnotation},
    schema::{CauseSettings, Config, Feature, HoldSettings, PendingSettings, Rule, TtlSettings},
    selection::{Exclusion, Selection},
};
use crate::model::{
    duration::Timeout,
    owner::{OnFailure, Owner},
    pending::{Cause, PendingAction},
    pod::Pod,
    state::Terms,
};

/// Longer than the 60 s that common shippers take to notice a new file.
const DEFAULT_DELAY: Duration = Duration::from_secs(90);
const DEFAULT_ACK_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_AFTER_MISSED_ACK: Duration = Duration::from_secs(600);
/// Stands for the rule's name where the pod's own annotation decided.
const ANNOTATION: &str = "annotation";
const DEFAULT_PENDING_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Policy<'a> {
    pub hold: Option<Terms>,
    pub ttl: Option<TtlPolicy<'a>>,
    pub pending: Option<PendingPolicy<'a>>,
    pub ignored: Vec<IgnoredAnnotation>,
    /// Why each of the three is as it is.
    pub selections: Selections<'a>,
}

#[derive(Clone, Copy)]
pub struct Selections<'a> {
    pub hold: Selection<'a>,
    pub ttl: Selection<'a>,
    pub pending: Selection<'a>,
}

impl<'a> Policy<'a> {
    pub fn of(pod: &Pod, config: &'a Config) -> Self {
        let overrides = AnnotationOverrides::of(pod, config);
        let skips = |feature| overrides.skip.contains(&feature);
        let is_invalid = |feature| overrides.invalid.contains(&feature);
        let hold = select_hold(pod, config, overrides.hold != HoldSettings::default())
            .exclude_if(skips(Feature::Hold), Exclusion::SkipAnnotation);
        let ttl = Selection::of(&config.ttl, pod, overrides.ttl != TtlSettings::default(), |_| true)
            .exclude_if(skips(Feature::Ttl), Exclusion::SkipAnnotation)
            .exclude_if(is_invalid(Feature::Hold) || is_invalid(Feature::Ttl), Exclusion::InvalidAnnotation);
        let pending = Selection::of(&config.pending, pod, overrides.pending != CauseSettings::default(), |_| true)
            .exclude_if(skips(Feature::Pending), Exclusion::SkipAnnotation);
        let exempt = pod.exempt.then_some(Exclusion::Exempt);
        let [hold, ttl] =
            [hold, ttl].map(|selection| Selection { excluded: exempt.or(selection.excluded), ..selection });
        let ttl = ttl.exclude_if(
            ttl_needs_naming(pod, ttl.chosen(&config.ttl).flatten(), &overrides.ttl),
            Exclusion::UnknownOwner,
        );
        Self {
            hold: hold.chosen(&config.hold).map(|rule| hold_terms(rule, config, &overrides.hold)),
            ttl: ttl.chosen(&config.ttl).map(|rule| TtlPolicy { rule, overrides: overrides.ttl }),
            pending: pending.chosen(&config.pending).map(|rule| PendingPolicy {
                rule,
                overrides: overrides.pending,
                only_flagged: exempt.or(is_invalid(Feature::Pending).then_some(Exclusion::InvalidAnnotation)),
                is_previewed: false,
                unnamed_owner: unnamed_owner(pod, rule).map(Owner::on_failure),
            }),
            ignored: overrides.ignored,
            selections: Selections { hold, ttl, pending },
        }
    }

    /// For a pod whose removal a rule with `dryRun` has logged already.
    pub fn end_dry_runs(&mut self) {
        self.ttl.take_if(|ttl| ttl.is_dry_run());
        self.pending.iter_mut().for_each(|pending| pending.is_previewed = pending.is_dry_run());
    }
}

/// The pod's owner, unless the rule names its kind.
fn unnamed_owner<'a, T>(pod: &'a Pod, rule: Option<&Rule<T>>) -> Option<&'a Owner> {
    pod.owner.as_ref().filter(|_| !rule.is_some_and(|rule| rule.matcher.names_owner_of(pod)))
}

fn ttl_needs_naming(pod: &Pod, rule: Option<&Rule<TtlSettings>>, overrides: &TtlSettings) -> bool {
    let can_remove = overrides.can_remove() || rule.is_some_and(|rule| rule.settings.can_remove());
    can_remove && matches!(unnamed_owner(pod, rule), Some(Owner::Unknown(_)))
}

/// A hold delays a StatefulSet's replacement pod, so a broad rule must not catch one by accident.
fn select_hold<'a>(pod: &Pod, config: &'a Config, is_annotated: bool) -> Selection<'a> {
    let needs_naming = pod.owner.as_ref().is_some_and(|owner| owner.kind() == "StatefulSet") && !is_annotated;
    let may_apply = |rule: &Rule<_>| !needs_naming || rule.skip || rule.matcher.names_owner_of(pod);
    let mut selection = Selection::of(&config.hold, pod, is_annotated, may_apply);
    if needs_naming && selection.rule.is_none() && config.hold.iter().any(|rule| rule.matcher.matches(pod)) {
        selection.excluded = Some(Exclusion::StatefulSet);
    }
    selection
}

pub fn hold_terms(rule: Option<&Rule<HoldSettings>>, config: &Config, overrides: &HoldSettings) -> Terms {
    let unset = HoldSettings::default();
    let from_rule = rule.map_or(&unset, |rule| &rule.settings);
    let mut wait_for = overrides.wait_for.as_ref().or(from_rule.wait_for.as_ref()).cloned().unwrap_or_default();
    wait_for.sort();
    wait_for.dedup();
    let default_delay = if wait_for.is_empty() { DEFAULT_DELAY } else { Duration::ZERO };
    Terms {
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
    }
}

pub struct TtlPolicy<'a> {
    rule: Option<&'a Rule<TtlSettings>>,
    overrides: TtlSettings,
}

impl<'a> TtlPolicy<'a> {
    pub fn is_dry_run(&self) -> bool {
        self.rule.is_some_and(|rule| rule.settings.dry_run)
    }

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
    /// Why no action may follow the flag.
    pub only_flagged: Option<Exclusion>,
    is_previewed: bool,
    /// What the pod's owner does about a failure. `None` if there is no owner, or the rule names its kind.
    unnamed_owner: Option<OnFailure>,
}

impl<'a> PendingPolicy<'a> {
    pub fn is_dry_run(&self) -> bool {
        self.rule.is_some_and(|rule| rule.settings.dry_run)
    }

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
        self.asked_for(cause).filter(|_| self.withheld(cause).is_none())
    }

    /// The action that is asked for and not taken, because the owner would replace the pod without limit.
    pub fn withheld(&self, cause: Cause) -> Option<PendingAction> {
        let (action, _) = self.asked_for(cause)?;
        let on_failure = self.unnamed_owner?;
        (action == PendingAction::Delete || on_failure == OnFailure::ReplacesWithoutLimit).then_some(action)
    }

    /// Whether failing the pod for this cause is safe only if its Job's `podFailurePolicy` counts the failure.
    pub fn depends_on_job(&self, cause: Cause) -> bool {
        self.unnamed_owner == Some(OnFailure::AsksJobPolicy) && self.action(cause).is_some()
    }

    /// A slow pod may be running unreported.
    fn asked_for(&self, cause: Cause) -> Option<(PendingAction, &'a str)> {
        let is_allowed =
            self.only_flagged.is_none() && !self.is_previewed && (cause != Cause::Slow || self.named(cause).is_some());
        self.setting(cause, |cause_settings| cause_settings.action)
            .filter(|(action, _)| is_allowed && *action != PendingAction::Flag)
    }

    pub fn only_flags(&self) -> bool {
        Cause::VARIANTS.iter().all(|cause| self.action(*cause).is_none())
    }
}

#[cfg(test)]
mod tests;
