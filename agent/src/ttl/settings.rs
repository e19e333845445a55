//! The settings of a `ttl` rule, and the TTL that they give a pod.

use std::time::Duration;

use serde::Deserialize;

use crate::pod::{Annotation, Owner, Phase, Pod, Settings, Timeout, from_text, set_from_text};

const DEFAULT_AFTER_MISSED_ACK: Timeout = Timeout(Some(Duration::from_secs(600)));

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct TtlSettings {
    after_completion: Option<Timeout>,
    after_success: Option<Timeout>,
    after_failure: Option<Timeout>,
    after_missed_ack: Option<Timeout>,
    #[serde(deserialize_with = "from_text")]
    pub dry_run: bool,
}

impl TtlSettings {
    pub const ANNOTATIONS: &[Annotation<Self>] = &[
        ("ttl-after-completion", |settings, text| {
            set_from_text(&mut settings.after_completion, text)
        }),
        ("ttl-after-success", |settings, text| {
            set_from_text(&mut settings.after_success, text)
        }),
        ("ttl-after-failure", |settings, text| {
            set_from_text(&mut settings.after_failure, text)
        }),
    ];

    /// Returns true if any key can lead to a deletion. It names every field, so that a new one can't be forgotten.
    pub fn can_remove(&self) -> bool {
        let Self {
            after_completion,
            after_success,
            after_failure,
            after_missed_ack: _,
            dry_run: _,
        } = *self;
        [after_completion, after_success, after_failure]
            .iter()
            .any(|ttl| matches!(ttl, Some(Timeout(Some(_)))))
    }
}

pub struct TtlPolicy<'a>(pub Settings<'a, TtlSettings>);

impl<'a> TtlPolicy<'a> {
    pub fn is_dry_run(&self) -> bool {
        self.0.rule.is_some_and(|(_, ttl)| ttl.dry_run)
    }

    /// Returns true if the TTL must not apply, because an owner that podhold does not know may run the pod again.
    pub fn needs_owner_named(&self, pod: &Pod) -> bool {
        let can_remove =
            self.0.annotated.can_remove() || self.0.rule.is_some_and(|(_, ttl)| ttl.can_remove());
        can_remove && !self.0.names_owner && matches!(pod.owner, Some(Owner::Unknown(_)))
    }

    /// Returns the TTL of a pod that ends in this phase, and the rule that gave it. `None` is never.
    pub fn after(&self, phase: Phase, missed_anything: bool) -> Option<(Duration, &'a str)> {
        let for_phase = self.0.get(|ttl| match phase {
            Phase::Succeeded => ttl.after_success,
            _ => ttl.after_failure,
        });
        let (Timeout(ttl), rule) = for_phase.or_else(|| self.0.get(|ttl| ttl.after_completion))?;
        let ttl = ttl?;
        if !missed_anything {
            return Some((ttl, rule));
        }
        let Timeout(at_least) = self
            .0
            .get_or(|ttl| ttl.after_missed_ack, DEFAULT_AFTER_MISSED_ACK);
        at_least.map(|at_least| (ttl.max(at_least), rule))
    }
}
