//! Joins rules, annotations and defaults into what applies to one pod.

use std::time::Duration;

use super::{
    annotations::{Ignored, Wishes},
    config::{Config, HoldSettings, Job, Patience, PendingSettings, Rule},
    duration::Timeout,
    pending::Cause,
    pod::Pod,
    state::Terms,
};

/// Longer than the 60 s that common shippers take to notice a new file.
const DEFAULT_DELAY: Duration = Duration::from_secs(90);
const DEFAULT_ACK_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_PENDING_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Policy<'a> {
    pub hold: Option<Terms>,
    pub pending: Option<PendingPolicy<'a>>,
    pub ignored: Vec<Ignored>,
}

impl<'a> Policy<'a> {
    pub fn of(pod: &Pod, config: &'a Config) -> Self {
        let wishes = Wishes::of(pod, config);
        let applies = |job| !wishes.skip.contains(&job);
        Self {
            hold: hold_terms(pod, config, &wishes.hold).filter(|_| applies(Job::Hold) && !pod.exempt),
            pending: PendingPolicy::of(pod, config, wishes.pending).filter(|_| applies(Job::Pending)),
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
        wait_for,
    })
}

pub struct PendingPolicy<'a> {
    rule: Option<&'a Rule<PendingSettings>>,
    wished: Patience,
}

impl<'a> PendingPolicy<'a> {
    fn of(pod: &Pod, config: &'a Config, wished: Patience) -> Option<Self> {
        Some(Self { rule: choose(config.pending.iter(), pod, wished != Patience::default())?, wished })
    }

    fn named(&self, cause: Cause) -> Option<&Patience> {
        self.rule?.settings.causes.get(&cause)
    }

    /// The most specific setting wins: the cause's, then the annotation's, then the rule's.
    fn setting<T>(&self, cause: Cause, field: impl Fn(&Patience) -> Option<T>) -> Option<T> {
        [self.named(cause), Some(&self.wished), self.rule.map(|rule| &rule.settings.general)]
            .into_iter()
            .flatten()
            .find_map(field)
    }

    pub fn timeout(&self, cause: Cause) -> Timeout {
        if cause == Cause::Gated && self.named(cause).is_none() {
            return None;
        }
        self.setting(cause, |patience| patience.timeout).unwrap_or(Some(DEFAULT_PENDING_TIMEOUT))
    }
}

#[cfg(test)]
mod tests;
