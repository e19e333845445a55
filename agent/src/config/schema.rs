//! The keys of the configuration file. Each feature has the settings of its own rules.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};

use super::rule::{Feature, Rule, RuleMatch};
use crate::pod::{Consumer, LOG_SHIPPERS, Labels, alternatives, from_text, labels, quoted};
use crate::shipping::{CheckpointSpec, RecordFormat, ShippingSettings};
use crate::{hold::HoldSettings, pending::PendingSettings, ttl::TtlSettings};

const MAX_REMOVALS: usize = 100_000;
const SIZE_UNITS: [(&str, u64); 7] = [
    ("Ki", 1 << 10),
    ("Mi", 1 << 20),
    ("Gi", 1 << 30),
    ("k", 1_000),
    ("M", 1_000_000),
    ("G", 1_000_000_000),
    ("", 1),
];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub version: String,
    pub consumers: BTreeMap<Consumer, ConsumerSpec>,
    pub hold: Vec<Rule<HoldSettings>>,
    pub ttl: Vec<Rule<TtlSettings>>,
    pub pending: Vec<Rule<PendingSettings>>,
    pub annotations: AnnotationSettings,
    #[serde(deserialize_with = "from_text")]
    pub analysis_runs: bool,
    pub limits: Limits,
    #[serde(skip)]
    pub is_fallback: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: "1".into(),
            consumers: BTreeMap::new(),
            hold: vec![],
            ttl: vec![],
            pending: vec![Rule {
                name: "default".into(),
                ..Rule::default()
            }],
            annotations: AnnotationSettings::default(),
            analysis_runs: false,
            limits: Limits::default(),
            is_fallback: false,
        }
    }
}

impl Config {
    /// A sweeper whose file is bad runs on this. It ends holds by their stored terms, and does nothing else.
    pub fn fallback() -> Self {
        // Any rule might have selected a pod that has no terms yet.
        let settings = HoldSettings {
            delay: Some(Limits::default().max_hold),
            ..HoldSettings::default()
        };
        let hold_all = Rule {
            name: "fallback".into(),
            settings,
            ..Rule::default()
        };
        Self {
            hold: vec![hold_all],
            is_fallback: true,
            ..Self::default()
        }
    }

    /// Returns the rules of all three lists, without their settings.
    pub fn rules(&self) -> impl Iterator<Item = (Feature, &str, &RuleMatch, bool)> {
        (self
            .hold
            .iter()
            .map(|rule| (Feature::Hold, &*rule.name, &rule.matcher, rule.skip)))
        .chain(
            self.ttl
                .iter()
                .map(|rule| (Feature::Ttl, &*rule.name, &rule.matcher, rule.skip)),
        )
        .chain(
            self.pending
                .iter()
                .map(|rule| (Feature::Pending, &*rule.name, &rule.matcher, rule.skip)),
        )
    }

    /// Returns the label keys that any `match` reads.
    pub fn selector_keys(&self) -> impl Iterator<Item = &str> {
        let matchers = self
            .rules()
            .map(|(_, _, matcher, _)| matcher)
            .chain([&self.annotations.matcher]);
        matchers.flat_map(|matcher| matcher.selector.keys())
    }

    pub fn consumers_that_labelled(&self, labels: &Labels) -> impl Iterator<Item = &Consumer> {
        let has_labelled = |spec: &ConsumerSpec| {
            spec.label
                .as_ref()
                .is_some_and(|label| label.is_among(labels))
        };
        self.consumers
            .iter()
            .filter(move |(_, spec)| has_labelled(spec))
            .map(|(consumer, _)| consumer)
    }

    pub fn shipping(&self) -> ShippingSettings {
        let consumers = self
            .consumers
            .iter()
            .map(|(name, spec)| (name, spec.checkpoint.as_ref(), spec.record_format.is_some()));
        ShippingSettings::new(
            consumers,
            self.limits.max_kept_bytes,
            self.limits.keep_logs_for,
        )
    }

    /// Checks a name in `waitFor`.
    pub fn can_await(&self, name: &str) -> Result<(), String> {
        if name == LOG_SHIPPERS || self.consumers.contains_key(name) {
            return Ok(());
        }
        let known = alternatives(
            self.consumers
                .keys()
                .map(|known| &**known)
                .chain([LOG_SHIPPERS]),
        );
        Err(format!(
            "unknown consumer {}: expected {known}",
            quoted(name)
        ))
    }

    pub fn consumer(&self, name: &str) -> Result<(&Consumer, &ConsumerSpec), String> {
        self.consumers.get_key_value(name).ok_or_else(|| {
            let name = quoted(name);
            let known = alternatives(self.consumers.keys().map(|known| &**known));
            match self.consumers.len() {
                0 => format!("unknown consumer {name}: the configuration declares none"),
                _ => format!("unknown consumer {name}: expected {known}"),
            }
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ConsumerSpec {
    pub token_file: Option<PathBuf>,
    /// As `NAMESPACE/NAME`.
    pub service_account: Option<String>,
    pub record_format: Option<RecordFormat>,
    pub checkpoint: Option<CheckpointSpec>,
    pub label: Option<AckLabel>,
    #[serde(deserialize_with = "from_text")]
    pub success_only: bool,
}

impl ConsumerSpec {
    pub fn is_run_by(&self, account: &str) -> bool {
        self.service_account.as_deref() == Some(account)
    }

    pub fn has_credentials(&self) -> bool {
        self.token_file.is_some() || self.service_account.is_some()
    }

    pub fn calls_the_hook(&self) -> bool {
        self.label.is_none() && self.checkpoint.is_none()
    }
}

/// The label's key, and its value if that must be a certain one.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct AckLabel {
    key: String,
    /// With none, any value that is not empty counts.
    value: Option<String>,
}

impl TryFrom<String> for AckLabel {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let (key, value) = text
            .split_once('=')
            .map_or((&*text, None), |(key, value)| (key, Some(value)));
        Ok(Self {
            key: labels::key(key)?,
            value: value.map(labels::value).transpose()?,
        })
    }
}

impl fmt::Display for AckLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}", self.key),
            None => f.write_str(&self.key),
        }
    }
}

impl AckLabel {
    fn is_among(&self, labels: &Labels) -> bool {
        let Some(found) = labels.get(&self.key) else {
            return false;
        };
        match &self.value {
            Some(wanted) => wanted == found,
            None => !found.is_empty(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct AnnotationSettings {
    pub allow: Vec<Feature>,
    #[serde(rename = "match")]
    pub matcher: RuleMatch,
}

impl Default for AnnotationSettings {
    fn default() -> Self {
        Self {
            allow: vec![Feature::Hold],
            matcher: RuleMatch::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    #[serde(deserialize_with = "from_text")]
    pub max_hold: Duration,
    #[serde(deserialize_with = "size")]
    pub max_kept_bytes: u64,
    #[serde(deserialize_with = "from_text")]
    pub keep_logs_for: Duration,
    #[serde(deserialize_with = "removals")]
    pub removals_per_minute: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_hold: Duration::from_secs(600),
            max_kept_bytes: 1 << 30,
            keep_logs_for: Duration::from_secs(3600),
            removals_per_minute: 120,
        }
    }
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let text = String::deserialize(deserializer)?;
    let in_unit = |(suffix, unit)| {
        text.strip_suffix(suffix)?
            .parse::<u64>()
            .ok()?
            .checked_mul(unit)
    };
    let problem = || {
        D::Error::custom(format!(
            "{} is not a size; write a whole number and a unit, like 512Mi or 2Gi",
            quoted(&text)
        ))
    };
    SIZE_UNITS.into_iter().find_map(in_unit).ok_or_else(problem)
}

fn removals<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let text = String::deserialize(deserializer)?;
    let problem = || {
        D::Error::custom(format!(
            "expected a whole number from 0 to {MAX_REMOVALS}, found {}",
            quoted(&text)
        ))
    };
    text.parse()
        .ok()
        .filter(|count| *count <= MAX_REMOVALS)
        .ok_or_else(problem)
}
