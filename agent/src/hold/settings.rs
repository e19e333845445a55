//! The settings of a `hold` rule, and the terms that they give a pod.

use std::{hash::Hash, time::Duration};

use serde::{Deserialize, Serialize};

use crate::pod::{
    Annotation, Consumer, Phase, Settings, duration, from_text, list_items, set_from_text,
};

/// Longer than the 60 s that common shippers take to notice a new file.
const DEFAULT_DELAY: Duration = Duration::from_secs(90);
const DEFAULT_ACK_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HoldSettings {
    pub wait_for: Option<Vec<Consumer>>,
    #[serde(deserialize_with = "from_text")]
    pub delay: Option<Duration>,
    #[serde(deserialize_with = "from_text")]
    pub ack_timeout: Option<Duration>,
    #[serde(deserialize_with = "from_text")]
    pub keep_logs: Option<bool>,
}

impl HoldSettings {
    /// Returns true if the rule sets a time that is longer than `limits.maxHold`.
    pub fn is_cut_by(&self, max_hold: Duration) -> bool {
        self.delay.max(self.ack_timeout) > Some(max_hold)
    }

    /// Returns true if there is nobody to wait for, and no time to wait. Logs are then only kept.
    /// The chart's `hold-at-creation.yaml` makes the same choice in the API server.
    pub fn holds_nothing(settings: &Settings<Self>) -> bool {
        let wait_for = settings.get_or(|hold| hold.wait_for.as_ref().map(Vec::len), 0);
        wait_for == 0 && settings.get_or(|hold| hold.delay, DEFAULT_DELAY).is_zero()
    }

    pub const ANNOTATIONS: &[Annotation<Self>] = &[
        ("wait-for", |settings, text| {
            settings.wait_for = Some(list_items(text).map(Into::into).collect());
            Ok(())
        }),
        ("delay", |settings, text| {
            set_from_text(&mut settings.delay, text)
        }),
        ("ack-timeout", |settings, text| {
            set_from_text(&mut settings.ack_timeout, text)
        }),
    ];
}

/// A hold's terms are stored on the pod in this form. A new field needs `#[serde(default)]`, so that older terms
/// can be read, and `skip_serializing_if`, so that the pod stays small.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub wait_for: Vec<Consumer>,
    /// The consumers of `wait_for` that have no use for a failed pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub success_only: Vec<Consumer>,
    #[serde(with = "duration")]
    pub delay: Duration,
    #[serde(with = "duration")]
    pub ack_timeout: Duration,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_logs: bool,
}

impl Terms {
    pub fn new(
        settings: &Settings<HoldSettings>,
        max_hold: Duration,
        is_success_only: impl Fn(&str) -> bool,
    ) -> Self {
        let mut wait_for = settings.get_or(|hold| hold.wait_for.clone(), vec![]);
        wait_for.sort_unstable();
        wait_for.dedup();
        let default_delay = if wait_for.is_empty() {
            DEFAULT_DELAY
        } else {
            Duration::ZERO
        };
        Self {
            delay: settings
                .get_or(|hold| hold.delay, default_delay)
                .min(max_hold),
            ack_timeout: settings
                .get_or(|hold| hold.ack_timeout, DEFAULT_ACK_TIMEOUT)
                .min(max_hold),
            keep_logs: settings.get_or(|hold| hold.keep_logs, true),
            success_only: wait_for
                .iter()
                .filter(|name| is_success_only(name))
                .cloned()
                .collect(),
            wait_for,
        }
    }

    pub fn awaited(&self, phase: Phase) -> impl Iterator<Item = &Consumer> {
        self.wait_for
            .iter()
            .filter(move |consumer| phase != Phase::Failed || !self.success_only.contains(consumer))
    }

    /// From the stop to the deadline.
    pub fn longest_wait(&self, phase: Phase) -> Duration {
        if self.awaited(phase).next().is_none() {
            self.delay
        } else {
            self.delay.max(self.ack_timeout)
        }
    }
}
