//! Joins rules, annotations and defaults into what applies to one pod.

use std::time::Duration;

use super::{
    annotations::{Ignored, Wishes},
    config::{Config, HoldSettings, Job, Patience, PendingSettings, Rule, TtlSettings},
    duration::Timeout,
    pending::{Cause, Remedy},
    pod::Pod,
    state::Terms,
    text::Word,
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
    pub ignored: Vec<Ignored>,
}

impl<'a> Policy<'a> {
    pub fn of(pod: &Pod, config: &'a Config) -> Self {
        let wishes = Wishes::of(pod, config);
        let applies = |job| !wishes.skip.contains(&job);
        // A wish that can't be understood may have been a wish to keep the pod.
        let may_remove = |jobs: &[Job]| !pod.exempt && !jobs.iter().any(|job| wishes.garbled.contains(job));
        let ttl_rule = choose(config.ttl.iter(), pod, wishes.ttl != TtlSettings::default());
        let pending_rule = choose(config.pending.iter(), pod, wishes.pending != Patience::default());
        Self {
            ttl: ttl_rule
                .filter(|_| applies(Job::Ttl) && may_remove(&[Job::Hold, Job::Ttl]))
                .map(|rule| TtlPolicy { rule, wished: wishes.ttl }),
            hold: hold_terms(pod, config, &wishes.hold).filter(|_| applies(Job::Hold) && !pod.exempt),
            pending: pending_rule.filter(|_| applies(Job::Pending)).map(|rule| PendingPolicy {
                rule,
                wished: wishes.pending,
                may_remove: may_remove(&[Job::Pending]),
            }),
            ignored: wishes.ignored,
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

fn hold_terms(pod: &Pod, config: &Config, wished: &HoldSettings) -> Option<Terms> {
    let unset = HoldSettings::default();
    let opted_in = *wished != unset;
    // A hold delays a StatefulSet's replacement pod, so a broad rule must not catch one by accident.
    let needs_naming = pod.owner_kind.as_deref() == Some("StatefulSet") && !opted_in;
    let rules = config.hold.iter().filter(|rule| !needs_naming || rule.skip || rule.matcher.names_owner_of(pod));
    let ruled = choose(rules, pod, opted_in)?.map_or(&unset, |rule| &rule.settings);

    let mut wait_for = wished.wait_for.as_ref().or(ruled.wait_for.as_ref()).cloned().unwrap_or_default();
    wait_for.sort();
    wait_for.dedup();
    let default_delay = if wait_for.is_empty() { DEFAULT_DELAY } else { Duration::ZERO };
    Some(Terms {
        delay: wished.delay.or(ruled.delay).unwrap_or(default_delay).min(config.limits.max_hold),
        ack_timeout: wished
            .ack_timeout
            .or(ruled.ack_timeout)
            .unwrap_or(DEFAULT_ACK_TIMEOUT)
            .min(config.limits.max_hold),
        keep_logs: ruled.keep_logs,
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
    wished: TtlSettings,
}

impl<'a> TtlPolicy<'a> {
    fn setting(&self, field: fn(&TtlSettings) -> Option<Timeout>) -> Option<(Timeout, &'a str)> {
        let ruled = || self.rule.and_then(|rule| Some((field(&rule.settings)?, rule.name.as_str())));
        field(&self.wished).map(|ttl| (ttl, ANNOTATION)).or_else(ruled)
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
    wished: Patience,
    may_remove: bool,
}

impl<'a> PendingPolicy<'a> {
    fn named(&self, cause: Cause) -> Option<&Patience> {
        self.rule?.settings.causes.get(&cause)
    }

    /// The most specific setting wins: the cause's, then the annotation's, then the rule's.
    fn setting<T>(&self, cause: Cause, field: impl Fn(&Patience) -> Option<T>) -> Option<(T, &'a str)> {
        let name = self.rule.map_or(ANNOTATION, |rule| rule.name.as_str());
        let layers = [
            (self.named(cause), name),
            (Some(&self.wished), ANNOTATION),
            (self.rule.map(|rule| &rule.settings.general), name),
        ];
        layers.into_iter().find_map(|(layer, name)| Some((field(layer?)?, name)))
    }

    pub fn timeout(&self, cause: Cause) -> Timeout {
        if cause == Cause::Gated && self.named(cause).is_none() {
            return None;
        }
        self.setting(cause, |patience| patience.timeout).map_or(Some(DEFAULT_PENDING_TIMEOUT), |(timeout, _)| timeout)
    }

    /// What follows the flag, and the rule that says so. A slow pod may be running unreported.
    pub fn remedy(&self, cause: Cause) -> Option<(Remedy, &'a str)> {
        let is_allowed = self.may_remove && (cause != Cause::Slow || self.named(cause).is_some());
        self.setting(cause, |patience| patience.action).filter(|(remedy, _)| is_allowed && *remedy != Remedy::Flag)
    }

    pub fn only_flags(&self) -> bool {
        Cause::WORDS.iter().all(|(_, cause)| self.remedy(*cause).is_none())
    }
}

#[cfg(test)]
mod tests;
