//! The operator's configuration.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use super::{matcher::Matcher, record_format::RecordFormat};
use crate::model::{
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
            pending: vec![flag_all],
            annotations: AnnotationSettings { allow: vec![Feature::Hold], matcher: Matcher::default() },
            limits: Limits { max_hold: Duration::from_secs(600), max_kept_bytes: 1 << 30, removals_per_minute: 120 },
        }
    }
}

impl Config {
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
    /// The key, and the value if it must be a certain one.
    pub label: Option<(String, Option<String>)>,
    pub success_only: bool,
}

impl ConsumerSpec {
    pub fn has_labelled(&self, labels: &Labels) -> bool {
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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingSettings {
    pub general: CauseSettings,
    pub causes: BTreeMap<Cause, CauseSettings>,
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
