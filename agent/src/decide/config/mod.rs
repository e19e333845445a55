//! The operator's configuration.

mod reader;
mod record_format;
mod sections;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use reader::Mistake;
pub use record_format::{Field, RecordFormat};

use super::{
    duration::Timeout,
    labels::Labels,
    pending::{Cause, Remedy},
    pod::Pod,
    selector::Selector,
    state::Consumer,
    text::{alternatives, quoted, words},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub consumers: BTreeMap<Consumer, ConsumerSpec>,
    pub hold: Vec<Rule<HoldSettings>>,
    pub ttl: Vec<Rule<TtlSettings>>,
    pub pending: Vec<Rule<PendingSettings>>,
    pub annotations: AnnotationRights,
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
            annotations: AnnotationRights { allow: vec![Job::Hold], matcher: Matcher::default() },
            limits: Limits { max_hold: Duration::from_secs(600), max_kept_bytes: 1 << 30, removals_per_minute: 120 },
        }
    }
}

impl Config {
    /// Returns every mistake, not only the first.
    pub fn parse(yaml: &str) -> Result<Self, Vec<Mistake>> {
        reader::read(yaml, sections::config)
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
    pub general: Patience,
    pub causes: BTreeMap<Cause, Patience>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Patience {
    pub timeout: Option<Timeout>,
    pub action: Option<Remedy>,
}

words!(Job { Hold = "hold", Ttl = "ttl", Pending = "pending" });

#[derive(Clone, Debug, PartialEq)]
pub struct AnnotationRights {
    pub allow: Vec<Job>,
    pub matcher: Matcher,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub max_hold: Duration,
    pub max_kept_bytes: u64,
    pub removals_per_minute: usize,
}

/// Each part that is not empty must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher {
    pub namespaces: Vec<String>,
    pub exclude_namespaces: Vec<String>,
    pub selector: Selector,
    pub owner_kinds: Vec<String>,
}

impl Matcher {
    pub fn matches(&self, pod: &Pod) -> bool {
        let in_any = |patterns: &[String]| patterns.iter().any(|pattern| glob_matches(pattern, &pod.id.namespace));
        (self.namespaces.is_empty() || in_any(&self.namespaces))
            && !in_any(&self.exclude_namespaces)
            && (self.owner_kinds.is_empty() || self.names_owner_of(pod))
            && self.selector.matches(&pod.labels)
    }

    pub fn names_owner_of(&self, pod: &Pod) -> bool {
        self.owner_kinds.iter().any(|kind| Some(kind.as_str()) == pod.owner_kind.as_deref())
    }
}

/// `*` stands for any run of characters.
fn glob_matches(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between.and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}
