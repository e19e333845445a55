//! Joins rules and annotations into what applies to one pod.

use strum::VariantArray;

use super::annotations::{AnnotationOverrides, IgnoredAnnotation};
use super::rule::{Exclusion, Feature, MatchedRule, Rule};
use super::schema::Config;
use crate::hold::{HoldSettings, Terms};
use crate::pod::{KnownOwner, Pod, Settings};
use crate::{pending::PendingPolicy, ttl::TtlPolicy};

pub struct Policy<'a> {
    pub hold: Option<Terms>,
    /// The terms of a rule that selects the pod and has nothing to hold it for.
    pub logs_only: Option<Terms>,
    pub ttl: Option<TtlPolicy<'a>>,
    pub pending: Option<PendingPolicy<'a>>,
    /// Why no action may follow a flag.
    pub only_flagged: Option<Exclusion>,
    pub ignored: Vec<IgnoredAnnotation>,
    matched: [MatchedRule<'a>; Feature::VARIANTS.len()],
}

impl<'a> Policy<'a> {
    pub fn of(pod: &Pod, config: &'a Config) -> Self {
        let overrides = AnnotationOverrides::of(pod, config);
        let is_invalid = |feature| overrides.invalid.contains(&feature);
        let mut matched = [
            match_hold(pod, config, &overrides.hold),
            MatchedRule::find(&config.ttl, pod, &overrides.ttl, |_| true),
            MatchedRule::find(&config.pending, pod, &overrides.pending, |_| true),
        ];
        for feature in &overrides.skip {
            matched[*feature as usize].exclude_if(true, Exclusion::SkipAnnotation);
        }
        let [hold, ttl, pending] = &mut matched;
        ttl.exclude_if(
            is_invalid(Feature::Hold) || is_invalid(Feature::Ttl),
            Exclusion::InvalidAnnotation,
        );
        let mut only_flagged = is_invalid(Feature::Pending).then_some(Exclusion::InvalidAnnotation);
        if pod.exempt {
            for reason in [&mut hold.excluded, &mut ttl.excluded, &mut only_flagged] {
                *reason = Some(Exclusion::Exempt);
            }
        }
        let ttl_policy = ttl.settings(&config.ttl, pod, overrides.ttl).map(TtlPolicy);
        ttl.exclude_if(
            ttl_policy
                .as_ref()
                .is_some_and(|policy| policy.needs_owner_named(pod)),
            Exclusion::UnknownOwner,
        );
        let pending = pending.settings(&config.pending, pod, overrides.pending);
        let hold_settings = hold.settings(&config.hold, pod, overrides.hold);
        let holds_nothing = hold_settings
            .as_ref()
            .is_some_and(HoldSettings::holds_nothing);
        hold.exclude_if(holds_nothing, Exclusion::NothingToHold);
        let terms = hold_settings.map(|settings| config.terms(&settings));
        let (hold, logs_only) = match holds_nothing {
            true => (None, terms.filter(|terms| terms.keep_logs)),
            false => (terms, None),
        };
        Self {
            hold,
            logs_only,
            ttl: if ttl.excluded.is_none() {
                ttl_policy
            } else {
                None
            },
            pending: pending
                .map(|settings| PendingPolicy::new(pod, settings, only_flagged.is_none())),
            only_flagged,
            ignored: overrides.ignored,
            matched,
        }
    }

    pub fn matched(&self, feature: Feature) -> MatchedRule<'a> {
        self.matched[feature as usize]
    }

    /// Call once a rule with `dryRun` has logged the pod's removal, so that it is not logged again.
    pub fn end_dry_runs(&mut self) {
        self.ttl.take_if(|ttl| ttl.is_dry_run());
        if let Some(pending) = &mut self.pending {
            pending.may_remove &= !pending.is_dry_run();
        }
    }
}

impl Config {
    pub fn terms(&self, settings: &Settings<HoldSettings>) -> Terms {
        let is_success_only = |name: &str| {
            self.consumers
                .get(name)
                .is_some_and(|spec| spec.success_only)
        };
        Terms::new(settings, self.limits.max_hold, is_success_only)
    }
}

/// A hold delays a StatefulSet's replacement pod, so a broad rule must not catch one by accident.
fn match_hold<'a>(pod: &Pod, config: &'a Config, annotated: &HoldSettings) -> MatchedRule<'a> {
    let waits_for_name = pod
        .owner
        .as_ref()
        .is_some_and(|owner| KnownOwner::waits_for_name(owner.kind()));
    let needs_naming = waits_for_name && *annotated == HoldSettings::default();
    let may_apply = |rule: &Rule<_>| !needs_naming || rule.skip || rule.matcher.names_owner_of(pod);
    let matched = MatchedRule::find(&config.hold, pod, annotated, may_apply);
    if !needs_naming || matched.rule.is_some() {
        return matched;
    }
    // A rule that only keeps logs delays nothing.
    let holds_nothing = |rule: &Rule<HoldSettings>| {
        HoldSettings::holds_nothing(&Settings {
            rule: Some((&rule.name, &rule.settings)),
            annotated: HoldSettings::default(),
            names_owner: false,
        })
    };
    let mut matched = MatchedRule::find(&config.hold, pod, annotated, holds_nothing);
    if matched.rule.is_none() && config.hold.iter().any(|rule| rule.matcher.matches(pod)) {
        matched.excluded = Some(Exclusion::StatefulSet);
    }
    matched
}

#[cfg(test)]
mod tests;
