//! The operator's configuration.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use super::{matcher::Matcher, record_format::RecordFormat};
use crate::model::{
    checkpoint::CheckpointSpec,
    duration::Timeout,
    labels::Labels,
    pending::{Cause, PendingAction},
    state::Consumer,
    text::{alternatives, quoted},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub consumers: BTreeMap<Consumer, ConsumerSpec>,
    pub hold: Vec<Rule<HoldSettings>>,
    pub ttl: Vec<Rule<TtlSettings>>,
    pub pending: Vec<Rule<PendingSettings>>,
    pub annotations: AnnotationSettings,
    pub analysis_runs: bool,
    pub limits: Limits,
    pub is_fallback: bool,
}

impl Default for Config {
    fn default() -> Self {
        let flag_all = Rule {
            name: "default".into(),
            matcher: Matcher::default(),
            skip: false,
            settings: PendingSettings::default(),
        };
        Self {
            consumers: BTreeMap::new(),
            hold: vec![],
            ttl: vec![],
            analysis_runs: false,
            is_fallback: false,
            pending: vec![flag_all],
            annotations: AnnotationSettings { allow: vec![Feature::Hold], matcher: Matcher::default() },
            limits: Limits { max_hold: Duration::from_secs(600), max_kept_bytes: 1 << 30, removals_per_minute: 120 },
        }
    }
}

impl Config {
    /// For a sweeper whose file is bad: it ends holds by their stored terms, and does nothing else.
    pub fn fallback() -> Self {
        let default = Self::default();
        // Any rule might have selected a pod that has no terms yet.
        let settings = HoldSettings { delay: Some(default.limits.max_hold), ..HoldSettings::default() };
        let hold_all = Rule { name: "fallback".into(), matcher: Matcher::default(), skip: false, settings };
        Self { hold: vec![hold_all], is_fallback: true, ..default }
    }

    /// The label keys that any `match` reads.
    pub fn selector_keys(&self) -> impl Iterator<Item = &str> {
        let matchers = (self.hold.iter().map(|rule| &rule.matcher))
            .chain(self.ttl.iter().map(|rule| &rule.matcher))
            .chain(self.pending.iter().map(|rule| &rule.matcher))
            .chain([&self.annotations.matcher]);
        matchers.flat_map(|matcher| matcher.selector.keys())
    }

    pub fn consumers_that_labelled(&self, labels: &Labels) -> impl Iterator<Item = &Consumer> {
        self.consumers.iter().filter(|(_, spec)| spec.has_labelled(labels)).map(|(consumer, _)| consumer)
    }

    pub fn checkpoint_of(&self, consumer: &str) -> Option<&CheckpointSpec> {
        self.consumers.get(consumer)?.checkpoint.as_ref()
    }

    pub fn sends_records(&self, consumer: &str) -> bool {
        self.consumers.get(consumer).is_some_and(|spec| spec.record_format.is_some())
    }

    pub fn is_shipper(&self, consumer: &str) -> bool {
        self.sends_records(consumer) || self.checkpoint_of(consumer).is_some()
    }

    pub fn consumer(&self, name: &str) -> Result<(&Consumer, &ConsumerSpec), String> {
        self.consumers.get_key_value(name).ok_or_else(|| match self.consumers.len() {
            0 => format!("unknown consumer {}: the configuration declares none", quoted(name)),
            _ => format!(
                "unknown consumer {}: expected {}",
                quoted(name),
                alternatives(self.consumers.keys().map(|c| &**c))
            ),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConsumerSpec {
    pub token_file: Option<PathBuf>,
    pub record_format: Option<RecordFormat>,
    pub checkpoint: Option<CheckpointSpec>,
    /// The key, and the value if it must be a certain one.
    pub label: Option<(String, Option<String>)>,
    pub success_only: bool,
}

impl ConsumerSpec {
    fn has_labelled(&self, labels: &Labels) -> bool {
        self.label.as_ref().is_some_and(|(key, wanted)| {
            labels.get(key).is_some_and(|value| wanted.as_ref().map_or(!value.is_empty(), |wanted| wanted == value))
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule<T> {
    /// As given, or its place in the file, such as `hold[0]`.
    pub name: String,
    pub matcher: Matcher,
    pub skip: bool,
    pub settings: T,
}

/// Unset fields fall through from annotation to rule to default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HoldSettings {
    pub wait_for: Option<Vec<Consumer>>,
    pub delay: Option<Duration>,
    pub ack_timeout: Option<Duration>,
    pub keep_logs: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TtlSettings {
    pub after_completion: Option<Timeout>,
    pub after_success: Option<Timeout>,
    pub after_failure: Option<Timeout>,
    pub after_missed_ack: Option<Timeout>,
    pub dry_run: bool,
}

impl TtlSettings {
    pub fn can_remove(&self) -> bool {
        [self.after_completion, self.after_success, self.after_failure].iter().any(|ttl| ttl.flatten().is_some())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingSettings {
    pub general: CauseSettings,
    pub causes: BTreeMap<Cause, CauseSettings>,
    pub dry_run: bool,
}

impl PendingSettings {
    pub fn can_remove(&self) -> bool {
        let mut actions = self.causes.values().chain([&self.general]).filter_map(|settings| settings.action);
        actions.any(|action| action != PendingAction::Flag)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CauseSettings {
    pub timeout: Option<Timeout>,
    pub action: Option<PendingAction>,
}

/// What a pod's annotations may be allowed to set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str, serialize_all = "camelCase")]
pub enum Feature {
    Hold,
    Ttl,
    Pending,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AnnotationSettings {
    pub allow: Vec<Feature>,
    pub matcher: Matcher,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub max_hold: Duration,
    pub max_kept_bytes: u64,
    pub removals_per_minute: usize,
}
